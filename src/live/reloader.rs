//! The one thread that builds snapshots: on an order, and when a poll finds that a list has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail};

use super::refresher::Refresher;
use super::{Equipment, Live, Order, Snapshot};
use crate::config::{Config, Request, Source};
use crate::lists::{Compiled, Files, InList, Progress, Stamp, compile, has_collapsed, without_copy};
use crate::os::files::is_open_for_writing;

const POLL: Duration = Duration::from_millis(500);
/// How long a file must stay the same to count as finished.
const QUIET: Duration = Duration::from_millis(1400);
/// Some programs keep a list open for good.
const QUIET_WHILE_OPEN: Duration = Duration::from_secs(60);
/// A fault such as a full disk may pass by itself.
const RETRY: Duration = Duration::from_secs(10);

pub struct Reloader {
    live: &'static Live,
    inbox: Receiver<Order>,
    /// The lists whose files differ from what is in force.
    changes: HashMap<usize, Change>,
    /// The lists last tried, and when, if trying them again at once would change nothing.
    fruitless: Option<(Attempt, Instant)>,
    /// Why the last reading of the config was refused.
    config_error: Option<String>,
    /// A new config whose subscriptions are still being fetched. The old one serves meanwhile.
    awaited: Option<Config>,
}

type Attempt = Vec<(usize, Option<Stamp>)>;

struct Change {
    /// `None` if the list cannot be opened.
    stamp: Option<Stamp>,
    since: Instant,
    refusal: Option<Refusal>,
}

struct Refusal {
    cause: String,
    retry_at: Option<Instant>,
}

impl Reloader {
    pub(super) fn new(live: &'static Live, inbox: Receiver<Order>) -> Self {
        Self { live, inbox, changes: HashMap::new(), fruitless: None, config_error: None, awaited: None }
    }

    pub fn load_first(&mut self, progress: Progress) -> Result<()> {
        let snapshot = self.live.current.load_full();
        let compiled = compile(&snapshot.policy.config, None, &[], progress)?;
        self.live.publish(snapshot.policy.config.clone(), compiled, snapshot.equipment.clone());
        crate::os::memory::release_freed();
        Ok(())
    }

