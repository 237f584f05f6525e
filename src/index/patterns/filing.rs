//! Chooses what each pattern is filed under. The patterns wait on disk until all their grams have been counted.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use super::sieve::{GRAM_LENGTHS, Sieve};
use super::{Filed, Patterns, Record, Resident, class_of};
use crate::index::key::{self, Area, Class, Tag};
use crate::rules::{Conditions, Pattern, Subject, Syntax, regex_literals};

const MIN_GRAM_BYTES: usize = GRAM_LENGTHS[0];
/// Text that most URLs hold, and that rules nothing out.
const COMMON: [&[u8]; 3] = [b"https://www.", b"http://www.", b".com/"];
/// So few wildcards with no host are quicker to try on every URL than to sift it for.
const MAX_TRIED_FLOATING: usize = 8;
const HEAD_BYTES: usize = 4;
const HEAD_COUNTERS: usize = 1 << 17;
const COUNTERS_PER_BYTE: usize = 8;
const MAX_COUNTERS: usize = 8 << 20;

pub struct Filer {
    spool: BufWriter<SpooledTempFile>,
    floating: usize,
    has_floating_regex: bool,
    hosted: usize,
    literal_bytes: usize,
    has_pages: bool,
    has_names: bool,
    has_grants: bool,
    residents: Vec<Resident>,
    unfiled: Vec<u32>,
}

/// One record of the table that is still to get its gram.
#[derive(serde::Serialize, serde::Deserialize)]
struct Waiting<'a> {
    /// A reversed host, or nothing.
    home: &'a [u8],
    class: Class,
    /// Every match holds all of these.
    #[serde(borrow)]
    literals: Vec<&'a [u8]>,
    value: &'a [u8],
}

impl Filer {
    pub fn new(scratch_folder: &Path) -> Self {
        Self {
            spool: BufWriter::new(tempfile::spooled_tempfile_in(1 << 20, scratch_folder)),
            floating: 0,
            has_floating_regex: false,
            hosted: 0,
            literal_bytes: 0,
            has_pages: false,
            has_names: false,
            has_grants: false,
            residents: Vec::new(),
            unfiled: Vec::new(),
        }
    }

    pub fn add(&mut self, pattern: &Pattern, tag: Tag, conditions: Option<&Conditions<'static>>) -> io::Result<()> {
        let record = Record::new(pattern, tag, conditions);
        let home = pattern.home().as_ref().map(key::reversed).unwrap_or_default();
        let text = searchable_text(pattern);
        let alternatives = if pattern.syntax == Syntax::Regex { regex_literals(&pattern.text) } else { Vec::new() };
        // Every match holds all the literals of one of these ways.
        let mut ways: Vec<Vec<&[u8]>> = match pattern.syntax {
            Syntax::Glob => vec![usable_literals(text.as_bytes(), b"*^", &record)],
            Syntax::Regex => alternatives.iter().map(|literal| usable_literals(literal, b"", &record)).collect(),
        };
        if ways.iter().any(Vec::is_empty) {
            ways.clear();
        }
        let pages = conditions.filter(|_| home.is_empty()).and_then(ways_by_page);
        let Class(role, area) = class_of(pattern, tag);
        let class = Class(role, if pages.is_some() { Area::Page } else { area });
        self.has_grants |= pattern.allows;
        ways = pages.unwrap_or(ways);
        if ways.is_empty() && !home.is_empty() {
            ways.push(Vec::new());
        }
        let filed = if pattern.syntax == Syntax::Glob && ways.len() == 1 {
            Filed::Here(record)
        } else {
            let number = self.residents.len() as u32;
            self.residents.push(Resident::new(pattern.anchor.as_ref().map_or("", |(host, _)| host.as_str()), record));
            self.unfiled.extend(ways.is_empty().then_some(number));
            self.has_floating_regex |= !ways.is_empty() && home.is_empty() && class.1 == Area::Url;
            Filed::Resident(number)
        };
        let value = postcard::to_stdvec(&filed).map_err(io::Error::other)?;
        ways.into_iter()
            .try_for_each(|literals| self.put_aside(&Waiting { home: &home, class, literals, value: &value }))
    }

    fn put_aside(&mut self, waiting: &Waiting) -> io::Result<()> {
        *(if waiting.is_floating() { &mut self.floating } else { &mut self.hosted }) += 1;
        self.has_pages |= waiting.class.1 == Area::Page;
        self.has_names |= waiting.class.1 == Area::Host && waiting.home.is_empty();
        self.literal_bytes += waiting.literals.iter().map(|literal| literal.len()).sum::<usize>();
        let bytes = postcard::to_stdvec(waiting).map_err(io::Error::other)?;
        self.spool.write_all(&(bytes.len() as u32).to_ne_bytes())?;
        self.spool.write_all(&bytes)
    }

