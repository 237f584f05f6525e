//! Reads a segment's rules back, so that they can outlast the files that they came from.

use std::borrow::Cow;
use std::ops::ControlFlow;

use super::key::{self, PATHS_MARK, Reversed, Value};
use super::{Error, Segment};
use crate::canonical::Host;
use crate::rules::{Matcher, Rule};

impl Segment {
    /// Visits every rule, with its part.
    pub fn rules(&self, mut visit: impl FnMut(u16, Rule) -> ControlFlow<()>) -> Result<(), Error> {
        let ranges = self.ranges.all().map(|(range, tag)| (tag, Matcher::Range(range)));
        let patterns = self.patterns.all().map(|(pattern, tag)| (tag, Matcher::Pattern(Cow::Borrowed(pattern))));
        for (tag, matcher) in ranges.chain(patterns) {
            if visit(tag.part, tag.rule(matcher)).is_break() {
                return Ok(());
            }
        }
        self.sites_under(None, visit)
    }

    /// Visits the table's rules: all of them, or those on one host and its subdomains.
    pub(super) fn sites_under(
        &self,
        parent: Option<&Host>,
        mut visit: impl FnMut(u16, Rule) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut prefix = Reversed::new();
        if let Some(parent) = parent {
            key::reverse(parent, &mut prefix);
        }
        let scanned = self.table.scan(&prefix, |key, value| {
            if key.last() == Some(&PATHS_MARK) && !key.contains(&b'/') {
                return Ok(ControlFlow::Continue(()));
            }
            let (host, path, value) = self.decode(key, value).ok_or(Error::Damaged("a record is malformed"))?;
            if parent.is_some_and(|parent| !host.is_within(parent)) {
                return Ok(ControlFlow::Continue(()));
            }
            Ok(visit(value.tag.part, value.into_rule(host, path)))
        });
        scanned.inspect_err(|_| self.mark_damaged())
    }

    fn decode<'r>(&self, key: &'r [u8], value: &'r [u8]) -> Option<(Host<'static>, Option<&'r str>, Value<'r>)> {
        let key = str::from_utf8(key).ok()?;
        let (name, path) = key.split_at(key.find('/').unwrap_or(key.len()));
        let value = Value::decode(value).filter(|value| value.tag.part < self.parts)?;
        Some((key::unreverse(name)?, Some(path).filter(|path| !path.is_empty()), value))
    }
}
