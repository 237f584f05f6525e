//! One list, or the users file: the version in force, and what has become of any newer one.

use std::time::{Duration, Instant};

use super::watch::Watch;
use super::{Cause, FeedKey, JobId, Observation, OrderId, earliest};
use crate::lists::{Stamp, has_collapsed};

/// A fault such as a full disk may pass by itself. Trying again takes at most a twentieth of the time.
pub fn retry_delay(last_try_took: Duration) -> Duration {
    Duration::from_secs(10).max(last_try_took * 20)
}

/// The same wherever the same files are read in the same way, so that a new config keeps what is loaded.
pub type SourceKey = u128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    File,
    OwnRules,
    Users,
    Subscription(FeedKey),
}

#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub key: SourceKey,
    pub name: String,
    pub kind: SourceKind,
    /// Whether a version that has shrunk suspiciously waits for a reload.
    pub guards_size: bool,
    /// For an allow list, a digest of who gets it.
    pub audience: Option<u64>,
    /// Whether a new config must wait for its first version.
    pub is_required: bool,
    pub observation: Observation,
}

/// The outcome of reading a source.
pub struct Reading<V> {
    /// Of what was read.
    pub stamp: Option<Stamp>,
    /// The version and its number of rules, or why there is none.
    pub outcome: Result<(V, u64), String>,
}

pub(super) struct Source<V> {
    pub spec: SourceSpec,
    pub watch: Watch,
    pub version: Option<(V, u64)>,
    pub job: Option<Job>,
    pub refusal: Option<Refusal>,
    /// Since when the files have differed from the version in force.
    pub behind_since: Option<Instant>,
    /// The earliest order that waits for a reading which has not begun.
    asked_by: Option<OrderId>,
    /// Someone has said that what is on disk is intended.
    is_confirmed: bool,
}

pub(super) struct Job {
    pub id: JobId,
    pub has_large_list: bool,
    started: Instant,
    serves: Option<OrderId>,
    is_confirmed: bool,
    is_being_written: bool,
    was_open: bool,
}

pub(super) struct Refusal {
    pub cause: Cause,
    pub detail: String,
    /// The first of an unbroken run of refusals.
    pub since: Instant,
    retry_at: Option<Instant>,
}

impl<V> Source<V> {
    pub fn new(now: Instant, spec: SourceSpec, version: Option<(V, u64)>) -> Self {
        let mut watch = Watch::new(spec.observation);
        if version.is_none() {
            watch.expect_reading(now);
        }
        Self { spec, watch, version, job: None, refusal: None, behind_since: None, asked_by: None, is_confirmed: false }
    }

    pub fn observe(&mut self, now: Instant, observation: Observation) {
        if self.watch.observe(now, observation) {
            self.behind_since.get_or_insert(now);
        }
    }

    pub fn ask(&mut self, order: OrderId, is_confirmed: bool) {
        self.asked_by = earliest(self.asked_by, Some(order));
        self.is_confirmed |= is_confirmed;
    }

    pub fn is_asked(&self) -> bool {
        self.asked_by.is_some()
    }

    /// Whether a reading that `order` needs is still to come.
    pub fn owes(&self, order: OrderId) -> bool {
        let asked_by = self.asked_by.filter(|_| !self.lacks_copy());
        earliest(asked_by, self.job.as_ref().and_then(|job| job.serves)).is_some_and(|asked| asked <= order)
    }

    /// A subscription whose copy is gone keeps its rules, and there is nothing to read until it is fetched again.
    pub fn lacks_copy(&self) -> bool {
        matches!(self.spec.kind, SourceKind::Subscription(_)) && self.watch.latest.stamp.is_none()
    }

