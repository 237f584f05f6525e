//! Counts since the start. None of them says who went where.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Outcome, Record};

/// The upper bounds of the latency buckets, in microseconds.
pub(super) const LATENCY_BOUNDS: [u64; 11] =
    [100, 500, 1_000, 5_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000, 60_000_000];
const MINUTES_KEPT: u64 = 24 * 60;

#[derive(Default)]
pub struct Tally {
    /// Of the clients in no group.
    ungrouped: Verdicts,
    groups: BTreeMap<String, Verdicts>,
    pub errors: BTreeMap<u16, u64>,
    pub negatives: u64,
    pub maybes: u64,
    pub false_positives: u64,
    /// Requests that were judged with no read of the index.
    pub cleared_by_filter: u64,
    pub(super) latencies: [u64; LATENCY_BOUNDS.len() + 1],
    pub(super) latency_sum: Duration,
    /// By minutes since the Unix epoch.
    pub minutes: BTreeMap<u64, Minute>,
}

#[derive(Default)]
pub struct Verdicts {
    /// By [`Outcome`].
    pub requests: [u64; 4],
    /// The requests that each list decided, by [`Outcome`].
    pub hits: BTreeMap<String, [u64; 4]>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Minute {
    pub requests: u64,
    pub blocks: u64,
}

impl Verdicts {
    #[inline]
    fn count(&mut self, record: &Record) {
        let kind = record.outcome as usize;
        self.requests[kind] += 1;
        if let Some((list, _)) = record.decided_by() {
            match self.hits.get_mut(list) {
                Some(counts) => counts[kind] += 1,
                None => self.hits.entry(list.into()).or_default()[kind] += 1,
            }
        }
    }

    fn absorb(&mut self, other: &Self) {
        add(&mut self.requests, &other.requests);
        for (list, counts) in &other.hits {
            add(self.hits.entry(list.clone()).or_default(), counts);
        }
    }
}

fn add(sums: &mut [u64], more: &[u64]) {
    for (sum, more) in sums.iter_mut().zip(more) {
        *sum += more;
    }
}

impl Tally {
    pub fn by_group(&self) -> impl Iterator<Item = (Option<&str>, &Verdicts)> {
        let groups = self.groups.iter().map(|(name, verdicts)| (Some(name.as_str()), verdicts));
        [(None, &self.ungrouped)].into_iter().chain(groups)
    }

    /// Of every client.
    pub fn verdicts(&self) -> Verdicts {
        let mut all = Verdicts::default();
        for (_, verdicts) in self.by_group() {
            all.absorb(verdicts);
        }
        all
    }

    pub(super) fn count(&mut self, record: &Record, now: SystemTime) {
        match record.group {
            None => self.ungrouped.count(record),
            Some(group) => match self.groups.get_mut(group) {
                Some(verdicts) => verdicts.count(record),
                None => self.groups.entry(group.into()).or_default().count(record),
            },
        }
        if !record.error.is_empty() {
            *self.errors.entry(record.status).or_default() += 1;
        }
        self.negatives += u64::from(record.counts.negatives);
        self.maybes += u64::from(record.counts.maybes);
        self.false_positives += u64::from(record.counts.false_positives);
        self.cleared_by_filter += u64::from(record.counts.maybes == 0 && record.target.is_some());
        let micros = record.elapsed.as_micros() as u64;
        self.latencies[LATENCY_BOUNDS.iter().take_while(|&&bound| bound < micros).count()] += 1;
        self.latency_sum += record.elapsed;

        let minute = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / 60;
        let counts = match self.minutes.last_entry().filter(|last| *last.key() == minute) {
            Some(last) => last.into_mut(),
            None => {
                self.minutes.retain(|&old, _| old <= minute && old + MINUTES_KEPT > minute);
                self.minutes.entry(minute).or_default()
            }
        };
        counts.requests += 1;
        counts.blocks += u64::from(record.outcome == Outcome::Block);
    }

    pub(super) fn plus(mut self, other: &Self) -> Self {
        self.ungrouped.absorb(&other.ungrouped);
        for (group, verdicts) in &other.groups {
            self.groups.entry(group.clone()).or_default().absorb(verdicts);
        }
        add(&mut self.latencies, &other.latencies);
        other.errors.iter().for_each(|(status, count)| *self.errors.entry(*status).or_default() += count);
        for (minute, more) in &other.minutes {
            let sum = self.minutes.entry(*minute).or_default();
            (sum.requests, sum.blocks) = (sum.requests + more.requests, sum.blocks + more.blocks);
        }
        self.negatives += other.negatives;
        self.maybes += other.maybes;
        self.false_positives += other.false_positives;
        self.cleared_by_filter += other.cleared_by_filter;
        self.latency_sum += other.latency_sum;
        self
    }
}
