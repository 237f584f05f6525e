use std::net::IpAddr;

use ipnet::IpNet;

use super::key::Tag;
use super::nested::Nesting;

/// Address ranges, which stay in memory. Single addresses are on disk with the names.
pub struct Ranges {
    sorted: Vec<(IpNet, Tag)>,
    nesting: Nesting,
}

impl Ranges {
    pub fn new(mut ranges: Vec<(IpNet, Tag)>) -> Self {
        ranges.sort_by_key(|(range, _)| (range.network(), range.prefix_len()));
        Self { nesting: Nesting::of(&ranges, |outer, inner| outer.0.contains(&inner.0)), sorted: ranges }
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = (IpNet, Tag)> {
        self.sorted.iter().copied()
    }

    pub fn containing(&self, address: IpAddr) -> impl Iterator<Item = (IpNet, Tag)> {
        let starting_before = self.sorted.partition_point(|(range, _)| range.addr() <= address);
        self.nesting
            .candidates(starting_before)
            .map(|at| self.sorted[at])
            .filter(move |(range, _)| range.contains(&address))
    }
}
