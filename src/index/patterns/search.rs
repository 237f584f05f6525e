//! Finds the patterns that match one target.

use std::cell::RefCell;
use std::ops::Range;

use super::budget::Budget;
use super::sieve::Sieve;
use super::views::Views;
use super::{FLOATING, Filed, PAGES, Record, Resident};
use crate::canonical::{Host, Target};
use crate::index::key::{self, PATTERN_MARK};
use crate::index::{Error, Match, Search, Segment};
use crate::rules::{Syntax, glob};

/// Worst costs for the [`Budget`]: of scanning a byte of a URL, and of reading one key.
const SCAN_COST: usize = 100;
const READ_COST: usize = 20_000;
/// A regex's worst cost for a byte grows with its size, by one for so many bytes.
const REGEX_BYTES_PER_COST: usize = 16;

thread_local! {
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

/// Kept, so that a request that matches nothing allocates nothing.
#[derive(Default)]
struct Buffers {
    views: Views,
    keys: Keys,
    /// The residents that the table has referred to, each with the length of its home.
    residents: Vec<(u32, usize)>,
}

/// The keys that the filter says may be in the table.
#[derive(Default)]
struct Keys {
    bytes: Vec<u8>,
    /// Each key's place in `bytes`, and the length of the host in it.
    places: Vec<(Range<usize>, usize)>,
}

pub struct PatternSearch<'a, 's> {
    pub segment: &'a Segment,
    pub target: &'a Target<'a>,
    pub search: &'s mut Search<'a>,
}

impl PatternSearch<'_, '_> {
    /// `homes` are the reversed hosts that the filter says may have patterns, each with its hash.
    #[inline(never)]
    pub fn run(mut self, homes: &[(&[u8], u64)]) -> Result<(), Error> {
        BUFFERS.with_borrow_mut(|Buffers { views, keys, residents }| {
            let mut budget = Budget::new(self.search.wait);
            views.set(self.target);
            self.gather(homes, views, keys, &mut budget)?;
            residents.clear();
            for (key, home) in keys.distinct() {
                budget.spend(READ_COST)?;
                let mut outcome = Ok(());
                let segment = self.segment;
                let is_present = segment.read(key, self.search.wait, |value| {
                    match postcard::from_bytes(value).ok()? {
                        Filed::Resident(number) => residents.push((number, home)),
                        Filed::Here(record) if record.tag.part >= segment.parts => return None,
                        Filed::Here(_) if outcome.is_err() => {}
                        Filed::Here(record) => outcome = self.try_pattern(&record, None, home, views, &mut budget),
                    }
                    Some(())
                })?;
                outcome?;
                self.search.counts.note_read(is_present);
            }
            residents.sort_unstable();
            residents.dedup();
            let patterns = &self.segment.patterns;
            for (number, home) in residents.iter().copied().chain(patterns.unfiled.iter().map(|&number| (number, 0))) {
                let resident = patterns.residents.get(number as usize).ok_or(Error::Damaged("a pattern is missing"))?;
                self.try_pattern(&resident.record, Some(resident), home, views, &mut budget)?;
            }
            Ok(())
        })
    }

    #[inline]
    fn gather(&self, homes: &[(&[u8], u64)], views: &Views, keys: &mut Keys, budget: &mut Budget) -> Result<(), Error> {
        let (patterns, filter) = (&self.segment.patterns, &self.segment.filter);
        keys.bytes.clear();
        keys.places.clear();
        // A pattern with no literal is filed under its host alone.
        for (home, _) in homes.iter().filter(|(_, seed)| filter.may_contain(key::gram_hash(*seed, b""))) {
            keys.add(home, b"");
        }
        let mut scan = |sieve: &Sieve, scope: &[u8], seed: u64, text: &[u8]| {
            budget.spend(text.len() * SCAN_COST)?;
            sieve.scan(seed, text, |start, length| {
                let gram = &text[start..start + length];
                if filter.may_contain(key::gram_hash(seed, gram)) {
                    keys.add(scope, gram);
                }
            });
            Ok::<_, Error>(())
        };
        for url in views.searched(self.target) {
            scan(&patterns.floating, FLOATING, key::name_hash(FLOATING), url.whole())?;
            for &(home, seed) in homes {
                scan(&patterns.hosted, home, seed, url.without_scheme())?;
            }
        }
        if patterns.has_pages
            && let Some(page) = self.search.fetch.and_then(|fetch| fetch.page(self.target))
        {
            scan(&patterns.hosted, PAGES, key::name_hash(PAGES), page.as_str().as_bytes())?;
        }
        Ok(())
    }

    /// `home` is the length of the host that it is filed under, or zero.
    #[inline]
    fn try_pattern(
        &mut self,
        record: &Record,
        resident: Option<&Resident>,
        home: usize,
        views: &mut Views,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        let (target, host) = (self.target, self.target.host.as_str());
        if record.reach.is_some_and(|reach| !reach.includes(home == host.len()))
            || !self.search.meets(target, record.conditions.as_ref())
        {
            return Ok(());
        }
        let regex = match resident.filter(|_| record.syntax == Syntax::Regex) {
            Some(resident) => {
                if resident.regex.get().is_none() {
                    // Compiling may take milliseconds.
                    budget.spend(usize::MAX)?;
                }
                let Some(regex) = resident.regex() else { return Ok(()) };
                Some(regex)
            }
            None => None,
        };
        let cost_per_byte = regex.map_or(record.text.len(), |regex| regex.memory_usage() / REGEX_BYTES_PER_COST);
        let mut spent = Ok(());
        let is_match = views.matches(target, record, |text| {
            if spent.is_ok() {
                spent = budget.spend(text.len() * cost_per_byte);
            }
            spent.is_ok()
                && regex.map_or_else(|| glob::matches(record.text.as_bytes(), text), |regex| regex.is_match(text))
        });
        spent?;
        if is_match {
            let home: Option<Host> = (home > 0).then(|| target.host.suffix(host.len() - home));
            self.search.matches.push(Match { part: record.tag.part.into(), rule: record.to_rule(home) });
        }
        Ok(())
    }
}

impl Keys {
    fn add(&mut self, scope: &[u8], gram: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(scope);
        self.bytes.push(PATTERN_MARK);
        self.bytes.extend_from_slice(gram);
        self.places.push((start..self.bytes.len(), if scope == PAGES { 0 } else { scope.len() }));
    }

    /// A URL may hold a gram many times.
    #[inline]
    fn distinct(&mut self) -> impl Iterator<Item = (&[u8], usize)> {
        let bytes = &self.bytes;
        self.places.sort_unstable_by_key(|(place, _)| &bytes[place.clone()]);
        self.places.dedup_by_key(|(place, _)| &bytes[place.clone()]);
        self.places.iter().map(|(place, home)| (&bytes[place.clone()], *home))
    }
}
