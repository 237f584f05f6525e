//! Accept, decide, dial, then forward or tunnel.
//!
//! Each worker is a thread with its own event loop and its own pool of origin connections.
//! A client's connection stays on one worker, and one task carries a request from end to end.

mod answer;
mod case;
mod client;
mod headers;
mod listen;
mod origin;
mod request;
mod stream;
mod tunnel;

use std::net::TcpListener;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use answer::{auto_config, own_response};
use anyhow::Result;
use listen::Admission;
pub use listen::bind;
use origin::{Pool, Resolver};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, Semaphore};

use crate::live::Live;
use crate::observe::Recorder;

/// For name lookups, which cannot be cancelled, and for index reads that must wait for a disk.
const BLOCKING_THREADS: usize = Resolver::MOST_LOOKUPS + 64;

pub struct Proxy {
    live: &'static Live,
    workers: OnceLock<Vec<Worker>>,
    resolver: Resolver,
    admission: Admission,
    /// Each password check takes 19 MB and a core, so they go one at a time.
    password_checks: Semaphore,
    /// This process's name in `Via`, by which it knows a request that has come full circle.
    via: hyper::header::HeaderValue,
    is_draining: AtomicBool,
    drain_begun: Notify,
    cut_off: Notify,
}

struct Worker {
    proxy: &'static Proxy,
    live: &'static Live,
    recorder: &'static Recorder,
    runtime: Handle,
    pool: Pool,
    /// Tells connections with nothing to do that their place is needed.
    make_room: Notify,
}

impl Proxy {
    /// Starts a worker for each of the observer's recorders.
    pub fn start(live: &'static Live, listeners: Vec<TcpListener>) -> Result<&'static Self> {
        let descriptors = crate::os::files::raise_descriptor_limit() as usize;
        let proxy: &'static Self = Box::leak(Box::new(Self {
            live,
            workers: OnceLock::new(),
            resolver: Resolver::default(),
            admission: Admission::new(descriptors),
            password_checks: Semaphore::new(1),
            via: format!("1.1 bloomgate-{:08x}", fastrand::u32(..)).try_into()?,
            is_draining: false.into(),
            drain_begun: Notify::new(),
            cut_off: Notify::new(),
        }));
        let mut workers = Vec::new();
        for recorder in &live.observer.recorders {
            let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
            let pool = Pool::new(descriptors / 4 / live.observer.recorders.len());
            workers.push(Worker {
                proxy,
                live,
                recorder,
                runtime: runtime.handle().clone(),
                pool,
                make_room: Notify::new(),
            });
            std::thread::Builder::new().name("worker".into()).spawn(move || {
                runtime.block_on(proxy.cut_off.notified());
                runtime.shutdown_background();
            })?;
        }
        let workers = proxy.workers.get_or_init(|| workers);
        for worker in workers {
            worker.runtime.spawn(worker.pool.sweep_forever());
        }
        for (listener, worker) in listeners.into_iter().zip(workers.iter().cycle()) {
            let _inside = worker.runtime.enter();
            worker.runtime.spawn(listen::accept_until_drain(worker, tokio::net::TcpListener::from_std(listener)?));
        }
        Ok(proxy)
    }

    /// Stops accepting, and returns once the last connection has ended.
    pub async fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        while self.connections() > 0 {
            self.drain_begun.notify_waiters();
            self.make_room();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Resets the connections that are left. A plain exit would close them as if they had finished.
    pub async fn cut_off(&self) {
        self.cut_off.notify_waiters();
        let _ = tokio::time::timeout(Duration::from_secs(1), self.drain()).await;
    }

    pub fn connections(&self) -> usize {
        self.workers().iter().map(|worker| worker.recorder.connections.load(Relaxed)).sum()
    }

    fn workers(&self) -> &[Worker] {
        self.workers.get().map_or(&[], Vec::as_slice)
    }

    fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Closes idle connections, to clients and to origins.
    fn make_room(&self) {
        for worker in self.workers() {
            worker.pool.clear();
            worker.make_room.notify_waiters();
        }
    }
}
