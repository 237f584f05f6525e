//! Finds the patterns that match one target.

use std::cell::RefCell;
use std::ops::Range;

use super::budget::Budget;
use super::sieve::Sieve;
use super::views::Views;
use super::{Filed, Record, Resident};
use crate::canonical::{Host, Target};
use crate::index::key::{self, Area, Class, PATTERN_MARK, Role};
use crate::index::{Error, Match, Search, Segment};
use crate::rules::{Conditions, Stretch, Syntax, glob};

/// Worst costs for the [`Budget`]: of scanning a byte of a URL, reading a key, trying a pattern, and a byte of its conditions.
const SCAN_COST: usize = 100;
const READ_COST: usize = 20_000;
const TRY_COST: usize = 500;
const CONDITION_COST: usize = 10;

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

/// Where some patterns are filed.
#[derive(Clone, Copy)]
pub struct Home {
    /// Of the target's host or of one of its parents. Zero for patterns that have no host.
    length: usize,
    class: Class,
    seed: u64,
}

impl Home {
    #[inline]
    pub fn new(length: usize, name_hash: u64, class: Class) -> Self {
        Self { length, class, seed: class.seed(name_hash) }
    }

    #[inline]
    fn anywhere(class: Class) -> Self {
        Self::new(0, key::NO_NAME_HASH, class)
    }
}

pub struct PatternSearch<'a, 's> {
    pub segment: &'a Segment,
    pub role: Role,
    pub target: &'a Target<'a>,
    pub search: &'s mut Search<'a>,
}

impl PatternSearch<'_, '_> {
    /// `homes` are those of the target's that the filter says may have patterns.
    #[inline(never)]
    pub fn run(mut self, homes: &[Home]) -> Result<(), Error> {
        BUFFERS.with_borrow_mut(|Buffers { views, keys, residents }| {
            let mut budget = Budget::new(self.search.wait);
            views.forget();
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
            let patterns = &self.segment.patterns[self.role as usize];
            for (number, home) in residents.iter().copied().chain(patterns.unfiled.iter().map(|&number| (number, 0))) {
                let resident = patterns.residents.get(number as usize).ok_or(Error::Damaged("a pattern is missing"))?;
                self.try_pattern(&resident.record, Some(resident), home, views, &mut budget)?;
            }
            Ok(())
        })
    }

    /// Leaves the keys that the filter does not rule out.
    #[inline]
    fn gather(&self, homes: &[Home], views: &mut Views, keys: &mut Keys, budget: &mut Budget) -> Result<(), Error> {
        let (patterns, filter) = (&self.segment.patterns[self.role as usize], &self.segment.filter);
        keys.bytes.clear();
        keys.places.clear();
        let mut scan = |sieve: &Sieve, home: Home, text: Stretch| {
            budget.spend(text.bytes().len() * SCAN_COST)?;
            sieve.scan(home.seed, text, |gram| {
                if filter.may_contain(key::gram_hash(home.seed, gram)) {
                    keys.add(&self.target.host, home, gram);
                }
            });
            Ok::<_, Error>(())
        };
        let url_homes = || homes.iter().filter(|home| home.class.1 == Area::Url);
        if !patterns.floating.is_empty() || url_homes().next().is_some() {
            for url in views.searched(self.target) {
                scan(&patterns.floating, Home::anywhere(Class(self.role, Area::Url)), url.whole())?;
                for &home in url_homes() {
                    scan(&patterns.hosted, home, url.after_host())?;
                }
            }
        }
        let names = patterns.has_names.then(|| Home::anywhere(Class(self.role, Area::Host)));
        for home in homes.iter().copied().filter(|home| home.class.1 == Area::Host).chain(names) {
            scan(&patterns.hosted, home, views.with_host(self.target).host())?;
        }
        if patterns.has_pages
            && let Some(page) = self.search.fetch.and_then(|fetch| fetch.page(self.target))
        {
            scan(&patterns.hosted, Home::anywhere(Class(self.role, Area::Page)), views.other_host(self.target, page))?;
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
        budget.spend(record.conditions.as_ref().map_or(0, Conditions::size) * CONDITION_COST + TRY_COST)?;
        if record.reach.is_some_and(|reach| !reach.includes(home == host.len()))
            || resident
                .is_some_and(|resident| glob::find_literal(resident.host_text.as_bytes(), host.as_bytes()).is_none())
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
        let cost_per_byte = regex.map_or(record.text.len(), |regex| regex.cost_per_byte);
        let mut spent = Ok(());
        let is_match = views.matches(target, record, &mut |text| {
            if spent.is_ok() {
                spent = budget.spend(text.len() * cost_per_byte);
            }
            spent.is_ok()
                && regex
                    .map_or_else(|| glob::matches(record.text.as_bytes(), text), |regex| regex.engine.is_match(text))
        });
        spent?;
        if is_match {
            let home: Option<Host> = (home > 0).then(|| target.host.suffix(home));
            self.search.matches.push(Match { part: record.tag.part.into(), rule: record.to_rule(home) });
        }
        Ok(())
    }
}

impl Keys {
    #[inline(never)]
    fn add(&mut self, host: &Host, home: Home, gram: &[u8]) {
        let start = self.bytes.len();
        if home.length > 0 {
            key::push_reversed(&host.suffix(home.length), &mut self.bytes);
        }
        self.bytes.extend_from_slice(&[PATTERN_MARK, home.class.letter()]);
        self.bytes.extend_from_slice(gram);
        self.places.push((start..self.bytes.len(), home.length));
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
