//! A pattern as the index stores it. It can be tried where it lies, with nothing copied.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize};

use crate::canonical::Host;
use crate::index::key::Tag;
use crate::rules::{Conditions, Matcher, Pattern, Reach, Rule, Subject, Syntax};

#[derive(Clone, Serialize, Deserialize)]
pub struct Record<'a> {
    pub tag: Tag,
    /// `Some` if the pattern is tied to the host that it is filed under.
    pub(super) reach: Option<Reach>,
    pub(super) subject: Subject,
    pub(super) syntax: Syntax,
    pub(super) match_case: bool,
    pub(super) allows: bool,
    #[serde(borrow)]
    pub(super) text: Cow<'a, str>,
    #[serde(borrow)]
    written: Written<'a>,
    #[serde(borrow)]
    pub(super) conditions: Option<Conditions<'a>>,
}

/// The rule as its list wrote it, which most often only repeats the host and the text.
#[derive(Clone, Serialize, Deserialize)]
enum Written<'a> {
    /// `||`, the host, and the text less its closing star.
    AsAdblock,
    /// The host, and the text less its closing star.
    AsUrl,
    /// The text less the stars around it.
    AsText,
    Otherwise(#[serde(borrow)] Cow<'a, str>),
}

impl Written<'_> {
    fn pieces<'p>(&'p self, host: &'p str, text: &'p str) -> [&'p str; 3] {
        match self {
            Self::AsAdblock => ["||", host, text.trim_end_matches('*')],
            Self::AsUrl => ["", host, text.trim_end_matches('*')],
            Self::AsText => ["", "", text.trim_matches('*')],
            Self::Otherwise(written) => ["", "", written],
        }
    }
}

impl<'a> Record<'a> {
    pub(super) fn new(pattern: &'a Pattern, tag: Tag, conditions: Option<&Conditions<'static>>) -> Self {
        let host = pattern.anchor.as_ref().map_or("", |(host, _)| host.as_str());
        let gives_it_back = |form: &Written| {
            let pieces = form.pieces(host, &pattern.text);
            pieces.iter().try_fold(&*pattern.written, |rest, piece| rest.strip_prefix(piece)) == Some("")
        };
        let written = [Written::AsAdblock, Written::AsUrl, Written::AsText].into_iter().find(gives_it_back);
        Self {
            tag,
            reach: pattern.anchor.as_ref().map(|(_, reach)| *reach),
            subject: pattern.subject,
            syntax: pattern.syntax,
            match_case: pattern.match_case,
            allows: pattern.allows,
            text: Cow::Borrowed(&pattern.text),
            written: written.unwrap_or(Written::Otherwise(Cow::Borrowed(&pattern.written))),
            conditions: conditions.cloned(),
        }
    }

    /// `home` is the host that it is filed under.
    pub fn to_rule(&self, home: Option<Host>) -> Rule<'static> {
        let anchor = home.zip(self.reach).map(|(host, reach)| (host.into_owned(), reach));
        let host = anchor.as_ref().map_or("", |(host, _)| host.as_str());
        let pattern = Pattern {
            written: self.written.pieces(host, &self.text).concat().into(),
            anchor,
            subject: self.subject,
            syntax: self.syntax,
            text: self.text.as_ref().into(),
            match_case: self.match_case,
            allows: self.allows,
        };
        self.tag.rule(Matcher::Pattern(Box::new(pattern)), self.conditions.clone())
    }

    /// Whether it spells out a port that a URL may leave unsaid.
    pub(super) fn names_default_port(&self) -> bool {
        let starts_at_host =
            self.reach.is_some() || matches!(self.subject, Subject::UrlFromLabel | Subject::UrlFromHost);
        starts_at_host
            && self.text.as_bytes().contains(&b':')
            && DEFAULT_PORTS.iter().any(|port| self.text.contains(port))
    }

    /// The start of a wildcard that begins in the host, for as long as that could not have left it.
    pub(super) fn host_text(&self) -> &str {
        let starts_in_host =
            self.syntax == Syntax::Glob && matches!(self.subject, Subject::UrlFromLabel | Subject::UrlFromHost);
        let is_in_name = |c: char| starts_in_host && (c.is_ascii_alphanumeric() || c == '.' || c == '-');
        self.text.split(|c| !is_in_name(c)).next().unwrap_or_default()
    }

    pub(super) fn into_owned(self) -> Record<'static> {
        let written = match self.written {
            Written::AsAdblock => Written::AsAdblock,
            Written::AsUrl => Written::AsUrl,
            Written::AsText => Written::AsText,
            Written::Otherwise(text) => Written::Otherwise(text.into_owned().into()),
        };
        let conditions = self.conditions.map(Conditions::into_owned);
        Record { text: self.text.into_owned().into(), written, conditions, ..self }
    }
}

const DEFAULT_PORTS: [&str; 2] = [":80", ":443"];

pub(super) fn owned<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Record<'static>, D::Error> {
    Record::deserialize(deserializer).map(Record::into_owned)
}
