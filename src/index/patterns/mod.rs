//! Wildcard and regex rules, filed so that few are tried on any one URL.
//!
//! Each is filed in the table under its host, if it has one, and under a *gram*: a rare stretch of its literal text.
//! A URL's grams pass a small sieve and then the filter, and only what is left is read and tried.

mod budget;
mod filing;
mod heads;
mod record;
mod search;
mod sieve;
mod views;

use std::sync::OnceLock;

pub use filing::Filer;
pub use record::Record;
use regex_automata::meta::Regex;
pub use search::{Home, PatternSearch};
use serde::{Deserialize, Serialize};
use sieve::Sieve;

use super::key::{Area, Class, Role, Tag};
use crate::rules::{Pattern, compile_regex};

/// What a segment keeps in memory of its patterns with one [`Role`].
#[derive(Serialize, Deserialize)]
pub struct Patterns {
    /// For the patterns that may match anywhere in any URL. It is apart so that it is small.
    floating: Sieve,
    /// For all the others.
    hosted: Sieve,
    /// Whether it has patterns with no host that look at any host, or that are for certain pages.
    has_names: bool,
    has_pages: bool,
    /// Whether some are an allow list's.
    pub has_grants: bool,
    /// The table refers to these by number.
    residents: Vec<Resident>,
    /// The residents that are filed under nothing, and that every request must try.
    unfiled: Vec<u32>,
}

/// A pattern that stays in memory: a regex, or one that has no place of its own in the table.
#[derive(Serialize, Deserialize)]
struct Resident {
    /// The host that it is tied to, or nothing.
    anchor: String,
    /// Text that the host of every match has in it. It may be empty.
    host_text: String,
    #[serde(deserialize_with = "record::owned")]
    record: Record<'static>,
    /// Compiled on first use, since most regexes never get that far.
    #[serde(skip)]
    regex: OnceLock<Option<Box<Compiled>>>,
}

struct Compiled {
    engine: Regex,
    /// At the worst, as a [`budget::Budget`] counts it.
    cost_per_byte: usize,
}

/// A regex's worst cost for a byte grows with its size, by one for so many bytes.
const REGEX_BYTES_PER_COST: usize = 16;

/// A pattern's value in the table.
#[derive(Serialize, Deserialize)]
enum Filed<'a> {
    Here(#[serde(borrow)] Record<'a>),
    Resident(u32),
}

/// Its class, unless it is filed under the pages that it is for.
pub fn class_of(pattern: &Pattern, tag: Tag) -> Class {
    let role = if pattern.allows || tag.withdraws || tag.effect.is_exception() { Role::Opens } else { Role::Blocks };
    Class(role, if pattern.needs_path() { Area::Url } else { Area::Host })
}

impl Patterns {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.hosted.is_empty() && !self.has_floating()
    }

    /// Whether a request to any host may match.
    #[inline]
    pub fn has_floating(&self) -> bool {
        !self.floating.is_empty() || self.has_names || self.has_pages || !self.unfiled.is_empty()
    }

    /// Each with the host that it is tied to, or nothing.
    pub fn residents(&self) -> impl Iterator<Item = (&str, &Record<'static>)> {
        self.residents.iter().map(|resident| (&*resident.anchor, &resident.record))
    }

    /// The pattern in a value of the table. The inner `None` is for a resident.
    pub fn decode(value: &[u8]) -> Option<Option<Record<'_>>> {
        Some(match postcard::from_bytes(value).ok()? {
            Filed::Here(record) => Some(record),
            Filed::Resident(_) => None,
        })
    }
}

impl Resident {
    fn new(anchor: &str, record: Record) -> Self {
        let host_text = record.host_text().to_ascii_lowercase();
        Self { anchor: anchor.into(), host_text, record: record.into_owned(), regex: OnceLock::new() }
    }

    #[inline]
    fn regex(&self) -> Option<&Compiled> {
        let compile = || {
            let engine = compile_regex(&self.record.text, self.record.match_case).ok()?;
            Some(Box::new(Compiled { cost_per_byte: engine.memory_usage() / REGEX_BYTES_PER_COST, engine }))
        };
        self.regex.get_or_init(compile).as_deref()
    }
}
