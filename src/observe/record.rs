//! What the proxy reports.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::canonical::Target;
use crate::index::Counts;
use crate::policy::{Client, Denial, Listing};

/// What became of one request.
pub struct Record<'r> {
    pub id: u64,
    pub client: &'r Client,
    pub group: Option<&'r str>,
    pub method: &'r str,
    /// `None` if the request named no valid one.
    pub target: Option<&'r Target<'r>>,
    pub address: Option<IpAddr>,
    pub sni: Option<&'r str>,
    pub outcome: Outcome,
    pub denial: Option<&'r Denial>,
    pub allowed_by: Option<&'r Listing>,
    pub error: &'r str,
    /// Zero where no HTTP answer was sent, as when a tunnel is cut.
    pub status: u16,
    /// Until the answer's head was ready.
    pub elapsed: Duration,
    pub traffic: Traffic,
    pub counts: Counts,
}

/// The bytes of a request's body and of its answer's, or all that a tunnel carried.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub up: u64,
    pub down: u64,
}

/// The end of a tunnel, which has the id of the record that let it open.
pub struct Closing<'r> {
    pub id: u64,
    pub client: &'r Client,
    pub group: Option<&'r str>,
    pub method: &'r str,
    pub target: &'r Target<'r>,
    pub address: Option<IpAddr>,
    pub sni: Option<&'r str>,
    pub started: Instant,
    pub traffic: Traffic,
}

impl Record<'_> {
    /// The list and the rule that blocked it, would have, or allowed it.
    pub(super) fn decided_by(&self) -> Option<(&str, &str)> {
        match (self.denial, self.allowed_by) {
            (Some(denial), _) => Some((denial.list(), &denial.rule)),
            (None, listing) => listing.map(|listing| (&*listing.list, listing.rule.as_str())),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Allow,
    Block,
    /// Let through by a pause or by `enforce = false`.
    WouldBlock,
    Error,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Allow, Self::Block, Self::WouldBlock, Self::Error];

    pub fn as_str(self) -> &'static str {
        ["allow", "block", "would-block", "error"][self as usize]
    }
}
