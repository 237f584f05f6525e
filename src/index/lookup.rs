//! Finds every rule that matches a target: probe the filter, and read the table only on a "maybe".

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::key::{self, Claim, DEPTHS, PathHash, READING_MARK, Reversed, Value};
use super::patterns::PatternSearch;
use super::{Error, Segment, Wait};
use crate::canonical::{Host, ReadingBuffers, Readings, Target, covers, pieces};
use crate::rules::{Conditions, FetchContext, Methods, Reach, Rule};

const MAX_SUFFIXES: usize = Host::MAX_LEN.div_ceil(2);

thread_local! {
    /// A request's readings and a key. They are kept, so that following a path allocates nothing.
    static PATH_BUFFERS: RefCell<(ReadingBuffers, Vec<u8>)> = RefCell::default();
}

#[derive(Debug, PartialEq)]
pub struct Match<'a> {
    /// Counts on from one segment to the next.
    pub part: usize,
    pub rule: Rule<'a>,
}

/// How the filter answered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub negatives: u32,
    /// Each cost one read of the table.
    pub maybes: u32,
    /// The maybes for which the table had no such key.
    pub false_positives: u32,
}

impl Counts {
    #[inline]
    pub(super) fn note_read(&mut self, is_present: bool) {
        self.maybes += 1;
        self.false_positives += u32::from(!is_present);
    }
}

/// What a lookup may do, and what it found.
pub struct Search<'a> {
    pub wait: Wait,
    /// With `None`, rules match whatever their conditions on the request.
    pub fetch: Option<&'a FetchContext<'a>>,
    pub matches: Vec<Match<'a>>,
    pub counts: Counts,
}

impl Search<'_> {
    #[inline]
    pub fn new(wait: Wait) -> Self {
        Self { wait, fetch: Some(FetchContext::UNKNOWN), matches: Vec::new(), counts: Counts::default() }
    }

    #[inline]
    pub(super) fn meets(&self, target: &Target, conditions: Option<&Conditions>) -> bool {
        match (conditions, self.fetch) {
            (None, _) => true,
            (Some(conditions), Some(fetch)) => conditions.are_met(target, fetch),
            (Some(conditions), None) => !conditions.spares(&target.host),
        }
    }
}

pub struct Index {
    segments: Vec<Arc<Segment>>,
    /// Every segment's claims together.
    claims: [u8; DEPTHS],
}

/// The host, or one of its parent domains.
struct Suffix {
    hash: u64,
    length: usize,
    depth: usize,
}

/// A host and those of its suffixes that are as deep as some rule.
struct Suffixes {
    reversed: Reversed,
    all: ArrayVec<Suffix, MAX_SUFFIXES>,
}

