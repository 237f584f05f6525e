//! What a handshake hands to the rest of the pipeline, whichever protocol it was in.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use bytes::Bytes;
use hyper::header::HeaderValue;
use tokio::io::ReadBuf;

use super::error::Refusal;
use super::judge::{PolicyWatch, Transaction};
use super::net::Stream;
use super::upstream::UpstreamConnection;
use super::worker::{Downstream, Phase};
use crate::canonical::Target;
use crate::policy::{Client, SniffedProtocol};

/// A connection whose handshake is still to come.
pub struct Opening {
    pub stream: Stream,
    pub unread: Vec<u8>,
    pub client: Client,
}

impl Opening {
    /// It is left in the socket where that can be done, so that hyper reads a request into its own buffer.
    pub async fn first_byte(&mut self, downstream: &Downstream) -> Option<u8> {
        if self.unread.is_empty() && !self.stream.is_plain() {
            self.read_more(downstream).await?;
        }
        if let Some(&byte) = self.unread.first() {
            return Some(byte);
        }
        let (activity, mut byte) = (&downstream.activity, [0]);
        activity.phase.set(Phase::Parked);
        let peeked = poll_fn(|cx| match self.stream.socket().poll_peek(cx, &mut ReadBuf::new(&mut byte)) {
            Poll::Pending if activity.signals.close.get() => Poll::Ready(0),
            polled => polled.map(|peeked| peeked.unwrap_or(0)),
        })
        .await;
        (peeked > 0).then_some(byte[0])
    }

    /// Adds to `unread`. `None` if the client has left, or the worker wants the connection closed.
    /// These bytes count as no progress, so a client cannot dribble a handshake for ever.
    pub async fn read_more(&mut self, downstream: &Downstream) -> Option<()> {
        let activity = &downstream.activity;
        if self.unread.is_empty() {
            activity.phase.set(Phase::Parked);
        }
        let read = poll_fn(|cx| match self.stream.poll_append(cx, &mut self.unread) {
            Poll::Pending if activity.signals.close.get() => Poll::Ready(0),
            polled => polled.map(|read| read.unwrap_or(0)),
        })
        .await;
        activity.phase.set(Phase::Http);
        downstream.count_received(read);
        (read > 0).then_some(())
    }
}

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
    /// The name that a transparent client gave for the address that it dialled.
    pub server_name: Option<Box<Target<'static>>>,
    pub protocol: SniffedProtocol,
    /// It may be a browser's, which would show the block page.
    pub wants_block_page: bool,
}

impl TunnelRequest {
    pub fn new(transaction: Transaction, destination: Target<'static>, is_absolute: bool) -> Self {
        let protocol = SniffedProtocol::Unknown;
        Self {
            transaction,
            destination,
            is_absolute,
            via: Vec::new(),
            server_name: None,
            protocol,
            wants_block_page: true,
        }
    }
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
    async fn accept(&self, stream: &mut Stream) -> io::Result<()>;

    async fn refuse(&self, stream: &mut Stream, request: &TunnelRequest, refusal: &Refusal) -> io::Result<()>;
}
