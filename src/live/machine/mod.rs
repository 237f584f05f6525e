//! Decides what is in force, and what to read or download next. It does no I/O and reads no clock: it is told
//! what has happened and when, and answers with actions.
//!
//! Each list goes its own way, so none can hold up another. A new config comes into force whole, once the lists
//! that it brings are ready. `C` is a config and `V` a version of a list; the machine never looks inside either.

mod feed;
mod hold;
mod orders;
mod report;
mod source;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use feed::Feed;
pub use feed::{FeedKey, FeedRecord, FeedSpec};
pub use hold::{Cause, Hold, State, Subject};
pub use orders::Order;
use source::Source;
pub use source::{Reading, SourceKey, SourceKind, SourceSpec, retry_delay};
pub use watch::Observation;
use watch::{QUIET, Watch};

use crate::lists::{Shrinkage, Stamp};

/// Each takes 48 MiB to sort in.
const MAX_LARGE_JOBS: usize = 2;
/// A download counts against the first limit only while it is young, so that slow ones hold up no other.
const MAX_YOUNG_DOWNLOADS: usize = 4;
const YOUNG: Duration = Duration::from_secs(1);
const MAX_DOWNLOADS: usize = 64;

pub type JobId = u64;
pub type OrderId = u64;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic: Instant,
    pub wall: SystemTime,
}

/// A config, and what it reads.
pub struct Setup<C> {
    pub config: C,
    pub sources: Vec<SourceSpec>,
    pub feeds: Vec<FeedSpec>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// To be answered with [`Machine::config_read`] before the next action is asked for.
    ReadConfig,
    /// Each source comes with whether to leave out a last line that has no end.
    Read {
        job: JobId,
        sources: Vec<(SourceKey, bool)>,
    },
    Download {
        feed: FeedKey,
        shrinkage: Shrinkage,
    },
}

/// A config that has been read, and is not in force yet.
struct Candidate<C> {
    setup: Setup<C>,
    /// Sources in force that changed along with it. They are one change, which should not come in halves.
    companions: Vec<SourceKey>,
}

struct ConfigFile {
    watch: Watch,
    /// Whether it has changed since the config in force was read.
    is_behind: bool,
    asked_by: Option<OrderId>,
    /// Why it was refused, and when to try again.
    refusal: Option<(String, Instant)>,
}

pub struct Machine<C, V> {
    in_force: Setup<C>,
    candidate: Option<Candidate<C>>,
    config_file: ConfigFile,
    sources: BTreeMap<SourceKey, Source<V>>,
    feeds: BTreeMap<FeedKey, Feed>,
    orders: Vec<(OrderId, Order)>,
    last_id: u64,
    has_news: bool,
    random: fastrand::Rng,
}

impl Now {
    pub fn read() -> Self {
        Self { monotonic: Instant::now(), wall: SystemTime::now() }
    }
}

fn earliest(a: Option<OrderId>, b: Option<OrderId>) -> Option<OrderId> {
    a.into_iter().chain(b).min()
}

impl<C> Setup<C> {
    pub fn has(&self, key: SourceKey) -> bool {
        self.spec(key).is_some()
    }

    fn spec(&self, key: SourceKey) -> Option<&SourceSpec> {
        self.sources.iter().find(|spec| spec.key == key)
    }
}

impl<C, V> Machine<C, V> {
    /// `versions` are those of the setup's sources, each with its number of rules. `seed` spreads downloads out.
    pub fn new(now: Now, setup: Setup<C>, config: Observation, versions: Vec<Option<(V, u64)>>, seed: u64) -> Self {
        let source = |(spec, version): (&SourceSpec, _)| (spec.key, Source::new(now.monotonic, spec.clone(), version));
        let mut machine = Self {
            sources: setup.sources.iter().zip(versions).map(source).collect(),
            in_force: setup,
            candidate: None,
            config_file: ConfigFile { watch: Watch::new(config), is_behind: false, asked_by: None, refusal: None },
            feeds: BTreeMap::new(),
            orders: Vec::new(),
            last_id: 0,
            has_news: false,
            random: fastrand::Rng::with_seed(seed),
        };
        machine.adopt_specs(now);
        machine
    }

    /// The setup in force, then any that waits.
    pub fn setups(&self) -> impl Iterator<Item = &Setup<C>> {
        [&self.in_force].into_iter().chain(self.candidate.as_ref().map(|candidate| &candidate.setup))
    }

    pub fn in_force(&self) -> &Setup<C> {
        &self.in_force
    }

    pub fn version(&self, key: SourceKey) -> Option<&V> {
        self.sources.get(&key)?.version.as_ref().map(|(version, _)| version)
    }

