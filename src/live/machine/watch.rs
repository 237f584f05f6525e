//! When a file that has changed is worth reading.

use std::time::{Duration, Instant};

use super::Cause;
use crate::lists::Stamp;

/// How long a file must stay the same to count as finished.
pub(super) const QUIET: Duration = Duration::from_millis(1400);
/// The longest that a file which keeps changing waits.
pub(super) const BUSY_LIMIT: Duration = Duration::from_secs(10);
/// The same for one that is open for writing. Some programs keep a list open for good.
pub(super) const OPEN_LIMIT: Duration = Duration::from_secs(60);
/// A single save has settled well within this.
const USUAL_WAIT: Duration = Duration::from_secs(3);

/// What a poll found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    /// `None` if it cannot be opened.
    pub stamp: Option<Stamp>,
    /// Whether some process has it open for writing, where the system says.
    pub is_open: Option<bool>,
    pub is_large: bool,
    /// It has no file, which for own rules is no fault.
    pub is_missing: bool,
    /// The index of the version in force has failed a read.
    pub is_damaged: bool,
}

pub(super) struct Watch {
    pub latest: Observation,
    /// When a poll last found it changed.
    pub changed_at: Option<Instant>,
    /// When a poll first found a change that no reading has begun on.
    pending_since: Option<Instant>,
}

impl Watch {
    pub fn new(latest: Observation) -> Self {
        Self { latest, changed_at: None, pending_since: None }
    }

    /// Returns whether it has changed.
    pub fn observe(&mut self, now: Instant, observation: Observation) -> bool {
        let has_changed = observation.stamp != self.latest.stamp;
        if has_changed {
            self.changed_at = Some(now);
            self.expect_reading(now);
        }
        self.latest = observation;
        has_changed
    }

    pub fn expect_reading(&mut self, now: Instant) {
        self.pending_since.get_or_insert(now);
    }

    pub fn begin_reading(&mut self) {
        self.pending_since = None;
    }

    /// `stamp` is of what was really read. If the file is not that at the next poll, it is read again.
    pub fn end_reading(&mut self, stamp: Option<Stamp>) {
        if !self.is_pending() {
            self.latest.stamp = stamp;
        }
    }

    pub fn is_pending(&self) -> bool {
        self.pending_since.is_some()
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        let Some(since) = self.pending_since else { return false };
        match self.latest.is_open {
            Some(true) => now - since >= OPEN_LIMIT,
            _ => self.is_quiet(now) || now - since >= BUSY_LIMIT,
        }
    }

    /// Whether its last line could be unfinished.
    pub fn is_being_written(&self, now: Instant) -> bool {
        !self.is_quiet(now) && self.latest.is_open != Some(false)
    }

    /// Why a change has not been read yet.
    pub fn wait(&self, now: Instant) -> Option<(Cause, &'static str)> {
        Some(match (now - self.pending_since? < USUAL_WAIT, self.latest.is_open) {
            (true, _) => (Cause::Settling, "it has just changed, and is read once it settles"),
            (false, Some(true)) => {
                (Cause::OpenForWriting, "it is open for writing; it is read once it is closed, or within a minute")
            }
            (false, _) => (Cause::KeepsChanging, "it keeps changing; it is read every 10 seconds"),
        })
    }

    fn is_quiet(&self, now: Instant) -> bool {
        self.changed_at.is_none_or(|time| now - time >= QUIET)
    }
}
