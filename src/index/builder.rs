//! Rules in any order become one segment file, in memory that does not grow with their number.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::SpooledTempFile;

use super::key::{self, Claim, Class, DEPTHS, PATTERN_MARK, PathHash, READING_MARK, Tag, Value};
use super::patterns::{Filer, class_of};
use super::ranges::RangeRule;
use super::segment::{Summary, write_tail};
use super::sorter::Sorter;
use super::table::TableWriter;
use crate::canonical::{Host, canonical_resource, pieces};
use crate::filter::{Filter, Keys, Kind, Layout};
use crate::rules::{Conditions, Effect, Matcher, Reach, Rule, Site};

const SORT_MEMORY: usize = 48 << 20;

pub struct Builder {
    sorter: Sorter,
    /// The key, a zero byte, then the value.
    record: Vec<u8>,
    records: u64,
    claims: [u16; DEPTHS],
    ranges: Vec<RangeRule>,
    /// By [`key::Role`].
    patterns: [Filer; 2],
    has_addresses: bool,
    scratch_folder: PathBuf,
}

impl Builder {
    pub fn new(scratch_folder: &Path) -> Self {
        Self {
            sorter: Sorter::new(scratch_folder, SORT_MEMORY),
            record: Vec::new(),
            records: 0,
            claims: [0; DEPTHS],
            ranges: Vec::new(),
            patterns: std::array::from_fn(|_| Filer::new(scratch_folder)),
            has_addresses: false,
            scratch_folder: scratch_folder.into(),
        }
    }

    /// `part` numbers the list, or category, that the rule belongs to.
    #[inline]
    pub fn add(&mut self, part: u16, rule: Rule) -> io::Result<()> {
        let tag = Tag { part, effect: rule.effect, withdraws: rule.withdraws };
        let conditions = rule.conditions.as_deref();
        match &rule.matcher {
            Matcher::Site(site) => {
                if rule.needs_request() {
                    self.mark_for_reading(&site.host, site.reach, site.port, part)?;
                }
                self.add_site(site, tag, conditions)
            }
            &Matcher::Range(range) => {
                self.has_addresses = true;
                self.ranges.push(RangeRule { range, tag, methods: rule.methods() });
                Ok(())
            }
            Matcher::Pattern(pattern) => {
                let class = class_of(pattern, tag);
                if let Some(home) = pattern.home() {
                    self.claims[key::depth(&home)] |= class.claim() as u16;
                    // A wildcard such as `ad*.com` must not have every site under a public suffix decrypted.
                    let is_one_site = || !home.is_bare_word() && home.registry().is_none();
                    match pattern.anchor {
                        Some((_, reach)) if rule.needs_request() => self.mark_for_reading(&home, reach, None, part)?,
                        None if rule.needs_request() && is_one_site() => {
                            self.mark_for_reading(&home, Reach::Below, None, part)?
                        }
                        _ => {}
                    }
                }
                self.patterns[class.0 as usize].add(pattern, tag, conditions)
            }
        }
    }

    #[inline]
    fn add_site(&mut self, site: &Site, tag: Tag, conditions: Option<&Conditions<'static>>) -> io::Result<()> {
        let value = Value { tag, reach: site.reach, port: site.port, conditions: conditions.cloned(), spelling: &[] };
        let Some(path) = &site.path else {
            self.has_addresses |= site.host.address().is_some();
            return self.push(&site.host, site.reach.into(), &[], &value);
        };
        let spelling = if site.match_case { path.as_bytes() } else { &[] };
        let path = canonical_resource(path).to_ascii_lowercase();
        self.push(&site.host, Claim::HasPaths, path.as_bytes(), &Value { spelling, ..value })
    }

    fn mark_for_reading(&mut self, host: &Host, reach: Reach, port: Option<u16>, part: u16) -> io::Result<()> {
        let tag = Tag { part, effect: Effect::Plain, withdraws: false };
        self.push(
            host,
            Claim::NeedsReading,
            &[READING_MARK],
            &Value { tag, reach, port, conditions: None, spelling: &[] },
        )
    }

    #[inline]
    fn push(&mut self, host: &Host, claim: Claim, after_host: &[u8], value: &Value) -> io::Result<()> {
        self.record.clear();
        let depth = key::push_reversed(host, &mut self.record);
        self.claims[depth] |= claim as u16;
        self.record.extend_from_slice(after_host);
        self.record.push(0);
        value.encode(&mut self.record)?;
        self.records += 1;
        self.sorter.push(&self.record)
    }

