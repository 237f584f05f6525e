use std::borrow::Cow;
use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Conditions, Methods, Pattern};
use crate::canonical::Host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    pub matcher: Matcher<'a>,
    pub effect: Effect,
    /// `$badfilter`: withdraws the same rule from its list and does nothing else.
    pub withdraws: bool,
    pub conditions: Option<Box<Conditions<'static>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Matcher<'a> {
    Site(Site<'a>),
    Range(IpNet),
    Pattern(Box<Pattern>),
}

/// A literal host, perhaps narrowed by a port and a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site<'a> {
    pub host: Host<'a>,
    pub reach: Reach,
    pub port: Option<u16>,
    /// A canonical path and query, in lower case. With `match_case`, it keeps its case and both its readings.
    pub path: Option<Cow<'a, str>>,
    pub match_case: bool,
}

/// Which of a host and its subdomains a rule covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    Subtree,
    Exact,
    Below,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// The list's action applies.
    Plain,
    /// `$important`: only an important exception lifts it.
    Important,
    /// `@@`: lifts its list's plain rules.
    Exception,
    ImportantException,
    /// An exception as DNS servers have them: the longest name wins.
    Carve,
    /// For a format in which the order of rules decides. Odd sections are exceptions, and lift those with lower numbers.
    Section(u16),
}

impl Effect {
    pub fn is_exception(self) -> bool {
        match self {
            Self::Plain | Self::Important => false,
            Self::Exception | Self::ImportantException | Self::Carve => true,
            Self::Section(number) => number % 2 == 1,
        }
    }
}

impl Reach {
    /// `is_whole` says that the rule's host is the request's whole host, and not a parent of it.
    #[inline]
    pub fn includes(self, is_whole: bool) -> bool {
        match self {
            Self::Subtree => true,
            Self::Exact => is_whole,
            Self::Below => !is_whole,
        }
    }
}

impl<'a> Site<'a> {
    pub fn new(host: Host<'a>, reach: Reach) -> Self {
        let reach = if host.address().is_some() { Reach::Exact } else { reach };
        Self { host, reach, port: None, path: None, match_case: false }
    }
}

impl<'a> Rule<'a> {
    pub fn new(matcher: Matcher<'a>) -> Self {
        Self { matcher, effect: Effect::Plain, withdraws: false, conditions: None }
    }

    pub fn host(host: Host<'a>, reach: Reach) -> Self {
        Self::new(Matcher::Site(Site::new(host, reach)))
    }

    /// A range of one address is that address, so that address feeds stay on disk.
    pub fn range(range: IpNet) -> Self {
        let range = match range.trunc() {
            IpNet::V6(range) if range.prefix_len() >= 96 && range.addr().to_ipv4_mapped().is_some() => {
                IpNet::new_assert(range.addr().to_canonical(), range.prefix_len() - 96)
            }
            range => range,
        };
        if range.prefix_len() == range.max_prefix_len() {
            Self::host(range.addr().into(), Reach::Exact)
        } else {
            Self::new(Matcher::Range(range))
        }
    }

    pub fn pattern(pattern: Pattern) -> Self {
        Self::new(Matcher::Pattern(Box::new(pattern)))
    }

    pub fn with_effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub fn into_owned(self) -> Rule<'static> {
        let matcher = match self.matcher {
            Matcher::Site(site) => {
                let path = site.path.map(|path| path.into_owned().into());
                Matcher::Site(Site { host: site.host.into_owned(), path, ..site })
            }
            Matcher::Range(range) => Matcher::Range(range),
            Matcher::Pattern(pattern) => Matcher::Pattern(pattern),
        };
        Rule { matcher, effect: self.effect, withdraws: self.withdraws, conditions: self.conditions }
    }

    /// Whether it depends on the path, the method or the headers, all of which a tunnel hides.
    #[inline]
    pub fn needs_request(&self) -> bool {
        self.needs_path() || self.conditions.as_ref().is_some_and(|conditions| conditions.needs_request())
    }

    pub fn methods(&self) -> Methods {
        self.conditions.as_ref().map_or(Methods::ALL, |conditions| conditions.methods)
    }

    /// Whether it can take another rule of its list out of force.
    #[inline]
    pub fn may_lift(&self) -> bool {
        self.withdraws || self.effect.is_exception()
    }

    #[inline]
    pub fn needs_path(&self) -> bool {
        match &self.matcher {
            Matcher::Site(site) => site.path.is_some(),
            Matcher::Range(_) => false,
            Matcher::Pattern(pattern) => pattern.needs_path(),
        }
    }

    /// Whether this rule takes `other` out of force, when both match and are in one list.
    pub fn lifts(&self, other: &Rule) -> bool {
        if self.withdraws {
            return !other.withdraws
                && (self.effect, &self.matcher, &self.conditions) == (other.effect, &other.matcher, &other.conditions);
        }
        match (self.effect, &self.matcher, &other.matcher) {
            _ if other.effect.is_exception() => false,
            (Effect::ImportantException, ..) => true,
            (Effect::Exception, ..) => other.effect == Effect::Plain,
            (Effect::Carve, Matcher::Site(own), Matcher::Site(other)) => {
                own.host.is_within(&other.host) && (&own.host, own.reach) != (&other.host, other.reach)
            }
            (Effect::Carve, ..) => true,
            (Effect::Section(own), ..) if self.effect.is_exception() => {
                !matches!(other.effect, Effect::Section(stronger) if stronger > own)
            }
            _ => false,
        }
    }
}

/// The canonical rule, as verdicts and logs show it.
impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.effect.is_exception() {
            f.write_str("@@")?;
        }
        match &self.matcher {
            Matcher::Site(site) => site.fmt(f)?,
            Matcher::Range(range) => range.fmt(f)?,
            Matcher::Pattern(pattern) => f.write_str(&pattern.written)?,
        }
        let mut separator = "$";
        let mut modifier = |text: &dyn fmt::Display| {
            f.write_str(std::mem::replace(&mut separator, ","))?;
            text.fmt(f)
        };
        if let Some(conditions) = &self.conditions {
            modifier(conditions)?;
        }
        if matches!(self.effect, Effect::Important | Effect::ImportantException) {
            modifier(&"important")?;
        }
        if self.withdraws {
            modifier(&"badfilter")?;
        }
        Ok(())
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = match self.reach {
            Reach::Exact if self.host.address().is_none() => ("=", ""),
            Reach::Subtree if self.host.is_bare_word() => (".", ""),
            Reach::Below => ("||*.", "^"),
            _ => ("", ""),
        };
        f.write_str(before)?;
        f.write_str(if self.port.is_none() && self.path.is_none() {
            self.host.unbracketed()
        } else {
            self.host.as_str()
        })?;
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        f.write_str(self.path.as_deref().unwrap_or(after))
    }
}