    /// For changing how a version is kept, and never its rules.
    pub fn version_mut(&mut self, key: SourceKey) -> Option<&mut V> {
        self.sources.get_mut(&key)?.version.as_mut().map(|(version, _)| version)
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether what is in force has changed since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn observe_config(&mut self, now: Now, observation: Observation) {
        self.config_file.is_behind |= self.config_file.watch.observe(now.monotonic, observation);
    }

    pub fn observe_source(&mut self, now: Now, key: SourceKey, observation: Observation) {
        if let Some(source) = self.sources.get_mut(&key) {
            source.observe(now.monotonic, observation);
        }
    }

    pub fn observe_feed(&mut self, now: Now, key: FeedKey, stored: FeedRecord) {
        if let Some(feed) = self.feeds.get_mut(&key) {
            feed.observe(now, stored);
        }
    }

    /// `stamp` is of the files that the config was read from.
    pub fn config_read(&mut self, now: Now, stamp: Option<Stamp>, outcome: Result<Setup<C>, String>) {
        let order = self.config_file.asked_by.take();
        self.config_file.watch.begin_reading();
        self.config_file.watch.end_reading(stamp);
        self.config_file.refusal = None;
        self.candidate = None;
        match outcome {
            Ok(setup) => self.candidate = Some(Candidate { companions: self.companions(&setup), setup }),
            Err(detail) => self.config_file.refusal = Some((detail, now.monotonic + retry_delay(Duration::ZERO))),
        }
        self.adopt_specs(now);
        if let Some(order) = order {
            self.ask_for_everything(now, order);
        }
    }

    pub fn source_read(&mut self, now: Now, job: JobId, key: SourceKey, reading: Reading<V>) {
        if let Some(source) = self.sources.get_mut(&key) {
            self.has_news |= source.finish(now.monotonic, job, reading) && self.in_force.has(key);
        }
    }

    /// The feed's sources must have been observed since the download ended.
    pub fn downloaded(&mut self, now: Now, key: FeedKey, record: FeedRecord) {
        let Some(feed) = self.feeds.get_mut(&key) else { return };
        let Some(order) = feed.finish(now, record, &mut self.random) else { return };
        for source in self.sources.values_mut().filter(|source| source.spec.kind == SourceKind::Subscription(key)) {
            source.ask(order, false);
        }
    }

    /// To be called until it has no more, after anything has happened and as time passes.
    pub fn next_action(&mut self, now: Now) -> Option<Action> {
        let file = &self.config_file;
        let is_retry_due =
            !file.watch.is_pending() && file.refusal.as_ref().is_some_and(|(_, time)| *time <= now.monotonic);
        if file.asked_by.is_some() || file.watch.is_settled(now.monotonic) || is_retry_due {
            return Some(Action::ReadConfig);
        }
        if let Some(action) = self.next_reading(now) {
            return Some(action);
        }
        if self.candidate.is_some() && self.awaited(now).is_empty() {
            self.commit(now);
        }
        self.next_download(now)
    }

    /// Sources that are due together come into force together, unless that would keep a quick one waiting.
    fn next_reading(&mut self, now: Now) -> Option<Action> {
        let is_large = |source: &Source<V>| source.watch.latest.is_large;
        let large_jobs: BTreeSet<_> = (self.sources.values().filter(|source| is_large(source)))
            .filter_map(|source| {
                source.job.as_ref().filter(|_| source.behind_since.is_some() || source.version.is_none())
            })
            .map(|job| job.id)
            .collect();
        let mut batches = BTreeMap::<Batch, Vec<SourceKey>>::new();
        for (&key, source) in self.sources.iter().filter(|(_, source)| source.is_due(now.monotonic)) {
            if self.waits_for_config(now, source) {
                continue;
            }
            let batch = match source.spec.kind {
                SourceKind::OwnRules | SourceKind::Users => Batch::Quick,
                _ if !is_large(source) => Batch::Lists,
                _ if large_jobs.len() >= MAX_LARGE_JOBS => continue,
                _ if source.is_asked() && self.in_force.has(key) => Batch::Lists,
                _ => Batch::Large(key),
            };
            batches.entry(batch).or_default().push(key);
        }
        let (_, keys) = batches.pop_first()?;
        let job = self.next_id();
        let has_large_list = keys.iter().any(|key| is_large(&self.sources[key]));
        let mut sources = Vec::new();
        for (&key, source) in self.sources.iter_mut().filter(|(key, _)| keys.binary_search(key).is_ok()) {
            sources.push((key, source.begin(now.monotonic, job, has_large_list)));
        }
        Some(Action::Read { job, sources })
    }

    fn next_download(&mut self, now: Now) -> Option<Action> {
        let running = || self.feeds.values().filter_map(|feed| feed.running);
        let young = running().filter(|(started, _)| now.monotonic - *started < YOUNG).count();
        if young >= MAX_YOUNG_DOWNLOADS || running().count() >= MAX_DOWNLOADS {
            return None;
        }
        let without_copy = self.feeds_without_copy();
        let (&key, feed) = self.feeds.iter_mut().find(|(key, feed)| feed.is_due(now, !without_copy.contains(key)))?;
        Some(Action::Download { feed: key, shrinkage: feed.begin(now) })
    }

    fn feeds_without_copy(&self) -> BTreeSet<FeedKey> {
        let feed_of = |source: &Source<V>| match source.spec.kind {
            SourceKind::Subscription(feed) if source.lacks_copy() => Some(feed),
            _ => None,
        };
        self.sources.values().filter_map(feed_of).collect()
    }

    /// A list that was already refused, or long in changing, is its own affair.
    fn companions(&self, setup: &Setup<C>) -> Vec<SourceKey> {
        let file = &self.config_file;
        let Some(changed_at) = file.watch.changed_at.filter(|_| file.is_behind) else { return Vec::new() };
        let is_companion = |source: &&Source<V>| {
            source.behind_since.is_some_and(|since| since + QUIET >= changed_at)
                && source.refusal.as_ref().is_none_or(|refusal| refusal.since >= changed_at)
        };
        let shared = setup.sources.iter().filter_map(|spec| self.sources.get(&spec.key));
        shared.filter(is_companion).map(|source| source.spec.key).collect()
    }

    /// The sources that keep the candidate out of force.
    fn awaited(&self, now: Now) -> Vec<&Source<V>> {
        let Some(Candidate { setup, companions }) = &self.candidate else { return Vec::new() };
        let is_awaited = |spec: &&SourceSpec| {
            let source = &self.sources[&spec.key];
            if source.version.is_none() {
                return spec.is_required && !self.in_force.spec(spec.key).is_some_and(|old| old.is_required);
            }
            if self.moves_with_config(source) {
                return true;
            }
            let cause = source.hold(now.monotonic).map(|(cause, _)| cause);
            companions.contains(&spec.key)
                && matches!(cause, Some(Cause::Settling | Cause::Loading | Cause::Unreadable))
        };
        setup.sources.iter().filter(is_awaited).map(|spec| &self.sources[&spec.key]).collect()
    }

    /// An allow list that changed along with a config that gives it to other clients. Under the old config, its new
    /// rules would reach clients that they were never meant for. A later edit is its own affair again.
    fn moves_with_config(&self, source: &Source<V>) -> bool {
        let Some(Candidate { setup, companions }) = &self.candidate else { return false };
        let has_other_audience = setup.spec(source.spec.key).is_some_and(|new| new.audience != source.spec.audience);
        let config_changed_at = self.config_file.watch.changed_at;
        has_other_audience
            && companions.contains(&source.spec.key)
            && source.watch.is_pending()
            && source.watch.changed_at <= config_changed_at.map(|time| time + QUIET)
    }

    /// Such a list is read last, so that it and the config come into force as one.
    fn waits_for_config(&self, now: Now, source: &Source<V>) -> bool {
        self.moves_with_config(source) && self.awaited(now).iter().any(|other| !self.moves_with_config(other))
    }

    fn commit(&mut self, now: Now) {
        let Some(candidate) = self.candidate.take() else { return };
        self.in_force = candidate.setup;
        self.config_file.is_behind = self.config_file.watch.is_pending();
        self.has_news = true;
        self.adopt_specs(now);
    }

    /// Keeps a source and a feed for all that either setup reads. Where both do, the one in force has its way.
    fn adopt_specs(&mut self, now: Now) {
        let mut old_sources = std::mem::take(&mut self.sources);
        let mut old_feeds = std::mem::take(&mut self.feeds);
        let candidate = self.candidate.as_ref().map(|candidate| &candidate.setup);
        for setup in [&self.in_force].into_iter().chain(candidate) {
            for spec in &setup.sources {
                self.sources.entry(spec.key).or_insert_with(|| match old_sources.remove(&spec.key) {
                    Some(mut source) => {
                        source.spec = spec.clone();
                        source
                    }
                    None => Source::new(now.monotonic, spec.clone(), None),
                });
            }
            for spec in &setup.feeds {
                self.feeds.entry(spec.key).or_insert_with(|| {
                    let mut feed =
                        old_feeds.remove(&spec.key).unwrap_or_else(|| Feed::new(spec.clone(), &mut self.random));
                    feed.respecify(spec);
                    feed
                });
            }
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Batch {
    Quick,
    Lists,
    Large(SourceKey),
}

#[cfg(test)]
mod tests;
