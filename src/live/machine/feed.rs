//! When to download a subscription. Lists with one URL share a feed.

use std::time::{Duration, Instant, SystemTime};

use super::{Now, OrderId, earliest};
use crate::lists::Shrinkage;

const DEFAULT_REFRESH: Duration = Duration::from_secs(24 * 3600);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const MAX_RETRY: Duration = Duration::from_secs(3600);
/// With no copy, requests may be waiting for it, so tries stay frequent.
const FIRST_RETRY_WITHOUT_COPY: Duration = Duration::from_secs(1);
const MAX_RETRY_WITHOUT_COPY: Duration = Duration::from_secs(30);
/// A download comes up to this share of its wait early, so that a fleet spreads out.
const MAX_JITTER: f64 = 0.1;

pub type FeedKey = u128;

#[derive(Clone, Debug)]
pub struct FeedSpec {
    pub key: FeedKey,
    pub refresh: Option<Duration>,
    /// Differs when the request would: a new key or parent proxy may mend a failing feed at once.
    pub request: u64,
    pub record: FeedRecord,
}

/// How the last download went. Times are by the wall clock, which keeps running while a laptop sleeps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FeedRecord {
    pub confirmed: Option<SystemTime>,
    pub error: Option<String>,
    /// The error is that the list has shrunk.
    pub is_doubt: bool,
    /// From when a repeat confirms a download that has shrunk.
    pub doubt_ends: Option<SystemTime>,
    pub retry_after: Option<SystemTime>,
    pub expires: Option<Duration>,
}

pub(super) struct Feed {
    pub spec: FeedSpec,
    pub record: FeedRecord,
    /// The record as last seen in the state folder, where other processes write too.
    stored: Option<FeedRecord>,
    last_try: Option<SystemTime>,
    failures: u32,
    jitter: f64,
    asked: Option<(OrderId, Shrinkage)>,
    /// When it began, and the earliest order that waits for it.
    pub running: Option<(Instant, Option<OrderId>)>,
}

impl Feed {
    pub fn new(spec: FeedSpec, random: &mut fastrand::Rng) -> Self {
        Self {
            record: spec.record.clone(),
            stored: Some(spec.record.clone()),
            last_try: spec.record.confirmed.filter(|_| spec.record.error.is_none()),
            failures: 0,
            jitter: random.f64() * MAX_JITTER,
            asked: None,
            running: None,
            spec,
        }
    }

    pub fn respecify(&mut self, spec: &FeedSpec) {
        if spec.request != self.spec.request && self.record.error.is_some() {
            self.last_try = None;
        }
        self.spec = spec.clone();
    }

    /// Takes note of a download by `bloomgate update` or another proxy.
    pub fn observe(&mut self, now: Now, stored: FeedRecord) {
        let is_news = self.stored.as_ref().is_some_and(|known| *known != stored) && stored != FeedRecord::default();
        if is_news && self.running.is_none() {
            self.note(now, stored.clone());
        }
        self.stored = Some(stored);
    }

    pub fn ask(&mut self, order: OrderId, shrinkage: Shrinkage) {
        self.asked = Some((self.asked.map_or(order, |(earlier, _)| earlier), shrinkage));
    }

    /// Lets an order wait for the download that is under way, or else for a new one.
    pub fn join(&mut self, order: OrderId) {
        match &mut self.running {
            Some((_, serves)) => *serves = earliest(*serves, Some(order)),
            None => self.ask(order, Shrinkage::Refuse),
        }
    }

    pub fn owes(&self, order: OrderId) -> bool {
        let serves = self.running.and_then(|(_, serves)| serves);
        earliest(self.asked.map(|(order, _)| order), serves).is_some_and(|asked| asked <= order)
    }

    pub fn was_told_to_wait(&self, now: Now) -> bool {
        self.record.retry_after.is_some_and(|time| now.wall < time)
    }