    /// Writes the segment. `progress` is told the fraction done.
    pub fn finish(
        mut self,
        file: &File,
        identity: u64,
        (kind, rate): (Kind, f64),
        (parts, notes): (u16, Vec<u8>),
        progress: &dyn Fn(f64),
    ) -> io::Result<()> {
        let mut file_pattern = |home: &[u8], class: Class, gram: &[u8], value: &[u8]| {
            self.records += 1;
            self.sorter.push(&[home, &[PATTERN_MARK, class.letter()], gram, &[0], value].concat())
        };
        let [blocks, openings] = self.patterns;
        let patterns = [blocks.finish(&mut file_pattern)?, openings.finish(&mut file_pattern)?];
        let mut out = BufWriter::with_capacity(256 << 10, file);
        let mut table = TableWriter::new(&mut out, identity, self.records);
        let mut hashes = Hashes::new(&self.scratch_folder);
        let mut done = 0u64;
        self.sorter.finish(|record| {
            done += 1;
            if done.is_multiple_of(1 << 16) {
                progress(done as f64 / self.records as f64);
            }
            let (key, value) = record.split_at(memchr::memchr(0, record).unwrap_or(0));
            match table.add(key, &value[1..])? {
                Some(shared) => hashes.add_record(key, &value[1..], shared),
                None => Ok(()),
            }
        })?;
        let (table_size, directory) = table.finish()?;
        let filter = Filter::build(Layout::for_rate(kind, hashes.count(), rate), &mut hashes)?;
        let Self { claims, ranges, has_addresses, .. } = self;
        let summary =
            Summary { layout: filter.layout().clone(), claims, parts, has_addresses, ranges, patterns, notes };
        let summary = postcard::to_stdvec(&summary).map_err(io::Error::other)?;
        write_tail(&mut out, identity, table_size, [filter.bits().as_bytes(), &directory, &summary])
    }
}

/// The filter's keys. They wait on disk, because the filter is sized by their final number.
struct Hashes {
    spool: BufWriter<SpooledTempFile>,
    count: u64,
    last: u64,
    /// The length and the hash of the last key's first label. Sorted keys share it by the million.
    top_label: Option<(usize, u64)>,
}

impl Hashes {
    fn new(folder: &Path) -> Self {
        Self {
            spool: BufWriter::with_capacity(64 << 10, tempfile::spooled_tempfile_in(1 << 20, folder)),
            count: 0,
            last: 0,
            top_label: None,
        }
    }

    #[inline]
    fn add(&mut self, hash: u64) -> io::Result<()> {
        if std::mem::replace(&mut self.last, hash) == hash && self.count > 0 {
            return Ok(());
        }
        self.count += 1;
        self.spool.write_all(&hash.to_ne_bytes())
    }

    #[inline]
    fn name_hash(&mut self, name: &[u8], shared: usize) -> u64 {
        if let Some((length, hash)) = self.top_label.filter(|(length, _)| shared > *length) {
            return name[length + 1..].split(|&byte| byte == b'.').fold(hash, key::child_hash);
        }
        // An address is one label, whatever its dots.
        let dot = memchr::memchr(b'.', name).filter(|_| name[0].is_ascii_alphabetic());
        self.top_label = dot.map(|dot| (dot, key::name_hash(&name[..dot])));
        key::name_hash(name)
    }

    /// `shared` bytes of the key are also the previous key's, so the steps within them are already in.
    #[inline]
    fn add_record(&mut self, key: &[u8], value: &[u8], shared: usize) -> io::Result<()> {
        let (name, path) = key::split(key);
        let name_hash = self.name_hash(name, shared);
        match path {
            [] => self.add(Claim::from(Value::reach_of(value).ok_or(io::ErrorKind::InvalidData)?).hash(name_hash)),
            [READING_MARK] => self.add(Claim::NeedsReading.hash(name_hash)),
            [PATTERN_MARK, letter, gram @ ..] => {
                let class = Class::of_letter(*letter).ok_or(io::ErrorKind::InvalidData)?;
                if shared <= name.len() + 1 {
                    self.add(class.claim().hash(name_hash))?;
                }
                self.add(key::gram_hash(class.seed(name_hash), gram))
            }
            _ => {
                if shared <= name.len() {
                    self.add(Claim::HasPaths.hash(name_hash))?;
                }
                let (mut place, mut end) = (PathHash::root(name_hash), name.len());
                for piece in pieces(path) {
                    (place, end) = (place.then(piece), end + piece.len());
                    if end == key.len() {
                        self.add(place.rule_ends_here())?;
                    } else if end >= shared {
                        self.add(place.rule_goes_on())?;
                    }
                }
                Ok(())
            }
        }
    }
}

impl Keys for Hashes {
    type Error = io::Error;

    fn count(&self) -> u64 {
        self.count
    }

    fn for_each_batch(&mut self, visit: &mut dyn FnMut(&[u64])) -> io::Result<()> {
        self.spool.rewind()?;
        let (mut buffer, mut left) = (vec![0u64; 8192], self.count as usize);
        while left > 0 {
            let batch = &mut buffer[..left.min(8192)];
            self.spool.get_mut().read_exact(bytemuck::cast_slice_mut(batch))?;
            visit(batch);
            left -= batch.len();
        }
        Ok(())
    }
}
