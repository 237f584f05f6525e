//! Rules for Clash, Surge, Shadowrocket and Quantumult X: `DOMAIN-SUFFIX,ads.test,REJECT`

use std::collections::BTreeMap;

use super::plain;
use crate::canonical::Host;
use crate::rules::{Effect, Emit, Matcher, Pattern, Reach, Rule, Site, Skip, Subject};

const TYPES: [&str; 13] = [
    "DOMAIN",
    "HOST",
    "DOMAIN-SUFFIX",
    "HOST-SUFFIX",
    "DOMAIN-KEYWORD",
    "HOST-KEYWORD",
    "DOMAIN-WILDCARD",
    "HOST-WILDCARD",
    "DOMAIN-REGEX",
    "URL-REGEX",
    "IP-CIDR",
    "IP-CIDR6",
    "IP6-CIDR",
];
/// These may stand where a policy would.
const FLAGS: [&str; 3] = ["no-resolve", "extended-matching", "pre-matching"];

#[derive(Default)]
pub struct Clash {
    allows: bool,
    /// In the rest of a whole config, names and addresses are settings.
    is_in_settings: bool,
    /// The names of the rows with the other kind of policy, by their text from the end. The first row to match wins.
    earlier: BTreeMap<String, Site<'static>>,
}

/// Only a rule's type in capitals sets such a row apart from a table's, unless the type has a hyphen.
pub fn is_entry(line: &str) -> bool {
    let Some((kind, _)) = unlisted(line).split_once(',') else { return false };
    TYPES.iter().any(|known| *known == kind.trim() || (known.contains('-') && known.eq_ignore_ascii_case(kind.trim())))
}

/// Whether the line opens the part of a file that holds the rules.
pub fn is_rules_heading(line: &str) -> bool {
    ["payload:", "rules:", "[rule]", "[filter_local]"].iter().any(|heading| heading.eq_ignore_ascii_case(line))
}

/// A line without what YAML puts around an item.
fn unlisted(line: &str) -> &str {
    line.strip_prefix("- ").unwrap_or(line).trim().trim_matches(['\'', '"'])
}

impl Clash {
    pub fn new(allows: bool) -> Self {
        Self { allows, ..Self::default() }
    }

    pub fn parse(&mut self, line: &str, emit: Emit) {
        let line = plain::without_comment(line.split(" //").next().unwrap_or(line));
        if line.ends_with(':') || line.contains(": ") || (line.starts_with('[') && line.ends_with(']')) {
            self.is_in_settings = !is_rules_heading(line);
            return emit(Err(Skip::Boilerplate));
        }
        if self.is_in_settings && !is_entry(line) {
            return emit(Err(Skip::NotABlock));
        }
        let mut fields = unlisted(line).split(',').map(str::trim);
        let (Some(kind), Some(value)) = (fields.next(), fields.next()) else { return emit(bare_item(unlisted(line))) };
        let policy = fields.find(|field| !field.is_empty() && !FLAGS.contains(field));
        let rejects = |policy: &str| policy.to_ascii_lowercase().starts_with("reject");
        match typed_rule(&kind.to_ascii_uppercase(), value) {
            Ok(rule) if policy.is_none_or(|policy| rejects(policy) != self.allows) => self.take(rule, emit),
            Ok(rule) => {
                if let Matcher::Site(site) = rule.into_owned().matcher {
                    self.earlier.insert(backwards(&site.host), site);
                }
                emit(Err(Skip::Contrary));
            }
            Err(reason) => emit(Err(reason)),
        }
    }

    /// Emits a rule, with exceptions for the names that earlier rows have sent elsewhere.
    fn take(&mut self, rule: Rule, emit: Emit) {
        let spared: Vec<String> = match &rule.matcher {
            Matcher::Site(site) if self.is_overruled(site) => return emit(Err(Skip::Overruled)),
            Matcher::Site(site) if site.reach == Reach::Subtree => {
                let own = backwards(&site.host);
                let under = self.earlier.range(own.clone()..).take_while(|(key, _)| key.starts_with(&own));
                under.map(|(key, _)| key.clone()).collect()
            }
            Matcher::Pattern(pattern) if !pattern.needs_path() => {
                let word = crate::rules::glob::longest_literal(&pattern.text);
                let holding = self.earlier.iter().filter(|(_, site)| site.host.as_str().contains(word));
                holding.map(|(key, _)| key.clone()).collect()
            }
            _ => Vec::new(),
        };
        // An allow list has no exceptions, and must not grant what the file refuses.
        if self.allows && !spared.is_empty() {
            return emit(Err(Skip::Overruled));
        }
        emit(Ok(rule));
        for site in spared.iter().filter_map(|key| self.earlier.get(key)) {
            emit(Ok(Rule::new(Matcher::Site(site.clone())).with_effect(Effect::Carve)));
        }
    }

    fn is_overruled(&self, site: &Site) -> bool {
        let own = backwards(&site.host);
        let mut parents = own.match_indices('.').filter_map(|(dot, _)| self.earlier.get(&own[..=dot]));
        parents.any(|earlier| {
            earlier.reach == Reach::Subtree || (&earlier.host, earlier.reach) == (&site.host, site.reach)
        })
    }
}

/// `tset.sda.` for `ads.test`, so that each parent is a prefix.
fn backwards(host: &Host) -> String {
    host.as_str().chars().rev().chain(['.']).collect()
}

fn typed_rule<'a>(kind: &str, value: &'a str) -> Result<Rule<'a>, Skip> {
    match kind.replace("HOST", "DOMAIN").as_str() {
        "DOMAIN" => Ok(Rule::host(Host::parse(value)?, Reach::Exact)),
        "DOMAIN-SUFFIX" => Ok(Rule::host(Host::parse(value)?, Reach::Subtree)),
        "DOMAIN-KEYWORD" => plain::keyword(value),
        "DOMAIN-WILDCARD" => plain::host_glob(value),
        "DOMAIN-REGEX" => Pattern::regex(Subject::Host, value, value).map(Rule::pattern),
        "URL-REGEX" => Pattern::regex(Subject::Url, value, value).map(Rule::pattern),
        "IP-CIDR" | "IP-CIDR6" | "IP6-CIDR" => address_range(value).ok_or(Skip::Malformed),
        _ => Err(Skip::Trigger),
    }
}

fn address_range(text: &str) -> Option<Rule<'static>> {
    text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(Into::into)).ok().map(Rule::range)
}

/// An item of a rule provider's `payload`.
fn bare_item(item: &str) -> Result<Rule<'_>, Skip> {
    if let Some(range) = address_range(item) {
        Ok(range)
    } else if let Some(name) = item.strip_prefix("+.") {
        Ok(Rule::host(Host::parse(name)?, Reach::Subtree))
    } else if let Some(name) = item.strip_prefix('.') {
        Ok(Rule::host(Host::parse(name)?, Reach::Below))
    } else if item.contains('*') {
        plain::host_glob(item)
    } else {
        Ok(Rule::host(Host::parse(item)?, Reach::Exact))
    }
}
