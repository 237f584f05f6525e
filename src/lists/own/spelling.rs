//! From what someone typed to a rule, and from a rule to text that gives it back.

use anyhow::{Result, bail, ensure};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{OwnParser, Scope};
use crate::canonical::{UrlParts, canonical_resource};
use crate::config::Action;
use crate::rules::Rule;

const MAX_RULE_BYTES: usize = 16 << 10;
/// What some list format would take for a wildcard, a modifier, a comment or another column.
const LIST_SYNTAX: &AsciiSet =
    &CONTROLS.add(b' ').add(b'*').add(b'$').add(b'^').add(b'|').add(b',').add(b';').add(b'"').add(b'!');

/// The rule, and the text to store.
pub(super) fn read(typed: &str, action: Action) -> Result<(Rule<'static>, String)> {
    ensure!(
        typed.len() <= MAX_RULE_BYTES && !typed.contains(['\n', '\r', '\0']),
        "a rule must be one line, of at most 16 KiB"
    );
    let typed = typed.trim();
    let text = literal_url(typed).unwrap_or_else(|| typed.into());
    let rule = parse(&text, action)?;
    let text = of(&rule, action, &text);
    Ok((rule, text))
}

/// The canonical rule if that reads back the same; else the text that it came from.
pub(super) fn of(rule: &Rule, action: Action, source: &str) -> String {
    let canonical = rule.to_string();
    if parse(&canonical, action).is_ok_and(|read_back| read_back == *rule) { canonical } else { source.into() }
}

fn parse(text: &str, action: Action) -> Result<Rule<'static>> {
    let mut line = OwnParser::new(action)?.line(text)?;
    match (line.rules.pop(), line.skipped.first()) {
        (Some(rule), None) if line.rules.is_empty() && line.scope == Scope::default() => Ok(rule),
        (None, Some(reason)) => bail!("\"{}\" cannot be a rule: {reason}", text.escape_debug()),
        _ => bail!("\"{}\" is not one rule", text.escape_debug()),
    }
}

/// A whole URL with no userinfo, and with nothing in it that could be read as list syntax.
/// Only a star at the end of a plain path stays a wildcard.
fn literal_url(typed: &str) -> Option<String> {
    let parts = UrlParts::parse(typed).ok()?;
    let scheme = parts.scheme?.as_str();
    let port = parts.port.map_or(String::new(), |port| format!(":{port}"));
    let resource = parts.resource();
    let is_plain = |path: &&str| canonical_resource(path) == *path && !path.contains(['$', '^', '|']);
    let escaped = match resource.strip_suffix('*').filter(is_plain) {
        Some(_) => resource.into(),
        None => utf8_percent_encode(resource, LIST_SYNTAX).to_string(),
    };
    let fragment = if parts.has_fragment() && canonical_resource(resource) == "/" { "#fragment" } else { "" };
    Some(format!("{scheme}://{}{port}{escaped}{fragment}", parts.host))
}
