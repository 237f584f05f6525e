//! The thread that runs the machine: it polls, starts the jobs that the machine asks for, and publishes the outcome.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::jobs::{self, Task};
use super::machine::{
    Action, FeedKey, FeedRecord, Hold, JobId, Machine, Now, Observation, Order, OrderId, Reading, SourceKey,
    retry_delay,
};
use super::publisher::Publisher;
use super::setup::{ConfigReader, Configured, Poller, Role, Version, feed_key, feed_record};
use super::timekeeper::Timekeeper;
use super::{Live, load_users};
use crate::lists::{self, CachedDownload, LoadedList, Progress, subscriptions};

const POLL: Duration = Duration::from_millis(500);
/// A merge waits this long for further changes.
const TIDY_DELAY: Duration = Duration::from_millis(500);

pub(super) type ListMachine = Machine<Configured, Version>;

pub(super) enum Event {
    /// With where to send what the order could not bring into force.
    Order(Order, Option<Sender<Vec<Hold>>>),
    Read(JobId, Vec<(SourceKey, Reading<Version>)>),
    Downloaded(FeedKey, FeedRecord),
    /// The lists that have moved, any error, and how long it took.
    Tidied(Vec<(SourceKey, LoadedList)>, Option<String>, Duration),
}

/// An updater that has yet to load the lists.
pub struct Starter {
    pub(super) live: &'static Live,
    pub(super) inbox: Receiver<Event>,
    pub(super) reader: ConfigReader,
    pub(super) configured: Configured,
}

pub struct Updater {
    live: &'static Live,
    inbox: Receiver<Event>,
    reader: ConfigReader,
    poller: Poller,
    machine: ListMachine,
    publisher: Publisher,
    timekeeper: Timekeeper,
    replies: HashMap<OrderId, Sender<Vec<Hold>>>,
    /// When the index may next be merged or stored. `None` while that is under way.
    tidy_at: Option<Instant>,
}

impl Starter {
    /// A list that cannot be read stops a start, since it has no last good rules to fall back on.
    pub fn load(self, progress: Progress) -> Result<Updater> {
        let Self { live, inbox, reader, configured } = self;
        let config = configured.config.clone();
        let mut poller = Poller::default();
        let mut setup = poller.describe(configured, reader.role);
        let compiled = lists::compile(&config, None, progress)?;
        let mut versions = Vec::new();
        for (spec, loaded) in setup.sources.iter_mut().zip(compiled.lists) {
            spec.observation.stamp = loaded.as_ref().map(|loaded| loaded.stamp);
            versions.push(loaded.map(|loaded| (Version::List(loaded.clone()), loaded.rules)));
        }
        if reader.role == Role::Proxy {
            versions.push(Some((Version::Users(Arc::new(load_users(&config.settings)?)), 0)));
        }
        let config_file = Observation { stamp: Some(reader.stamp), ..Observation::default() };
        let machine = Machine::new(Now::read(), setup, config_file, versions, fastrand::u64(..));
        let publisher = Publisher::start(live, &machine);
        crate::os::memory::release_freed();
        let (timekeeper, replies) = (Timekeeper::default(), HashMap::new());
        Ok(Updater {
            live,
            inbox,
            reader,
            poller,
            machine,
            publisher,
            timekeeper,
            replies,
            tidy_at: Some(Instant::now()),
        })
    }
}

