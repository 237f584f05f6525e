//! Answers "why?": the same decision, with every rule that had a say and where it is written.

use serde::Serialize;

use super::{Client, Decision, Pass, Policy};
use crate::canonical::{Readings, Scheme, Target};
use crate::config::Action;
use crate::index::{Error, Match, Wait};
use crate::lists::{Place, locate};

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
    /// What keeps a rule that was just added from doing what its author expects.
    pub fn caveat(&self, action: Action, rule: &str) -> Option<String> {
        let mut target = Target::parse(rule.trim_start_matches(['=', '.'])).ok()?;
        let mut inquiry = self.inquire(&Client::new([127, 0, 0, 1].into(), None), Wait::Allowed);
        match (action, self.decide(&mut inquiry, &target).ok()?) {
            (Action::Allow, Decision::Deny(denial)) => {
                Some(format!("{} still blocks it: {}", denial.list(), denial.rule))
            }
            (Action::Block, Decision::Pass(Pass { allowed_by: Some(list), .. })) => {
                Some(format!("{list} still lets it through"))
            }
            _ => {
                target.scheme = Scheme::Https;
                let is_hidden = target.resource.is_some() && !self.inspects(&inquiry, &target).ok()?;
                is_hidden.then(|| "it has a path, so it holds on HTTPS only with inspection".into())
            }
        }
    }

    /// Rescans the lists that match, so this is for people and not for traffic.
    pub fn explain(&self, client: &Client, target: &Target) -> Result<Explanation, Error> {
        let mut inquiry = self.inquire(client, Wait::Allowed);
        let seen = self.as_seen(&inquiry, target.clone())?;
        let decision = self.decide(&mut inquiry, &seen)?;
        let counts = inquiry.counts;
        let (verdict, denial) = match decision {
            Decision::Deny(denial) => ("block", Some(denial)),
            Decision::Pass(pass) => ("allow", pass.waived),
        };
        let visible = self.search(&mut inquiry, &seen)?;
        let mut hidden = self.search(&mut inquiry, target)?;
        hidden.retain(|found| !visible.contains(found));
        let is_guarded = denial.as_ref().is_some_and(|denial| denial.by == super::Decider::Guard);
        let winner = self.winner(&inquiry, &visible).filter(|_| !is_guarded);

        let mut all: Vec<&Match> = visible.iter().chain(&hidden).collect();
        all.sort_by_key(|found| self.list_of(found));
        let mut matches = Vec::new();
        for same_list in all.chunk_by(|a, b| self.list_of(a) == self.list_of(b)) {
            let list = &self.config.lists[self.list_of(same_list[0])];
            let rules: Vec<_> = same_list.iter().map(|found| &found.rule).collect();
            let mut places = locate(list, &self.config, &rules).unwrap_or_default().into_iter();
            for &found in same_list {
                let won = winner == Some(found);
                let outcome = match self.lifter(found, &visible) {
                    _ if won => "decides".into(),
                    _ if hidden.contains(found) => {
                        "not applied: the path of an HTTPS request is hidden without inspection".into()
                    }
                    _ if !inquiry.profile.lists[self.list_of(found)] => "not one of this client's lists".into(),
                    _ if !self.applies(&inquiry, found) => "outside its list's hours".into(),
                    Some(lifter) => format!("lifted by {}", lifter.rule),
                    None if found.rule.withdraws || found.rule.effect.is_exception() => {
                        "lifts rules of its own list".into()
                    }
                    None => "outranked".into(),
                };
                let considered = Considered {
                    list: self.compiled.parts[found.part].name.to_string(),
                    action: list.action.as_str(),
                    rule: found.rule.to_string(),
                    won,
                    outcome,
                    applies_to_https: !found.rule.needs_path() || (seen.resource.is_none() && visible.contains(found)),
                    places: places.next().unwrap_or_default(),
                };
                if !matches
                    .iter()
                    .any(|other: &Considered| (&other.list, &other.rule) == (&considered.list, &considered.rule))
                {
                    matches.push(considered);
                }
            }
        }
        Ok(Explanation {
            canonical: target.to_string(),
            host: target.host.to_string(),
            second_reading: target.resource.as_deref().and_then(|resource| Readings::of(resource).once_decoded),
            verdict,
            list: denial.as_ref().map(|denial| denial.list().into()),
            rule: denial.map(|denial| denial.rule),
            group: inquiry.group().map(|group| group.to_string()),
            user: client.user.as_deref().map(String::from),
            judged_by_host: target.scheme == Scheme::Https && seen.resource.is_none(),
            filter: FilterAnswer {
                negatives: counts.negatives,
                maybes: counts.maybes,
                false_positives: counts.false_positives,
            },
            matches,
        })
    }
}
