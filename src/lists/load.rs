//! Reads lists into segments. Lists of a like size share one, so that a lookup's cost does not grow with their
//! number. Each list succeeds or fails by itself.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use xxhash_rust::xxh3::Xxh3;

use super::cache::{Cache, NamedSegment, Unwritable};
use super::read::{Changed, Found, read};
use super::{CachedDownload, Compiled, Files, Report, Stamp};
use crate::config::{Config, List, STARTER_LIST, Source};
use crate::index::{Builder, FORMAT_VERSION};

pub(super) const LARGE_BYTES: u64 = 16 << 20;
const MEDIUM_BYTES: u64 = 256 << 10;
const ATTEMPTS: usize = 3;

/// Told the fraction done while a large segment is being built.
pub type Progress<'p> = &'p dyn Fn(f64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// Own rules change often, and must not cost a rebuild of anything else.
    Own,
    Small,
    Medium,
    Large,
}

/// One version of a list's rules, ready to serve.
#[derive(Clone)]
pub struct LoadedList {
    pub stamp: Stamp,
    pub rules: u64,
    pub(super) modified: Option<SystemTime>,
    /// A hash of its content and of the settings that say how to read it.
    pub(super) content: u128,
    pub(super) tier: Tier,
    /// One for each part.
    pub(super) reports: Arc<[Report]>,
    /// `None` for own rules, before the first is added.
    pub(super) location: Option<Location>,
}

#[derive(Clone)]
pub(super) struct Location {
    pub segment: Arc<NamedSegment>,
    pub first_part: usize,
}

pub struct Wanted<'w> {
    pub list: &'w List,
    /// Serves on if the content is the same.
    pub previous: Option<&'w LoadedList>,
    /// Its last line may be half written.
    pub is_being_written: bool,
}

/// A list whose content has been hashed, and is yet to be read.
struct Pending<'p> {
    position: usize,
    list: &'p List,
    files: Files,
    loaded: LoadedList,
    /// The stored segment may be the very one that failed.
    follows_damage: bool,
}

/// Names the list that an error is about.
#[derive(Debug, thiserror::Error)]
#[error("list \"{name}\" ({location})")]
struct InList {
    name: String,
    location: String,
}

impl InList {
    fn of(list: &List) -> Self {
        Self { name: list.name.clone(), location: list.source.to_string() }
    }
}

/// An error of [`load`], for a reader who already knows the list's name.
pub fn describe_error(list: &List, error: &anyhow::Error) -> String {
    let causes: Vec<_> = error.chain().skip(1).map(ToString::to_string).collect();
    let (cause, source) = (causes.join(": "), list.source.to_string());
    if cause.contains(&source) { cause } else { format!("{source}: {cause}") }
}

/// Every list of the config, or the first error. A subscription with no copy is left out.
pub fn compile(config: &Config, previous: Option<&Compiled>, progress: Progress) -> Result<Compiled> {
    // A missing file should not take a long build to show.
    for list in &config.lists {
        Files::of(list, config).with_context(|| InList::of(list))?;
    }
    let lists = load_each(config, previous, progress).into_iter().map(Option::transpose).collect::<Result<_>>()?;
    Ok(Compiled::new(config, lists))
}

/// The outcome for each list of the config, or `None` for a subscription with no copy.
pub fn load_each(config: &Config, previous: Option<&Compiled>, progress: Progress) -> Vec<Option<Result<LoadedList>>> {
    let exists = |list: &List| list.subscription().is_none_or(|source| CachedDownload::of(config, source).exists());
    let (positions, wanted): (Vec<_>, Vec<_>) = (config.lists.iter().enumerate())
        .filter(|(_, list)| exists(list))
        .map(|(at, list)| {
            let previous = previous.and_then(|compiled| compiled.lists[at].as_ref());
            (at, Wanted { list, previous, is_being_written: false })
        })
        .unzip();
    let mut outcomes: BTreeMap<_, _> = positions.into_iter().zip(load(config, &wanted, progress)).collect();
    (0..config.lists.len()).map(|at| outcomes.remove(&at)).collect()
}

