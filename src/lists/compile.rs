//! Sorts lists into a few segments by size, and builds those that are not already there.
//! An edit then rebuilds only lists of its own size, and the cost of a lookup does not grow with their number.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::Xxh3;

use super::cache::Cache;
use super::read::read;
use super::{Copy, Files, Report, Stamp, Summary};
use crate::config::{Config, List, STARTER_LIST, Source};
use crate::index::{Builder, FORMAT_VERSION, Index, Segment};

/// The least size in bytes of each tier's lists, and its share of the false-positive rate.
/// A tighter rate costs smaller lists little memory, and keeps the tiers' sum near the setting.
const TIERS: [(u64, f64); 3] = [(16 << 20, 1.0), (256 << 10, 1.0 / 8.0), (0, 1.0 / 16.0)];
const ATTEMPTS: usize = 3;

/// Told the fraction done while a large segment is being built.
pub type Progress<'p> = &'p dyn Fn(f64);

pub struct Compiled {
    pub index: Index,
    /// In the order of [`crate::index::Match::part`].
    pub parts: Vec<Part>,
    /// In the order of the config's lists.
    pub lists: Vec<LoadedList>,
    shelves: Vec<Shelf>,
}

/// A segment, and the lists that are in it.
#[derive(Clone)]
struct Shelf {
    name: u128,
    segment: Arc<Segment>,
    lists: Vec<usize>,
    /// False where the state folder is read-only.
    is_stored: bool,
}

/// A list, or one category of one.
pub struct Part {
    pub list: usize,
    /// `ads`, or `ut1/games`.
    pub name: Arc<str>,
    pub report: Report,
}

#[derive(Clone)]
pub struct LoadedList {
    pub stamp: Stamp,
    pub rules: u64,
    /// False for a subscription with no copy yet, and for own rules before the first is added.
    pub exists: bool,
    modified: Option<SystemTime>,
}

/// The list that an error is about.
#[derive(Debug, thiserror::Error)]
#[error("{label}")]
pub struct InList {
    pub list: usize,
    label: String,
}

impl InList {
    fn of(config: &Config, list: usize) -> Self {
        Self { list, label: format!("list \"{}\" ({})", config.lists[list].name, config.lists[list].source) }
    }
}

/// Segments of `previous` are shared where they still fit. The `frozen` lists, and any that share
/// a segment with them, are not read and keep their previous rules.
pub fn compile(config: &Config, previous: Option<&Compiled>, frozen: &[usize], progress: Progress) -> Result<Compiled> {
    for _ in 0..ATTEMPTS {
        match attempt(config, previous, frozen, progress) {
            Err(error) if error.is::<Changed>() => {}
            outcome => return outcome,
        }
    }
    bail!("a list kept changing while it was being read")
}

#[derive(Debug, thiserror::Error)]
#[error("a list changed while it was being read")]
struct Changed;

fn attempt(config: &Config, previous: Option<&Compiled>, frozen: &[usize], progress: Progress) -> Result<Compiled> {
    let cache = Cache::of(config);
    let old = || previous.iter().flat_map(|old| &old.shelves);
    let mut shelves: Vec<Shelf> =
        old().filter(|shelf| shelf.lists.iter().any(|at| frozen.contains(at))).cloned().collect();
    let (mut lists, mut tiers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (at, list) in config.lists.iter().enumerate() {
        if let Some(old) =
            previous.filter(|_| frozen.contains(&at) || shelves.iter().any(|shelf| shelf.lists.contains(&at)))
        {
            lists.push(old.lists[at].clone());
            continue;
        }
        let files = Files::of(list, config).with_context(|| InList::of(config, at))?;
        let exists = files.is_folder || !files.members.is_empty() || list.source == Source::Starter;
        let modified = files.members.iter().filter_map(|member| member.metadata.modified().ok()).max();
        lists.push(LoadedList { stamp: files.stamp(), rules: 0, exists, modified });
        if exists {
            // Own rules stand apart, so that they take effect even while another list is frozen.
            let tier = TIERS.iter().take_while(|(least, _)| files.size() < *least).count();
            tiers.entry((tier, matches!(list.source, Source::Own(_)))).or_default().push((at, files));
        }
    }
    for ((tier, _), lists) in tiers {
        let recipe =
            Recipe { config, cache: &cache, lists, rate: config.settings.filter.false_positive_rate * TIERS[tier].1 };
        let name = recipe.name()?;
        let segment = match old().find(|old| old.name == name) {
            Some(old) if !old.segment.is_damaged() => old.segment.clone(),
            old => Arc::new(
                old.is_none().then(|| cache.open(name)).flatten().map_or_else(|| recipe.build(name, progress), Ok)?,
            ),
        };
        let is_stored = cache.holds(name, &segment);
        shelves.push(Shelf { name, segment, is_stored, lists: recipe.lists.iter().map(|(at, _)| *at).collect() });
    }
    shelves.sort_by_key(|shelf| std::cmp::Reverse(shelf.segment.size_on_disk()));
    let mut parts = Vec::new();
    for shelf in &shelves {
        for (&list, reports) in shelf.lists.iter().zip(postcard::from_bytes::<Vec<Vec<Report>>>(shelf.segment.notes())?)
        {
            lists[list].rules = reports.iter().map(|report| report.rules).sum();
            parts.extend(reports.into_iter().map(|report| {
                let name = &config.lists[list].name;
                let name = report.category.as_ref().map_or(name.clone(), |category| format!("{name}/{category}"));
                Part { list, name: name.into(), report }
            }));
        }
    }
    Ok(Compiled {
        index: Index::new(shelves.iter().map(|shelf| shelf.segment.clone()).collect()),
        parts,
        lists,
        shelves,
    })
}

/// All that decides one segment's content.
struct Recipe<'r> {
    config: &'r Config,
    cache: &'r Cache,
    lists: Vec<(usize, Files)>,
    rate: f64,
}

