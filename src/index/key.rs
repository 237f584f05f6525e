//! How a rule is spelled as a table record and as filter keys.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::canonical::Host;
use crate::filter::remix;
use crate::rules::{Conditions, Effect, Matcher, Reach, Rule, Site};

/// Follows a host in the key of a record that says "some rule needs this host's requests to be read".
pub const READING_MARK: u8 = b'!';
/// In a pattern's key, this and the letter of its [`Class`] come between the host and the gram.
pub const PATTERN_MARK: u8 = b'*';

/// A key's reversed host, and what follows it: nothing, a path or a mark.
#[inline]
pub fn split(key: &[u8]) -> (&[u8], &[u8]) {
    key.split_at(memchr::memchr3(b'/', READING_MARK, PATTERN_MARK, key).unwrap_or(key.len()))
}

pub type Reversed = ArrayVec<u8, { Host::MAX_LEN }>;

/// Appends a host with its labels reversed, so that each parent domain is a prefix. Returns its [`depth`].
#[inline]
pub fn push_reversed(host: &Host, out: &mut Vec<u8>) -> usize {
    let (name, start) = (host.as_str().as_bytes(), out.len());
    out.extend_from_slice(name);
    reverse_labels(host, &mut out[start..])
}

#[inline]
pub fn reversed(host: &Host) -> Reversed {
    let mut reversed = Reversed::try_from(host.as_str().as_bytes()).unwrap_or_default();
    reverse_labels(host, &mut reversed);
    reversed
}

/// `out` is as long as the name.
#[inline]
fn reverse_labels(host: &Host, out: &mut [u8]) -> usize {
    if host.address().is_some() {
        return 0;
    }
    let name = host.as_str().as_bytes();
    let (mut start, mut labels) = (0, 1);
    for dot in memchr::memchr_iter(b'.', name) {
        let place = name.len() - dot;
        out[place - 1] = b'.';
        out[place..name.len() - start].copy_from_slice(&name[start..dot]);
        start = dot + 1;
        labels += 1;
    }
    out[..name.len() - start].copy_from_slice(&name[start..]);
    labels.min(DEPTHS - 1)
}

/// Undoes [`reversed`].
pub fn unreverse(reversed: &str) -> Option<Host<'static>> {
    let is_address = reversed.starts_with('[') || reversed.parse::<Ipv4Addr>().is_ok();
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
    NeedsReading = 16,
    HasUrlBlocks = 32,
    HasHostBlocks = 64,
    HasUrlOpenings = 128,
    HasHostOpenings = 256,
}

impl Claim {
    /// The high half stays, so that all of a host's claims lie in one cache line.
    #[inline]
    pub fn hash(self, name_hash: u64) -> u64 {
        name_hash ^ u64::from((self as u32 - 1).wrapping_mul(0x9e37_79b1))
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

/// The hash of the root, under which patterns with no host are filed.
pub const NO_NAME_HASH: u64 = 0;

/// A name's hash is its parent's with one more label, so a host's parents cost no more than the host.
#[inline]
pub fn child_hash(parent_hash: u64, label: &[u8]) -> u64 {
    xxh3_64_with_seed(label, parent_hash)
}

/// An address is one label.
#[inline]
pub fn name_hash(reversed: &[u8]) -> u64 {
    let is_address = |first: &u8| {
        *first == b'['
            || (first.is_ascii_digit() && str::from_utf8(reversed).is_ok_and(|text| text.parse::<Ipv4Addr>().is_ok()))
    };
    match reversed.first() {
        None => NO_NAME_HASH,
        Some(first) if is_address(first) => child_hash(NO_NAME_HASH, reversed),
        Some(_) => reversed.split(|&byte| byte == b'.').fold(NO_NAME_HASH, child_hash),
    }
}

/// Where a pattern's gram is looked for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Area {
    Url,
    Host,
    /// The host of the page that asks.
    Page,
}

/// Most verdicts need patterns of only one of these, so they are filed apart.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Blocks,
    /// Exceptions, `$badfilter`, and all of an allow list.
    Opens,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Class(pub Role, pub Area);

impl Class {
    const LETTERS: [[u8; 3]; 2] = [*b"uhp", *b"UHP"];

    #[inline]
    pub fn letter(self) -> u8 {
        Self::LETTERS[self.0 as usize][self.1 as usize]
    }

