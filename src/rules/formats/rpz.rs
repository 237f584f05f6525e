//! DNS response policy zones: `one.test CNAME .`

use ipnet::IpNet;

use super::{dns_name, is_sinkhole, parse_address};
use crate::rules::{Effect, Reach, Rule, Skip};

#[derive(Default)]
pub struct Rpz {
    /// The zone's own name, with a dot at each end.
    origin: String,
    /// What a later `$ORIGIN` inside the zone adds to relative names.
    branch: String,
    /// The latest owner name, which an indented record reuses.
    owner: String,
    inside_parentheses: bool,
    allows: bool,
}

pub fn is_entry(line: &str) -> bool {
    let mut words = line.split_whitespace().take(4);
    let is_one_of = |word: &str, names: [&str; 2]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    words.next().is_some_and(|first| is_one_of(first, ["$TTL", "$ORIGIN"]))
        || (!line.contains('#') && words.any(|word| is_one_of(word, ["CNAME", "SOA"])))
}

impl Rpz {
    pub fn new(allows: bool) -> Self {
        Self { allows, ..Self::default() }
    }

    pub fn parse(&mut self, line: &str, is_indented: bool) -> Result<Rule<'_>, Skip> {
        let record = line.split(';').next().unwrap_or(line).to_ascii_lowercase();
        let is_continuation = self.inside_parentheses;
        self.inside_parentheses = (is_continuation || record.contains('(')) && !record.contains(')');
        if is_continuation {
            return Err(Skip::Boilerplate);
        }
        let is_preamble =
            |word: &&str| *word == "in" || (word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains('.'));
        let mut words = record.split_whitespace().peekable();
        // A pasted zone may be indented throughout, so a dotted word is an owner wherever it stands.
        if let Some(owner) = words.next_if(|word| !is_indented || word.contains(['.', '@', '$'])) {
            let is_relative = !owner.ends_with('.') && !owner.starts_with('$') && !self.branch.is_empty();
            self.owner = if is_relative {
                format!("{owner}.{}", self.branch).trim_start_matches("@.").into()
            } else {
                owner.into()
            };
        }
        let mut words = words.skip_while(is_preamble);
        let (kind, answer) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let effect = match (&*self.owner, kind, answer) {
            ("$origin", origin, _) if self.origin.len() > 2 && origin.ends_with(&self.origin) => {
                origin[..origin.len() - self.origin.len()].clone_into(&mut self.branch);
                return Err(Skip::Boilerplate);
            }
            ("$origin", origin, _) | (origin, "soa", _) if origin.ends_with('.') => {
                (self.origin, self.branch) = (format!(".{origin}"), String::new());
                return Err(Skip::Boilerplate);
            }
            ("$ttl" | "$origin" | "@", ..) | (_, "soa" | "ns", _) => return Err(Skip::Boilerplate),
            (_, "cname", "." | "*." | "rpz-drop.") => Effect::Plain,
            (_, "cname", "rpz-passthru.") => Effect::Carve,
            (_, "a" | "aaaa", address) if parse_address(address).is_some_and(is_sinkhole) => Effect::Plain,
            (_, "a" | "aaaa", _) if !self.allows => Effect::Carve,
            (_, "a" | "aaaa" | "cname", _) => return Err(Skip::Redirect),
            (_, _, "") => return Err(Skip::Malformed),
            _ => return Err(Skip::NotABlock),
        };
        let name = self.owner.strip_suffix(&self.origin).unwrap_or(&self.owner);
        let rule = match name.rsplit_once('.') {
            Some((reversed, "rpz-ip")) => Rule::range(reversed_range(reversed).ok_or(Skip::Malformed)?),
            Some((_, "rpz-nsdname" | "rpz-nsip" | "rpz-client-ip")) => return Err(Skip::Trigger),
            _ => dns_name(name, Reach::Exact)?,
        };
        Ok(rule.with_effect(effect))
    }
}

/// `24.0.2.0.192` or `32.zz.db8.2001`
fn reversed_range(text: &str) -> Option<IpNet> {
    let (length, address) = text.split_once('.')?;
    let parts: Vec<_> = address.rsplit('.').collect();
    let as_v6 = || parts.join(":").replace(":zz:", "::").replace("zz", ":");
    format!("{}/{length}", parts.join(".")).parse().or_else(|_| format!("{}/{length}", as_v6()).parse()).ok()
}