impl Index {
    pub fn new(segments: Vec<Arc<Segment>>) -> Self {
        let claims = std::array::from_fn(|depth| segments.iter().fold(0, |all, segment| all | segment.claims[depth]));
        Self { segments, claims }
    }

    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    pub fn filter_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.filter.size_in_bytes() as u64).sum()
    }

    pub fn size_on_disk(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size_on_disk()).sum()
    }

    /// Reads each table of up to `max_bytes` into memory, for a job that will ask a great deal of it.
    pub fn preload(&self, max_bytes: u64) {
        for segment in self.segments.iter().filter(|segment| segment.size_on_disk() <= max_bytes) {
            segment.table.preload();
        }
    }

    pub fn has_addresses(&self) -> bool {
        self.segments.iter().any(|segment| segment.has_addresses)
    }

    #[inline]
    pub fn search<'a>(&'a self, target: &'a Target<'a>, search: &mut Search<'a>) -> Result<(), Error> {
        let mut suffixes = Suffixes { reversed: Reversed::new(), all: ArrayVec::new() };
        self.prepare(&target.host, &mut suffixes);
        let mut first_part = 0;
        for segment in &self.segments {
            let found_before = search.matches.len();
            Lookup { segment, target, reversed: &suffixes.reversed, search }.run(&suffixes.all)?;
            search.matches[found_before..].iter_mut().for_each(|found| found.part += first_part);
            first_part += usize::from(segment.parts);
        }
        Ok(())
    }

    /// The parts that have a rule on this host which needs its requests to be read, confirmed in the table.
    pub fn parts_needing_requests(&self, target: &Target, wait: Wait) -> Result<Vec<usize>, Error> {
        let mut suffixes = Suffixes { reversed: Reversed::new(), all: ArrayVec::new() };
        self.prepare(&target.host, &mut suffixes);
        let (mut parts, mut first_part, mut search) = (Vec::new(), 0, Search::new(wait));
        for segment in &self.segments {
            let mut add = |part: u16| parts.push(first_part + usize::from(part));
            let mut lookup = Lookup { segment, target, reversed: &suffixes.reversed, search: &mut search };
            for suffix in &suffixes.all {
                if lookup.claims(suffix, Claim::NeedsReading) {
                    let key = [&suffixes.reversed[..suffix.length], &[READING_MARK]].concat();
                    lookup.confirm(suffix, &key, |_, value| add(value.tag.part))?;
                }
            }
            let ranges = target.host.address().into_iter().flat_map(|address| segment.ranges.containing(address));
            for range in ranges.filter(|range| range.methods != Methods::ALL) {
                add(range.tag.part);
            }
            first_part += usize::from(segment.parts);
        }
        Ok(parts)
    }

    /// Up to `limit` rules of the `wanted` parts that name `host` or a subdomain of it.
    pub fn rules_under(
        &self,
        host: &Host,
        wanted: impl Fn(usize) -> bool,
        limit: usize,
    ) -> Result<Vec<Match<'static>>, Error> {
        let (mut found, mut first_part) = (Vec::new(), 0);
        for segment in &self.segments {
            let parts = first_part..first_part + usize::from(segment.parts);
            first_part = parts.end;
            if found.len() >= limit || !parts.clone().any(&wanted) {
                continue;
            }
            segment.rules_under(Some(host), |part, rule| {
                let part = parts.start + usize::from(part);
                if wanted(part) {
                    found.push(Match { part, rule: rule.into_owned() });
                }
                if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
        }
        Ok(found)
    }

    /// Hashes every suffix before any is probed, so that their cache misses overlap.
    #[inline]
    fn prepare(&self, host: &Host, Suffixes { reversed, all }: &mut Suffixes) {
        key::reverse(host, reversed);
        let mut add = |length: usize, depth: usize| {
            if self.claims[depth] != 0 {
                let hash = key::name_hash(&reversed[..length]);
                self.segments.iter().take(1).for_each(|largest| largest.filter.prefetch(hash));
                all.push(Suffix { hash, length, depth });
            }
        };
        let mut depth = 0;
        if host.address().is_none() {
            depth = 1;
            for (at, _) in reversed.iter().enumerate().filter(|(_, byte)| **byte == b'.') {
                add(at, depth);
                depth = (depth + 1).min(DEPTHS - 1);
            }
        }
        add(reversed.len(), depth);
    }
}

/// One target's search of one segment.
struct Lookup<'a, 's> {
    segment: &'a Segment,
    target: &'a Target<'a>,
    reversed: &'s [u8],
    search: &'s mut Search<'a>,
}