/// The outcome for each of `wanted`, in order.
pub fn load(config: &Config, wanted: &[Wanted], progress: Progress) -> Vec<Result<LoadedList>> {
    let mut outcomes: Vec<_> =
        wanted.iter().map(|wanted| Err(anyhow!(Changed).context(InList::of(wanted.list)))).collect();
    for _ in 0..ATTEMPTS {
        let mut tiers = BTreeMap::<Tier, Vec<Pending>>::new();
        for (position, (wanted, outcome)) in wanted.iter().zip(&mut outcomes).enumerate() {
            if !outcome.as_ref().is_err_and(|error| error.is::<Changed>()) {
                continue;
            }
            match Pending::new(config, position, wanted).with_context(|| InList::of(wanted.list)) {
                Ok(pending) => match pending.without_reading(wanted.previous) {
                    Some(loaded) => *outcome = Ok(loaded),
                    None => tiers.entry(pending.loaded.tier).or_default().push(pending),
                },
                Err(error) => *outcome = Err(error),
            }
        }
        for lists in tiers.into_values() {
            load_tier(config, lists, &mut outcomes, progress);
        }
    }
    outcomes
}

/// Builds one segment, and starts again without any list that fails.
fn load_tier(config: &Config, mut lists: Vec<Pending>, outcomes: &mut [Result<LoadedList>], progress: Progress) {
    while !lists.is_empty() {
        let error = match open_or_build(config, &lists, progress) {
            Ok(loaded) => {
                lists.iter().zip(loaded).for_each(|(pending, loaded)| outcomes[pending.position] = Ok(loaded));
                return;
            }
            Err(error) => error,
        };
        let culprit = error.downcast_ref::<InList>().map(|culprit| culprit.name.clone());
        match lists.iter().position(|pending| Some(&pending.list.name) == culprit.as_ref()) {
            Some(at) => outcomes[lists.remove(at).position] = Err(error),
            None => {
                for pending in lists.drain(..) {
                    outcomes[pending.position] = Err(anyhow!("{error:#}").context(InList::of(pending.list)));
                }
            }
        }
    }
}

fn open_or_build(config: &Config, lists: &[Pending], progress: Progress) -> Result<Vec<LoadedList>> {
    let cache = Cache::of(config);
    let name = segment_name(config, lists.iter().map(|pending| &pending.loaded));
    let stored = if lists.iter().any(|pending| pending.follows_damage) { None } else { cache.open(name) };
    let segment = match stored {
        Some(segment) => segment,
        None => cache.create(name, |file, scratch| build(config, lists, name, file, scratch, progress))?,
    };
    placed_in(&segment, lists.iter().map(|pending| &pending.loaded))
}

fn build(
    config: &Config,
    lists: &[Pending],
    name: u128,
    file: &File,
    scratch: &Path,
    progress: Progress,
) -> Result<()> {
    const READING_SHARE: f64 = 0.6;
    let total: u64 = lists.iter().map(|pending| pending.files.size()).sum();
    let progress: Progress = if total >= LARGE_BYTES { progress } else { &|_| {} };
    let done = Cell::new(0);
    let advance = |bytes| {
        done.set(done.get() + bytes);
        progress(READING_SHARE * done.get() as f64 / total as f64);
    };
    let mut builder = Builder::new(scratch);
    let mut reports = Vec::new();
    let mut first_part = 0;
    for Pending { list, files, .. } in lists {
        let add = &mut |found: Found| {
            Ok(builder.add((first_part + found.part) as u16, found.rule).map_err(Unwritable::in_folder(scratch))?)
        };
        let found = read(list, files, &advance, add).with_context(|| InList::of(list))?;
        first_part += found.len();
        reports.push(found);
    }
    let merged = |fraction| progress(READING_SHARE + (1.0 - READING_SHARE) * fraction);
    let finished = finish(config, builder, (name, lists[0].loaded.tier), &reports, (file, scratch), &merged);
    progress(1.0);
    finished
}

/// Writes the segment's file, with each list's reports in its notes.
pub(super) fn finish(
    config: &Config,
    builder: Builder,
    (name, tier): (u128, Tier),
    reports: &[Vec<Report>],
    (file, scratch): (&File, &Path),
    progress: Progress,
) -> Result<()> {
    let parts = u16::try_from(reports.iter().map(Vec::len).sum::<usize>());
    let parts = parts.ok().with_context(|| format!("there are over {} lists and categories", u16::MAX))?;
    let filter = (config.settings.filter.kind, tier.false_positive_rate(config));
    let written = builder.finish(file, name as u64, filter, (parts, postcard::to_stdvec(reports)?), progress);
    Ok(written.map_err(Unwritable::in_folder(scratch))?)
}

