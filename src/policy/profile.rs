//! Which lists and settings apply to which client.

use std::net::IpAddr;
use std::sync::Arc;

use super::Client;
use crate::config::{Config, Group, InspectMode, Verdict};
use crate::lists::{Compiled, Part};

pub(super) struct Profile {
    pub name: Option<Arc<str>>,
    /// For each part of the index, whether it applies.
    pub parts: Vec<bool>,
    /// Its lists that have no copy yet, apart from those on trial.
    pub missing: Vec<usize>,
    pub default: Verdict,
    pub is_closed: bool,
    pub enforce: bool,
    pub blocks_private_destinations: bool,
    /// If set, no other port is reached.
    pub ports: Option<Vec<u16>>,
    pub inspection: InspectMode,
}

impl Profile {
    fn new(config: &Config, compiled: &Compiled, group: Option<&Group>) -> Self {
        let settings = &config.settings;
        let applies = |part: &Part| match (&config.lists[part.list], &part.scope.group) {
            (_, Some(name)) => group.is_some_and(|group| group.name == *name),
            (list, None) => config.has_list(group, list, part.category.as_deref()),
        };
        let is_missing = |&at: &usize| {
            let list = &config.lists[at];
            compiled.lists[at].is_none() && list.enforce && config.has_list(group, list, None)
        };
        Self {
            name: group.map(|group| group.name.as_str().into()),
            parts: compiled.parts.iter().map(applies).collect(),
            missing: (0..config.lists.len()).filter(is_missing).collect(),
            default: group.and_then(|group| group.default).unwrap_or(settings.default),
            is_closed: group.is_some_and(Group::is_closed),
            enforce: config.enforces_for(group),
            blocks_private_destinations: config.blocks_private_destinations(group),
            ports: group.and_then(|group| group.ports.clone()).or_else(|| settings.guard.ports.clone()),
            inspection: settings.inspection_for(group),
        }
    }
}

pub(super) struct Profiles {
    /// One for each group in order, then one for everyone else.
    pub all: Vec<Profile>,
    /// Every group's ranges as first and last address, in group order.
    ranges: Vec<(u128, u128, usize)>,
    users: std::collections::HashMap<String, usize>,
}

impl Profiles {
    pub fn new(config: &Config, compiled: &Compiled) -> Self {
        let settings = &config.settings;
        let groups = || settings.groups.iter().enumerate();
        let ranges = groups().flat_map(|(at, group)| {
            group.clients.0.iter().map(move |range| (number(range.network()), number(range.broadcast()), at))
        });
        Self {
            all: config.audiences().map(|group| Profile::new(config, compiled, group)).collect(),
            ranges: ranges.collect(),
            users: groups()
                .rev()
                .flat_map(|(at, group)| group.users.iter().map(move |user| (user.clone(), at)))
                .collect(),
        }
    }

    /// The first group that has the client's address or user.
    #[inline]
    pub fn of(&self, client: &Client) -> &Profile {
        let address = number(client.address);
        let by_address =
            self.ranges.iter().find(|(first, last, _)| (first..=last).contains(&&address)).map(|(.., group)| *group);
        let by_user = client.user.as_deref().and_then(|user| self.users.get(user)).copied();
        &self.all[by_address.into_iter().chain(by_user).min().unwrap_or(self.all.len() - 1)]
    }
}

/// IPv4 takes its mapped place, so `::/0` means every client.
#[inline]
fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}
