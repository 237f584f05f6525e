//! Reads a segment's rules back, so that they can outlast the files that they came from.

use std::ops::ControlFlow;

use super::key::{self, PATTERN_MARK, READING_MARK, Value};
use super::patterns::Patterns;
use super::{Error, Segment};
use crate::canonical::Host;
use crate::rules::Rule;

impl Segment {
    /// Visits every rule, with its part.
    pub fn rules(&self, mut visit: impl FnMut(u16, Rule) -> ControlFlow<()>) -> Result<(), Error> {
        let ranges = self.ranges.all().iter().map(|range| (range.tag.part, range.to_rule()));
        let residents = self.patterns.iter().flat_map(Patterns::residents);
        let patterns = residents.map(|(anchor, record)| (record.tag.part, record.to_rule(Host::parse(anchor).ok())));
        for (part, rule) in ranges.chain(patterns) {
            if visit(part, rule).is_break() {
                return Ok(());
            }
        }
        self.rules_under(None, visit)
    }

    /// Visits the table's rules: all of them, or those on one host and its subdomains.
    pub(super) fn rules_under(
        &self,
        parent: Option<&Host>,
        mut visit: impl FnMut(u16, Rule) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let prefix = parent.map(key::reversed).unwrap_or_default();
        let scanned = self.table.scan(&prefix, |key, value| {
            let (name, rest) = key::split(key);
            let host = str::from_utf8(name).ok().and_then(key::unreverse);
            if parent.is_some_and(|parent| !host.as_ref().is_some_and(|host| host.is_within(parent))) {
                return Ok(ControlFlow::Continue(()));
            }
            Ok(match decode(host, rest, value).ok_or(MALFORMED)? {
                Some((part, _)) if part >= self.parts => return Err(MALFORMED),
                Some((part, rule)) => visit(part, rule),
                None => ControlFlow::Continue(()),
            })
        });
        scanned.inspect_err(|_| self.mark_damaged())
    }
}

const MALFORMED: Error = Error::Damaged("a record is malformed");

/// A record's part and rule. The inner `None` is for a record that only points to rules.
fn decode(host: Option<Host<'static>>, after_host: &[u8], value: &[u8]) -> Option<Option<(u16, Rule<'static>)>> {
    Some(match after_host {
        [READING_MARK] => None,
        [PATTERN_MARK, ..] => Patterns::decode(value)?.map(|record| (record.tag.part, record.to_rule(host))),
        path => {
            let (value, path) = (Value::decode(value)?, str::from_utf8(path).ok()?);
            Some((value.tag.part, value.into_rule(host?, Some(path).filter(|path| !path.is_empty()))))
        }
    })
}