    pub fn run(mut self, request: &Request) {
        let (mut refresher, mut clock) = (Refresher::default(), self.clock());
        loop {
            refresher
                .start_due_downloads(self.live, self.awaited.as_ref().unwrap_or(&self.live.snapshot().policy.config));
            let orders: Vec<Order> = match self.inbox.recv_timeout(POLL) {
                Ok(first) => [first].into_iter().chain(self.inbox.try_iter()).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let has_arrived = self.awaited.take_if(|config| without_copy(config).next().is_none()).is_some();
            let reloads_before = self.live.reloads.load(Relaxed);
            let reloaded = if has_arrived || orders.iter().any(|order| order.reads_config) {
                self.reload(request)
            } else {
                Ok(())
            };
            let caught_up = self.catch_up().map_err(|error| self.report(&error));
            let refused = || self.changes.values().find_map(|change| Some(change.refusal.as_ref()?.cause.clone()));
            *self.live.reload_error.lock() = self.config_error.clone().or_else(refused).or(caught_up.clone().err());
            for Order { reads_config, reply } in orders {
                let _ = reply.send(if reads_config { reloaded.clone() } else { caught_up.clone() });
            }
            if self.live.reloads.load(Relaxed) != reloads_before {
                crate::os::memory::release_freed();
            }
            if std::mem::replace(&mut clock, self.clock()) != clock {
                self.live.changes.send_replace(());
            }
        }
    }

    /// All that time alone can change about a verdict: the pauses, and which lists are within their hours.
    fn clock(&self) -> (Vec<SystemTime>, Vec<bool>) {
        let snapshot = self.live.snapshot();
        let schedules = snapshot.policy.config.lists.iter().filter_map(|list| list.schedule.as_ref());
        (
            self.live.pauses.current().iter().map(|pause| pause.until).collect(),
            schedules.map(|hours| hours.includes(jiff::Timestamp::now())).collect(),
        )
    }

    fn reload(&mut self, request: &Request) -> Result<(), String> {
        let old = self.live.current.load_full();
        self.awaited = None;
        let loaded = Config::load(request).and_then(|config| {
            let equipment = Equipment::load(&config.settings)?;
            let compiled = compile(&config, Some(&old.policy.compiled), &[], &|_| {})?;
            if let Some(list) = compiled.awaited(&config).filter(|_| old.is_complete) {
                self.awaited = Some(config.clone());
                bail!("list \"{}\" has no copy yet; the new config takes effect once it is downloaded", list.name);
            }
            self.live.observer.configure(&config.settings)?;
            Ok((config, compiled, equipment))
        });
        match loaded {
            Ok((config, compiled, equipment)) => {
                let fixed = |config: &Config| {
                    (config.settings.listen.clone(), config.settings.admin.listen, config.settings.workers)
                };
                if fixed(&config) != fixed(&old.policy.config) {
                    tracing::warn!("a change to `listen`, `admin.listen` or `workers` needs a restart");
                }
                (self.changes, self.fruitless, self.config_error) = Default::default();
                self.publish(config, compiled, Arc::new(equipment));
            }
            Err(error) => {
                // Rotation must work even while the config is broken.
                let _ = self.live.observer.configure(old.settings());
                self.config_error = Some(self.report(&error));
            }
        }
        self.config_error.clone().map_or(Ok(()), Err)
    }

    /// Loads the lists that have changed and settled. One that is refused holds up as few others as it can.
    fn catch_up(&mut self) -> Result<()> {
        let old = self.live.current.load_full();
        let (config, before) = (&old.policy.config, &old.policy.compiled);
        let mut ready = self.poll(&old);
        let is_damaged = before.find_damage(config);
        let attempt: Vec<_> = ready.iter().map(|list| (*list, self.changes[list].stamp)).collect();
        if self.fruitless.as_ref().is_some_and(|(tried, when)| *tried == attempt && when.elapsed() < RETRY) {
            return Ok(());
        }
        if is_damaged {
            tracing::warn!("the index is damaged or gone; rebuilding it");
        }
        while is_damaged || !ready.is_empty() {
            self.fruitless = Some((attempt.clone(), Instant::now()));
            let frozen: Vec<_> = self.changes.keys().copied().filter(|list| !ready.contains(list)).collect();
            let (list, error, retry_at) = match compile(config, Some(before), &frozen, &|_| {}) {
                Ok(after) => match find_collapse(config, before, &after) {
                    Some((list, error)) => (list, error, None),
                    None => {
                        let has_news = before.lists.iter().zip(&after.lists).any(|(old, new)| old.stamp != new.stamp);
                        if has_news || (is_damaged && !after.find_damage(config)) {
                            self.fruitless = None;
                            self.publish(config.clone(), after, old.equipment.clone());
                        }
                        break;
                    }
                },
                Err(error) => {
                    match error.downcast_ref::<InList>().map(|culprit| culprit.list).filter(|list| ready.contains(list))
                    {
                        Some(list) => {
                            let may_pass = error.root_cause().is::<std::io::Error>();
                            (list, error, may_pass.then(|| Instant::now() + RETRY))
                        }
                        None => return Err(error),
                    }
                }
            };
            if matches!(config.lists[list].source, Source::Own(_)) || !ready.contains(&list) {
                return Err(error);
            }
            ready.retain(|other| *other != list);
            let refusal = Refusal { cause: self.report(&error), retry_at };
            self.changes.entry(list).and_modify(|change| change.refusal = Some(refusal));
        }
        Ok(())
    }

    /// Notes each list whose files have changed, and returns those that are worth loading.
    fn poll(&mut self, snapshot: &Snapshot) -> Vec<usize> {
        let config = &snapshot.policy.config;
        let mut ready = Vec::new();
        for (at, (list, loaded)) in config.lists.iter().zip(&snapshot.policy.compiled.lists).enumerate() {
            let files = Files::of(list, config).ok();
            let stamp = files.as_ref().map(Files::stamp);
            let known = self.changes.remove(&at).filter(|change| change.stamp == stamp);
            if stamp == Some(loaded.stamp) {
                continue;
            }
            let change = known.unwrap_or(Change { stamp, since: Instant::now(), refusal: None });
            let is_open = || files.iter().flat_map(Files::paths).any(is_open_for_writing);
            let is_ready = match (&change.refusal, &list.source) {
                (Some(refusal), _) => refusal.retry_at.is_some_and(|time| time < Instant::now()),
                (None, Source::Path(_)) => {
                    change.since.elapsed() > QUIET && (change.since.elapsed() > QUIET_WHILE_OPEN || !is_open())
                }
                // bloomgate writes these by rename. A download that was deleted is fetched again.
                (None, Source::Subscription(_)) => files.iter().flat_map(Files::paths).next().is_some(),
                (None, _) => !is_open(),
            };
            ready.extend(is_ready.then_some(at));
            self.changes.insert(at, change);
        }
        ready
    }

    fn publish(&self, config: Config, compiled: Compiled, equipment: Arc<Equipment>) {
        let rules = compiled.rules();
        self.live.publish(config, compiled, equipment);
        self.live.reloads.fetch_add(1, Relaxed);
        tracing::info!("reloaded; {rules} rules are in force");
    }

    fn report(&self, error: &anyhow::Error) -> String {
        self.live.reload_failures.fetch_add(1, Relaxed);
        tracing::error!("the reload was not applied, so the running rules stay: {error:#}");
        format!("{error:#}")
    }
}

/// A local list that has shrunk so far that a failed download or a slip is the likely cause.
fn find_collapse(config: &Config, before: &Compiled, after: &Compiled) -> Option<(usize, anyhow::Error)> {
    config.lists.iter().enumerate().find_map(|(at, list)| {
        let (old, new) = (before.lists[at].rules, after.lists[at].rules);
        let error =
            || anyhow!("list \"{}\" shrank from {old} rules to {new}; send SIGHUP if that is intended", list.name);
        (matches!(list.source, Source::Path(_)) && has_collapsed(old, new)).then(|| (at, error()))
    })
}
