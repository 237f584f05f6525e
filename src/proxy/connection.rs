//! One client's connection, from its handshake to its close.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustls::ServerConfig;
use tokio::net::TcpStream;

use super::http::{self, Handoff, HttpConnect, Session};
use super::inbound::Opening;
use super::limits::ConnectionPermit;
use super::net::Stream;
use super::socks::{self, Socks5};
use super::worker::{Arrival, Downstream, FrontEnd, Worker};
use super::{transparent, tunnel};
use crate::policy::Client;
use crate::tls::certified_name;

pub fn spawn(worker: &'static Worker, socket: TcpStream, arrival: Arrival, permit: ConnectionPermit) {
    worker.recorder.connections.fetch_add(1, Relaxed);
    let place = scopeguard::guard(permit, |_| {
        worker.recorder.connections.fetch_sub(1, Relaxed);
    });
    let Arrival { peer, front_end, unread } = arrival;
    let opening = Box::new(Opening { stream: Stream::Plain(socket), unread, client: Client::new(peer.address, None) });
    let downstream = Downstream::new(worker, peer);
    downstream.count_received(opening.unread.len());
    // A task for each kind, so that none has room for the others' state.
    match front_end {
        FrontEnd::Proxy => downstream.spawn_supervised(|downstream| async move {
            let _place = place;
            serve_as_proxy(&downstream, opening).await;
        }),
        FrontEnd::Tls(config) => downstream.spawn_supervised(|downstream| async move {
            let _place = place;
            if let Some(opening) = Box::pin(accept_tls(&downstream, opening, config)).await {
                serve_as_proxy(&downstream, opening).await;
            }
        }),
        FrontEnd::Transparent(redirect) => downstream.spawn_supervised(move |downstream| async move {
            let _place = place;
            transparent::serve(&downstream, opening, redirect).await;
        }),
    }
}

async fn serve_as_proxy(downstream: &Downstream, mut opening: Box<Opening>) {
    let Some(first_byte) = opening.first_byte(downstream).await else { return };
    if first_byte == socks::VERSION {
        if let Some(inbound) = Box::pin(socks::handshake(downstream, opening)).await {
            tunnel::run(downstream, inbound, Socks5).await;
        }
        return;
    }
    let Opening { stream, unread, client } = { *opening };
    match http::serve(Session::new(downstream.clone(), client), stream, unread.into()).await {
        Some(Handoff::Connect(inbound)) => tunnel::run(downstream, inbound, HttpConnect(downstream.peer())).await,
        Some(Handoff::Upgraded(upgraded)) => tunnel::run_upgraded(downstream, upgraded).await,
        None => {}
    }
}

/// The worker ends a handshake that takes too long, as it does a head.
async fn accept_tls(
    downstream: &Downstream,
    mut opening: Box<Opening>,
    config: Arc<ServerConfig>,
) -> Option<Box<Opening>> {
    if opening.unread.is_empty() {
        opening.read_more(downstream).await?;
    }
    let Opening { stream, unread, mut client } = *opening;
    let log = &downstream.worker.live.observer.messages.listeners;
    let secured = stream.accept_tls(config, unread).await;
    let secured =
        secured.inspect_err(|error| log.warn(format_args!("TLS with {} failed: {error}", client.address))).ok()?;
    if let Some(certificate) = secured.peer_certificate() {
        let Some(name) = certified_name(certificate) else {
            log.warn(format_args!("the certificate from {} has no name to be its user", client.address));
            return None;
        };
        client.user = Some(name);
        client.has_certificate = true;
    }
    Some(Box::new(Opening { stream: secured, unread: Vec::new(), client }))
}