    pub fn is_due(&self, now: Now, has_copy: bool) -> bool {
        if self.running.is_some() || self.asked.is_some() {
            return self.running.is_none();
        }
        if self.was_told_to_wait(now) {
            return false;
        }
        let Some(last_try) = self.last_try else { return true };
        let refresh = self.spec.refresh.or(self.record.expires).unwrap_or(DEFAULT_REFRESH);
        let doubling = 1 << self.failures.saturating_sub(1).min(20);
        let doubt_ends = self.record.doubt_ends.filter(|end| last_try < *end);
        let wait = match (self.failures, has_copy, doubt_ends) {
            (0, false, _) => Duration::ZERO,
            (_, false, _) => (FIRST_RETRY_WITHOUT_COPY * doubling).min(MAX_RETRY_WITHOUT_COPY),
            (_, true, Some(end)) if end <= now.wall => Duration::ZERO,
            (0, true, _) | (_, true, Some(_)) => refresh,
            (_, true, None) => (FIRST_RETRY * doubling).min(MAX_RETRY),
        };
        // If the clock has been set back, there is no telling how long it has been.
        let Ok(elapsed) = now.wall.duration_since(last_try) else { return true };
        elapsed >= wait.min(refresh).mul_f64(1.0 - self.jitter)
    }

    pub fn begin(&mut self, now: Now) -> Shrinkage {
        let (order, shrinkage) = self.asked.take().unzip();
        self.running = Some((now.monotonic, order));
        shrinkage.unwrap_or(Shrinkage::AcceptIfRepeatedLater)
    }

    /// Returns the earliest order that waited for it.
    pub fn finish(&mut self, now: Now, record: FeedRecord, random: &mut fastrand::Rng) -> Option<OrderId> {
        self.note(now, record);
        // The record may or may not have reached the disk.
        self.stored = None;
        self.jitter = random.f64() * MAX_JITTER;
        self.running.take()?.1
    }

    fn note(&mut self, now: Now, record: FeedRecord) {
        self.failures = if record.error.is_some() { self.failures + 1 } else { 0 };
        self.last_try = Some(now.wall);
        self.record = record;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_and_a_sources_own_word_is_obeyed() {
        let start = Now::read();
        let after = |seconds| start.wall + Duration::from_secs(seconds);
        let failed = FeedRecord { error: Some("down".into()), ..FeedRecord::default() };
        let expiring = FeedRecord { expires: Some(Duration::from_secs(7200)), ..FeedRecord::default() };
        for (record, tries, has_copy, refresh, jitter, wait) in [
            (FeedRecord::default(), 1, true, None, 0.0, 86_400),
            (FeedRecord::default(), 1, true, None, 0.1, 77_760),
            (expiring.clone(), 1, true, None, 0.0, 7200),
            (expiring, 1, true, Some(Duration::from_secs(600)), 0.0, 600),
            (failed.clone(), 1, true, None, 0.0, 10),
            (failed.clone(), 3, true, None, 0.0, 40),
            (failed.clone(), 99, true, None, 0.0, 3600),
            (failed.clone(), 99, false, None, 0.0, 30),
            (FeedRecord { doubt_ends: Some(after(3600)), ..failed.clone() }, 1, true, None, 0.1, 3600),
            (
                FeedRecord { retry_after: Some(after(3600)), ..failed },
                1,
                false,
                Some(Duration::from_secs(1)),
                0.1,
                3600,
            ),
        ] {
            let spec = FeedSpec { key: 1, refresh, request: 0, record: FeedRecord::default() };
            let mut feed = Feed { jitter, ..Feed::new(spec, &mut fastrand::Rng::with_seed(1)) };
            (0..tries).for_each(|_| feed.note(start, record.clone()));
            let is_due_after = |seconds| feed.is_due(Now { wall: after(seconds), ..start }, has_copy);
            assert!(!is_due_after(wait - 1) && is_due_after(wait + 1), "{record:?}, {wait} s");
        }
    }
}