    /// Hands each record to `file`: its home, its class, its gram and its value.
    pub fn finish(
        mut self,
        file: &mut impl FnMut(&[u8], Class, &[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<Patterns> {
        // How many patterns have each gram, or one with the same hash.
        let mut shares = vec![0u8; (self.literal_bytes * COUNTERS_PER_BYTE).next_power_of_two().min(MAX_COUNTERS)];
        let mask = shares.len() - 1;
        let counter = |seed, gram: &[u8]| key::gram_hash(seed, gram) as usize & mask;
        // The same for four bytes under any host. What rules have often, URLs have often too.
        let mut head_shares = vec![0u16; HEAD_COUNTERS];
        let head_counter =
            |gram: &[u8]| key::gram_hash(0, &gram[..gram.len().min(HEAD_BYTES)]) as usize % HEAD_COUNTERS;
        self.replay(|waiting, seed| {
            for head in waiting.literals.iter().flat_map(|literal| literal.windows(HEAD_BYTES)) {
                let share = &mut head_shares[head_counter(head)];
                *share = share.saturating_add(1);
            }
            for gram in waiting.grams() {
                let share = &mut shares[counter(seed, gram)];
                *share = share.saturating_add(1);
            }
            Ok(())
        })?;
        let (mut floating, mut hosted) = (Sieve::new(self.floating), Sieve::new(self.hosted));
        let tries_floating = self.floating <= MAX_TRIED_FLOATING && !self.has_floating_regex;
        let mut tried = Vec::new();
        self.replay(|waiting, seed| {
            if tries_floating && waiting.is_floating() {
                tried.extend(Patterns::decode(waiting.value).flatten().map(|record| Resident::new("", record)));
                return Ok(());
            }
            let rank = |gram: &&[u8]| (commonness(gram, shares[counter(seed, gram)]), head_shares[head_counter(gram)]);
            let gram = waiting.grams().min_by_key(rank).unwrap_or_default();
            let sieve = if waiting.is_floating() { &mut floating } else { &mut hosted };
            sieve.add(seed, gram);
            file(waiting.home, waiting.class, gram, waiting.value)
        })?;
        let Self { has_pages, has_names, has_grants, mut residents, mut unfiled, .. } = self;
        unfiled.extend((residents.len() as u32..).take(tried.len()));
        residents.append(&mut tried);
        Ok(Patterns { floating, hosted, has_pages, has_names, has_grants, residents, unfiled })
    }

    /// Visits all that was put aside, each with its seed.
    fn replay(&mut self, mut visit: impl FnMut(&Waiting, u64) -> io::Result<()>) -> io::Result<()> {
        self.spool.rewind()?;
        let (mut input, mut bytes) = (BufReader::with_capacity(64 << 10, self.spool.get_mut()), Vec::new());
        for _ in 0..self.floating + self.hosted {
            let mut length = [0; size_of::<u32>()];
            input.read_exact(&mut length)?;
            bytes.resize(u32::from_ne_bytes(length) as usize, 0);
            input.read_exact(&mut bytes)?;
            let waiting: Waiting = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
            visit(&waiting, waiting.class.seed(key::name_hash(waiting.home)))?;
        }
        Ok(())
    }
}

impl<'a> Waiting<'a> {
    fn is_floating(&self) -> bool {
        self.home.is_empty() && self.class.1 == Area::Url
    }

    /// Each literal's stretches of the longest length that fits in it.
    fn grams(&self) -> impl Iterator<Item = &'a [u8]> {
        self.literals.iter().flat_map(|&literal| {
            let length = GRAM_LENGTHS.into_iter().rfind(|&length| length <= literal.len());
            literal.windows(length.unwrap_or(MIN_GRAM_BYTES))
        })
    }
}

/// What few patterns share is likely to be in few URLs, and more so if it is long.
fn commonness(gram: &[u8], share: u8) -> usize {
    let weight = (GRAM_LENGTHS[GRAM_LENGTHS.len() - 1] / gram.len()).pow(2);
    if is_common(gram) { usize::MAX } else { usize::from(share) * weight }
}

fn is_common(text: &[u8]) -> bool {
    COMMON.iter().any(|common| common.windows(text.len()).any(|part| part == text))
}

/// A wildcard's text in lower case, less the host that it is filed under, which every URL there has.
fn searchable_text(pattern: &Pattern) -> String {
    let text = match (pattern.home(), pattern.subject) {
        (Some(home), Subject::Host | Subject::HostFromLabel) => {
            pattern.text.strip_suffix(home.as_str()).unwrap_or(&pattern.text)
        }
        (Some(_), Subject::Url) => pattern.text.splitn(4, '/').nth(3).unwrap_or_default(),
        _ => &pattern.text,
    };
    text.to_ascii_lowercase()
}

/// A key cannot hold a zero byte, and a URL that is scanned does not spell out its default port.
fn usable_literals<'t>(text: &'t [u8], wildcards: &[u8], record: &Record) -> Vec<&'t [u8]> {
    let has_port = record.names_default_port();
    let is_break =
        |byte: &u8| wildcards.contains(byte) || *byte == 0 || (has_port && (*byte == b':' || byte.is_ascii_digit()));
    text.split(is_break).filter(|literal| literal.len() >= MIN_GRAM_BYTES && !is_common(literal)).collect()
}

fn ways_by_page<'c>(conditions: &'c Conditions) -> Option<Vec<Vec<&'c [u8]>>> {
    let names: Vec<_> = conditions.pages.names().map(|name| name.trim_end_matches('*').as_bytes()).collect();
    let is_usable = !names.is_empty() && names.iter().all(|name| name.len() >= MIN_GRAM_BYTES);
    is_usable.then(|| names.into_iter().map(|name| vec![name]).collect())
}
