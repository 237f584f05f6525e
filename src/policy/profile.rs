//! Which lists and settings apply to which client.

use std::net::IpAddr;
use std::sync::Arc;

use crate::config::{Action, Config, Group, Source, Verdict};

#[derive(Clone, Debug)]
pub struct Client {
    pub address: IpAddr,
    pub user: Option<Arc<str>>,
}

impl Client {
    pub fn new(address: IpAddr, user: Option<Arc<str>>) -> Self {
        Self { address: address.to_canonical(), user }
    }
}

pub(super) struct Profile {
    pub name: Option<Arc<str>>,
    /// For each of the config's lists, whether it applies.
    pub lists: Vec<bool>,
    pub default: Verdict,
    pub enforce: bool,
    pub private_destinations: Verdict,
}

pub(super) struct Profiles {
    /// One for each group in order, then one for everyone else.
    all: Vec<Profile>,
    /// Every group's ranges as first and last address, in group order.
    ranges: Vec<(u128, u128, usize)>,
    users: std::collections::HashMap<String, usize>,
}

impl Profiles {
    pub fn new(config: &Config) -> Self {
        let settings = &config.settings;
        let profile = |group: Option<&Group>| {
            let chosen = group.and_then(|group| group.lists.as_ref());
            let lists = config.lists.iter().map(|list| {
                list.action == Action::ForceBlock
                    || matches!(list.source, Source::Own(_))
                    || chosen.is_none_or(|names| names.contains(&list.name))
            });
            Profile {
                name: group.map(|group| group.name.as_str().into()),
                lists: lists.collect(),
                default: group.and_then(|group| group.default).unwrap_or(settings.default),
                enforce: group.and_then(|group| group.enforce).unwrap_or(settings.enforce),
                private_destinations: group
                    .and_then(|group| group.private_destinations)
                    .unwrap_or(settings.guard.private_destinations),
            }
        };
        let groups = || settings.groups.iter().enumerate();
        let ranges = groups().flat_map(|(at, group)| {
            group.clients.0.iter().map(move |range| (number(range.network()), number(range.broadcast()), at))
        });
        Self {
            all: settings.groups.iter().map(Some).chain([None]).map(profile).collect(),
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