    pub fn of_letter(letter: u8) -> Option<Self> {
        let role = if letter.is_ascii_lowercase() { Role::Blocks } else { Role::Opens };
        [Area::Url, Area::Host, Area::Page]
            .into_iter()
            .map(|area| Self(role, area))
            .find(|class| class.letter() == letter)
    }

    #[inline]
    pub fn claim(self) -> Claim {
        match self {
            Self(Role::Blocks, Area::Url) => Claim::HasUrlBlocks,
            Self(Role::Blocks, _) => Claim::HasHostBlocks,
            Self(Role::Opens, Area::Url) => Claim::HasUrlOpenings,
            Self(Role::Opens, _) => Claim::HasHostOpenings,
        }
    }

    /// Keeps one host's grams of this class apart from all others.
    #[inline]
    pub fn seed(self, name_hash: u64) -> u64 {
        remix(name_hash, self.letter().into())
    }
}

#[inline]
pub fn gram_hash(seed: u64, gram: &[u8]) -> u64 {
    xxh3_64_with_seed(gram, seed)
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
    #[inline]
    pub fn rule<'a>(self, matcher: Matcher<'a>, conditions: Option<Conditions>) -> Rule<'a> {
        let conditions = conditions.map(|conditions| Box::new(conditions.into_owned()));
        Rule { matcher, effect: self.effect, withdraws: self.withdraws, conditions }
    }
}

/// The value of a table record that is not a pattern's.
pub struct Value<'a> {
    pub tag: Tag,
    pub reach: Reach,
    pub port: Option<u16>,
    pub conditions: Option<Conditions<'a>>,
    /// The path in its own letter case, if that matters. Keys are always lower case.
    pub spelling: &'a [u8],
}

const REACHES: [Reach; 3] = [Reach::Subtree, Reach::Exact, Reach::Below];
const EFFECTS: [Effect; 5] =
    [Effect::Plain, Effect::Important, Effect::Exception, Effect::ImportantException, Effect::Carve];
const WITHDRAWS: u8 = 1 << 5;
const HAS_PORT: u8 = 1 << 6;
/// Conditions, or an effect that the flags have no room for.
const HAS_EXTRAS: u8 = 1 << 7;

impl<'a> Value<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        let effect = EFFECTS.iter().position(|&effect| effect == self.tag.effect);
        let has_extras = effect.is_none() || self.conditions.is_some();
        let flags = self.reach as u8
            | (effect.unwrap_or(0) as u8) << 2
            | (u8::from(self.tag.withdraws) * WITHDRAWS)
            | (u8::from(self.port.is_some()) * HAS_PORT)
            | (u8::from(has_extras) * HAS_EXTRAS);
        let [low, high] = self.tag.part.to_le_bytes();
        out.extend_from_slice(&[flags, low, high]);
        if let Some(port) = self.port {
            out.extend_from_slice(&port.to_le_bytes());
        }
        if has_extras {
            postcard::to_io(&(self.tag.effect, &self.conditions), &mut *out).map_err(std::io::Error::other)?;
        }
        out.extend_from_slice(self.spelling);
        Ok(())
    }

    /// Only this much is needed to build the filter.
    #[inline]
    pub fn reach_of(bytes: &[u8]) -> Option<Reach> {
        REACHES.get(usize::from(bytes.first()? & 3)).copied()
    }

    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&[flags, low, high], rest) = bytes.split_first_chunk()?;
        let (port, rest) = match flags & HAS_PORT {
            0 => (None, rest),
            _ => rest.split_first_chunk().map(|(port, rest)| (Some(u16::from_le_bytes(*port)), rest))?,
        };
        let ((effect, conditions), spelling) = match flags & HAS_EXTRAS {
            0 => ((*EFFECTS.get(usize::from(flags >> 2 & 7))?, None), rest),
            _ => postcard::take_from_bytes(rest).ok()?,
        };
        let tag = Tag { part: u16::from_le_bytes([low, high]), effect, withdraws: flags & WITHDRAWS != 0 };
        Some(Self { tag, reach: Self::reach_of(bytes)?, port, conditions, spelling })
    }

    pub fn into_rule<'r>(self, host: Host<'r>, lowercase_path: Option<&str>) -> Rule<'r> {
        let match_case = !self.spelling.is_empty();
        let path = lowercase_path
            .map(|path| if match_case { String::from_utf8_lossy(self.spelling).into_owned() } else { path.to_owned() });
        let site = Site { host, reach: self.reach, port: self.port, path: path.map(Cow::Owned), match_case };
        self.tag.rule(Matcher::Site(site), self.conditions)
    }
}
