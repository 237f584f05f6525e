use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::key::Tag;
use super::nested::Nesting;
use crate::rules::{Conditions, Matcher, Methods, Rule};

#[derive(Serialize, Deserialize)]
pub struct RangeRule {
    pub range: IpNet,
    pub tag: Tag,
    /// The only condition that a range can have.
    pub methods: Methods,
}

impl RangeRule {
    pub fn to_rule(&self) -> Rule<'static> {
        let conditions = Conditions { methods: self.methods, ..Conditions::default() };
        self.tag.rule(Matcher::Range(self.range), (self.methods != Methods::ALL).then_some(conditions))
    }
}

/// Address ranges, which stay in memory. Single addresses are on disk with the names.
pub struct Ranges {
    sorted: Vec<RangeRule>,
    nesting: Nesting,
}

impl Ranges {
    pub fn new(mut rules: Vec<RangeRule>) -> Self {
        rules.sort_by_key(|rule| (rule.range.network(), rule.range.prefix_len()));
        Self { nesting: Nesting::of(&rules, |outer, inner| outer.range.contains(&inner.range)), sorted: rules }
    }

    pub fn all(&self) -> &[RangeRule] {
        &self.sorted
    }

    pub fn containing(&self, address: IpAddr) -> impl Iterator<Item = &RangeRule> {
        let starting_before = self.sorted.partition_point(|rule| rule.range.addr() <= address);
        let nearby = self.nesting.candidates(starting_before).map(|at| &self.sorted[at]);
        nearby.filter(move |rule| rule.range.contains(&address))
    }
}
