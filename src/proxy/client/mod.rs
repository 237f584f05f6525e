//! The client's side: one connection, from its first request to its close or its tunnel.

mod activity;
mod http;
mod watched;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

pub use activity::Activity;
pub use http::{Ending, converse};
use parking_lot::Mutex;
use tokio::net::TcpStream;
pub use watched::Watched;

use super::Worker;
use super::origin::Link;
use super::stream::Stream;
use super::tunnel::{self, Handover, Inside};

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Our own address, as this client reached it.
    pub local: IpAddr,
}

/// What the requests of one connection share.
pub struct Session {
    pub worker: &'static Worker,
    pub peer: Peer,
    /// Set when the requests come from within a tunnel.
    pub inside: Option<Box<Inside>>,
    pub activity: Mutex<Activity>,
    /// What the connection turns into once the answer is out.
    pub handover: Mutex<Option<Box<Handover>>>,
    /// An origin connection that serves no other client: it has authenticated as this one, or is HTTP/2.
    pub pinned: Mutex<Option<Box<Link>>>,
    /// The start of the block page's link, if this client can follow one.
    pub dashboard: OnceLock<Option<Box<str>>>,
}

impl Session {
    pub fn new(worker: &'static Worker, peer: Peer, inside: Option<Box<Inside>>) -> Arc<Self> {
        Arc::new(Self {
            worker,
            peer,
            inside,
            activity: Mutex::default(),
            handover: Mutex::default(),
            pinned: Mutex::default(),
            dashboard: OnceLock::new(),
        })
    }
}

/// Marks a request as in progress, until its answer has been handed over whole.
pub struct Busy(pub Arc<Session>);

impl Busy {
    pub fn begin(session: &Arc<Session>, has_body: bool) -> Self {
        session.activity.lock().begin_request(has_body);
        Self(session.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.activity.lock().end_request();
    }
}

pub async fn serve(worker: &'static Worker, socket: TcpStream, peer: Peer) {
    let run = match converse(Stream::Plain(socket), Default::default(), Session::new(worker, peer, None)).await {
        Some(ending) => Box::pin(tunnel::run(worker, peer, ending)),
        None => return,
    };
    run.await;
}
