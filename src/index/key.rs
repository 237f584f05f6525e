//! How a rule is spelled as a table record and as filter keys.

use std::borrow::Cow;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::canonical::Host;
use crate::filter::remix;
use crate::rules::{Effect, Matcher, Reach, Rule, Site};

/// Follows a host in the key of a record that says "this host has path rules".
pub const PATHS_MARK: u8 = b'!';

/// A host with its labels reversed, so that each parent domain is a prefix.
pub type Reversed = ArrayVec<u8, { Host::MAX_LEN }>;

#[inline]
pub fn reverse(host: &Host, out: &mut Reversed) {
    let mut name = host.as_str().as_bytes();
    while let Some(dot) = name.iter().rposition(|&byte| byte == b'.').filter(|_| host.address().is_none()) {
        let _ = out.try_extend_from_slice(&name[dot + 1..]);
        let _ = out.try_push(b'.');
        name = &name[..dot];
    }
    let _ = out.try_extend_from_slice(name);
}

/// Undoes [`reverse`].
pub fn unreverse(reversed: &str) -> Option<Host<'static>> {
    let is_address = reversed.starts_with('[') || reversed.parse::<std::net::Ipv4Addr>().is_ok();
    let name = if is_address { reversed.into() } else { reversed.rsplit('.').collect::<Vec<_>>().join(".") };
    Host::parse(&name).ok().map(Host::into_owned)
}

pub const DEPTHS: usize = 32;

/// The number of labels, capped. Addresses have depth 0.
pub fn depth(host: &Host) -> usize {
    match host.address() {
        Some(_) => 0,
        None => (host.as_str().bytes().filter(|&byte| byte == b'.').count() + 1).min(DEPTHS - 1),
    }
}

/// What a filter key says about a host. Each has its own hash, so that an exact rule on a
/// parent domain does not send requests for its subdomains to the disk.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Subtree = 1,
    Exact = 2,
    Below = 4,
    HasPaths = 8,
    HasPatterns = 16,
}

impl Claim {
    #[inline]
    pub fn hash(self, name_hash: u64) -> u64 {
        if self == Self::Subtree { name_hash } else { remix(name_hash, self as u64) }
    }
}

impl From<Reach> for Claim {
    #[inline]
    fn from(reach: Reach) -> Self {
        match reach {
            Reach::Subtree => Self::Subtree,
            Reach::Exact => Self::Exact,
            Reach::Below => Self::Below,
        }
    }
}

#[inline]
pub fn name_hash(reversed: &[u8]) -> u64 {
    xxh3_64(reversed)
}

/// A place in a host's tree of path rules. Hashing piece by piece keeps a long URL linear.
#[derive(Clone, Copy)]
pub struct PathHash(u64);

impl PathHash {
    pub fn root(name_hash: u64) -> Self {
        Self(name_hash)
    }

    pub fn then(self, piece: &[u8]) -> Self {
        Self(xxh3_64_with_seed(piece, self.0))
    }

    pub fn rule_ends_here(self) -> u64 {
        self.0
    }

    pub fn rule_goes_on(self) -> u64 {
        remix(self.0, 1)
    }
}

/// What a rule has besides its matcher. `part` says which list, or which category of one, it is from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tag {
    pub part: u16,
    pub effect: Effect,
    pub withdraws: bool,
}

impl Tag {
    pub fn rule(self, matcher: Matcher<'_>) -> Rule<'_> {
        Rule { matcher, effect: self.effect, withdraws: self.withdraws }
    }
}

/// A table record's value.
pub struct Value<'a> {
    pub tag: Tag,
    pub reach: Reach,
    pub port: Option<u16>,
    /// The path in its own letter case, if that matters. Keys are always lower case.
    pub spelling: &'a [u8],
}

const REACHES: [Reach; 3] = [Reach::Subtree, Reach::Exact, Reach::Below];
const EFFECTS: [Effect; 5] =
    [Effect::Plain, Effect::Important, Effect::Exception, Effect::ImportantException, Effect::Carve];
const WITHDRAWS: u8 = 1 << 5;
const HAS_PORT: u8 = 1 << 6;

impl<'a> Value<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags = self.reach as u8 | (self.tag.effect as u8) << 2;
        let flags = flags | (u8::from(self.tag.withdraws) * WITHDRAWS) | (u8::from(self.port.is_some()) * HAS_PORT);
        let [low, high] = self.tag.part.to_le_bytes();
        out.extend_from_slice(&[flags, low, high]);
        if let Some(port) = self.port {
            out.extend_from_slice(&port.to_le_bytes());
        }
        out.extend_from_slice(self.spelling);
    }

    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&[flags, low, high], rest) = bytes.split_first_chunk()?;
        let (port, spelling) = match flags & HAS_PORT {
            0 => (None, rest),
            _ => rest.split_first_chunk().map(|(port, rest)| (Some(u16::from_le_bytes(*port)), rest))?,
        };
        let effect = *EFFECTS.get(usize::from(flags >> 2 & 7))?;
        let tag = Tag { part: u16::from_le_bytes([low, high]), effect, withdraws: flags & WITHDRAWS != 0 };
        Some(Self { tag, reach: *REACHES.get(usize::from(flags & 3))?, port, spelling })
    }

    pub fn into_rule<'r>(self, host: Host<'r>, lowercase_path: Option<&str>) -> Rule<'r> {
        let match_case = !self.spelling.is_empty();
        let path = lowercase_path
            .map(|path| if match_case { String::from_utf8_lossy(self.spelling).into_owned() } else { path.to_owned() });
        self.tag.rule(Matcher::Site(Site {
            host,
            reach: self.reach,
            port: self.port,
            path: path.map(Cow::Owned),
            match_case,
        }))
    }
}
