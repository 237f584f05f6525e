use std::cell::OnceCell;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use super::profile::Profile;
use crate::canonical::Target;
use crate::config::List;
use crate::index::{Counts, Wait};
use crate::rules::FetchContext;

#[derive(Clone, Debug)]
pub struct Client {
    pub address: IpAddr,
    pub user: Option<Arc<str>>,
    /// The user is named by a certificate, and needs no account.
    pub has_certificate: bool,
}

impl Client {
    pub fn new(address: IpAddr, user: Option<Arc<str>>) -> Self {
        Self { address: address.to_canonical(), user, has_certificate: false }
    }
}

/// All that a verdict depends on besides its target: who asks, when, and why.
pub struct RequestContext<'p> {
    pub wait: Wait,
    /// How the filter has answered so far.
    pub counts: Counts,
    pub(super) client: IpAddr,
    pub(super) profile: &'p Profile,
    pub(super) fetch: &'p FetchContext<'p>,
    /// A rule of a list with `enforce = false` matched, and was passed over.
    pub(super) has_met_trial_list: bool,
    /// Read when first needed, which for most requests is never.
    time: OnceCell<SystemTime>,
}

impl<'p> RequestContext<'p> {
    #[inline]
    pub(super) fn new(client: IpAddr, profile: &'p Profile, wait: Wait) -> Self {
        let (fetch, time) = (FetchContext::UNKNOWN, OnceCell::new());
        Self { wait, counts: Counts::default(), client, profile, fetch, has_met_trial_list: false, time }
    }

    /// What is known of the request. It counts only for a target whose path is known too.
    #[inline]
    pub fn with_fetch(self, fetch: &'p FetchContext<'p>) -> Self {
        Self { fetch, ..self }
    }

    #[inline]
    pub(super) fn fetch_for(&self, target: &Target) -> &'p FetchContext<'p> {
        if target.resource.is_some() { self.fetch } else { FetchContext::UNKNOWN }
    }

    /// Judges as of `time`, if one is given, and not as of now.
    #[inline]
    pub fn at(self, time: Option<SystemTime>) -> Self {
        Self { time: time.map(OnceCell::from).unwrap_or_default(), ..self }
    }

    pub fn group(&self) -> Option<&Arc<str>> {
        self.profile.name.as_ref()
    }

    pub fn blocks_private_destinations(&self) -> bool {
        self.profile.blocks_private_destinations
    }

    pub(super) fn time(&self) -> SystemTime {
        *self.time.get_or_init(SystemTime::now)
    }

    pub(super) fn is_within_hours(&self, list: &List) -> bool {
        list.schedule.as_ref().is_none_or(|hours| hours.includes(self.time().try_into().unwrap_or_default()))
    }
}
