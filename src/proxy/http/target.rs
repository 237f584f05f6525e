//! Where a request wants to go.

use hyper::header::HeaderValue;
use hyper::{Method, Uri};

use super::scope::TunnelScope;
use crate::canonical::{Invalid, Scheme, Target, split_authority};
use crate::proxy::error::{Failure, FailureKind};
use crate::proxy::upstream::Transport;

fn bad_request(cause: Invalid) -> Failure {
    FailureKind::BadRequest.because(cause.to_string())
}

/// `host` is the Host header of a request whose URL names no host.
#[inline]
pub fn target_of<'u>(
    tunnel: Option<&TunnelScope>,
    method: &Method,
    uri: &'u Uri,
    host: Option<&'u HeaderValue>,
) -> Result<Target<'u>, Failure> {
    let authority = uri.authority().map(|authority| authority.as_str());
    if method == Method::CONNECT {
        let is_plain = |authority: &&str| tunnel.is_none() && uri.scheme().is_none() && !authority.contains('@');
        let Some(authority) = authority.filter(is_plain) else {
            return Err(FailureKind::BadRequest.because("CONNECT needs a host and a port, and cannot be nested"));
        };
        let (host, Some(port)) = split_authority(authority).map_err(bad_request)? else {
            return Err(FailureKind::BadRequest.because("CONNECT needs a port"));
        };
        return Ok(Target::tunnel(host, port));
    }
    let resource = uri.path_and_query().map_or("/", |resource| resource.as_str());
    if let Some(tunnel) = tunnel {
        let authority = authority.map(str::as_bytes).or(host.map(HeaderValue::as_bytes));
        return target_in_tunnel(tunnel, authority, resource).map_err(bad_request);
    }
    let (Some(scheme), Some(authority)) = (uri.scheme_str(), authority) else {
        let cause = "this is a proxy, not a web server: set it as your client's HTTP proxy";
        return Err(FailureKind::BadRequest.because(cause));
    };
    let (host, port) = split_authority(authority).map_err(bad_request)?;
    Ok(Target::request(Scheme::parse(scheme).map_err(bad_request)?, host, port, resource))
}

/// A request goes to the tunnel's port whatever its authority says, so that is the port to judge.
fn target_in_tunnel<'r>(
    tunnel: &TunnelScope,
    authority: Option<&'r [u8]>,
    resource: &'r str,
) -> Result<Target<'r>, Invalid> {
    let destination = &tunnel.names[0];
    let host = match authority {
        Some(b"") | None => destination.host.clone(),
        Some(authority) => split_authority(str::from_utf8(authority).map_err(|_| Invalid::Host)?)?.0,
    };
    let scheme = if tunnel.transport == Transport::Plain { Scheme::Http } else { Scheme::Https };
    Ok(Target::request(scheme, host, Some(destination.port), resource))
}

/// Whether the name ends in a dot, which a canonical host leaves out.
#[inline]
pub fn is_absolute(uri: &Uri) -> bool {
    let Some(authority) = uri.authority() else { return false };
    let without_port = authority.as_str().trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':');
    without_port.unwrap_or(authority.as_str()).ends_with('.')
}

/// The `Host` to send in place of `sent`, unless that already names what was judged.
/// In a tunnel the port is the client's to name, since the origin may be behind another.
#[inline]
pub fn corrected_host(sent: Option<&[u8]>, target: &Target, is_in_tunnel: bool) -> Option<HeaderValue> {
    let port = sent.and_then(|sent| sent.strip_prefix(target.host.as_str().as_bytes()));
    let is_right = match port {
        Some([]) => is_in_tunnel || target.port == target.scheme.default_port(),
        Some([b':', digits @ ..]) if is_in_tunnel => digits.iter().all(u8::is_ascii_digit),
        Some([b':', digits @ ..]) => {
            target.port != target.scheme.default_port() && digits == itoa::Buffer::new().format(target.port).as_bytes()
        }
        _ => false,
    };
    if is_right {
        return None;
    }
    // A canonical authority is always a valid value.
    Some(HeaderValue::from_str(&target.authority()).unwrap_or(HeaderValue::from_static("")))
}
