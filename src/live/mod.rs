//! The snapshot in force, and what keeps it current.
//!
//! `machine/` decides, with no I/O. The updater polls for it, runs its jobs and publishes the outcome.

mod jobs;
mod machine;
mod page;
mod publisher;
mod setup;
mod snapshot;
mod status;
mod timekeeper;
mod updater;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::{ArcSwap, Guard};
use machine::Order;
pub use machine::{Cause, Hold, State, Subject};
pub use page::{Page, PageText};
pub use setup::{ConfigReader, Configured, Role};
pub use snapshot::{ListenerSetup, Resources, Snapshot, load_users};
pub use status::{ListRow, Status};
use tokio::sync::watch;
use updater::Event;
pub use updater::Starter;

use crate::config::Config;
use crate::lists::{Compiled, Shrinkage};
use crate::observe::Observer;
use crate::policy::{self, PauseScope, Pauses, Policy, Users};

/// What every part of a running proxy shares. It lasts as long as the process.
pub struct Live {
    current: ArcSwap<Snapshot>,
    status: ArcSwap<Status>,
    /// Ticks whenever a verdict may have changed, so that tunnels are judged again.
    changes: watch::Sender<()>,
    events: mpsc::Sender<Event>,
    is_stopping: AtomicBool,
    pub addresses: Addresses,
    pub pauses: Arc<Pauses>,
    pub observer: Observer,
    pub reloads: AtomicU64,
    pub reload_failures: AtomicU64,
    pub download_failures: AtomicU64,
}

/// Where bloomgate listens.
#[derive(Default)]
pub struct Addresses {
    /// Those that any client can use as a plain HTTP proxy.
    pub proxy: Vec<SocketAddr>,
    pub other: Vec<SocketAddr>,
    pub admin: Option<SocketAddr>,
}

/// What an order could not bring into force.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Hold::to_string).collect::<Vec<_>>().join("; "))]
pub struct NotInForce(pub Vec<Hold>);

impl Live {
    /// Nothing may be served until the starter has loaded the lists.
    pub fn new(
        reader: ConfigReader,
        configured: Configured,
        addresses: Addresses,
        workers: usize,
    ) -> Result<(&'static Self, Starter)> {
        let config = configured.config.clone();
        let nothing = Compiled::new(&config, vec![None; config.lists.len()]);
        let (events, inbox) = mpsc::channel();
        let live = Self::serving(config, nothing, configured.resources.clone(), addresses, workers, events)?;
        Ok((live, Starter { live, inbox, reader, configured }))
    }

