//! Recent requests and the most blocked names, in bounded memory.

use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::net::IpAddr;

use super::{Entry, Outcome, Record};

#[derive(Default)]
pub(super) struct History {
    length: usize,
    /// Blocks stand apart, so that a flood of allowed requests cannot push them out.
    blocks: VecDeque<Entry>,
    others: VecDeque<Entry>,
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
        let ring = if record.denial.is_some() { &mut self.blocks } else { &mut self.others };
        let oldest = if ring.len() >= self.length { ring.pop_front() } else { None };
        ring.push_back_mut(oldest.unwrap_or_else(Entry::blank))
    }

    pub fn newest(&self, only_blocks: bool, containing: &str, limit: usize) -> Vec<Entry> {
        let wanted = containing.to_lowercase();
        let is_wanted = |entry: &&Entry| {
            let fields = [&entry.url, &entry.list, &entry.rule, &entry.user, &entry.group];
            wanted.is_empty()
                || fields.iter().any(|field| field.to_lowercase().contains(&wanted))
                || entry.client.to_string().contains(&wanted)
        };
        let rings = [&self.blocks, &self.others].into_iter().take(if only_blocks { 1 } else { 2 });
        rings.flat_map(|ring| ring.iter().rev().filter(is_wanted).take(limit.min(self.length))).cloned().collect()
    }
}

/// Counts by key. They are exact until there are too many keys; then the rarer half is forgotten.
pub struct Ranking<K>(HashMap<K, u64>);

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Ord + Clone> Ranking<K> {
    const MOST_KEYS: usize = 1500;

    pub(super) fn add<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&mut self, key: &Q, count: u64)
    where
        K: Borrow<Q>,
    {
        if let Some(total) = self.0.get_mut(key) {
            return *total += count;
        }
        if self.0.len() >= Self::MOST_KEYS {
            let median = *self.0.values().copied().collect::<Vec<_>>().select_nth_unstable(Self::MOST_KEYS / 2).1;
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
        assert!(ranking.0.len() <= Ranking::<u32>::MOST_KEYS);
        assert_eq!(ranking.top(1), [(0, 10_000)]);
    }
}
