//! Recent requests and the most blocked names, in bounded memory.

use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::net::IpAddr;

use super::{Entry, Outcome, Record};

const PAGE_ENTRIES: usize = 64;
/// Entries are made many at a time. One made in the midst of a flood would keep a page of its memory from going back.
const MAX_BATCH_ENTRIES: usize = 1024;

/// Blocks stand apart, so that a flood of allowed requests cannot push them out.
#[derive(Clone, Copy)]
pub(super) enum Ring {
    Blocks,
    Others,
}

#[derive(Default)]
pub(super) struct History {
    length: usize,
    /// By [`Ring`], each with the number of entries that it has ever had.
    rings: [(VecDeque<Entry>, u64); 2],
    spares: Vec<Entry>,
    pub hosts: Ranking<String>,
    pub clients: Ranking<IpAddr>,
}

impl History {
    pub fn is_on(&self) -> bool {
        self.length > 0
    }

    pub fn resize(&mut self, length: usize) {
        if length < self.length {
            *self = Self::default();
        }
        self.length = length;
    }

    /// The entry to write over. With history off there is still one, for the log to use.
    pub fn next_entry(&mut self, record: &Record) -> &mut Entry {
        if let Some(target) = record.target.filter(|_| record.outcome == Outcome::Block && self.is_on()) {
            self.hosts.add(target.host.as_str(), 1);
            self.clients.add(&record.client.address, 1);
        }
        let (ring, total) = &mut self.rings[if record.denial.is_some() { Ring::Blocks } else { Ring::Others } as usize];
        *total += 1;
        let oldest = if ring.len() >= self.length { ring.pop_front() } else { None };
        if oldest.is_none() && self.spares.is_empty() {
            self.spares.resize_with(self.length.clamp(1, MAX_BATCH_ENTRIES), Entry::with_room);
        }
        ring.push_back_mut(oldest.or_else(|| self.spares.pop()).unwrap_or_else(Entry::with_room))
    }

    /// Some entries from before the one numbered `before`, the newest first, and where to go on from.
    /// That is zero if there are no more.
    pub fn page(&self, ring: Ring, before: u64) -> (Vec<Entry>, u64) {
        let (entries, total) = &self.rings[ring as usize];
        let before = before.min(*total);
        let kept = entries.iter().rev().take(self.length);
        let page: Vec<_> = kept.skip((total - before) as usize).take(PAGE_ENTRIES).cloned().collect();
        let next = if page.len() < PAGE_ENTRIES { 0 } else { before - PAGE_ENTRIES as u64 };
        (page, next)
    }
}

/// `wanted` is in lower case.
pub(super) fn mentions(entry: &Entry, wanted: &str) -> bool {
    let fields = [&entry.url, &entry.list, &entry.rule, &entry.user, &entry.group];
    wanted.is_empty()
        || fields.iter().any(|field| field.to_lowercase().contains(wanted))
        || entry.client.to_string().contains(wanted)
}

/// Counts by key. They are exact until there are too many keys; then the rarer half is forgotten.
pub struct Ranking<K>(HashMap<K, u64, foldhash::fast::RandomState>);

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Ord + Clone> Ranking<K> {
    const MAX_KEYS: usize = 1500;

    pub(super) fn add<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&mut self, key: &Q, count: u64)
    where
        K: Borrow<Q>,
    {
        if let Some(total) = self.0.get_mut(key) {
            return *total += count;
        }
        if self.0.len() >= Self::MAX_KEYS {
            let median = *self.0.values().copied().collect::<Vec<_>>().select_nth_unstable(Self::MAX_KEYS / 2).1;
            self.0.retain(|_, total| *total > median);
        }
        self.0.insert(key.to_owned(), count);
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, count)| *self.0.entry(key.clone()).or_default() += count);
    }

    pub fn top(self, limit: usize) -> Vec<(K, u64)> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        all.truncate(limit);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_rare_keys_neither_grows_the_ranking_nor_displaces_a_common_one() {
        let mut ranking = Ranking::<u32>::default();
        (1..=100_000).for_each(|n| ranking.add(&if n % 10 == 0 { 0 } else { n }, 1));
        assert!(ranking.0.len() <= Ranking::<u32>::MAX_KEYS);
        assert_eq!(ranking.top(1), [(0, 10_000)]);
    }
}
