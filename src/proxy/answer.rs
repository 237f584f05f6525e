//! The answers that bloomgate gives itself: denials, failures and the auto-config file.

use std::borrow::Cow;
use std::io;
use std::net::SocketAddr;

use arrayvec::ArrayVec;
use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::Session;
use crate::canonical::{Host, Target};
use crate::live::{Addresses, PageText};
use crate::policy::{Decider, Denial};

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const IN_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'/').remove(b':');

#[derive(Clone, Debug)]
pub enum Refusal {
    Denied(Denial),
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: StatusCode,
    /// One of RFC 9209's error types.
    kind: &'static str,
    pub cause: Cow<'static, str>,
    /// The parent proxy is at fault, so that all traffic may be failing.
    pub is_at_parent: bool,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Failure {
    pub fn new(status: StatusCode, kind: &'static str, cause: impl Into<Cow<'static, str>>) -> Self {
        Self { status, kind, cause: cause.into(), is_at_parent: false }
    }

    pub fn bad_request(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "http_request_error", cause)
    }

    pub fn unauthenticated() -> Self {
        Self::new(
            StatusCode::PROXY_AUTHENTICATION_REQUIRED,
            "http_request_denied",
            "a valid user name and password are needed",
        )
    }

    pub fn bad_gateway(kind: &'static str, cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, kind, cause)
    }

    pub fn timeout(kind: &'static str, cause: &'static str) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, kind, cause)
    }

    pub fn stalled() -> Self {
        Self::timeout("http_response_timeout", "the origin did not answer in time")
    }

    pub fn overloaded(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "connection_limit_reached", cause)
    }

    pub fn unready(cause: String) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_error", cause)
    }

    pub fn of_dial(error: &io::Error) -> Self {
        let cause = format!("cannot connect: {error}");
        match error.kind() {
            _ if is_shortage(error) => Self::overloaded(cause),
            io::ErrorKind::TimedOut => Self::timeout("connection_timeout", "the connection was not accepted in time"),
            io::ErrorKind::ConnectionRefused => Self::bad_gateway("connection_refused", cause),
            _ => Self::bad_gateway("destination_ip_unroutable", cause),
        }
    }

    pub fn at_parent(self) -> Self {
        Self { cause: format!("the parent proxy: {}", self.cause).into(), is_at_parent: true, ..self }
    }

    fn response(&self) -> Response<Bytes> {
        let body = format!("bloomgate: {}\n", self.cause);
        let mut response = own_response(self.status, "text/plain; charset=utf-8", body);
        response.headers_mut().extend(proxy_status(self.kind, &[&self.cause]));
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if self.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            response.headers_mut().insert(
                header::PROXY_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"bloomgate\", charset=\"UTF-8\""),
            );
        }
        response
    }
}

/// Whether this machine has run out of descriptors or buffers.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

impl Refusal {
    pub fn response(&self, session: &Session, target: Option<&Target>) -> Response<Bytes> {
        let denial = match self {
            Self::Failed(failure) => return failure.response(),
            Self::Denied(denial) => denial,
        };
        let url = target.map(Target::as_sent).unwrap_or_default();
        let text = PageText { url: &url, list: denial.list(), rule: &denial.rule, why: &why_link(session, &url) };
        let page = session.worker.live.snapshot().resources.block_page.render(&text);
        let mut response = own_response(StatusCode::FORBIDDEN, "text/html; charset=utf-8", page);
        let kind = if denial.by == Decider::Guard { "destination_ip_prohibited" } else { "http_request_denied" };
        response.headers_mut().extend(proxy_status(kind, &[denial.list(), ": ", &denial.rule]));
        response.extensions_mut().insert(ReasonPhrase::from_static(b"Blocked by bloomgate"));
        response
    }
}

/// Empty if this client cannot reach the dashboard.
fn why_link(session: &Session, url: &str) -> String {
    let start = session.dashboard.get_or_init(|| {
        let (peer, admin) = (session.peer, session.worker.live.addresses.admin?);
        let address = if admin.ip().is_unspecified() { SocketAddr::new(peer.local, admin.port()) } else { admin };
        (!admin.ip().is_loopback() || peer.address.is_loopback()).then(|| format!("http://{address}/#why=").into())
    });
    let Some(start) = start else { return String::new() };
    let mut link = String::with_capacity(start.len() + url.len() + 32);
    link.extend([&**start].into_iter().chain(utf8_percent_encode(url, IN_LINK)));
    link
}

pub fn own_response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// `details` become a structured-field string: printable ASCII, with quotes escaped.
fn proxy_status(kind: &str, details: &[&str]) -> Option<(HeaderName, HeaderValue)> {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    let mut value = ArrayVec::<u8, 1024>::new();
    ["bloomgate; error=", kind, "; details=\""]
        .iter()
        .try_for_each(|piece| value.try_extend_from_slice(piece.as_bytes()))
        .ok()?;
    for piece in details.iter().map(|piece| &piece.as_bytes()[..piece.len().min(200)]) {
        if piece.iter().fold(true, |all, &byte| all & is_plain(byte)) {
            value.try_extend_from_slice(piece).ok()?;
            continue;
        }
        for &byte in piece {
            let escaped: &[u8] = if is_plain(byte) {
                &[byte]
            } else if byte.is_ascii_graphic() {
                &[b'\\', byte]
            } else {
                b"?"
            };
            value.try_extend_from_slice(escaped).ok()?;
        }
    }
    value.try_push(b'"').ok()?;
    Some((PROXY_STATUS, HeaderValue::from_bytes(&value).ok()?))
}

/// `/proxy.pac`, for a client that reached this machine as `host`.
pub fn auto_config(addresses: &Addresses, host: &Host) -> Response<Bytes> {
    let dashboard = addresses
        .admin
        .map_or(String::new(), |admin| format!(" || url.indexOf(\"http://{host}:{}/\") === 0", admin.port()));
    // It names no fallback, so that a browser does not go unfiltered while the proxy is down.
    let script = format!(
        "function FindProxyForURL(url, host) {{\n  if (host === \"localhost\"{dashboard}) return \"DIRECT\";\n  return \"PROXY {}\";\n}}\n",
        addresses.proxy_for(host)
    );
    own_response(StatusCode::OK, "application/x-ns-proxy-autoconfig", script)
}
