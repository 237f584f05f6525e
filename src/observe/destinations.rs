//! What one command reached and was refused, by host and port.

use std::collections::{BTreeMap, BTreeSet};

use super::{Outcome, Record};
use crate::policy::Decider;

const MAX_DESTINATIONS: usize = 10_000;

#[derive(Default)]
pub struct Destinations {
    /// By `host:port`.
    pub visits: BTreeMap<String, Visits>,
    pub blocks: u64,
    /// Records whose destination came after the limit had been reached.
    pub left_out: u64,
}

#[derive(Default)]
pub struct Visits {
    pub is_address: bool,
    /// By [`Outcome`].
    pub requests: [u64; 4],
    /// The first list and rule that blocked it, or would have.
    pub objection: Option<String>,
    pub error: Option<String>,
    /// The rules with a path or a method that let requests through.
    pub narrow_rules: BTreeSet<String>,
    /// Some request passed that no list objects to, and that none of those rules accounts for.
    pub was_open: bool,
    has_requests: bool,
}

impl Visits {
    pub fn was_reached(&self) -> bool {
        self.requests[Outcome::Allow as usize] + self.requests[Outcome::WouldBlock as usize] > 0
    }
}

impl Destinations {
    pub(super) fn count(&mut self, record: &Record) {
        self.blocks += u64::from(record.outcome == Outcome::Block);
        let Some(target) = record.target else { return };
        let name = format!("{}:{}", target.host, target.port);
        if self.visits.len() >= MAX_DESTINATIONS && !self.visits.contains_key(&name) {
            self.left_out += 1;
            return;
        }
        let visits = self.visits.entry(name).or_default();
        visits.is_address = target.host.address().is_some();
        // Where requests are read, the tunnel that carries them says nothing of what was reached.
        let is_request = target.resource.is_some();
        if is_request && !std::mem::replace(&mut visits.has_requests, true) {
            visits.requests[Outcome::Allow as usize] = 0;
            visits.was_open = false;
        } else if !is_request && visits.has_requests && record.outcome == Outcome::Allow {
            return;
        }
        visits.requests[record.outcome as usize] += 1;
        if let Some(denial) = record.denial {
            visits.objection.get_or_insert_with(|| format!("{}: {}", denial.list(), denial.rule));
            visits.was_open |= record.outcome == Outcome::WouldBlock && denial.by == Decider::Default;
        } else if record.outcome == Outcome::Error {
            visits.error.get_or_insert_with(|| record.error.into());
        } else if let Some(listing) = record.allowed_by.filter(|listing| listing.rule.contains(['/', '$']))
            && is_request
        {
            visits.narrow_rules.insert(listing.rule.clone());
        } else {
            visits.was_open = true;
        }
    }
}
