use std::borrow::Cow;
use std::fmt;

use super::{Host, Invalid, canonical_resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    #[inline]
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let is = |name: &str| text.eq_ignore_ascii_case(name);
        if is("https") || is("wss") {
            Ok(Self::Https)
        } else if is("http") || is("ws") {
            Ok(Self::Http)
        } else {
            Err(Invalid::Scheme)
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// A URL as people write one, cut into its parts. The scheme may be left out.
pub struct UrlParts<'a> {
    pub scheme: Option<Scheme>,
    pub host: Host<'a>,
    pub port: Option<u16>,
    /// The path and query as written, then any fragment.
    tail: &'a str,
}

impl<'a> UrlParts<'a> {
    #[inline]
    pub fn parse(input: &'a str) -> Result<Self, Invalid> {
        let (scheme, rest) = if let Some(rest) = input.strip_prefix("https://") {
            (Some(Scheme::Https), rest)
        } else if let Some(rest) = input.strip_prefix("http://") {
            (Some(Scheme::Http), rest)
        } else {
            split_scheme(input)?
        };
        // Nearly every URL has a canonical name, and no port.
        if let Some((host, tail)) =
            Host::split_canonical(rest).filter(|(_, tail)| tail.is_empty() || tail.starts_with('/'))
        {
            return Ok(Self { scheme, host, port: None, tail });
        }
        let end = rest.bytes().position(|byte| matches!(byte, b'/' | b'?' | b'#' | b'\\'));
        let (authority, tail) = rest.split_at(end.unwrap_or(rest.len()));
        if scheme.is_none() && authority.ends_with(':') && !tail.is_empty() {
            return Err(Invalid::Scheme);
        }
        let (host, port) = split_authority(authority)?;
        Ok(Self { scheme, host, port, tail })
    }

    #[inline]
    pub fn resource(&self) -> &'a str {
        &self.tail[..memchr::memchr(b'#', self.tail.as_bytes()).unwrap_or(self.tail.len())]
    }

    pub fn has_fragment(&self) -> bool {
        self.tail.len() > self.resource().len() + 1
    }
}

fn split_scheme(input: &str) -> Result<(Option<Scheme>, &str), Invalid> {
    let letters = input.bytes().take_while(u8::is_ascii_alphabetic).count();
    match input[letters..].strip_prefix("://") {
        Some(rest) => Ok((Some(Scheme::parse(&input[..letters])?), rest)),
        None => Ok((None, input)),
    }
}

/// Reads `[userinfo@]host[:port]`.
#[inline]
pub fn split_authority(authority: &str) -> Result<(Host<'_>, Option<u16>), Invalid> {
    if memchr::memchr2(b'@', b':', authority.as_bytes()).is_none() {
        return Ok((Host::parse(authority)?, None));
    }
    let address = authority.rsplit('@').next().unwrap_or(authority);
    let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((address, ""));
    let host = Host::parse(host)?;
    match port.parse() {
        _ if port.is_empty() => Ok((host, None)),
        Ok(number) if number != 0 && !port.starts_with('+') => Ok((host, Some(number))),
        _ => Err(Invalid::Port),
    }
}

/// Where a client wants to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target<'a> {
    pub scheme: Scheme,
    pub host: Host<'a>,
    pub port: u16,
    /// The path and query as the client sent them. `None` for a tunnel, which hides them.
    pub resource: Option<Cow<'a, str>>,
}

impl<'a> Target<'a> {
    /// Reads a URL, or a bare `host[:port]`, which stands for a tunnel.
    #[inline]
    pub fn parse(input: &'a str) -> Result<Self, Invalid> {
        let parts = match UrlParts::parse(input) {
            Ok(parts) => parts,
            Err(invalid) => {
                return input
                    .parse::<std::net::IpAddr>()
                    .map(|address| Self::tunnel(address.into(), 443))
                    .map_err(|_| invalid);
            }
        };
        let resource = parts.resource();
        if parts.scheme.is_none() && resource.is_empty() {
            return Ok(Self::tunnel(parts.host, parts.port.unwrap_or(443)));
        }
        Ok(Self::request(parts.scheme.unwrap_or(Scheme::Http), parts.host, parts.port, resource))
    }

    #[inline]
    pub fn request(scheme: Scheme, host: Host<'a>, port: Option<u16>, resource: &'a str) -> Self {
        Self { scheme, host, port: port.unwrap_or(scheme.default_port()), resource: Some(resource.into()) }
    }

    #[inline]
    pub fn tunnel(host: Host<'a>, port: u16) -> Self {
        Self { scheme: Scheme::Https, host, port, resource: None }
    }

    /// The same destination with the path hidden.
    #[inline]
    pub fn host_only(&self) -> Target<'_> {
        Target { scheme: self.scheme, host: self.host.borrowed(), port: self.port, resource: None }
    }

    pub fn into_owned(self) -> Target<'static> {
        let resource = self.resource.map(|resource| Cow::Owned(resource.into_owned()));
        Target { scheme: self.scheme, host: self.host.into_owned(), port: self.port, resource }
    }

    /// The canonical host with the path and query as the client sent them, or `host:port` for a tunnel.
    pub fn as_sent(&self) -> String {
        self.pieces_as_sent(&mut itoa::Buffer::new(), true).concat()
    }

    /// [`Self::as_sent`] with no allocation, and with or without the query.
    #[inline]
    pub fn pieces_as_sent<'s>(&'s self, digits: &'s mut itoa::Buffer, with_query: bool) -> [&'s str; 6] {
        let is_port_implied = self.resource.is_some() && self.port == self.scheme.default_port();
        let (colon, port) = if is_port_implied { ("", "") } else { (":", digits.format(self.port)) };
        let Some(resource) = self.resource.as_deref() else { return ["", "", self.host.as_str(), colon, port, ""] };
        let shown = if with_query { resource } else { resource.split_once('?').map_or(resource, |(path, _)| path) };
        [self.scheme.as_str(), "://", self.host.as_str(), colon, port, shown]
    }

    /// The host, with the port unless that is the scheme's default.
    pub fn authority(&self) -> Cow<'_, str> {
        if self.port == self.scheme.default_port() {
            self.host.as_str().into()
        } else {
            [self.host.as_str(), ":", itoa::Buffer::new().format(self.port)].concat().into()
        }
    }
}

/// The canonical URL, or `host:port` for a tunnel.
impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.resource {
            Some(resource) => {
                write!(f, "{}://{}{}", self.scheme.as_str(), self.authority(), canonical_resource(resource))
            }
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
