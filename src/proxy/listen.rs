//! Accepts connections, holds them to the limits, and hands each to the least busy worker.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::client::{self, Peer};
use super::stream::{linger, tune};
use super::{Proxy, Worker};

const OVERLOADED: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nProxy-Status: bloomgate; error=connection_limit_reached\r\n\
    Retry-After: 1\r\nConnection: close\r\nContent-Length: 21\r\n\r\ntoo many connections\n";

/// `[::]` takes IPv4 too, unless `others` has an IPv4 address on its port. With no IPv6, it is `0.0.0.0`.
pub fn bind(address: SocketAddr, others: &[SocketAddr]) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), others);
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(others.iter().any(|other| other.is_ipv4() && other.port() == address.port()))?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these.
    tune(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(8192)?;
    Ok(socket.into())
}

pub(super) struct Admission {
    /// As many as there are descriptors for, at two each.
    affordable: usize,
    counts: Mutex<Counts>,
    /// Refusals that are waiting for their client to read them.
    refusals: Semaphore,
}

#[derive(Default)]
struct Counts {
    all: usize,
    by_client: HashMap<IpAddr, usize>,
    last_shortage: Option<Instant>,
}

/// A connection's place within the limits.
struct Place {
    worker: &'static Worker,
    client: IpAddr,
}

impl Admission {
    pub fn new(descriptors: usize) -> Self {
        let reserved = (descriptors / 3).min(400);
        Self {
            affordable: (descriptors - reserved) / 2,
            counts: Mutex::default(),
            refusals: Semaphore::new(reserved / 4 + 1),
        }
    }
}

impl Proxy {
    fn admit(&self, worker: &'static Worker, client: IpAddr) -> Option<Place> {
        let snapshot = self.live.snapshot();
        let (limits, mut counts) = (&snapshot.settings().limits, self.admission.counts.lock());
        let is_full = counts.all >= limits.connections.min(self.admission.affordable);
        if is_full || counts.by_client.get(&client).is_some_and(|&open| open >= limits.connections_per_client) {
            return None;
        }
        counts.all += 1;
        *counts.by_client.entry(client).or_default() += 1;
        worker.recorder.connections.fetch_add(1, Relaxed);
        Some(Place { worker, client })
    }

    /// Frees what can be freed, at most once a second.
    pub(super) fn report_shortage(&self, cause: &dyn std::fmt::Display) {
        let mut counts = self.admission.counts.lock();
        if counts.last_shortage.is_none_or(|last| last.elapsed() > Duration::from_secs(1)) {
            counts.last_shortage = Some(Instant::now());
            drop(counts);
            tracing::warn!("overloaded: {cause}");
            self.make_room();
        }
    }

    /// Whether connections were turned away just now.
    pub(super) fn is_crowded(&self) -> bool {
        self.admission.counts.lock().last_shortage.is_some_and(|last| last.elapsed() < Duration::from_secs(2))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.worker.proxy.admission.counts.lock();
        counts.all -= 1;
        if let std::collections::hash_map::Entry::Occupied(mut open) = counts.by_client.entry(self.client) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
        self.worker.recorder.connections.fetch_sub(1, Relaxed);
    }
}

pub(super) async fn accept_until_drain(host: &'static Worker, listener: tokio::net::TcpListener) {
    let proxy = host.proxy;
    let fixed_address = listener.local_addr().ok().filter(|own| !own.ip().is_unspecified());
    let accept_forever = async {
        loop {
            match listener.accept().await {
                Ok((socket, from)) => {
                    if let Some(local) = fixed_address.or_else(|| socket.local_addr().ok()) {
                        dispatch(
                            host,
                            socket,
                            Peer { address: from.ip().to_canonical(), local: local.ip().to_canonical() },
                        );
                    }
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset) => {}
                Err(error) => {
                    proxy.report_shortage(&format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        }
    };
    tokio::select! {
        biased;
        () = accept_forever => {}
        () = proxy.drain_begun.notified() => {}
    }
}

/// `host` is the worker that accepted the socket.
fn dispatch(host: &'static Worker, mut socket: TcpStream, peer: Peer) {
    let proxy = host.proxy;
    let worker = [host]
        .into_iter()
        .chain(proxy.workers())
        .min_by_key(|worker| worker.recorder.connections.load(Relaxed))
        .unwrap_or(host);
    let Some(place) = proxy.admit(worker, peer.address) else {
        let limits = "`limits.connections`, `limits.connections_per_client` or the limit on open files";
        proxy.report_shortage(&format_args!("a connection from {} is over {limits}", peer.address));
        host.recorder.refused_connections.fetch_add(1, Relaxed);
        let Ok(permit) = proxy.admission.refusals.try_acquire() else { return };
        tokio::spawn(async move {
            let _ = socket.write_all(OVERLOADED).await;
            linger(&mut socket).await;
            drop(permit);
        });
        return;
    };
    // A socket belongs to one event loop, and must leave it to join another.
    let socket = if std::ptr::eq(worker, host) { Ok(socket) } else { Err(socket.into_std()) };
    worker.runtime.spawn(async move {
        if let Ok(socket) = socket.or_else(|moving| TcpStream::from_std(moving?)) {
            client::serve(worker, socket, peer).await;
        }
        drop(place);
    });
}
