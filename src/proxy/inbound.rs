//! What a handshake hands to the rest of the pipeline, whichever protocol it was in.

use std::io;

use bytes::Bytes;
use hyper::header::HeaderValue;

use super::error::Refusal;
use super::judge::{PolicyWatch, Transaction};
use super::net::Stream;
use super::upstream::UpstreamConnection;
use crate::canonical::Target;

/// A client that has said who it is and where it wants a tunnel to, and has had no answer yet.
pub struct Inbound {
    pub stream: Stream,
    /// What the client sent after its handshake.
    pub unread: Bytes,
    pub request: TunnelRequest,
}

pub struct TunnelRequest {
    /// It knows the client.
    pub transaction: Transaction,
    pub destination: Target<'static>,
    /// The client ended the name with a dot.
    pub is_absolute: bool,
    /// The proxies that it has come through.
    pub via: Vec<HeaderValue>,
}

/// A client and an origin that have agreed to switch from HTTP to another protocol.
pub struct Upgraded {
    pub stream: Stream,
    pub unread: Bytes,
    pub origin: Box<UpstreamConnection>,
    pub watch: PolicyWatch,
}

/// How a front end answers a request for a tunnel.
pub trait Handshake {
    /// Returns the status for the log.
    fn status_of(&self, refusal: &Refusal) -> u16;

    async fn accept(&self, stream: &mut Stream) -> io::Result<()>;

    async fn refuse(&self, stream: &mut Stream, request: &TunnelRequest, refusal: &Refusal) -> io::Result<()>;
}