impl<'a> Lookup<'a, '_> {
    #[inline]
    fn run(&mut self, suffixes: &[Suffix]) -> Result<(), Error> {
        let mut homes = ArrayVec::<_, MAX_SUFFIXES>::new();
        for suffix in suffixes {
            let name = &self.reversed[..suffix.length];
            let partial_reach = if self.is_whole(suffix) { Reach::Exact } else { Reach::Below };
            if self.claims(suffix, Claim::Subtree) || self.claims(suffix, partial_reach.into()) {
                self.confirm(suffix, name, |this, value| this.accept(suffix, value, None))?;
            }
            if let Some(resource) = &self.target.resource
                && self.claims(suffix, Claim::HasPaths)
            {
                self.walk_paths(suffix, resource)?;
            }
            if self.claims(suffix, Claim::HasPatterns) {
                homes.push((name, suffix.hash));
            }
        }
        if !homes.is_empty() || self.segment.patterns.has_floating() {
            PatternSearch { segment: self.segment, target: self.target, search: self.search }.run(&homes)?;
        }
        if let Some(address) = self.target.host.address() {
            for range in self.segment.ranges.containing(address) {
                let rule = range.to_rule();
                if self.search.meets(self.target, rule.conditions.as_deref()) {
                    self.search.matches.push(Match { part: range.tag.part.into(), rule });
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn is_whole(&self, suffix: &Suffix) -> bool {
        suffix.length == self.reversed.len()
    }

    #[inline]
    fn claims(&mut self, suffix: &Suffix, claim: Claim) -> bool {
        self.segment.claims[suffix.depth] & claim as u8 != 0 && self.probe(claim.hash(suffix.hash))
    }

    #[inline]
    fn probe(&mut self, hash: u64) -> bool {
        let is_maybe = self.segment.filter.may_contain(hash);
        self.search.counts.negatives += u32::from(!is_maybe);
        is_maybe
    }

    /// Follows each reading of the path for as long as the filter says that some rule goes that way.
    #[inline(never)]
    fn walk_paths(&mut self, suffix: &Suffix, resource: &str) -> Result<(), Error> {
        PATH_BUFFERS.with_borrow_mut(|(readings, key)| {
            readings.read(resource);
            readings.make_lowercase();
            for reading in readings.all() {
                let (mut place, mut end) = (PathHash::root(suffix.hash), 0);
                for piece in pieces(reading.as_bytes()) {
                    (place, end) = (place.then(piece), end + piece.len());
                    if end > 1 && self.probe(place.rule_ends_here()) {
                        let path = &reading[..end];
                        key.clear();
                        key.extend_from_slice(&self.reversed[..suffix.length]);
                        key.extend_from_slice(path.as_bytes());
                        self.confirm(suffix, key, |this, value| {
                            if holds_in_every_reading(&value, path, resource) {
                                this.accept(suffix, value, Some(path));
                            }
                        })?;
                    }
                    if !self.probe(place.rule_goes_on()) {
                        break;
                    }
                }
            }
            Ok(())
        })
    }

    /// Reads `key` from the table, and visits the values whose reach, port and conditions fit the target.
    #[inline(never)]
    fn confirm(&mut self, suffix: &Suffix, key: &[u8], mut visit: impl FnMut(&mut Self, Value)) -> Result<(), Error> {
        let segment = self.segment;
        let is_present = segment.read(key, self.search.wait, |bytes| {
            let value = Value::decode(bytes).filter(|value| value.tag.part < segment.parts)?;
            if value.reach.includes(self.is_whole(suffix))
                && value.port.is_none_or(|port| port == self.target.port)
                && self.search.meets(self.target, value.conditions.as_ref())
            {
                visit(self, value);
            }
            Some(())
        })?;
        self.search.counts.note_read(is_present);
        Ok(())
    }

    fn accept(&mut self, suffix: &Suffix, value: Value, path: Option<&str>) {
        let host = self.target.host.suffix(self.reversed.len() - suffix.length);
        self.search.matches.push(Match { part: value.tag.part.into(), rule: value.into_rule(host, path) });
    }
}

/// A block needs only the reading that led to it. What lets a request through must hold in both.
fn holds_in_every_reading(value: &Value, path: &str, resource: &str) -> bool {
    match str::from_utf8(value.spelling) {
        Ok("") if !value.tag.effect.is_exception() => true,
        Ok("") => Readings::of(resource).iter().all(|reading| covers(path, &reading.to_ascii_lowercase())),
        Ok(spelling) => {
            let rule = Readings::of(spelling);
            Readings::of(resource).iter().all(|reading| rule.iter().any(|rule| covers(rule, reading)))
        }
        Err(_) => false,
    }
}
