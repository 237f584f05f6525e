//! One client's connection, from its handshake to its close.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::net::TcpStream;

use super::http::{self, Handoff, HttpConnect, Session};
use super::limits::ConnectionPermit;
use super::net::Stream;
use super::tunnel;
use super::worker::{Downstream, Peer, Worker};

pub fn spawn(worker: &'static Worker, socket: TcpStream, peer: Peer, permit: ConnectionPermit) {
    worker.recorder.connections.fetch_add(1, Relaxed);
    let place = scopeguard::guard(permit, |_| {
        worker.recorder.connections.fetch_sub(1, Relaxed);
    });
    Downstream::new(worker, peer).spawn_supervised(|downstream| async move {
        let _place = place;
        serve(&downstream, socket).await;
    });
}

async fn serve(downstream: &Downstream, socket: TcpStream) {
    let handoff = http::serve(Session::new(downstream.clone()), Stream::Plain(socket), Bytes::new()).await;
    match handoff {
        Some(Handoff::Connect(inbound)) => tunnel::run(downstream, inbound, HttpConnect(downstream.peer())).await,
        Some(Handoff::Upgraded(upgraded)) => tunnel::run_upgraded(downstream, upgraded).await,
        None => {}
    }
}
