//! Accepts connections, holds them to the limits, and deals them out to the workers in turn.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::connection;
use super::error::FailureKind;
use super::http::serialized_failure;
use super::limits::{ConnectionPermit, Shortage};
use super::net::Stream;
use super::worker::{Order, Peer, Worker};

/// A connection that finds no room waits this long for an eviction, this many times.
const RETRY_INTERVAL: Duration = Duration::from_millis(25);
const RETRIES: usize = 4;

pub async fn accept_forever(host: &'static Worker, listener: TcpListener) {
    let shared = host.shared;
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
        let peer = Peer { address: from.ip().to_canonical(), local: local.ip().to_canonical() };
        match shared.admit(peer.address) {
            Ok(permit) => hand_over(host, mailbox, socket, peer, permit),
            Err(shortage) => drop(tokio::task::spawn_local(wait_or_refuse(host, mailbox, socket, peer, shortage))),
        }
    }
}

fn hand_over(host: &'static Worker, mailbox: usize, socket: TcpStream, peer: Peer, permit: ConnectionPermit) {
    if mailbox == host.number {
        return connection::spawn(host, socket, peer, permit);
    }
    // A socket belongs to one event loop, and must leave it to join another.
    if let Ok(socket) = socket.into_std() {
        let _ = host.shared.mailboxes[mailbox].send(Order::Serve(socket, peer, permit));
    }
}

async fn wait_or_refuse(host: &'static Worker, mailbox: usize, mut socket: TcpStream, peer: Peer, shortage: Shortage) {
    let shared = host.shared;
    let seat = shared.waiting_room.try_acquire(peer.address);
    if seat.is_some() && shortage != Shortage::Memory {
        for _ in 0..RETRIES {
            tokio::time::sleep(RETRY_INTERVAL).await;
            if let Ok(permit) = shared.admit(peer.address) {
                return hand_over(host, mailbox, socket, peer, permit);
            }
        }
    }
    shared.report_shortage(format_args!("a connection from {}: {shortage}", peer.address));
    host.recorder.refused_connections.fetch_add(1, Relaxed);
    let answer = serialized_failure(&FailureKind::Overloaded.because(shortage.to_string()));
    if seat.is_some() {
        let _ = socket.write_all(&answer).await;
        Stream::Plain(socket).linger().await;
    } else if let Ok(mut socket) = socket.into_std() {
        // With no descriptor to spare for waiting, only what has already come can be read first.
        let _ = io::Read::read(&mut socket, &mut [0; 4096]);
        let _ = io::Write::write(&mut socket, &answer);
    }
}
