//! Accepts connections, finds out whose they are, holds them to the limits, and deals them out to the workers in turn.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use super::error::FailureKind;
use super::http::serialized_failure;
use super::limits::{ConnectionPermit, Shortage};
use super::net::{Stream, abort};
use super::worker::{Arrival, FrontEnd, Order, Peer, Redirect, Worker};
use super::{connection, proxy_protocol};
use crate::config::ListenerKind;
use crate::live::ListenerSetup;
use crate::os::sockets::original_destination;
use crate::policy::is_local;

/// A connection that finds no room waits this long for an eviction, this many times.
const RETRY_INTERVAL: Duration = Duration::from_millis(25);
const RETRIES: usize = 4;
/// A load balancer sends its header at once.
const PROXY_HEADER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Listener {
    pub socket: std::net::TcpListener,
    pub terms: Terms,
}

/// On what terms a listener serves.
#[derive(Clone, Copy)]
pub enum Terms {
    /// As a plain proxy.
    Ordinary,
    /// As the `[[listener]]` with this number says.
    Configured(usize),
    /// As a plain proxy, with every connection counting as this client's.
    ForClient(IpAddr),
}

/// A connection on its way to a worker.
struct Newcomer {
    host: &'static Worker,
    mailbox: usize,
    socket: TcpStream,
}

