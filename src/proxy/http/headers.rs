//! What changes in a message as it passes through, and what makes one unfit to.

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Version};

use crate::proxy::error::{Failure, FailureKind};
use crate::rules::{FetchContext, Methods};

pub const VIA: HeaderValue = HeaderValue::from_static("1.1 bloomgate");
const PROXY_SUPPORT: HeaderName = HeaderName::from_static("proxy-support");

/// Which of the headers that matter to a proxy a message has. One pass costs less than a lookup for each.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    pub connection: bool,
    pub transfer_encoding: bool,
    pub te: bool,
    pub upgrade: bool,
    pub proxy_authorization: bool,
    pub authorization: bool,
    pub expect: bool,
    pub via: bool,
    pub max_forwards: bool,
    /// Any header that belongs to one connection, other than `Connection` itself.
    hop_by_hop: bool,
    /// Some name comes more than once.
    repeats: bool,
}

impl Survey {
    #[inline]
    pub fn of(headers: &HeaderMap) -> Self {
        let mut survey = Self { repeats: headers.len() > headers.keys_len(), ..Self::default() };
        for name in headers.keys().map(HeaderName::as_str) {
            match name {
                "connection" => survey.connection = true,
                "transfer-encoding" => survey.transfer_encoding = true,
                "te" => survey.te = true,
                "upgrade" => survey.upgrade = true,
                "proxy-authorization" => survey.proxy_authorization = true,
                "authorization" => survey.authorization = true,
                "expect" => survey.expect = true,
                "via" => survey.via = true,
                "max-forwards" => survey.max_forwards = true,
                _ => {}
            }
            survey.hop_by_hop |= is_hop_by_hop(name);
        }
        survey
    }
}

#[inline]
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "keep-alive"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
            | "proxy-connection"
            | "proxy-authorization"
            | "proxy-authenticate"
            | "proxy-authentication-info"
    )
}

/// Most lists have no condition on the headers, which are then not looked at.
#[inline]
pub fn fetch_context<B>(request: &Request<B>, needs_headers: bool) -> FetchContext<'static> {
    let method = Methods::of_request(request.method().as_str());
    if !needs_headers {
        return FetchContext::of_method(method);
    }
    let value = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    FetchContext::of_headers(method, value).into_owned()
}

/// Refuses a request whose end or whose host two readers could see differently.
#[inline]
pub fn check_framing(request: &Request<Incoming>, survey: Survey, had_length: bool) -> Result<(), &'static str> {
    let headers = request.headers();
    if survey.repeats && headers.get_all(header::HOST).iter().count() > 1 {
        return Err("the request has more than one Host");
    }
    if request.body().is_end_stream() || request.version() == Version::HTTP_2 {
        return Ok(());
    }
    if request.method() == Method::CONNECT {
        return Err("CONNECT cannot have a body");
    }
    let mut codings = tokens(headers, header::TRANSFER_ENCODING);
    let Some(first) = codings.next() else { return Ok(()) };
    if !first.eq_ignore_ascii_case(b"chunked") || codings.next().is_some() {
        return Err("the only transfer coding allowed is chunked");
    }
    if had_length {
        return Err("the request has both Content-Length and Transfer-Encoding");
    }
    Ok(())
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &[u8]) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token))
}

/// Removes the headers that belong to one connection.
#[inline]
fn strip_hop_by_hop(headers: &mut HeaderMap, survey: Survey) {
    if survey.connection
        && let header::Entry::Occupied(entry) = headers.entry(header::CONNECTION)
    {
        let is_option =
            |token: &[u8]| token.eq_ignore_ascii_case(b"keep-alive") || token.eq_ignore_ascii_case(b"close");
        let tokens =
            entry.iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let named: Vec<_> = tokens.filter(|token| !is_option(token)).flat_map(HeaderName::from_bytes).collect();
        entry.remove();
        for name in named {
            headers.remove(name);
        }
    }
    while survey.hop_by_hop
        && let Some(name) = headers.keys().find(|name| is_hop_by_hop(name.as_str())).cloned()
    {
        headers.remove(name);
    }
}

/// The protocol that a request asks to switch to, unless that would carry more requests past the filter.
pub fn wanted_upgrade<B>(request: &Request<B>) -> Option<HeaderValue> {
    let headers = request.headers();
    let carries_http =
        |token: &[u8]| [&b"h2"[..], b"http", b"tls"].iter().any(|name| token.to_ascii_lowercase().starts_with(name));
    let is_asked = request.version() == Version::HTTP_11 && has_token(headers, header::CONNECTION, b"upgrade");
    if !is_asked || tokens(headers, header::UPGRADE).any(carries_http) {
        return None;
    }
    headers.get(header::UPGRADE).cloned()
}

#[inline]
pub fn prepare_request(request: &mut Request<Incoming>, survey: Survey, upgrade: Option<HeaderValue>) {
    let is_http2 = request.version() == Version::HTTP_2;
    let has_unknown_length = !request.body().is_end_stream() && request.body().size_hint().exact().is_none();
    let headers = request.headers_mut();
    let takes_trailers = survey.te && has_token(headers, header::TE, b"trailers");
    strip_hop_by_hop(headers, survey);
    if has_unknown_length {
        // Without this, hyper would take a GET of unknown length to have no body.
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if is_http2 && survey.repeats {
        let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if crumbs.len() > 1
            && let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
        {
            headers.insert(header::COOKIE, joined);
        }
    }
    restore_upgrade(headers, upgrade);
}

/// `is_in_tunnel` says that the client believes it is talking to the origin.
#[inline]
pub fn prepare_response<B>(response: &mut Response<B>, is_in_tunnel: bool) -> Result<(), Failure> {
    *response.version_mut() = Version::HTTP_11;
    let status = response.status();
    let headers = response.headers_mut();
    let survey = Survey::of(headers);
    let is_harmless =
        |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked") || coding.eq_ignore_ascii_case(b"identity");
    if survey.transfer_encoding && !tokens(headers, header::TRANSFER_ENCODING).all(is_harmless) {
        return Err(FailureKind::TransferCoding.because("the origin used a transfer coding other than chunked"));
    }
    let upgrade = if status == StatusCode::SWITCHING_PROTOCOLS { headers.get(header::UPGRADE).cloned() } else { None };
    strip_hop_by_hop(headers, survey);
    if survey.transfer_encoding {
        headers.remove(header::CONTENT_LENGTH);
    } else if survey.repeats
        && let Some(repeated) = headers.get_all(header::CONTENT_LENGTH).iter().nth(1).cloned()
    {
        headers.insert(header::CONTENT_LENGTH, repeated);
    }
    restore_upgrade(headers, upgrade);
    if is_in_tunnel {
        return Ok(());
    }
    // RFC 4559: without this, a browser will not use these schemes through a proxy.
    if status == StatusCode::UNAUTHORIZED && tokens(headers, header::WWW_AUTHENTICATE).any(is_connection_scheme) {
        headers.insert(PROXY_SUPPORT, HeaderValue::from_static("Session-Based-Authentication"));
    }
    headers.append(header::VIA, VIA);
    Ok(())
}

#[inline]
fn restore_upgrade(headers: &mut HeaderMap, protocol: Option<HeaderValue>) {
    if let Some(protocol) = protocol {
        headers.insert(header::UPGRADE, protocol);
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// NTLM and Negotiate authenticate the connection, and not the request.
pub fn is_connection_scheme(value: &[u8]) -> bool {
    let scheme = value.split(|&byte| byte == b' ').next().unwrap_or_default();
    [&b"ntlm"[..], b"negotiate", b"kerberos"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
}