    /// With rules that nothing can change, and no users.
    pub fn fixed(config: Config, compiled: Compiled, workers: usize) -> Result<&'static Self> {
        let resources = Arc::new(Resources::load(&config.settings)?);
        Self::serving(Arc::new(config), compiled, resources, Addresses::default(), workers, mpsc::channel().0)
    }

    fn serving(
        config: Arc<Config>,
        compiled: Compiled,
        resources: Arc<Resources>,
        addresses: Addresses,
        workers: usize,
        events: mpsc::Sender<Event>,
    ) -> Result<&'static Self> {
        let pauses = Arc::new(Pauses::default());
        let observer = Observer::new(workers)?;
        observer.configure(&config.settings)?;
        let snapshot = Snapshot {
            policy: Policy::new(config, compiled, addresses.all(), pauses.clone()),
            users: Arc::new(Users::none()?),
            resources,
        };
        Ok(Box::leak(Box::new(Self {
            current: ArcSwap::from_pointee(snapshot),
            status: ArcSwap::default(),
            changes: watch::Sender::new(()),
            events,
            is_stopping: false.into(),
            addresses,
            pauses,
            observer,
            reloads: 0.into(),
            reload_failures: 0.into(),
            download_failures: 0.into(),
        })))
    }

    /// For a moment's use. Holding it keeps old rules in memory.
    #[inline]
    pub fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.current.load()
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.load_full()
    }

    /// Subscribe before judging, so that no change falls between the two.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Re-reads the config, the users and every list, and waits until they are in force.
    pub fn reload(&self) -> Result<()> {
        self.carry_out(Order::Reload)
    }

    /// As [`Self::reload`], but only the log tells how it went.
    pub fn begin_reload(&self) {
        self.send(Event::Order(Order::Reload, None));
    }

    /// Waits until the own-rules files are in force as they now stand.
    pub fn load_own_rules(&self) -> Result<()> {
        self.carry_out(Order::OwnRules)
    }

    /// Brings the status up to date, and waits until whatever failed a read has been rebuilt.
    pub fn poll(&self) -> Result<()> {
        self.carry_out(Order::Poll)
    }

    /// Downloads one list now, or all of them, and waits until they are in force.
    pub fn refresh(&self, name: Option<&str>, shrinkage: Shrinkage) -> Result<()> {
        let mut feeds = Vec::new();
        for status in &self.status().lists {
            let list = &status.config.lists[status.position];
            if let Some(subscription) = list.subscription().filter(|_| name.is_none_or(|name| name == list.name)) {
                feeds.push(setup::feed_key(&status.config, subscription));
            }
        }
        ensure!(name.is_none() || !feeds.is_empty(), "there is no subscription of that name");
        self.carry_out(Order::Refresh { feeds, shrinkage })
    }

    pub fn pause(&self, scope: &PauseScope, length: Duration) {
        let was_paused =
            self.pauses.current().iter().any(|pause| *scope == PauseScope::Everyone || pause.scope == *scope);
        self.pauses.set(scope, length);
        self.changes.send_replace(());
        let log = &self.observer.messages.pauses;
        if !length.is_zero() {
            log.warn(format_args!("blocking is paused for {scope} for {}", humantime::format_duration(length)));
        } else if was_paused && self.pauses.current().is_empty() {
            log.info(format_args!("blocking has resumed for {scope}"));
        } else if was_paused {
            log.info(format_args!("the pause for {scope} has ended, and others run on"));
        }
    }

    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Why new traffic should go elsewhere, if it should.
    pub fn why_not_ready(&self) -> Option<String> {
        if self.is_stopping.load(Relaxed) {
            return Some("bloomgate is shutting down".into());
        }
        let status = self.status();
        if !status.has_started {
            return Some("the lists are being loaded".into());
        }
        let Policy { config, compiled, .. } = &self.snapshot().policy;
        compiled.missing(config).find(|list| config.enforces(list)).map(|list| status.why_missing(&list.name))
    }

    /// Why there was no verdict, with what is known of the cause.
    pub fn describe(&self, error: &policy::Error) -> String {
        match error {
            policy::Error::NoCopy(list) => self.status().why_missing(list),
            policy::Error::Index(error) => error.to_string(),
        }
    }

    fn carry_out(&self, order: Order) -> Result<()> {
        let (reply, outcome) = mpsc::channel();
        self.send(Event::Order(order, Some(reply)));
        let failures = outcome.recv().context("the lists are no longer being kept current")?;
        if failures.is_empty() { Ok(()) } else { Err(NotInForce(failures).into()) }
    }

    fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }
}

impl Addresses {
    fn all(&self) -> Vec<SocketAddr> {
        self.proxy.iter().chain(&self.other).copied().chain(self.admin).collect()
    }

    /// The proxy's host and port, for a client that knows this machine as `host`.
    pub fn proxy_for(&self, host: &crate::canonical::Host) -> String {
        let fits =
            |own: &&SocketAddr| own.ip().is_unspecified() || host.address().is_none_or(|address| address == own.ip());
        match self.proxy.iter().find(fits).or(self.proxy.first()) {
            Some(own) if own.ip().is_unspecified() => format!("{host}:{}", own.port()),
            own => own.map(SocketAddr::to_string).unwrap_or_default(),
        }
    }

    /// An address at which this machine can reach one of its own listeners.
    pub fn reachable(listening: SocketAddr) -> SocketAddr {
        // `[::]` takes IPv4 too, and a container often has no `::1`.
        if listening.ip().is_unspecified() {
            (std::net::Ipv4Addr::LOCALHOST, listening.port()).into()
        } else {
            listening
        }
    }
}