pub async fn accept_forever(host: &'static Worker, Listener { socket, terms }: Listener) {
    let (shared, Ok(listener)) = (host.shared, TcpListener::from_std(socket)) else { return };
    let fixed_address = listener.local_addr().ok().filter(|own| !own.ip().is_unspecified());
    // In turn, since a count of connections says little about how busy they are.
    for mailbox in (0..shared.mailboxes.len()).cycle() {
        let (socket, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset) => {
                continue;
            }
            Err(error) => {
                shared.report_shortage(format_args!("cannot accept a connection: {error}"));
                shared.broadcast(|| Order::ClosePool);
                tokio::time::sleep(RETRY_INTERVAL).await;
                continue;
            }
        };
        let Some(local) = fixed_address.or_else(|| socket.local_addr().ok()) else { continue };
        let (newcomer, from, local) = (Newcomer { host, mailbox, socket }, canonical(from), canonical(local));
        let address = match terms {
            Terms::Ordinary => from.ip(),
            Terms::ForClient(address) => address,
            Terms::Configured(number) => {
                newcomer.enter_by(&host.live.snapshot().resources.listeners[number], from, local);
                continue;
            }
        };
        let peer = Peer { address, local: local.ip() };
        newcomer.enter(Arrival { peer, front_end: FrontEnd::Proxy, unread: Vec::new() });
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn proxy_front_end(listener: &ListenerSetup) -> FrontEnd {
    listener.tls.clone().map_or(FrontEnd::Proxy, FrontEnd::Tls)
}

impl Newcomer {
    fn enter_by(self, listener: &ListenerSetup, from: SocketAddr, local: SocketAddr) {
        let mut peer = Peer { address: from.ip(), local: local.ip() };
        if let Some(peers) = &listener.settings.proxy_protocol {
            if !peers.contains(peer.address) {
                return self.turn_away(peer, "it is not in this listener's `proxy_protocol`");
            }
            return drop(spawn_local(self.enter_with_header(listener.clone(), peer)));
        }
        if listener.settings.kind == ListenerKind::Proxy {
            return self.enter(Arrival { peer, front_end: proxy_front_end(listener), unread: Vec::new() });
        }
        let destination = original_destination((&self.socket).into(), from.is_ipv4()).map(canonical);
        let Some(destination) = destination.filter(|&destination| destination != local) else {
            return self.turn_away(peer, "it came straight to a transparent listener; see `bloomgate capture`");
        };
        // A program on this machine dials from whichever address has the route, which may be a public one.
        if peer.local.is_loopback()
            && !self.host.live.snapshot().policy.serves(peer.address)
            && is_local(peer.address) == Some(true)
        {
            peer.address = peer.local;
        }
        let front_end = FrontEnd::Transparent(Redirect { source: from, destination });
        self.enter(Arrival { peer, front_end, unread: Vec::new() });
    }

    /// Until its header has come, the connection counts as the load balancer's.
    async fn enter_with_header(mut self, listener: ListenerSetup, mut peer: Peer) {
        let Some(seat) = self.host.shared.awaited_headers.try_acquire(peer.address) else {
            self.host.recorder.refused_connections.fetch_add(1, Relaxed);
            return self.turn_away(peer, "too many connections have yet to send their PROXY header");
        };
        let read = tokio::time::timeout(PROXY_HEADER_TIMEOUT, proxy_protocol::read(&mut self.socket)).await;
        drop(seat);
        let (ends, unread) = match read {
            Ok(Ok(Some(header))) => header,
            // A health check connects and leaves.
            Ok(Ok(None)) => return,
            Ok(Err(cause)) => return self.turn_away(peer, cause),
            Err(_) => return self.turn_away(peer, "it sent no PROXY header in time"),
        };
        let ends =
            ends.map(|ends| Redirect { source: canonical(ends.source), destination: canonical(ends.destination) });
        // Another machine's loopback is not ours, and must not reach ours.
        if let Some(ends) = ends.filter(|ends| peer.address.is_loopback() || !ends.source.ip().is_loopback()) {
            peer.address = ends.source.ip();
        }
        let front_end = match (listener.settings.kind, ends) {
            (ListenerKind::Proxy, _) => proxy_front_end(&listener),
            (ListenerKind::Transparent, Some(ends)) => FrontEnd::Transparent(ends),
            (ListenerKind::Transparent, None) => return,
        };
        self.enter(Arrival { peer, front_end, unread });
    }

    fn turn_away(self, peer: Peer, cause: &str) {
        abort(&self.socket);
        let log = &self.host.live.observer.messages.listeners;
        log.warn(format_args!("a connection from {} was closed: {cause}", peer.address));
    }

    fn enter(self, arrival: Arrival) {
        match self.host.shared.admit(arrival.peer.address) {
            Ok(permit) => self.hand_over(arrival, permit),
            Err(shortage) => drop(spawn_local(self.wait_or_refuse(arrival, shortage))),
        }
    }

    fn hand_over(self, arrival: Arrival, permit: ConnectionPermit) {
        if self.mailbox == self.host.number {
            return connection::spawn(self.host, self.socket, arrival, permit);
        }
        // A socket belongs to one event loop, and must leave it to join another.
        if let Ok(socket) = self.socket.into_std() {
            let _ = self.host.shared.mailboxes[self.mailbox].send(Order::Serve(socket, Box::new(arrival), permit));
        }
    }

    async fn wait_or_refuse(mut self, arrival: Arrival, shortage: Shortage) {
        let (shared, client) = (self.host.shared, arrival.peer.address);
        let seat = shared.waiting_room.try_acquire(client);
        if seat.is_some() && shortage != Shortage::Memory {
            for _ in 0..RETRIES {
                tokio::time::sleep(RETRY_INTERVAL).await;
                if let Ok(permit) = shared.admit(client) {
                    return self.hand_over(arrival, permit);
                }
            }
        }
        shared.report_shortage(format_args!("a connection from {client}: {shortage}"));
        self.host.recorder.refused_connections.fetch_add(1, Relaxed);
        if !matches!(arrival.front_end, FrontEnd::Proxy) {
            return abort(&self.socket);
        }
        let answer = serialized_failure(&FailureKind::Overloaded.because(shortage.to_string()));
        if seat.is_some() {
            let _ = self.socket.write_all(&answer).await;
            Stream::Plain(self.socket).linger().await;
        } else if let Ok(mut socket) = self.socket.into_std() {
            // With no descriptor to spare for waiting, only what has already come can be read first.
            let _ = io::Read::read(&mut socket, &mut [0; 4096]);
            let _ = io::Write::write(&mut socket, &answer);
        }
    }
}
