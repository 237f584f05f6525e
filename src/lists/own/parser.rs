//! A line of an own-rules file: any rule, perhaps after `{ group = "exam", until = "2027-01-04T14:00:00Z" }`.

use std::fmt;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::Action;
use crate::rules::{Format, Options, Parser, Rule, Skip};

/// A group's name may hold a brace, but not many.
const MAX_BRACES: usize = 8;

/// Whom an own rule is for, and until when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    pub group: Option<String>,
    #[serde(with = "humantime_serde")]
    pub until: Option<SystemTime>,
}

/// The one reader of own rules, for the index and for editing.
pub(in crate::lists) struct OwnParser(Parser);

#[derive(Default)]
pub(in crate::lists) struct Line<'l> {
    pub scope: Scope,
    /// The line without its scope.
    pub text: &'l str,
    pub format: Option<Format>,
    pub rules: Vec<Rule<'static>>,
    pub skipped: Vec<Skip>,
}

impl OwnParser {
    pub fn new(action: Action) -> Result<Self> {
        let options = Options { format: Format::Mixed, allows: action == Action::Allow, ..Options::default() };
        Ok(Self(Parser::new("", true, options)?))
    }

    pub fn line<'l>(&mut self, line: &'l str) -> Result<Line<'l>> {
        // A scope with a slip in it must not leave its rule to hold for everyone.
        let Some((scope, text)) = split_scope(line.trim()) else {
            return Ok(Line { skipped: vec![Skip::Scope], ..Line::default() });
        };
        let mut parsed = Line { scope, text, ..Line::default() };
        parsed.format = self.0.line(text, &mut |outcome| match outcome {
            Ok(rule) => parsed.rules.push(rule.into_owned()),
            Err(reason) => parsed.skipped.push(reason),
        })?;
        Ok(parsed)
    }
}

fn split_scope(line: &str) -> Option<(Scope, &str)> {
    if !line.starts_with('{') {
        return Some((Scope::default(), line));
    }
    line.match_indices('}').take(MAX_BRACES).find_map(|(at, _)| {
        let (table, rest) = line.split_at(at + 1);
        Some((table.parse::<toml::Value>().ok()?.try_into().ok()?, rest.trim_start()))
    })
}

impl Scope {
    /// ` for group "exam"`, or nothing.
    pub fn audience(&self) -> String {
        self.group.as_ref().map_or(String::new(), |group| format!(" for group \"{group}\""))
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// A rule for one group is more particular than a passing one, and that more than one that outlasts it.
    pub fn is_more_particular_than(&self, other: &Self) -> bool {
        (self.group.is_some(), other.outlasts(self)) > (other.group.is_some(), false)
    }

    pub fn outlasts(&self, other: &Self) -> bool {
        other.until.is_some_and(|end| self.until.is_none_or(|own| own > end))
    }
}

/// What goes before a rule on its line.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.group.as_deref().map(|group| format!("group = {}", toml::Value::from(group)));
        let until = self.until.map(|time| format!("until = \"{}\"", humantime::format_rfc3339_millis(time)));
        let fields: Vec<_> = group.into_iter().chain(until).collect();
        if fields.is_empty() { Ok(()) } else { write!(f, "{{ {} }} ", fields.join(", ")) }
    }
}