/// A hash of all that decides a segment's content.
pub(super) fn segment_name<'l>(config: &Config, lists: impl Iterator<Item = &'l LoadedList>) -> u128 {
    let mut hasher = Xxh3::new();
    hasher
        .update(format!("{FORMAT_VERSION} {} {:?}", env!("CARGO_PKG_VERSION"), config.settings.filter.kind).as_bytes());
    for list in lists {
        hasher.update(&list.content.to_le_bytes());
        hasher.update(&list.tier.false_positive_rate(config).to_le_bytes());
    }
    hasher.digest128()
}

/// The lists that `segment` was built from, each with its reports and its place there.
pub(super) fn placed_in<'l>(
    segment: &Arc<NamedSegment>,
    lists: impl Iterator<Item = &'l LoadedList>,
) -> Result<Vec<LoadedList>> {
    let mut placed = Vec::new();
    let mut first_part = 0;
    for (list, reports) in lists.zip(postcard::from_bytes::<Vec<Vec<Report>>>(segment.segment.notes())?) {
        let location = Some(Location { segment: segment.clone(), first_part });
        first_part += reports.len();
        let rules = reports.iter().map(|report| report.rules).sum();
        placed.push(LoadedList { rules, reports: reports.into(), location, ..list.clone() });
    }
    Ok(placed)
}

impl Tier {
    fn of(list: &List, files: &Files) -> Self {
        match files.size() {
            _ if matches!(list.source, Source::Own(_)) => Self::Own,
            LARGE_BYTES.. => Self::Large,
            MEDIUM_BYTES.. => Self::Medium,
            _ => Self::Small,
        }
    }

    /// A tighter rate costs smaller lists little memory, and keeps the tiers' sum near the setting.
    fn false_positive_rate(self, config: &Config) -> f64 {
        let share = match self {
            Self::Large => 1.0,
            Self::Medium => 1.0 / 8.0,
            Self::Small | Self::Own => 1.0 / 16.0,
        };
        config.settings.filter.false_positive_rate * share
    }
}

impl<'p> Pending<'p> {
    fn new(config: &Config, position: usize, wanted: &Wanted<'p>) -> Result<Self> {
        let list = wanted.list;
        let mut files = Files::of(list, config)?;
        ensure!(list.subscription().is_none() || !files.members.is_empty(), "its download is gone");
        let mut hasher = Xxh3::new();
        let starter = (list.source == Source::Starter).then_some(STARTER_LIST);
        let is_own = matches!(list.source, Source::Own(_));
        hasher.update(&postcard::to_stdvec(&(&list.options, &list.categories, starter, is_own))?);
        files.hash_content(&Cache::of(config).folder, wanted.is_being_written, &mut hasher)?;
        let loaded = LoadedList {
            stamp: files.stamp(),
            rules: 0,
            modified: files.members.iter().filter_map(|member| member.metadata.modified().ok()).max(),
            content: hasher.digest128(),
            tier: Tier::of(list, &files),
            reports: Arc::new([]),
            location: None,
        };
        Ok(Self { position, list, files, loaded, follows_damage: wanted.previous.is_some_and(LoadedList::is_damaged) })
    }

    /// The outcome, if there is nothing to read or nothing new.
    fn without_reading(&self, previous: Option<&LoadedList>) -> Option<LoadedList> {
        if self.loaded.tier == Tier::Own && self.files.members.is_empty() {
            return Some(self.loaded.clone());
        }
        let previous = previous.filter(|previous| previous.content == self.loaded.content && !self.follows_damage)?;
        Some(LoadedList { stamp: self.loaded.stamp, modified: self.loaded.modified, ..previous.clone() })
    }
}

impl LoadedList {
    /// Whether its segment has failed a read, or has been cut short.
    pub fn is_damaged(&self) -> bool {
        self.location.as_ref().is_some_and(|location| {
            let segment = &location.segment.segment;
            segment.is_damaged() || segment.file().metadata().is_ok_and(|file| file.len() != segment.size_on_disk())
        })
    }

    pub fn has_same_rules(&self, other: &Self) -> bool {
        self.content == other.content
    }

    /// Moves to where `merged` is, if that holds the same rules.
    pub fn relocate(&mut self, merged: &Self) {
        if self.has_same_rules(merged) {
            self.location.clone_from(&merged.location);
        }
    }
}
