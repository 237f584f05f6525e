//! An HTTP connection to an origin. For HTTP/1 it has no task of its own: whoever holds it drives it.

use std::net::IpAddr;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::body::Upload;
use super::wire::Wire;
use super::{Dialled, Layer, Route};
use crate::canonical::Host;
use crate::proxy::Worker;
use crate::proxy::answer::Failure;
use crate::proxy::stream::{Stream, is_silent};

/// After this, the name is resolved afresh.
const LONGEST_LIFE: Duration = Duration::from_secs(600);
const BUFFER_BYTES: usize = 256 << 10;

const MOST_HEADERS: usize = 500;
/// Room for several paused downloads, at 2 MiB each, before they hold up a client's other requests.
const HTTP2_WINDOW: u32 = 32 << 20;

pub struct Link {
    pub(super) identity: Identity,
    pub(super) protocol: Protocol,
    pub(super) last_used: Instant,
    /// It has authenticated as one client.
    pub(super) is_private: bool,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub host: Host<'static>,
    port: u16,
    layer: Layer,
    pub address: Option<IpAddr>,
    generation: u64,
    opened: Instant,
}

pub(super) enum Protocol {
    Http1(http1::SendRequest<Upload>, Driver),
    Http2(http2::SendRequest<Upload>),
    /// An idle HTTP/1 connection in a crowded pool, without hyper's buffers.
    Resting(TcpStream),
}

pub(super) struct Driver {
    connection: Option<Box<http1::Connection<TokioIo<Wire>, Upload>>>,
    /// Once hyper has finished: the stream, and what it had read past the last message.
    remains: Option<(Stream, Bytes)>,
}

impl Protocol {
    async fn http1(stream: Stream) -> hyper::Result<Self> {
        let handshake = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MOST_HEADERS)
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(Wire::new(stream)));
        let (sender, connection) = handshake.await?;
        Ok(Self::Http1(sender, Driver { connection: Some(Box::new(connection)), remains: None }))
    }
}

impl Link {
    pub(super) async fn open(worker: &Worker, route: &Route<'_>, dialled: Dialled) -> Result<Box<Self>, Failure> {
        let broken = |error: hyper::Error| Failure::bad_gateway("connection_terminated", error.to_string());
        let (resources, patience) = {
            let snapshot = worker.live.snapshot();
            (snapshot.resources.clone(), snapshot.settings().timeouts.connect)
        };
        let stream = match route.layer {
            Layer::Tls { name, offers_http2 } => {
                let inspector = resources
                    .inspector
                    .as_ref()
                    .ok_or_else(|| Failure::unready("inspection has been turned off".into()))?;
                let name = ServerName::try_from(name.unbracketed().to_owned())
                    .map_err(|_| Failure::bad_request("no certificate can have this name"))?;
                let handshake = TlsConnector::from(inspector.to_origin(*offers_http2)).connect(name, dialled.socket);
                let secured = Box::pin(tokio::time::timeout(patience, handshake)).await;
                let secured = secured.map_err(|_| {
                    Failure::timeout("connection_timeout", "the TLS handshake with the site took too long")
                })?;
                Stream::Tls(Box::new(secured.map_err(tls_failure)?.into()))
            }
            Layer::Forward | Layer::Plain => Stream::Plain(dialled.socket),
        };
        let protocol = if stream.speaks_http2() {
            let handshake = http2::Builder::new(TokioExecutor::new())
                .initial_connection_window_size(HTTP2_WINDOW)
                .max_header_list_size(BUFFER_BYTES as u32)
                .handshake(TokioIo::new(Wire::new(stream)));
            let (sender, connection) = Box::pin(handshake).await.map_err(broken)?;
            tokio::spawn(connection);
            Protocol::Http2(sender)
        } else {
            Protocol::http1(stream).await.map_err(broken)?
        };
        let (host, layer, opened) = (route.target.host.clone().into_owned(), route.layer.clone(), Instant::now());
        let identity = Identity {
            host,
            port: route.target.port,
            layer,
            address: dialled.address,
            generation: resources.generation,
            opened,
        };
        Ok(Box::new(Self { identity, protocol, last_used: opened, is_private: false }))
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.identity.address
    }

    /// The stream of a link that has switched protocols.
    pub fn into_stream(mut self) -> Option<(Stream, Bytes)> {
        self.drive(&mut Context::from_waker(Waker::noop()));
        match self.protocol {
            Protocol::Http1(_, driver) => driver.remains,
            _ => None,
        }
    }

    pub(super) fn leads_to(&self, route: &Route) -> bool {
        let Identity { host, port, layer, .. } = &self.identity;
        (*port, layer) == (route.target.port, route.layer) && *host == route.target.host
    }

    pub(super) fn is_tls_on(&self, port: u16) -> bool {
        self.identity.port == port && matches!(self.identity.layer, Layer::Tls { .. })
    }

    pub(super) fn is_current(&self, generation: u64, now: Instant) -> bool {
        self.identity.generation == generation && now.duration_since(self.identity.opened) < LONGEST_LIFE
    }

    /// Frees the buffers of an idle link that is not encrypted.
    pub(super) fn rest(&mut self) {
        if let (Protocol::Http1(_, driver), Layer::Forward | Layer::Plain) = (&mut self.protocol, &self.identity.layer)
            && let Some(Stream::Plain(socket)) =
                driver.connection.take().map(|connection| connection.into_parts().io.into_inner().stream)
        {
            self.protocol = Protocol::Resting(socket);
        }
    }

    pub(super) async fn wake(mut self: Box<Self>) -> Option<Box<Self>> {
        if let Protocol::Resting(socket) = self.protocol {
            self.protocol = Box::pin(Protocol::http1(Stream::Plain(socket))).await.ok()?;
        }
        Some(self)
    }

    /// Another handle on an HTTP/2 link, which carries many requests at once.
    pub(super) fn share(&self) -> Option<Box<Self>> {
        let Protocol::Http2(sender) = &self.protocol else { return None };
        Some(Box::new(Self { identity: self.identity.clone(), protocol: Protocol::Http2(sender.clone()), ..*self }))
    }

    /// Lets hyper read and write. Returns whether the connection is still open.
    #[inline]
    pub(super) fn drive(&mut self, cx: &mut Context) -> bool {
        let driver = match &mut self.protocol {
            Protocol::Http1(_, driver) => driver,
            Protocol::Http2(sender) => return !sender.is_closed(),
            Protocol::Resting(socket) => return is_silent(socket),
        };
        // An error also goes to the response or its body, which is where it is handled.
        if let Some(Poll::Ready(_)) = driver.connection.as_mut().map(|connection| connection.poll_without_shutdown(cx))
        {
            driver.remains = driver
                .connection
                .take()
                .map(|connection| connection.into_parts())
                .map(|parts| (parts.io.into_inner().stream, parts.read_buf));
        }
        driver.connection.is_some()
    }

    /// Whether it can take a request now. This also drops the waker of the task that last drove it.
    #[inline]
    pub(super) fn is_idle(&mut self) -> bool {
        super::body::without_waking(|cx| Poll::Ready(self.drive(cx))) == Poll::Ready(true)
            && match &self.protocol {
                Protocol::Http1(sender, _) => sender.is_ready(),
                _ => true,
            }
    }
}

fn tls_failure(error: std::io::Error) -> Failure {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => Failure::bad_gateway(
            "tls_certificate_error",
            format!("the site's certificate is not trusted, so nothing was sent to it ({error})"),
        ),
        _ => Failure::bad_gateway("tls_protocol_error", format!("the TLS handshake with the site failed: {error}")),
    }
}
