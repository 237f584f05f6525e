//! Finds every rule that matches a target: probe the filter, and read the table only on a "maybe".

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::key::{self, Area, Claim, Class, DEPTHS, PathHash, READING_MARK, Reversed, Role, Value};
use super::patterns::{Home, PatternSearch};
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

/// The kinds of rule that can be searched for apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Hosts, paths and addresses, whatever they do.
    Literal,
    BlockingPattern,
    /// Exceptions, `$badfilter`, and an allow list's patterns.
    OpeningPattern,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Literal, Self::BlockingPattern, Self::OpeningPattern];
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
    claims: [u16; DEPTHS],
}

/// The host, or one of its parent domains.
struct Suffix {
    hash: u64,
    length: usize,
    depth: usize,
}

/// Those of a host's suffixes that are as deep as some rule.
#[derive(Default)]
pub struct Suffixes(ArrayVec<Suffix, MAX_SUFFIXES>);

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

    /// Whether an allow list has patterns, which may match when nothing else does.
    #[inline]
    pub fn has_pattern_grants(&self) -> bool {
        self.segments.iter().any(|segment| segment.patterns[Role::Opens as usize].has_grants)
    }

    /// Adds the rules of one kind that match.
    #[inline]
    pub fn search<'a>(
        &'a self,
        target: &'a Target<'a>,
        suffixes: &Suffixes,
        kind: Kind,
        search: &mut Search<'a>,
    ) -> Result<(), Error> {
        let mut first_part = 0;
        for segment in &self.segments {
            let found_before = search.matches.len();
            let mut lookup = Lookup { segment, target, search };
            match kind {
                Kind::Literal => lookup.literals(&suffixes.0)?,
                Kind::BlockingPattern => lookup.patterns(&suffixes.0, Role::Blocks)?,
                Kind::OpeningPattern => lookup.patterns(&suffixes.0, Role::Opens)?,
            }
            for found in &mut search.matches[found_before..] {
                found.part += first_part;
            }
            first_part += usize::from(segment.parts);
        }
        Ok(())
    }

    /// The parts that have a rule on this host which needs its requests to be read, confirmed in the table.
    pub fn parts_needing_requests(&self, target: &Target, wait: Wait) -> Result<Vec<usize>, Error> {
        let mut suffixes = Suffixes::default();
        self.prepare(&target.host, &mut suffixes);
        let (mut parts, mut first_part, mut search) = (Vec::new(), 0, Search::new(wait));
        for segment in &self.segments {
            let mut add = |part: u16| parts.push(first_part + usize::from(part));
            let mut lookup = Lookup { segment, target, search: &mut search };
            for suffix in &suffixes.0 {
                if lookup.claims(suffix, Claim::NeedsReading) {
                    let key = [&lookup.reversed(suffix)[..], &[READING_MARK]].concat();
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
    pub fn prepare(&self, host: &Host, suffixes: &mut Suffixes) {
        let (name, is_address) = (host.as_str().as_bytes(), host.address().is_some());
        let (mut hash, mut length, mut depth) = (key::NO_NAME_HASH, 0, 0);
        for label in name.rsplit(|&byte| byte == b'.' && !is_address) {
            hash = key::child_hash(hash, label);
            length += label.len() + usize::from(length > 0);
            depth = if is_address { 0 } else { (depth + 1).min(DEPTHS - 1) };
            if self.claims[depth] != 0 {
                if let Some(largest) = self.segments.first() {
                    largest.filter.prefetch(hash);
                }
                suffixes.0.push(Suffix { hash, length, depth });
            }
        }
    }
}

/// One target's search of one segment.
struct Lookup<'a, 's> {
    segment: &'a Segment,
    target: &'a Target<'a>,
    search: &'s mut Search<'a>,
}

impl<'a> Lookup<'a, '_> {
    #[inline]
    fn literals(&mut self, suffixes: &[Suffix]) -> Result<(), Error> {
        for suffix in suffixes {
            let partial_reach = if self.is_whole(suffix) { Reach::Exact } else { Reach::Below };
            if self.claims(suffix, Claim::Subtree) || self.claims(suffix, partial_reach.into()) {
                self.confirm(suffix, &self.reversed(suffix), |this, value| this.accept(suffix, value, None))?;
            }
            if let Some(resource) = &self.target.resource
                && self.claims(suffix, Claim::HasPaths)
            {
                self.walk_paths(suffix, resource)?;
            }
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
    fn patterns(&mut self, suffixes: &[Suffix], role: Role) -> Result<(), Error> {
        let patterns = &self.segment.patterns[role as usize];
        if patterns.is_empty() {
            return Ok(());
        }
        let mut homes = ArrayVec::<_, { 2 * MAX_SUFFIXES }>::new();
        for suffix in suffixes {
            for class in [Class(role, Area::Url), Class(role, Area::Host)] {
                if self.claims(suffix, class.claim()) {
                    homes.push(Home::new(suffix.length, suffix.hash, class));
                }
            }
        }
        if homes.is_empty() && !patterns.has_floating() {
            return Ok(());
        }
        PatternSearch { segment: self.segment, role, target: self.target, search: self.search }.run(&homes)
    }

    #[inline]
    fn is_whole(&self, suffix: &Suffix) -> bool {
        suffix.length == self.target.host.as_str().len()
    }

    #[inline]
    fn host(&self, suffix: &Suffix) -> Host<'a> {
        self.target.host.suffix(suffix.length)
    }

    #[inline]
    fn reversed(&self, suffix: &Suffix) -> Reversed {
        key::reversed(&self.host(suffix))
    }

    #[inline]
    fn claims(&mut self, suffix: &Suffix, claim: Claim) -> bool {
        self.segment.claims[suffix.depth] & claim as u16 != 0 && self.probe(claim.hash(suffix.hash))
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
                        key.extend_from_slice(&self.reversed(suffix));
                        key.extend_from_slice(path.as_bytes());
                        self.confirm(suffix, key, |this, value| {
                            if holds_in_every_reading(&value, path, readings.all(), resource) {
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
        let host = self.host(suffix);
        self.search.matches.push(Match { part: value.tag.part.into(), rule: value.into_rule(host, path) });
    }
}

/// A block needs only the reading that led to it. What lets a request through must hold in both.
fn holds_in_every_reading(value: &Value, path: &str, lower_case_readings: &[String], resource: &str) -> bool {
    match str::from_utf8(value.spelling) {
        Ok("") if !value.tag.effect.is_exception() => true,
        Ok("") => lower_case_readings.iter().all(|reading| covers(path, reading)),
        Ok(spelling) => {
            let rule = Readings::of(spelling);
            Readings::of(resource).iter().all(|reading| rule.iter().any(|rule| covers(rule, reading)))
        }
        Err(_) => false,
    }
}
