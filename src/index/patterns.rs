//! Wildcard and regex rules stay in memory. Few are tried on any one URL: those tied to its host
//! whose literal prefix fits, and those whose literal text it holds.

use std::borrow::Cow;
use std::sync::OnceLock;

use arrayvec::ArrayVec;
use regex_automata::meta::Regex;

use super::Match;
use super::key::{self, Reversed, Tag};
use super::nested::Nesting;
use super::prefilter::LiteralPrefilter;
use super::{Error, Wait};
use crate::canonical::{Host, Target, pattern_readings};
use crate::rules::{Matcher, Pattern, Syntax, UNKNOWN_PATH, UrlText, compile_regex};

struct Entry {
    pattern: Pattern,
    tag: Tag,
    /// Compiled on first use, since most regexes never get that far.
    regex: OnceLock<Option<Box<Regex>>>,
}

pub struct Patterns {
    entries: Vec<Entry>,
    /// A reversed host, a space and a literal prefix, with the entry's number. Sorted.
    anchored: Vec<(Box<[u8]>, u32)>,
    nesting: Nesting,
    /// The same for each distinct host, reach and part that has a rule which needs the path.
    path_hosts: Vec<(Box<[u8]>, u32)>,
    prefilter: LiteralPrefilter,
    without_literal: Vec<u32>,
    /// The reversed hosts with a pattern that spells out a port which a URL may leave unsaid. Sorted.
    default_port_hosts: Vec<Box<[u8]>>,
}

impl Patterns {
    pub fn new(patterns: Vec<(Pattern, Tag)>) -> Self {
        let (mut anchored, mut path_hosts, mut literals, mut without_literal) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut seen, mut default_port_hosts) = (std::collections::HashSet::new(), Vec::new());
        for ((pattern, tag), number) in patterns.iter().zip(0..) {
            if let Some((host, reach)) = &pattern.anchor {
                let mut reversed = Reversed::new();
                key::reverse(host, &mut reversed);
                anchored.push((anchor_key(&reversed, &pattern.literal_prefix()).into(), number));
                if [":80", ":443"].iter().any(|port| pattern.text.contains(port)) {
                    default_port_hosts.push(reversed[..].into());
                }
                if pattern.needs_path() && seen.insert((host, *reach as u8, tag.part)) {
                    path_hosts.push((reversed[..].into(), number));
                }
                continue;
            }
            let found = pattern.literals();
            without_literal.extend(found.is_empty().then_some(number));
            literals.extend(found.into_iter().map(|literal| (literal, number)));
        }
        anchored.sort();
        path_hosts.sort();
        default_port_hosts.sort();
        Self {
            prefilter: LiteralPrefilter::new(literals),
            default_port_hosts,
            nesting: Nesting::of(&anchored, |outer: &(Box<[u8]>, u32), inner| inner.0.starts_with(&outer.0)),
            entries: patterns
                .into_iter()
                .map(|(pattern, tag)| Entry { pattern, tag, regex: OnceLock::new() })
                .collect(),
            anchored,
            path_hosts,
            without_literal,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&Pattern, Tag)> {
        self.entries.iter().map(|entry| (&entry.pattern, entry.tag))
    }

    /// Whether some patterns are tied to no host, so that every request must be shown to them.
    #[inline]
    pub fn has_floating(&self) -> bool {
        !self.prefilter.is_empty() || !self.without_literal.is_empty()
    }

    /// The parts that have a path pattern tied to `reversed`, which is `host` or a parent of it.
    pub fn parts_with_paths(&self, reversed: &[u8], host: &Host) -> impl Iterator<Item = u16> {
        let start = self.path_hosts.partition_point(|(key, _)| **key < *reversed);
        let tied = self.path_hosts[start..].iter().take_while(move |(key, _)| **key == *reversed);
        tied.map(|(_, number)| &self.entries[*number as usize])
            .filter(|entry| entry.reaches(host))
            .map(|entry| entry.tag.part)
    }

