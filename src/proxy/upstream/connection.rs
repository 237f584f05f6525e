//! An HTTP connection to an origin. For HTTP/1 it has no task of its own: whoever holds it drives it.

use std::net::IpAddr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;

use super::io::{IoControl, UpstreamIo};
use super::poll::without_waking;
use super::route::{Dialled, Route, Transport};
use super::tls::secure;
use super::upload::Upload;
use crate::canonical::Host;
use crate::proxy::error::{Failure, FailureKind};
use crate::proxy::judge::Transaction;
use crate::proxy::limits::http2::{CONNECTION_WINDOW_BYTES, SEND_BUFFER_BYTES, STREAM_WINDOW_BYTES};
use crate::proxy::net::{MAX_PIECE_BYTES, Stream};

/// After this, the name is resolved afresh.
const MAX_LIFE: Duration = Duration::from_secs(600);
const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 500;

pub struct UpstreamConnection {
    pub(super) identity: Identity,
    pub(super) protocol: Protocol,
    pub(super) last_used: Instant,
    pub(super) last_client: IpAddr,
    /// It serves one client alone.
    pub(super) is_private: bool,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub host: Host<'static>,
    pub port: u16,
    pub transport: Transport,
    pub address: Option<IpAddr>,
    pub generation: u64,
    pub opened: Instant,
    is_absolute: bool,
}

pub(super) enum Protocol {
    Http1(Http1),
    Http2(http2::SendRequest<Upload>),
    /// An HTTP/1 connection that has been idle for a while, without hyper's buffers.
    Parked(Stream),
}

pub(super) struct Http1 {
    pub sender: http1::SendRequest<Upload>,
    pub control: Rc<IoControl>,
    connection: Option<Box<http1::Connection<TokioIo<UpstreamIo>, Upload>>>,
    /// Once hyper has finished: the stream, and what it had read past the last message.
    remains: Option<(Stream, Bytes)>,
}

#[derive(Clone)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

impl Http1 {
    async fn new(stream: Stream) -> hyper::Result<Self> {
        let control = Rc::<IoControl>::default();
        let handshake = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(UpstreamIo::new(stream, control.clone())));
        let (sender, connection) = handshake.await?;
        Ok(Self { sender, control, connection: Some(Box::new(connection)), remains: None })
    }

    /// Lets hyper read and write. Returns whether the connection is still open.
    #[inline]
    pub fn drive(&mut self, cx: &mut Context) -> bool {
        // An error also goes to the response or its body, which is where it is handled.
        let finished = self.connection.take_if(|connection| connection.poll_without_shutdown(cx).is_ready());
        if let Some(connection) = finished {
            let parts = connection.into_parts();
            self.remains = Some((parts.io.into_inner().stream, parts.read_buf));
        }
        self.connection.is_some()
    }
}

impl UpstreamConnection {
    pub(super) async fn open(
        transaction: &Transaction,
        route: &Route<'_>,
        dialled: Dialled,
    ) -> Result<Box<Self>, Failure> {
        let broken = |error: hyper::Error| FailureKind::ConnectionTerminated.because(error.to_string());
        let stream = secure(transaction, route.transport, dialled.stream).await?;
        let protocol = if stream.speaks_http2() {
            let handshake = http2::Builder::new(LocalExecutor)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_send_buf_size(SEND_BUFFER_BYTES)
                .max_header_list_size(MAX_HEAD_BYTES as u32)
                .handshake(TokioIo::new(UpstreamIo::new(stream, Rc::default())));
            let (sender, connection) = Box::pin(handshake).await.map_err(broken)?;
            tokio::task::spawn_local(connection);
            Protocol::Http2(sender)
        } else {
            Protocol::Http1(Http1::new(stream).await.map_err(broken)?)
        };
        let opened = Instant::now();
        let identity = Identity {
            host: route.target.host.clone().into_owned(),
            port: route.target.port,
            transport: route.transport.clone(),
            address: dialled.address,
            generation: dialled.generation,
            opened,
            is_absolute: route.is_absolute,
        };
        transaction.worker.note_growth();
        let last_client = transaction.client.address;
        Ok(Box::new(Self { identity, protocol, last_used: opened, last_client, is_private: false }))
    }

    /// The stream of a connection that has switched protocols, and what has been read from it.
    pub fn into_stream(self) -> Option<(Stream, Bytes)> {
        let Protocol::Http1(mut http1) = self.protocol else { return None };
        http1.drive(&mut Context::from_waker(Waker::noop()));
        http1.remains
    }

    #[inline]
    pub(super) fn leads_to(&self, route: &Route) -> bool {
        let own = &self.identity;
        own.port == route.target.port
            && own.is_absolute == route.is_absolute
            && own.transport == *route.transport
            && own.host == route.target.host
    }

    #[inline]
    pub(super) fn is_current(&self, generation: u64, now: Instant) -> bool {
        self.identity.generation == generation && now.duration_since(self.identity.opened) < MAX_LIFE
    }

    /// Frees the buffers of an idle connection that is not encrypted.
    pub(super) fn park(&mut self) {
        if let (Protocol::Http1(http1), Transport::Forward | Transport::Plain) =
            (&mut self.protocol, &self.identity.transport)
            && let Some(connection) = http1.connection.take()
        {
            self.protocol = Protocol::Parked(connection.into_parts().io.into_inner().stream);
        }
    }

    #[inline]
    pub(super) async fn unpark(mut self: Box<Self>) -> Option<Box<Self>> {
        if let Protocol::Parked(stream) = self.protocol {
            self.protocol = Protocol::Http1(Box::pin(Http1::new(stream)).await.ok()?);
        }
        Some(self)
    }

    /// Another handle on an HTTP/2 connection, which carries many requests at once.
    pub(super) fn share(&self) -> Option<Box<Self>> {
        let Protocol::Http2(sender) = &self.protocol else { return None };
        Some(Box::new(Self { identity: self.identity.clone(), protocol: Protocol::Http2(sender.clone()), ..*self }))
    }

    /// Lets hyper read and write. Returns whether the connection is still open.
    #[inline]
    pub(super) fn drive(&mut self, cx: &mut Context) -> bool {
        match &mut self.protocol {
            Protocol::Http1(http1) => http1.drive(cx),
            Protocol::Http2(sender) => !sender.is_closed(),
            Protocol::Parked(stream) => stream.is_silent(),
        }
    }

    /// The same, taking up to `room` bytes from the origin at once.
    pub(super) fn drive_reading(&mut self, cx: &mut Context, room: Option<usize>) {
        if let Protocol::Http1(http1) = &mut self.protocol {
            http1.control.read_room.set(room.max(Some(MAX_PIECE_BYTES)));
            http1.drive(cx);
            http1.control.read_room.set(None);
        }
    }

    /// Whether the origin has left bytes unread, so that some are still waiting to be written.
    pub(super) fn is_blocked(&self) -> bool {
        matches!(&self.protocol, Protocol::Http1(http1) if http1.control.backpressure.is_blocked())
    }

    /// Whether it could take a request when it was last driven.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        match &self.protocol {
            Protocol::Http1(http1) => http1.sender.is_ready(),
            Protocol::Http2(_) | Protocol::Parked(_) => true,
        }
    }

    /// Whether it can take a request now. This also drops the waker of the task that last drove it.
    #[inline]
    pub(super) fn is_idle(&mut self) -> bool {
        without_waking(|cx| Poll::Ready(self.drive(cx))) == Poll::Ready(true) && self.is_ready()
    }
}
