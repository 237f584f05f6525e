//! The answers that bloomgate gives itself: denials, failures and the auto-config file.

use std::io::Write;
use std::net::SocketAddr;

use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::canonical::{Host, Target};
use crate::live::{Addresses, PageText};
use crate::policy::{Decider, Denial};
use crate::proxy::error::{Failure, FailureKind, Refusal};
use crate::proxy::judge::Transaction;
use crate::proxy::worker::Peer;

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const IN_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'/').remove(b':');
const MAX_DETAIL_BYTES: usize = 200;

/// The status, and one of RFC 9209's error types.
fn describe(kind: FailureKind) -> (StatusCode, &'static str) {
    use FailureKind::*;
    match kind {
        BadRequest => (StatusCode::BAD_REQUEST, "http_request_error"),
        Unauthenticated => (StatusCode::PROXY_AUTHENTICATION_REQUIRED, "http_request_denied"),
        Loop => (StatusCode::LOOP_DETECTED, "proxy_loop_detected"),
        Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "connection_limit_reached"),
        Unready => (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_error"),
        DnsError => (StatusCode::BAD_GATEWAY, "dns_error"),
        DnsTimeout => (StatusCode::GATEWAY_TIMEOUT, "dns_timeout"),
        ConnectionRefused => (StatusCode::BAD_GATEWAY, "connection_refused"),
        ConnectionTimeout => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
        ConnectionTerminated | StreamRefused | Http1Required => (StatusCode::BAD_GATEWAY, "connection_terminated"),
        Unroutable => (StatusCode::BAD_GATEWAY, "destination_ip_unroutable"),
        TlsCertificate => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
        TlsProtocol => (StatusCode::BAD_GATEWAY, "tls_protocol_error"),
        ResponseTimeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
        InvalidResponse => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
        TransferCoding => (StatusCode::BAD_GATEWAY, "http_response_transfer_coding"),
        UpgradeFailed => (StatusCode::BAD_GATEWAY, "http_upgrade_failed"),
        ParentDenied => (StatusCode::FORBIDDEN, "http_request_denied"),
        ParentCredentials => (StatusCode::BAD_GATEWAY, "proxy_configuration_error"),
        ParentFailed => (StatusCode::BAD_GATEWAY, "destination_unavailable"),
    }
}

pub fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::Denied(_) => StatusCode::FORBIDDEN,
        Refusal::Failed(failure) => describe(failure.kind).0,
    }
}

/// `why` is from [`why_link_start`].
#[inline]
pub fn refusal(refusal: &Refusal, transaction: &Transaction, target: Option<&Target>, why: &str) -> Response<Bytes> {
    match refusal {
        Refusal::Denied(denial) => block_page(denial, transaction, target, why),
        Refusal::Failed(failure) => failure_page(failure),
    }
}

fn failure_page(failure: &Failure) -> Response<Bytes> {
    let (status, kind) = describe(failure.kind);
    let mut response = own_response(status, "text/plain; charset=utf-8", format!("bloomgate: {}\n", failure.cause));
    let headers = response.headers_mut();
    headers.extend(proxy_status(kind, &[&failure.cause]).map(|value| (PROXY_STATUS, value)));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if failure.kind == FailureKind::Unauthenticated {
        let challenge = HeaderValue::from_static("Basic realm=\"bloomgate\", charset=\"UTF-8\"");
        headers.insert(header::PROXY_AUTHENTICATE, challenge);
    } else if failure.kind == FailureKind::Overloaded {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

#[inline]
fn block_page(denial: &Denial, transaction: &Transaction, target: Option<&Target>, why: &str) -> Response<Bytes> {
    let url = target.map(Target::as_sent).unwrap_or_default();
    let mut link = String::new();
    if !why.is_empty() {
        link.reserve(why.len() + url.len() + 32);
        link.push_str(why);
        link.extend(utf8_percent_encode(&url, IN_LINK));
    }
    let text = PageText { url: &url, list: denial.list(), rule: &denial.rule, why: &link };
    let page = transaction.snapshot().resources.block_page.render(&text);
    let mut response = own_response(StatusCode::FORBIDDEN, "text/html; charset=utf-8", page);
    let kind = if denial.by == Decider::Guard { "destination_ip_prohibited" } else { "http_request_denied" };
    if let Some(value) = proxy_status(kind, &[denial.list(), ": ", &denial.rule]) {
        response.headers_mut().insert(PROXY_STATUS, value);
    }
    response.extensions_mut().insert(ReasonPhrase::from_static(b"Blocked by bloomgate"));
    response
}

/// Empty if this client cannot reach the dashboard.
pub fn why_link_start(addresses: &Addresses, peer: Peer) -> String {
    match addresses.admin {
        Some(admin) if admin.ip().is_loopback() && !peer.address.is_loopback() => String::new(),
        Some(admin) if admin.ip().is_unspecified() => {
            format!("http://{}/#why=", SocketAddr::new(peer.local, admin.port()))
        }
        Some(admin) => format!("http://{admin}/#why="),
        None => String::new(),
    }
}

#[inline]
pub fn own_response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// A connection's last answer, for where hyper is not running.
pub fn serialized(response: &Response<Bytes>) -> Vec<u8> {
    let (status, mut bytes) = (response.status(), Vec::new());
    let usual_reason = status.canonical_reason().unwrap_or_default().as_bytes();
    let _ = write!(bytes, "HTTP/1.1 {} ", status.as_str());
    bytes.extend(response.extensions().get::<ReasonPhrase>().map_or(usual_reason, ReasonPhrase::as_bytes));
    for (name, value) in response.headers() {
        // Some clients know these only in the usual case.
        bytes.extend(b"\r\n");
        for byte in name.as_str().bytes() {
            bytes.push(if matches!(bytes.last(), Some(b'\n' | b'-')) { byte.to_ascii_uppercase() } else { byte });
        }
        bytes.extend(b": ");
        bytes.extend(value.as_bytes());
    }
    let _ = write!(bytes, "\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", response.body().len());
    bytes.extend_from_slice(response.body());
    bytes
}

pub fn serialized_failure(failure: &Failure) -> Vec<u8> {
    serialized(&failure_page(failure))
}

/// `details` become a structured-field string: printable ASCII, with quotes escaped.
#[inline]
fn proxy_status(kind: &str, details: &[&str]) -> Option<HeaderValue> {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    let mut value = Vec::with_capacity(160);
    for piece in ["bloomgate; error=", kind, "; details=\""] {
        value.extend_from_slice(piece.as_bytes());
    }
    for piece in details {
        let piece = &piece.as_bytes()[..piece.len().min(MAX_DETAIL_BYTES)];
        if piece.iter().fold(true, |all, &byte| all & is_plain(byte)) {
            value.extend_from_slice(piece);
            continue;
        }
        for &byte in piece {
            match byte {
                b'"' | b'\\' => value.extend([b'\\', byte]),
                _ if is_plain(byte) => value.push(byte),
                _ => value.push(b'?'),
            }
        }
    }
    value.push(b'"');
    HeaderValue::from_bytes(&value).ok()
}

/// `/proxy.pac`, for a client that reached this machine as `host`.
pub fn auto_config(addresses: &Addresses, host: &Host) -> Response<Bytes> {
    if addresses.proxy.is_empty() {
        return own_response(StatusCode::NOT_FOUND, "text/plain", "bloomgate has no plain proxy port\n");
    }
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
