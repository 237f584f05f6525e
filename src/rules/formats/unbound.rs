//! `local-zone: "one.test." always_nxdomain`, `local-data: "one.test. A 0.0.0.0"`

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_128;

use super::{dns_name, is_sinkhole, parse_address};
use crate::rules::{Effect, Reach, Rule, Skip};

#[derive(Default)]
pub struct Unbound {
    /// The `redirect` zones whose data, which says what they mean, is still to come.
    redirected: HashSet<NameHash>,
    /// What the data so far does, for a zone that may still come.
    answered: HashMap<NameHash, Effect>,
}

type NameHash = [u8; 16];

fn hash(name: &str) -> NameHash {
    xxh3_128(name.trim_end_matches('.').to_ascii_lowercase().as_bytes()).to_ne_bytes()
}

pub fn is_entry(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, value)| match &*key.to_ascii_lowercase() {
        "local-zone" | "local-data" => true,
        "server" => value.is_empty(),
        _ => false,
    })
}

impl Unbound {
    pub fn parse<'a>(&mut self, line: &'a str) -> Result<Rule<'a>, Skip> {
        let (key, value) = line.split('#').next().unwrap_or(line).split_once(':').ok_or(Skip::Malformed)?;
        let words: Vec<_> = value.split([' ', '\t', '"', '\'']).filter(|word| !word.is_empty()).collect();
        match (&*key.to_ascii_lowercase(), &words[..]) {
            ("server", []) => Err(Skip::Boilerplate),
            ("local-zone", [name, kind]) => self.zone(name, &kind.to_ascii_lowercase()),
            ("local-data", [name, .., answer]) => {
                let address = parse_address(answer).filter(|_| *answer != "0").ok_or(Skip::NotABlock)?;
                let effect = if is_sinkhole(address) { Effect::Plain } else { Effect::Carve };
                let is_zone = self.redirected.remove(&hash(name));
                if !is_zone {
                    self.answered.insert(hash(name), effect);
                }
                Ok(dns_name(name, if is_zone { Reach::Subtree } else { Reach::Exact })?.with_effect(effect))
            }
            _ => Err(Skip::NotABlock),
        }
    }

    fn zone<'a>(&mut self, name: &'a str, kind: &str) -> Result<Rule<'a>, Skip> {
        match kind {
            "always_null" | "always_nxdomain" | "always_refuse" | "always_deny" | "always_nodata" | "refuse"
            | "deny" | "inform_deny" | "static" => dns_name(name, Reach::Subtree),
            "transparent" | "always_transparent" | "typetransparent" | "inform" => {
                Ok(dns_name(name, Reach::Subtree)?.with_effect(Effect::Carve))
            }
            "redirect" | "inform_redirect" => {
                if let Some(effect) = self.answered.remove(&hash(name)) {
                    return Ok(dns_name(name, Reach::Subtree)?.with_effect(effect));
                }
                self.redirected.insert(hash(name));
                Err(Skip::Boilerplate)
            }
            _ => Err(Skip::NotABlock),
        }
    }
}
