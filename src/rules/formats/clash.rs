//! Rules for Clash, Surge, Shadowrocket and Quantumult X: `DOMAIN-SUFFIX,ads.test,REJECT`

use std::collections::BTreeMap;

use ipnet::IpNet;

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

/// What the groups that people send ads to have in their names, in lower case.
const REJECTING: [&str; 5] = ["reject", "advertis", "adblock", "广告", "拦截"];
/// More than this many ranges with another policy are not compared with each later one.
const MAX_COMPARED_RANGES: usize = 1000;

/// The first row to match wins. So a row with the other kind of policy is kept until a later row may overlap it,
/// and then becomes an exception.
pub struct Clash {
    allows: bool,
    /// In the rest of a whole config, names and addresses are settings.
    is_in_settings: bool,
    /// A `MATCH` or `FINAL` row has taken everything.
    has_ended: bool,
    /// Falls as the file goes on, so that an exception lifts only later rows. It is odd after a row with another policy.
    section: u16,
    /// By [`backwards`] name.
    waiting_names: BTreeMap<(String, Reach), Rule<'static>>,
    waiting_ranges: Vec<(IpNet, Rule<'static>)>,
    waiting_patterns: Vec<Rule<'static>>,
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
        Self {
            allows,
            is_in_settings: false,
            has_ended: false,
            section: u16::MAX - 1,
            waiting_names: BTreeMap::new(),
            waiting_ranges: Vec::new(),
            waiting_patterns: Vec::new(),
        }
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
        let kind = kind.to_ascii_uppercase();
        self.has_ended |= matches!(&*kind, "MATCH" | "FINAL");
        match typed_rule(&kind, value) {
            Ok(_) if self.has_ended => emit(Err(Skip::Overruled)),
            Ok(rule) if policy.is_none_or(|policy| self.takes(policy)) => self.take(rule, emit),
            Ok(rule) => {
                self.put_by(rule.into_owned());
                emit(Err(Skip::OtherPolicy));
            }
            Err(reason) => emit(Err(reason)),
        }
    }

    /// A group of the user's own may do anything, so it grants nothing.
    fn takes(&self, policy: &str) -> bool {
        let policy = policy.to_lowercase();
        if self.allows {
            matches!(&*policy, "direct" | "proxy")
        } else {
            REJECTING.iter().any(|word| policy.contains(word))
        }
    }

    fn put_by(&mut self, rule: Rule<'static>) {
        if self.section.is_multiple_of(2) {
            self.section = self.section.saturating_sub(1) | 1;
        }
        let exception = rule.with_effect(Effect::Section(self.section));
        match (&exception.matcher, range_of(&exception)) {
            (_, Some(range)) => self.waiting_ranges.push((range, exception)),
            (Matcher::Site(site), _) => {
                self.waiting_names.entry((backwards(&site.host), site.reach)).or_insert(exception);
            }
            _ => self.waiting_patterns.push(exception),
        }
    }

    fn take(&mut self, rule: Rule, emit: Emit) {
        self.section &= !1;
        let mut exceptions = std::mem::take(&mut self.waiting_patterns);
        match (&rule.matcher, range_of(&rule)) {
            (_, Some(own)) => {
                let are_many = self.waiting_ranges.len() > MAX_COMPARED_RANGES;
                let overlaps =
                    |(other, _): &mut (IpNet, Rule)| are_many || other.contains(&own) || own.contains(&*other);
                exceptions.extend(self.waiting_ranges.extract_if(.., overlaps).map(|(_, exception)| exception));
            }
            (Matcher::Site(site), _) => exceptions.extend(self.names_that_overlap(site)),
            _ => exceptions.extend(std::mem::take(&mut self.waiting_names).into_values()),
        }
        emit(Ok(rule.with_effect(Effect::Section(self.section))));
        for exception in exceptions {
            emit(Ok(exception));
        }
    }

    fn names_that_overlap(&mut self, site: &Site) -> Vec<Rule<'static>> {
        let own = backwards(&site.host);
        let parents = own.match_indices('.').map(|(dot, _)| (own[..=dot].to_owned(), Reach::Subtree));
        let from_own = self.waiting_names.range((own.clone(), Reach::Subtree)..).map(|(key, _)| key);
        let is_covered =
            |(name, _): &&(String, Reach)| *name == own || (site.reach != Reach::Exact && name.starts_with(&own));
        let keys: Vec<_> = parents.chain(from_own.take_while(is_covered).cloned()).collect();
        keys.iter().filter_map(|key| self.waiting_names.remove(key)).collect()
    }
}

fn range_of(rule: &Rule) -> Option<IpNet> {
    match &rule.matcher {
        Matcher::Range(range) => Some(*range),
        Matcher::Site(site) => site.host.address().map(IpNet::from),
        Matcher::Pattern(_) => None,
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
