//! What follows the `$` of an Adblock rule.

use super::{is_sinkhole, parse_address};
use crate::canonical::Host;
use crate::rules::conditions::HostSet;
use crate::rules::fetch::Party;
use crate::rules::{Conditions, Methods, ResourceTypes, Skip};

/// Besides the types of resource.
const KNOWN: [&str; 18] = [
    "all",
    "badfilter",
    "denyallow",
    "dnsrewrite",
    "domain",
    "from",
    "important",
    "match-case",
    "method",
    "popup",
    "reason",
    "redirect",
    "third-party",
    "first-party",
    "3p",
    "1p",
    "generichide",
    "csp",
];

#[derive(Default)]
pub struct Modifiers {
    pub is_important: bool,
    pub withdraws: bool,
    pub match_case: bool,
    pub conditions: Conditions<'static>,
    /// It has `$all`, or lists the types that it is for.
    pub names_types: bool,
}

pub fn starts_with_known(modifiers: &str) -> bool {
    let first = modifiers.trim_start_matches('~').split([',', '=']).next().unwrap_or_default();
    KNOWN.contains(&first) || ResourceTypes::named(first).is_some()
}

impl Modifiers {
    /// Leaving a modifier out would widen its rule, so one that cannot be honoured is an error.
    pub fn parse(text: &str, is_exception: bool) -> Result<Self, Skip> {
        let mut found = Self::default();
        let (mut types, mut negated_types) = (ResourceTypes::NONE, ResourceTypes::NONE);
        for modifier in split_outside_quotes(&text.to_ascii_lowercase()) {
            let (name, value) = modifier.split_once('=').unwrap_or((modifier, ""));
            let conditions = &mut found.conditions;
            match name {
                "important" => found.is_important = true,
                "badfilter" => found.withdraws = true,
                "match-case" => found.match_case = true,
                "third-party" | "3p" | "~first-party" | "~1p" => conditions.party = Some(Party::Third),
                "first-party" | "1p" | "~third-party" | "~3p" => conditions.party = Some(Party::First),
                "method" => conditions.methods = methods(value)?,
                "domain" | "from" => (conditions.pages, conditions.spared_pages) = hosts(value)?,
                "denyallow" => match hosts(value)? {
                    (spared, negated) if negated.is_empty() => conditions.spared_hosts = spared,
                    _ => return Err(Skip::Modifier),
                },
                "all" => {
                    found.names_types = true;
                    types = ResourceTypes::ALL;
                }
                // No request shows that it opens a pop-up, so only the rule's other types count.
                "popup" => found.names_types = true,
                "reason" | "~popup" => {}
                // These block, and say what to answer in the request's place. An exception only undoes that answer.
                "redirect" if !is_exception => {}
                "dnsrewrite" if !is_exception && leads_nowhere(value) => {}
                "dnsrewrite" if !is_exception => return Err(Skip::Redirect),
                _ => {
                    let named = ResourceTypes::named(modifier.trim_start_matches('~')).ok_or(Skip::Modifier)?;
                    if name.starts_with('~') {
                        negated_types = negated_types.with(named);
                    } else {
                        found.names_types = true;
                        types = types.with(named);
                    }
                }
            }
        }
        if !found.names_types {
            types = if negated_types == ResourceTypes::NONE { ResourceTypes::ALL } else { ResourceTypes::SUBRESOURCES };
        }
        found.conditions.types = types.without(negated_types);
        if found.conditions.types == ResourceTypes::NONE { Err(Skip::Modifier) } else { Ok(found) }
    }
}

fn split_outside_quotes(text: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let is_separator = move |c: char| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    text.split(is_separator).map(str::trim).filter(|modifier| !modifier.is_empty())
}

/// `get|head`, or `~get|~head`.
fn methods(value: &str) -> Result<Methods, Skip> {
    let (mut named, mut negated) = (Methods::NONE, Methods::NONE);
    for name in value.split('|') {
        let set = if name.starts_with('~') { &mut negated } else { &mut named };
        *set = set.with(Methods::named(name.trim_start_matches('~')).ok_or(Skip::Modifier)?);
    }
    Ok(if named == Methods::NONE { Methods::ALL } else { named }.without(negated))
}

/// The plain names of `a.test|shop.*|~b.a.test`, and the negated ones.
fn hosts(value: &str) -> Result<(HostSet<'static>, HostSet<'static>), Skip> {
    let (mut named, mut negated) = (Vec::new(), Vec::new());
    for entry in value.split('|').map(str::trim).filter(|entry| !entry.is_empty()) {
        let name = entry.trim_start_matches('~');
        let (stem, end) = name.strip_suffix(".*").map_or((name, ""), |stem| (stem, ".*"));
        let host = Host::parse(stem).map_err(|_| Skip::Modifier)?;
        let set = if entry.starts_with('~') { &mut negated } else { &mut named };
        set.push(format!("{host}{end}"));
    }
    if named.is_empty() && negated.is_empty() {
        return Err(Skip::Modifier);
    }
    Ok((HostSet::new(named), HostSet::new(negated)))
}

/// `NXDOMAIN`, `0.0.0.0` or `NOERROR;A;0.0.0.0`
fn leads_nowhere(rewrite: &str) -> bool {
    let answer = rewrite.rsplit(';').next().unwrap_or(rewrite);
    match rewrite.split(';').next() {
        Some("nxdomain" | "refused" | "servfail") => true,
        Some("noerror") if matches!(answer, "" | "noerror") => true,
        _ => answer == "ad-block.dns.adguard.com" || parse_address(answer).is_some_and(is_sinkhole),
    }
}
