//! Answers "why?": the same decision, with every rule that had a say and where it is written.

use std::time::SystemTime;

use serde::Serialize;

use super::precedence::Idle;
use super::{Client, Decision, Error, Policy, RequestContext};
use crate::canonical::{Readings, Scheme, Target};
use crate::index::{Match, Wait};
use crate::lists::{Place, locate};
use crate::rules::{FetchContext, Matcher};

#[derive(Serialize)]
pub struct Explanation {
    pub canonical: String,
    pub host: String,
    /// The path as most servers read it, where that differs.
    pub second_reading: Option<String>,
    pub verdict: &'static str,
    /// What blocks it or, in a pause or with `enforce = false`, what would.
    pub list: Option<String>,
    pub rule: Option<String>,
    pub group: Option<String>,
    pub user: Option<String>,
    /// The URL is https and is not inspected.
    pub judged_by_host: bool,
    pub filter: FilterAnswer,
    pub matches: Vec<Considered>,
}

#[derive(Serialize)]
pub struct FilterAnswer {
    pub negatives: u32,
    pub maybes: u32,
    pub false_positives: u32,
}

#[derive(Serialize)]
pub struct Considered {
    pub list: String,
    pub action: &'static str,
    pub rule: String,
    pub won: bool,
    pub outcome: String,
    /// Whether it holds on HTTPS without inspection.
    pub applies_to_https: bool,
    pub places: Vec<Place>,
}

impl Policy {
    /// Rescans the lists that match, so this is for people and not for traffic.
    pub fn explain(
        &self,
        client: &Client,
        time: Option<SystemTime>,
        fetch: &FetchContext,
        target: &Target,
    ) -> Result<Explanation, Error> {
        let mut context = self.context(client, Wait::Allowed).at(time).with_fetch(fetch);
        let (decision, is_path_seen) = self.decide_url(&mut context, target)?;
        let counts = context.counts;
        let host_only = target.host_only();
        let visible = self.search(&mut context, if is_path_seen { target } else { &host_only })?;
        let met = self.search(&mut context, target)?;
        let mut hidden = self.search_with(&mut context, target, None)?;
        // A rule for every URL on other pages has nothing to do with this one.
        let is_about_target =
            |found: &Match| !matches!(&found.rule.matcher, Matcher::Pattern(all) if &*all.text == "*");
        hidden.retain(|found| !visible.contains(found) && (met.contains(found) || is_about_target(found)));

        let mut all: Vec<&Match> = visible.iter().chain(&hidden).collect();
        all.sort_by_key(|found| found.part);
        let mut matches: Vec<Considered> = Vec::new();
        for same_list in all.chunk_by(|a, b| self.part_of(a).list == self.part_of(b).list) {
            let list = self.list_of(same_list[0]);
            let rules: Vec<_> = same_list.iter().map(|found| &found.rule).collect();
            let mut places = locate(list, &self.config, &rules).unwrap_or_default().into_iter();
            for &found in same_list {
                let is_hidden = hidden.contains(found);
                let idleness = self.describe_idleness(&context, found, &visible);
                let won = !is_hidden && idleness.is_none() && self.is_named_by(&decision, found);
                let outcome = match idleness {
                    _ if is_hidden && !met.contains(found) => {
                        "not applied: its conditions are not known to be met".into()
                    }
                    _ if is_hidden && found.rule.needs_path() => {
                        "not applied: the path of an HTTPS request is hidden without inspection".into()
                    }
                    _ if is_hidden => {
                        "not applied: the headers of an HTTPS request are hidden without inspection".into()
                    }
                    Some(idleness) => idleness,
                    None if won => "decides".into(),
                    None if !list.enforce => "not enforced".into(),
                    None => "outranked".into(),
                };
                let considered = Considered {
                    list: self.part_of(found).name.to_string(),
                    action: list.action.as_str(),
                    rule: found.rule.to_string(),
                    won,
                    outcome,
                    applies_to_https: !found.rule.needs_request() || (!is_path_seen && !is_hidden),
                    places: places.next().unwrap_or_default(),
                };
                if !matches.iter().any(|other| other.repeats(&considered)) {
                    matches.push(considered);
                }
            }
        }
        Ok(Explanation {
            canonical: target.to_string(),
            host: target.host.to_string(),
            second_reading: target.resource.as_deref().and_then(|resource| Readings::of(resource).once_decoded),
            verdict: if decision.is_denial() { "block" } else { "allow" },
            list: decision.objection().map(|denial| denial.list().into()),
            rule: decision.objection().map(|denial| denial.rule.clone()),
            group: context.group().map(|group| group.to_string()),
            user: client.user.as_deref().map(String::from),
            judged_by_host: target.scheme == Scheme::Https && !is_path_seen,
            filter: FilterAnswer {
                negatives: counts.negatives,
                maybes: counts.maybes,
                false_positives: counts.false_positives,
            },
            matches,
        })
    }

    /// Whether this is the rule that the decision gives as its reason.
    fn is_named_by(&self, decision: &Decision, found: &Match) -> bool {
        let reason = match (decision.objection(), decision) {
            (Some(denial), _) => Some((denial.list(), &denial.rule)),
            (None, Decision::Pass(pass)) => pass.allowed_by.as_ref().map(|listing| (&*listing.list, &listing.rule)),
            (None, Decision::Deny(_)) => None,
        };
        reason == Some((&self.part_of(found).name, &found.rule.to_string()))
    }

    fn describe_idleness(&self, context: &RequestContext, found: &Match, matches: &[Match]) -> Option<String> {
        Some(match (self.why_idle(context, found, matches)?, &self.part_of(found).scope.group) {
            (Idle::OtherClients, Some(group)) => format!("only for group \"{group}\""),
            (Idle::OtherClients, None) => "not one of this client's lists".into(),
            (Idle::OutsideHours, _) => "outside its list's hours".into(),
            (Idle::Expired, _) => "expired".into(),
            (Idle::OnlyLifts, _) => "lifts rules of its own list".into(),
            (Idle::LiftedBy(lifter), _) => format!("lifted by {}", lifter.rule),
        })
    }
}

impl Considered {
    fn repeats(&self, other: &Self) -> bool {
        (&self.list, &self.rule, &self.outcome) == (&other.list, &other.rule, &other.outcome)
    }
}