    /// `anchors` are the reversed hosts that the filter says may have patterns.
    pub fn search<'a>(
        &'a self,
        target: &Target,
        anchors: &[&[u8]],
        wait: Wait,
        mut found: impl FnMut(Match<'a>),
    ) -> Result<(), Error> {
        let names_default_port =
            |anchor: &&[u8]| self.default_port_hosts.binary_search_by(|host| (**host).cmp(anchor)).is_ok();
        let views = &Views::of(target, anchors.iter().any(names_default_port));
        let mut candidates = Vec::new();
        for url in views.all().map(|view| &view.lowercase) {
            for key in anchors.iter().map(|reversed| anchor_key(reversed, url.after_host())) {
                let starting_before = self.anchored.partition_point(|(prefix, _)| **prefix <= *key);
                let nearby = self.nesting.candidates(starting_before).map(|at| &self.anchored[at]);
                candidates.extend(nearby.filter(|(prefix, _)| key.starts_with(prefix)).map(|(_, number)| *number));
            }
            self.prefilter.find(url.as_str().as_bytes(), |owner| {
                // A URL that repeats its literals must not grow the list without bound.
                if candidates.len() == candidates.capacity() {
                    distinct(&mut candidates);
                    candidates.reserve(candidates.len());
                }
                candidates.push(owner);
            });
        }
        distinct(&mut candidates);
        for entry in candidates.iter().chain(&self.without_literal).map(|&number| &self.entries[number as usize]) {
            if entry.is_uncompiled() && entry.reaches(&target.host) {
                // Compiling may take milliseconds.
                if wait == Wait::Forbidden {
                    return Err(Error::WouldWait);
                }
                entry.regex();
            }
            if entry.matches(views) {
                found(Match {
                    part: entry.tag.part.into(),
                    rule: entry.tag.rule(Matcher::Pattern(Cow::Borrowed(&entry.pattern))),
                });
            }
        }
        Ok(())
    }
}

fn distinct(numbers: &mut Vec<u32>) {
    numbers.sort_unstable();
    numbers.dedup();
}

fn anchor_key(reversed: &[u8], after_host: &str) -> Vec<u8> {
    [reversed, b" ", after_host.as_bytes()].concat()
}

impl Entry {
    fn reaches(&self, host: &Host) -> bool {
        self.pattern
            .anchor
            .as_ref()
            .is_none_or(|(anchor, reach)| host.is_within(anchor) && reach.includes(host == anchor))
    }

    fn matches(&self, views: &Views) -> bool {
        let Self { pattern, tag, .. } = self;
        if !self.reaches(&views.target.host) || pattern.unless.iter().any(|spared| views.target.host.is_within(spared))
        {
            return false;
        }
        let matches_view = |view: &View| {
            if pattern.match_case {
                self.is_found(&UrlText::new(views.target.scheme, &views.target.host, view.port, &view.resource))
            } else {
                self.is_found(&view.lowercase)
            }
        };
        if !pattern.needs_path() {
            return views.all().take(1).any(matches_view);
        }
        let matches_reading = |reading: &ArrayVec<View, 2>| reading.iter().any(matches_view);
        // What lets a request through, or closes a whole tunnel, must hold however the path is read.
        if pattern.allows || tag.effect.is_exception() || views.target.resource.is_none() {
            views.readings[..views.required].iter().all(matches_reading)
        } else {
            views.readings.iter().any(matches_reading)
        }
    }

    fn is_found(&self, url: &UrlText) -> bool {
        if self.pattern.syntax == Syntax::Glob {
            return self.pattern.glob_matches(url);
        }
        self.regex().is_some_and(|regex| self.pattern.is_found(url, |text| regex.is_match(text)))
    }

    fn is_uncompiled(&self) -> bool {
        self.pattern.syntax != Syntax::Glob && self.regex.get().is_none()
    }

    fn regex(&self) -> Option<&Regex> {
        self.regex
            .get_or_init(|| compile_regex(&self.pattern.text, self.pattern.match_case).ok().map(Box::new))
            .as_deref()
    }
}

struct View<'t> {
    port: Option<u16>,
    resource: Cow<'t, str>,
    lowercase: UrlText,
}

/// The ways to write out a target. A pattern with no port covers every port, so each reading of the
/// path comes both with and without an unusual one.
struct Views<'t> {
    target: &'t Target<'t>,
    readings: ArrayVec<ArrayVec<View<'t>, 2>, 3>,
    required: usize,
}

impl<'t> Views<'t> {
    fn of(target: &'t Target<'t>, with_default_port: bool) -> Self {
        let hidden = || (["/", UNKNOWN_PATH].into_iter().map(Cow::Borrowed).collect(), 2);
        let (resources, required) = target.resource.as_deref().map_or_else(hidden, pattern_readings);
        let ports = [None, Some(target.port)];
        let ports = &ports[..if target.port == target.scheme.default_port() && !with_default_port { 1 } else { 2 }];
        let readings = resources.iter().map(|resource: &Cow<'t, str>| {
            let lowercase = |port| UrlText::new(target.scheme, &target.host, port, resource).into_lowercase();
            ports.iter().map(|&port| View { port, resource: resource.clone(), lowercase: lowercase(port) }).collect()
        });
        Self { target, readings: readings.collect(), required }
    }

    /// Whatever matches a tunnel matches its first reading, so that one is enough to find candidates.
    fn all(&self) -> impl Iterator<Item = &View<'t>> {
        self.readings.iter().take(if self.target.resource.is_some() { 3 } else { 1 }).flatten()
    }
}
