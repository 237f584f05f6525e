//! The proxy, as a pipeline.
//!
//! ```text
//! accept -> PROXY header, TLS -> handshake: HTTP | SOCKS5 | original destination
//!        -> Inbound -> sniff -> policy -> relay | serve HTTP | reject
//!                                                  \-> upstream: resolve, dial, pool
//! ```
//!
//! Each module depends only on those above it.

mod error;

mod net;

mod limits;

mod dns;

mod worker;

mod judge;

mod upstream;

mod inbound;

mod http;

mod socks;

mod tunnel;

mod transparent;

mod connection;

mod proxy_protocol;

mod accept;

mod event_loop;

mod reclaim;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub use accept::{Listener, Terms};
use anyhow::Result;
use dns::Resolver;
pub use http::{auto_config, own_response};
pub use net::{adopt, bind};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc::unbounded_channel;
use worker::{Order, Shared, Worker};

use crate::live::Live;

/// For name lookups, which cannot be cancelled, and for index reads that must wait for a disk.
const MAX_BLOCKING_THREADS: usize = Resolver::MAX_LOOKUPS + 64;
/// What the process holds open before any client comes.
const OWN_DESCRIPTORS: usize = 20;
const DESCRIPTORS_PER_WORKER: usize = 4;
const DRAIN_POLL: Duration = Duration::from_millis(20);
const FINISH_POLL: Duration = Duration::from_millis(1);
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Proxy {
    shared: &'static Shared,
}

impl Proxy {
    /// Starts a worker for each of the observer's recorders.
    pub fn start(live: &'static Live, listeners: Vec<Listener>) -> Result<Self> {
        let recorders = &live.observer.recorders;
        let in_use = OWN_DESCRIPTORS + listeners.len() + recorders.len() * DESCRIPTORS_PER_WORKER;
        let descriptors = (crate::os::files::raise_descriptor_limit() as usize).saturating_sub(in_use);
        let (mailboxes, inboxes): (Vec<_>, Vec<_>) = recorders.iter().map(|_| unbounded_channel()).unzip();
        let shared: &'static Shared = Box::leak(Box::new(Shared::new(live, descriptors, mailboxes)?));
        let mut dealt: Vec<_> = recorders.iter().map(|_| Vec::new()).collect();
        for (number, listener) in listeners.into_iter().enumerate() {
            dealt[number % recorders.len()].push(listener);
        }
        let (report, started) = std::sync::mpsc::channel();
        for (number, (orders, listeners)) in inboxes.into_iter().zip(dealt).enumerate() {
            let report = report.clone();
            std::thread::Builder::new().name("worker".into()).spawn(move || {
                let mut builder = Builder::new_current_thread();
                builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS);
                let runtime = match builder.build_local(LocalOptions::default()) {
                    Ok(runtime) => runtime,
                    Err(error) => return drop(report.send(Err(error))),
                };
                let _ = report.send(Ok(()));
                upstream::pool::set_capacity(descriptors / 4 / recorders.len());
                let worker = Box::leak(Box::new(Worker::new(shared, number)));
                runtime.block_on(event_loop::run(worker, listeners, orders));
                runtime.shutdown_background();
            })?;
            started.recv()??;
        }
        std::thread::Builder::new().name("reclaim".into()).spawn(|| reclaim::run(shared))?;
        Ok(Self { shared })
    }

    /// Stops accepting, and returns once the last connection has ended.
    pub async fn drain(&self) {
        self.shared.begin_draining();
        // It waits first, since a connection on its way to a worker is not counted yet.
        loop {
            tokio::time::sleep(DRAIN_POLL).await;
            if self.connections() == 0 {
                return;
            }
        }
    }

    /// Resets the connections that are left. A plain exit would close them as if they had finished.
    pub async fn cut_off(&self) {
        self.shared.broadcast(|| Order::Stop);
        if self.connections() > 0 {
            let _ = tokio::time::timeout(CUT_OFF_TIMEOUT, self.drain()).await;
        }
    }

    /// For when every client has gone. Waits until their last records have been made.
    pub fn finish(&self) {
        self.shared.broadcast(|| Order::Stop);
        let started = Instant::now();
        while self.connections() > 0 && started.elapsed() < CUT_OFF_TIMEOUT {
            std::thread::sleep(FINISH_POLL);
        }
    }

    pub fn connections(&self) -> usize {
        self.shared.live.observer.recorders.iter().map(|recorder| recorder.connections.load(Relaxed)).sum()
    }
}
