//! What changes in a message as it passes through, and what makes one unfit to.

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Version};

use super::answer::Failure;
use super::client::Session;

pub const VIA: HeaderValue = HeaderValue::from_static("1.1 bloomgate");

/// Refuses a request whose end or whose host two readers could see differently.
pub fn check_framing(request: &Request<Incoming>, session: &Session) -> Result<(), &'static str> {
    let (headers, is_connect) = (request.headers(), request.method() == Method::CONNECT);
    if headers.get_all(header::HOST).iter().nth(1).is_some() {
        return Err("the request has more than one Host");
    }
    if request.body().is_end_stream() || request.version() == Version::HTTP_2 {
        return Ok(());
    }
    match is_chunked(headers) {
        _ if is_connect => Err("CONNECT cannot have a body"),
        None => Err("the only transfer coding allowed is chunked"),
        Some(true) if session.activity.lock().head_had_length(request.method().as_str()) => {
            Err("the request has both Content-Length and Transfer-Encoding")
        }
        Some(_) => Ok(()),
    }
}

/// `None` if there is some other transfer coding.
fn is_chunked(headers: &HeaderMap) -> Option<bool> {
    let mut codings = tokens(headers, header::TRANSFER_ENCODING);
    match (codings.next(), codings.next()) {
        (None, _) => Some(false),
        (Some(only), None) => only.eq_ignore_ascii_case(b"chunked").then_some(true),
        _ => None,
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Removes the headers that belong to one connection. Returns whether `Transfer-Encoding` was among them.
fn strip_hop_by_hop(headers: &mut HeaderMap) -> bool {
    let is_hop_by_hop = |name: &&HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "http2-settings"
                | "proxy-connection"
                | "proxy-authorization"
                | "proxy-authenticate"
                | "proxy-authentication-info"
        )
    };
    let found: arrayvec::ArrayVec<HeaderName, 10> = headers.keys().filter(is_hop_by_hop).cloned().collect();
    if found.contains(&header::CONNECTION) {
        let is_option =
            |token: &[u8]| token.eq_ignore_ascii_case(b"keep-alive") || token.eq_ignore_ascii_case(b"close");
        let named: Vec<_> = tokens(headers, header::CONNECTION)
            .filter(|token| !is_option(token))
            .flat_map(HeaderName::from_bytes)
            .collect();
        named.iter().for_each(|name| drop(headers.remove(name)));
    }
    found.iter().for_each(|name| drop(headers.remove(name)));
    found.contains(&header::TRANSFER_ENCODING)
}

/// The protocol that a request asks to switch to, unless that would carry more requests past the filter.
pub fn wanted_upgrade<B>(request: &Request<B>) -> Option<HeaderValue> {
    let headers = request.headers();
    let protocol = headers.get(header::UPGRADE)?;
    let carries_http =
        |token: &[u8]| [&b"h2"[..], b"http", b"tls"].iter().any(|name| token.to_ascii_lowercase().starts_with(name));
    let is_wanted = request.version() == Version::HTTP_11 && has_token(headers, header::CONNECTION, "upgrade");
    (is_wanted && !tokens(headers, header::UPGRADE).any(carries_http)).then(|| protocol.clone())
}

pub fn prepare_request(headers: &mut HeaderMap, version: Version, authority: &str, upgrade: Option<HeaderValue>) {
    let takes_trailers = has_token(headers, header::TE, "trailers");
    if strip_hop_by_hop(headers) {
        // Without this, hyper would take a GET of unknown length to have no body.
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.get(header::HOST).is_none_or(|host| host != authority) {
        // A canonical authority is always a valid value.
        headers.insert(header::HOST, HeaderValue::from_str(authority).unwrap_or(HeaderValue::from_static("")));
    }
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        headers.append(header::CONNECTION, HeaderValue::from_static("TE"));
    }
    if version == Version::HTTP_2 && headers.get_all(header::COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            headers.insert(header::COOKIE, joined);
        }
    }
    restore_upgrade(headers, upgrade);
}

pub fn prepare_response(headers: &mut HeaderMap, is_upgrade: bool) -> Result<(), Failure> {
    let is_harmless =
        |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked") || coding.eq_ignore_ascii_case(b"identity");
    if !tokens(headers, header::TRANSFER_ENCODING).all(is_harmless) {
        return Err(Failure::bad_gateway(
            "http_response_transfer_coding",
            "the origin used a transfer coding other than chunked",
        ));
    }
    let upgrade = if is_upgrade { headers.get(header::UPGRADE).cloned() } else { None };
    if strip_hop_by_hop(headers) {
        headers.remove(header::CONTENT_LENGTH);
    } else if let Some(repeated) = headers.get_all(header::CONTENT_LENGTH).iter().nth(1).cloned() {
        headers.insert(header::CONTENT_LENGTH, repeated);
    }
    restore_upgrade(headers, upgrade);
    Ok(())
}

fn restore_upgrade(headers: &mut HeaderMap, protocol: Option<HeaderValue>) {
    if let Some(protocol) = protocol {
        headers.insert(header::UPGRADE, protocol);
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// NTLM and Negotiate authenticate the connection, and not the request.
pub fn authenticates_connection(headers: &HeaderMap) -> bool {
    let starts_with = |value: &HeaderValue, scheme: &str| {
        value.as_bytes().get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    headers
        .get(header::AUTHORIZATION)
        .is_some_and(|value| ["ntlm", "negotiate", "kerberos"].iter().any(|scheme| starts_with(value, scheme)))
}
