//! The snapshot in force, and the threads that keep it current.

mod page;
mod refresher;
mod reloader;
mod snapshot;

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow};
use arc_swap::{ArcSwap, Guard};
pub use page::{Page, PageText};
use parking_lot::Mutex;
pub use reloader::Reloader;
pub use snapshot::{Equipment, Snapshot};
use tokio::sync::{oneshot, watch};

use crate::config::Config;
use crate::lists::Compiled;
use crate::observe::Observer;
use crate::policy::{Pauses, Policy};

/// What every part of a running proxy shares. It lasts as long as the process.
pub struct Live {
    current: ArcSwap<Snapshot>,
    /// Ticks whenever a verdict may have changed, so that tunnels are judged again.
    changes: watch::Sender<()>,
    orders: mpsc::Sender<Order>,
    is_stopping: AtomicBool,
    pub addresses: Addresses,
    pub pauses: Arc<Pauses>,
    pub observer: Observer,
    pub reloads: AtomicU64,
    pub reload_failures: AtomicU64,
    pub download_failures: AtomicU64,
    /// Why what is on disk is not what is in force.
    pub reload_error: Mutex<Option<String>>,
    downloading: Mutex<HashSet<url::Url>>,
}

/// Where bloomgate listens.
pub struct Addresses {
    pub proxy: Vec<SocketAddr>,
    pub admin: Option<SocketAddr>,
}

struct Order {
    reads_config: bool,
    reply: oneshot::Sender<Result<(), String>>,
}

impl Live {
    /// Nothing is served until the reloader has loaded the lists.
    pub fn new(config: Config, addresses: Addresses, workers: usize) -> Result<(&'static Self, Reloader)> {
        let (pauses, observer) = (Arc::new(Pauses::default()), Observer::new(workers)?);
        let equipment = Arc::new(Equipment::load(&config.settings)?);
        observer.configure(&config.settings)?;
        let policy = Policy::new(config, Compiled::nothing(), addresses.all(), pauses.clone());
        let (orders, inbox) = mpsc::channel();
        let live = Box::leak(Box::new(Self {
            current: ArcSwap::from_pointee(Snapshot { policy, equipment, is_complete: false }),
            changes: watch::Sender::new(()),
            orders,
            is_stopping: false.into(),
            addresses,
            pauses,
            observer,
            reloads: 0.into(),
            reload_failures: 0.into(),
            download_failures: 0.into(),
            reload_error: Mutex::default(),
            downloading: Mutex::default(),
        }));
        Ok((live, Reloader::new(live, inbox)))
    }

    /// For a moment's use. Holding it keeps old rules in memory.
    #[inline]
    pub fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.current.load()
    }

    /// Subscribe before judging, so that no change falls between the two.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Re-reads the config and every list, as SIGHUP does. It starts at once, awaited or not.
    pub fn reload(&self) -> impl Future<Output = Result<()>> + use<> {
        self.order(true)
    }

    /// Takes in own rules and downloads, and repairs the index, without waiting for the next poll.
    pub fn catch_up(&self) -> impl Future<Output = Result<()>> + use<> {
        self.order(false)
    }

    pub fn pause(&self, client: Option<IpAddr>, length: Duration) {
        self.pauses.set(client, length);
        self.changes.send_replace(());
    }

    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Why new traffic should go elsewhere, if it should.
    pub fn why_not_ready(&self) -> Option<String> {
        if self.is_stopping.load(Relaxed) {
            Some("bloomgate is shutting down".into())
        } else {
            self.snapshot().why_incomplete()
        }
    }

    fn order(&self, reads_config: bool) -> impl Future<Output = Result<()>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.orders.send(Order { reads_config, reply });
        async { outcome.await?.map_err(|cause| anyhow!(cause)) }
    }

    fn publish(&self, config: Config, compiled: Compiled, equipment: Arc<Equipment>) {
        let is_complete = compiled.awaited(&config).is_none();
        let snapshot = Arc::new(Snapshot {
            policy: Policy::new(config, compiled, self.addresses.all(), self.pauses.clone()),
            equipment,
            is_complete,
        });
        self.current.store(snapshot.clone());
        self.changes.send_replace(());
        snapshot.policy.compiled.keep(&snapshot.policy.config);
    }
}

impl Addresses {
    fn all(&self) -> Vec<SocketAddr> {
        self.proxy.iter().copied().chain(self.admin).collect()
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