impl Updater {
    pub fn run(mut self) {
        let mut next_poll = Instant::now();
        let mut may_have_litter = false;
        loop {
            let events: Vec<_> = match self.inbox.recv_timeout(next_poll.saturating_duration_since(Instant::now())) {
                Ok(first) => [first].into_iter().chain(self.inbox.try_iter()).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let is_poll_due = next_poll <= Instant::now();
            if is_poll_due {
                next_poll = Instant::now() + POLL;
            }
            let (results, news): (Vec<_>, Vec<_>) =
                events.into_iter().partition(|event| matches!(event, Event::Read(..) | Event::Tidied(..)));
            let has_results = !results.is_empty();
            for event in results {
                self.handle(event);
            }
            // Orders and downloads are about files as they are now.
            if is_poll_due || !news.is_empty() {
                self.poll();
            }
            for event in news {
                self.handle(event);
            }
            if self.timekeeper.tick(self.live) {
                self.machine.order(Order::OwnRules);
            }
            self.act();
            self.publish();
            if is_poll_due {
                self.tidy();
            }
            // Once more at the next poll, since a request may still hold the old snapshot.
            if has_results || (is_poll_due && may_have_litter) {
                self.publisher.clear_out();
                may_have_litter = has_results;
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let now = Now::read();
        match event {
            Event::Order(order, reply) => {
                if matches!(order, Order::Reload) {
                    self.publisher.reopen_log();
                }
                let id = self.machine.order(order);
                self.replies.extend(reply.map(|reply| (id, reply)));
            }
            Event::Read(job, readings) => {
                for (key, reading) in readings {
                    self.machine.source_read(now, job, key, reading);
                }
            }
            Event::Downloaded(feed, record) => self.machine.downloaded(now, feed, record),
            Event::Tidied(moved, error, took) => {
                for (key, merged) in &moved {
                    if let Some(Version::List(list)) = self.machine.version_mut(*key) {
                        list.relocate(merged);
                    }
                }
                self.tidy_at = Some(now.monotonic + if error.is_some() { retry_delay(took) } else { Duration::ZERO });
                self.publisher.note_tidying(&self.machine, error);
            }
        }
    }

    fn poll(&mut self) {
        let now = Now::read();
        self.poller.begin_poll();
        let mut sources = HashMap::new();
        let mut feeds = HashMap::new();
        for setup in self.machine.setups() {
            let config = &setup.config.config;
            for (position, spec) in setup.sources.iter().enumerate() {
                sources.entry(spec.key).or_insert_with(|| match config.lists.get(position) {
                    Some(list) => {
                        self.poller.observe_list(config, list, self.machine.version(spec.key).and_then(Version::list))
                    }
                    None => self.poller.observe_paths(&[config.settings.users_file()]),
                });
            }
            for (_, subscription) in subscriptions(config) {
                let read = || feed_record(&CachedDownload::of(config, subscription).status());
                feeds.entry(feed_key(config, subscription)).or_insert_with(read);
            }
        }
        self.machine.observe_config(now, self.reader.observe(&mut self.poller));
        for (key, observation) in sources {
            self.machine.observe_source(now, key, observation);
        }
        for (key, record) in feeds {
            self.machine.observe_feed(now, key, record);
        }
    }

    fn act(&mut self) {
        let live = self.live;
        while let Some(action) = self.machine.next_action(Now::read()) {
            match action {
                Action::ReadConfig => {
                    // What it succeeds must be what is in force.
                    self.publish_news();
                    let outcome = match self.reader.read_again(&live.snapshot()) {
                        Ok(configured) => Ok(self.poller.describe(configured, self.reader.role)),
                        Err(error) => Err(format!("{error:#}")),
                    };
                    self.machine.config_read(Now::read(), Some(self.reader.stamp), outcome);
                }
                Action::Read { job, sources } => {
                    let tasks = self.tasks(sources.into_iter().collect());
                    jobs::spawn(live, "read", move || jobs::read(job, &tasks));
                }
                Action::Download { feed, shrinkage } => {
                    let setup = self.machine.setups().find(|setup| setup.feeds.iter().any(|spec| spec.key == feed));
                    let config = setup.unwrap_or(self.machine.in_force()).config.config.clone();
                    jobs::spawn(live, "download", move || jobs::download(live, &config, feed, shrinkage));
                }
            }
        }
    }

    fn tasks(&self, sources: HashMap<SourceKey, bool>) -> Vec<Task> {
        let mut tasks = Vec::new();
        let mut seen = HashSet::new();
        for setup in self.machine.setups() {
            for (position, key) in setup.sources.iter().map(|spec| spec.key).enumerate() {
                if let Some(&is_being_written) = sources.get(&key).filter(|_| seen.insert(key)) {
                    let (config, previous) = (setup.config.config.clone(), self.machine.version(key).cloned());
                    tasks.push(Task { key, config, position, previous, is_being_written });
                }
            }
        }
        tasks
    }

    /// Nobody hears of success before the snapshot and the status say so too.
    fn publish(&mut self) {
        self.publish_news();
        let now = Now::read();
        self.publisher.publish_status(&self.machine, now);
        for (id, order, mut failures) in self.machine.finished_orders(now) {
            if matches!(order, Order::Reload) {
                self.publisher.conclude_reload(&mut failures);
            }
            if let Some(reply) = self.replies.remove(&id) {
                let _ = reply.send(failures);
            }
        }
    }

    fn publish_news(&mut self) {
        if self.machine.take_news() {
            self.publisher.publish(&self.machine);
            self.tidy_at = self.tidy_at.map(|time| time.max(Instant::now() + TIDY_DELAY));
        }
    }

    fn tidy(&mut self) {
        let snapshot = self.live.current.load_full();
        let policy = &snapshot.policy;
        let is_damaged = policy.compiled.lists.iter().flatten().any(LoadedList::is_damaged);
        if self.tidy_at.is_none_or(|time| time > Instant::now()) || is_damaged {
            return;
        }
        if lists::is_tidy(&policy.config, &policy.compiled) {
            return self.publisher.note_tidy();
        }
        self.tidy_at = None;
        let keys: Vec<_> = self.machine.in_force().sources.iter().map(|spec| spec.key).collect();
        jobs::spawn(self.live, "merge", move || jobs::tidy(&snapshot.policy.config, &snapshot.policy.compiled, &keys));
    }
}
