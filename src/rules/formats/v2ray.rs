//! `domain:ads.test`, `full:`, `keyword:` and `regexp:`, each perhaps with attributes such as `@ads` after it.

use super::plain;
use crate::canonical::Host;
use crate::rules::{Pattern, Reach, Rule, Skip, Subject};

const PREFIXES: [&str; 6] = ["domain", "full", "keyword", "regexp", "include", "geosite"];

fn split(line: &str) -> Option<(&'static str, &str)> {
    let entry = line.split(char::is_whitespace).next()?;
    let has_attributes = line[entry.len()..].trim_start().starts_with('@');
    match entry.split(":@").next()?.split_once(':') {
        Some((prefix, value)) if !value.is_empty() && value.parse::<u16>().is_err() => {
            Some((PREFIXES.into_iter().find(|known| known.eq_ignore_ascii_case(prefix))?, value))
        }
        None if has_attributes => Some(("domain", entry)),
        _ => None,
    }
}

pub fn is_entry(line: &str) -> bool {
    split(line).is_some()
}

pub fn parse(line: &str) -> Result<Rule<'_>, Skip> {
    match split(line).unwrap_or(("domain", plain::without_comment(line))) {
        ("domain", name) => Ok(Rule::host(Host::parse(name)?, Reach::Subtree)),
        ("full", name) => Ok(Rule::host(Host::parse(name)?, Reach::Exact)),
        ("keyword", word) => plain::keyword(word),
        ("regexp", source) => Pattern::regex(Subject::Host, source, source).map(Rule::pattern),
        _ => Err(Skip::Include),
    }
}
