//! Values with a syntax of their own. Parsing them while the file is read puts a line number on each error.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use ipnet::IpNet;
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::secret::Secret;
use crate::canonical::{Host, Scheme, split_authority};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.rsplit_once(':').unwrap_or(("localhost", text)) {
            ("localhost", port) => format!("127.0.0.1:{port}").parse(),
            ("", port) => format!("0.0.0.0:{port}").parse(),
            _ => text.parse(),
        };
        address
            .map(Self)
            .map_err(|_| format!("\"{text}\" is not an address and port, such as 127.0.0.1:3128 or [::]:3128"))
    }
}

impl TryFrom<String> for ListenAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1/128"];
const PRIVATE: [&str; 5] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];

/// Client addresses: ranges, `loopback` and `private`.
#[derive(Clone, Debug, Default)]
pub struct Clients(pub Vec<IpNet>);

impl Clients {
    pub fn everyone() -> Self {
        Self(["0.0.0.0/0", "::/0"].into_iter().filter_map(parse_range).collect())
    }

    pub(super) fn local() -> Self {
        Self(LOOPBACK.into_iter().chain(PRIVATE).filter_map(parse_range).collect())
    }

    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&address))
    }
}

impl<'de> Deserialize<'de> for Clients {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut ranges = Vec::new();
        for text in one_or_many::<_, String>(input)? {
            let fault = || Error::custom(format!("\"{text}\" is not an address, a range, \"loopback\" or \"private\""));
            match &*text {
                "loopback" => ranges.extend(LOOPBACK.into_iter().filter_map(parse_range)),
                "private" => ranges.extend(PRIVATE.into_iter().filter_map(parse_range)),
                _ => ranges.push(parse_range(&text).ok_or_else(fault)?),
            }
        }
        Ok(Self(ranges))
    }
}

fn parse_range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(|address| address.to_canonical().into()))
}

/// A host or a range, with an optional port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Destination {
    place: Place,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Place {
    /// `Some(true)` after `.` or `*.`, and `Some(false)` after `=`.
    Name {
        host: Host<'static>,
        subdomains: Option<bool>,
    },
    Range(IpNet),
}

impl Destination {
    /// `address` is where the host leads, if known. `subdomains` is what a name with no marker means.
    pub fn covers(&self, host: &Host, address: Option<IpAddr>, port: u16, subdomains: bool) -> bool {
        self.port.is_none_or(|own| own == port)
            && match &self.place {
                Place::Name { host: own, subdomains: marked } => {
                    host == own || (marked.unwrap_or(subdomains) && host.is_within(own))
                }
                Place::Range(range) => address.is_some_and(|address| range.contains(&address)),
            }
    }

    pub fn is_range(&self) -> bool {
        matches!(self.place, Place::Range(_))
    }

    /// Whether any of `list` names the host or a parent of it.
    pub fn any_names(list: &[Self], host: &Host, port: u16) -> bool {
        list.iter().any(|entry| entry.covers(host, host.address(), port, true))
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let with_port = text.rsplit_once(':').filter(|(range, _)| range.contains('/'));
        let with_port = with_port
            .and_then(|(range, port)| Some((parse_range(range.trim_matches(['[', ']']))?, Some(port.parse().ok()?))));
        if let Some((range, port)) = parse_range(&text).map(|range| (range, None)).or(with_port) {
            return Ok(Self { place: Place::Range(range), port });
        }
        let name = text.trim_start_matches("*.").trim_start_matches(['.', '=']);
        let subdomains = (name.len() < text.len()).then(|| !text.starts_with('='));
        let (host, port) =
            split_authority(name).map_err(|_| format!("\"{text}\" is not a host or a range, with an optional port"))?;
        let place = host.address().map_or_else(
            || Place::Name { host: host.into_owned(), subdomains },
            |address| Place::Range(address.into()),
        );
        Ok(Self { place, port })
    }
}

/// A parent proxy: `http://[user:password@]host:port`, or the same with `https`.
#[derive(Clone, PartialEq)]
pub struct Parent {
    pub scheme: Scheme,
    pub host: Host<'static>,
    pub port: u16,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<hyper::header::HeaderValue>,
}

impl FromStr for Parent {
    type Err = &'static str;

    /// All before the last `@` is the credentials. A URL parser would end the host at a `#`, `/` or `\` in them.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FAULT: &str =
            "a parent proxy is written http://host:port or http://user:password@host:port, or with https";
        let (scheme, rest) = text.trim().split_once("://").ok_or(FAULT)?;
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            _ => return Err(FAULT),
        };
        let (userinfo, authority) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (host, port) = split_authority(authority.strip_suffix('/').unwrap_or(authority)).map_err(|_| FAULT)?;
        let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let credentials: Vec<_> = percent_encoding::percent_decode_str(&format!("{user}:{password}")).collect();
        let header = format!("Basic {}", BASE64_STANDARD.encode(&credentials));
        let authorization = header.parse().ok().filter(|_| credentials != b":");
        Ok(Self { scheme, host: host.into_owned(), port: port.unwrap_or(scheme.default_port()), authorization })
    }
}

impl Parent {
    /// Without its credentials.
    pub fn url(&self) -> String {
        let scheme = if self.scheme == Scheme::Https { "https" } else { "http" };
        format!("{scheme}://{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url())
    }
}

/// Takes `"a"` for `["a"]`.
pub(super) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string in quotes, or a list of them")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(StrDeserializer::new(text))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    input.deserialize_any(OneOrMany(PhantomData))
}

pub(super) fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    one_or_many(input).map(Some)
}

pub(super) fn parent<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Secret>, D::Error> {
    let secret = Secret::deserialize(input)?;
    if let Secret::Text(text) = &secret {
        Parent::from_str(text).map_err(Error::custom)?;
    }
    Ok(Some(secret))
}

pub(super) fn address_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    match &*String::deserialize(input)? {
        "off" => Ok(None),
        text => Ok(Some(ListenAddress::from_str(text).map_err(Error::custom)?.0)),
    }
}

pub(super) fn bounded<'de, D: Deserializer<'de>, const MIN: usize, const MAX: usize>(
    input: D,
) -> Result<usize, D::Error> {
    Some(usize::deserialize(input)?)
        .filter(|number| (MIN..=MAX).contains(number))
        .ok_or_else(|| Error::custom(format!("must be from {MIN} to {MAX}")))
}

/// A bare `192` is a slip for megabytes, and would turn every client away.
pub(super) fn memory_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<ByteSize>, D::Error> {
    let size = ByteSize::deserialize(input)?;
    if size.as_u64() != 0 && size < ByteSize::mib(8) {
        return Err(Error::custom("must be 0, or a size of at least \"8MiB\""));
    }
    Ok(Some(size))
}

pub(super) fn period<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let sensible = Duration::from_millis(10)..=Duration::from_secs(366 * 24 * 3600);
    Some(humantime_serde::deserialize(input)?)
        .filter(|period| sensible.contains(period))
        .ok_or_else(|| Error::custom("must be from 10ms to 1 year"))
}
