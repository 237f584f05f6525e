//! Wildcard and regex rules, filed so that few are tried on any one URL.
//!
//! Each is filed in the table under its host, if it has one, and under a *gram*: a rare stretch of its literal text.
//! A URL's grams pass a small sieve and then the filter, and only what is left is read and tried.

mod budget;
mod filing;
mod record;
mod search;
mod sieve;
mod views;

use std::sync::OnceLock;

pub use filing::Filer;
pub use record::Record;
use regex_automata::meta::Regex;
pub use search::PatternSearch;
use serde::{Deserialize, Serialize};
use sieve::Sieve;

use crate::rules::compile_regex;

/// What a segment keeps in memory of its patterns.
#[derive(Serialize, Deserialize)]
pub struct Patterns {
    /// For the patterns that are tied to no host, which every request must be shown to.
    floating: Sieve,
    /// For those that are filed under a host or a page.
    hosted: Sieve,
    has_pages: bool,
    /// The table refers to these by number.
    residents: Vec<Resident>,
    /// The residents that nothing can be filed under, and that every request must try.
    unfiled: Vec<u32>,
}

/// A pattern that stays in memory: a regex, or one that has no place of its own in the table.
#[derive(Serialize, Deserialize)]
struct Resident {
    /// The host that it is tied to, or nothing.
    anchor: String,
    #[serde(deserialize_with = "record::owned")]
    record: Record<'static>,
    /// Compiled on first use, since most regexes never get that far.
    #[serde(skip)]
    regex: OnceLock<Option<Box<Regex>>>,
}

/// A pattern's value in the table.
#[derive(Serialize, Deserialize)]
enum Filed<'a> {
    Here(#[serde(borrow)] Record<'a>),
    Resident(u32),
}

/// Where a pattern is filed when it has no host: under nothing, or under the pages that it is for.
/// Neither can be a host's name.
const FLOATING: &[u8] = b"";
const PAGES: &[u8] = b"@";

impl Patterns {
    /// Whether a request to any host may match.
    #[inline]
    pub fn has_floating(&self) -> bool {
        !self.floating.is_empty() || self.has_pages || !self.unfiled.is_empty()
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
    fn regex(&self) -> Option<&Regex> {
        self.regex
            .get_or_init(|| compile_regex(&self.record.text, self.record.match_case).ok().map(Box::new))
            .as_deref()
    }
}