impl Recipe<'_> {
    fn name(&self) -> Result<u128> {
        let mut hasher = Xxh3::new();
        hasher.update(&FORMAT_VERSION.to_ne_bytes());
        hasher.update(
            format!("{} {:?} {}", env!("CARGO_PKG_VERSION"), self.config.settings.filter.kind, self.rate).as_bytes(),
        );
        for (at, files) in &self.lists {
            let list = &self.config.lists[*at];
            hasher.update(&postcard::to_stdvec(&(
                &list.options,
                &list.categories,
                (list.source == Source::Starter).then_some(STARTER_LIST),
            ))?);
            files.hash_content(&self.cache.folder, &mut hasher).with_context(|| InList::of(self.config, *at))?;
        }
        Ok(hasher.digest128())
    }

    fn build(&self, name: u128, progress: Progress) -> Result<Segment> {
        const READING_SHARE: f64 = 0.6;
        let (total, done) = (self.lists.iter().map(|(_, files)| files.size()).sum::<u64>(), Cell::new(0));
        let progress: Progress = if total >= TIERS[0].0 { progress } else { &|_| {} };
        let advance = |bytes| {
            done.set(done.get() + bytes);
            progress(READING_SHARE * done.get() as f64 / total as f64);
        };
        let segment = self.cache.create(name, |file, scratch_folder| {
            let unwritable = || format!("cannot write the index in {}", scratch_folder.display());
            let (mut builder, mut reports, mut parts) = (Builder::new(scratch_folder), Vec::new(), 0);
            for (at, files) in &self.lists {
                let list = &self.config.lists[*at];
                let add = |found: super::read::Found| {
                    builder
                        .add((parts + found.part) as u16, found.rule)
                        .map_err(|error| std::io::Error::other(format!("{}: {error}", unwritable())))
                };
                let found = read(list, files, &advance, add).with_context(|| InList::of(self.config, *at))?;
                parts += found.len();
                ensure!(parts <= u16::MAX.into(), "there are over {} lists and categories", u16::MAX);
                reports.push(found);
            }
            // A segment must never carry the name of content that it was not built from.
            let is_unchanged = |(at, files): &(usize, Files)| {
                Files::of(&self.config.lists[*at], self.config).is_ok_and(|now| now.stamp() == files.stamp())
            };
            ensure!(self.lists.iter().all(is_unchanged) && self.name()? == name, Changed);
            let (filter, notes) =
                ((self.config.settings.filter.kind, self.rate), (parts as u16, postcard::to_stdvec(&reports)?));
            let merged = |fraction| progress(READING_SHARE + (1.0 - READING_SHARE) * fraction);
            builder.finish(file, name as u64, filter, notes, &merged).with_context(unwritable)
        });
        progress(1.0);
        segment
    }
}

impl Compiled {
    /// Keeps these segments for the next start, and clears out those that they replace.
    pub fn keep(&self, config: &Config) {
        Cache::of(config).retain(config, self.shelves.iter().map(|shelf| shelf.name));
    }

    /// No rules at all, to stand in until the first real ones are ready.
    pub fn nothing() -> Self {
        Self { index: Index::new(Vec::new()), parts: Vec::new(), lists: Vec::new(), shelves: Vec::new() }
    }

    /// Whether a segment has failed a read, or its file is gone or cut short. Compiling again repairs it.
    pub fn find_damage(&self, config: &Config) -> bool {
        let is_lost = |shelf: &&Shelf| shelf.is_stored && !Cache::of(config).holds(shelf.name, &shelf.segment);
        self.shelves.iter().filter(is_lost).for_each(|shelf| shelf.segment.mark_damaged());
        self.shelves.iter().any(|shelf| shelf.segment.is_damaged())
    }

    /// Whether the next start will find the index ready.
    pub fn is_stored(&self) -> bool {
        self.shelves.iter().all(|shelf| shelf.is_stored)
    }

    pub fn rules(&self) -> u64 {
        self.lists.iter().map(|list| list.rules).sum()
    }

    /// How many rules depend on the path.
    pub fn path_rules(&self) -> u64 {
        self.parts.iter().map(|part| part.report.path_rules).sum()
    }

    /// The first subscription that has no copy yet.
    pub fn awaited<'c>(&self, config: &'c Config) -> Option<&'c List> {
        let mut lists = config.lists.iter().zip(&self.lists);
        lists.find(|(list, loaded)| !loaded.exists && list.subscription().is_some()).map(|(list, _)| list)
    }

    pub fn summaries(&self, config: &Config) -> Vec<Summary> {
        let mut summaries = Vec::new();
        for (at, (list, loaded)) in config.lists.iter().zip(&self.lists).enumerate() {
            let status = list.subscription().map(|subscription| Copy::of(config, subscription).status());
            let awaited =
                (status.is_some() && !loaded.exists).then(|| Summary::of(&list.name, list, &Report::default()));
            let fresh_at = status.as_ref().and_then(super::Status::confirmed).or(loaded.modified);
            let parts = self
                .parts
                .iter()
                .filter(|part| part.list == at)
                .map(|part| Summary::of(&part.name, list, &part.report));
            summaries.extend(parts.chain(awaited).map(|summary| Summary {
                age_seconds: fresh_at.map(|time| time.elapsed().unwrap_or_default().as_secs()),
                is_subscription: status.is_some(),
                last_error: status.as_ref().and_then(|status| status.last_error.clone()),
                ..summary
            }));
        }
        summaries
    }
}