    pub fn is_due(&self, now: Instant) -> bool {
        // A new change need not wait for a large list that its last one was read with.
        let may_overtake = |job: &Job| job.has_large_list && !self.watch.latest.is_large && self.watch.is_pending();
        if self.lacks_copy() || !self.job.as_ref().is_none_or(may_overtake) {
            return false;
        }
        if self.is_asked() {
            return true;
        }
        if self.watch.is_pending() {
            // bloomgate writes a download by rename, so it is whole at once.
            return matches!(self.spec.kind, SourceKind::Subscription(_)) || self.watch.is_settled(now);
        }
        match &self.refusal {
            Some(refusal) => refusal.retry_at.is_some_and(|time| time <= now),
            None => self.watch.latest.is_damaged,
        }
    }

    /// Returns whether only whole lines should be read.
    pub fn begin(&mut self, now: Instant, id: JobId, has_large_list: bool) -> bool {
        let overtaken = self.job.take();
        let is_local = matches!(self.spec.kind, SourceKind::File | SourceKind::OwnRules);
        let is_being_written = is_local && !self.is_asked() && self.watch.is_being_written(now);
        self.job = Some(Job {
            id,
            has_large_list,
            started: now,
            serves: earliest(self.asked_by.take(), overtaken.and_then(|job| job.serves)),
            is_confirmed: std::mem::take(&mut self.is_confirmed),
            is_being_written,
            was_open: self.watch.latest.is_open == Some(true),
        });
        self.watch.begin_reading();
        is_being_written
    }

    /// Returns whether a version was taken.
    pub fn finish(&mut self, now: Instant, id: JobId, reading: Reading<V>) -> bool {
        let Some(job) = self.job.take_if(|job| job.id == id) else { return false };
        self.watch.end_reading(reading.stamp);
        if job.is_being_written {
            self.watch.expect_reading(now);
        }
        let (version, rules) = match reading.outcome {
            Ok(read) => read,
            Err(detail) => {
                self.refuse(now, Cause::Unreadable, detail, Some(now + retry_delay(now - job.started)));
                return false;
            }
        };
        let before = self.version.as_ref().map_or(0, |(_, rules)| *rules);
        let is_unfinished = job.was_open && (job.is_being_written || job.is_confirmed);
        if self.spec.guards_size && is_unfinished && rules < before {
            let detail = format!("it is still being written, and so far has {rules} rules where it had {before}");
            self.refuse(now, Cause::OpenForWriting, detail, None);
            self.watch.expect_reading(self.behind_since.unwrap_or(now));
            return false;
        }
        let is_own_block_list = self.spec.kind == SourceKind::OwnRules && self.spec.audience.is_none();
        let loss = if self.spec.guards_size && has_collapsed(before, rules) {
            Some(format!("it shrank from {before} rules to {rules}"))
        } else if is_own_block_list && self.watch.latest.is_missing && rules < before {
            Some("its file is gone, so its rules will not outlast a restart".into())
        } else {
            None
        };
        if let Some(loss) = loss.filter(|_| !job.is_confirmed) {
            let detail = format!("{loss}; send SIGHUP or run `bloomgate reload` if that is intended");
            self.refuse(now, Cause::Shrank, detail, None);
            return false;
        }
        self.version = Some((version, rules));
        self.refusal = None;
        self.behind_since = self.watch.is_pending().then_some(now);
        self.watch.latest.is_damaged = false;
        true
    }

    fn refuse(&mut self, now: Instant, cause: Cause, detail: String, retry_at: Option<Instant>) {
        let since = self.refusal.as_ref().map_or(now, |refusal| refusal.since);
        self.refusal = Some(Refusal { cause, detail, since, retry_at });
    }

    /// Why what is on disk is not in force, if it is not.
    pub fn hold(&self, now: Instant) -> Option<(Cause, String)> {
        if let Some(refusal) = &self.refusal {
            return Some((refusal.cause, refusal.detail.clone()));
        }
        if let Some((cause, detail)) = self.watch.wait(now).filter(|_| !self.lacks_copy()) {
            return Some((cause, detail.into()));
        }
        let is_news = self.behind_since.is_some() || self.version.is_none() || self.watch.latest.is_damaged;
        (self.job.is_some() && is_news).then(|| (Cause::Loading, "it is being read".into()))
    }
}
