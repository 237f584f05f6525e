//! What keeps an own rule from doing all that its author expects.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::precedence::{Ruling, Trials};
use super::profile::Profile;
use super::{Error, Policy, RequestContext};
use crate::config::Action;
use crate::index::Wait;
use crate::lists::Part;
use crate::lists::own::OwnRule;
use crate::rules::{FetchContext, Matcher, Methods};

/// How many allow rules under a blocked host are looked at, and how many remarks are made.
const MAX_CANDIDATES: usize = 50;
const MAX_REMARKS: usize = 4;

impl Policy {
    pub fn caveat(&self, own: &OwnRule) -> Result<Option<String>, Error> {
        if let Some(Err(unknown)) = own.scope.group.as_ref().map(|group| self.config.group(group)) {
            return Ok(Some(format!("it does nothing, since {unknown}")));
        }
        let is_in_scope = |profile: &&Profile| match &own.scope.group {
            Some(group) => profile.name.as_deref() == Some(group),
            None => own.action != Action::Allow || !profile.is_closed,
        };
        let profiles: Vec<_> = self.profiles.all.iter().filter(is_in_scope).collect();
        // Each remark, with whom it is true for.
        let mut remarks = BTreeMap::<String, Vec<String>>::new();
        for profile in &profiles {
            for remark in self.remarks(own, profile)? {
                let audience =
                    profile.name.as_ref().map_or("clients in no group".into(), |name| format!("group \"{name}\""));
                remarks.entry(remark).or_default().push(audience);
            }
        }
        let sentences = remarks.into_iter().take(MAX_REMARKS).map(|(remark, audiences)| {
            if audiences.len() == profiles.len() {
                remark
            } else {
                format!("for {}, {remark}", audiences.join(" and "))
            }
        });
        Ok(Some(sentences.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()))
    }

    fn remarks(&self, own: &OwnRule, profile: &Profile) -> Result<Vec<String>, Error> {
        let method = own.rule.methods().names().next().map_or(Methods::GET, Methods::of_request);
        let fetch = FetchContext::of_method(method);
        let mut context = RequestContext::new(Ipv4Addr::LOCALHOST.into(), profile, Wait::Allowed).with_fetch(&fetch);
        let Some(example) = own.rule.example() else { return Ok(Vec::new()) };
        let is_site = matches!(own.rule.matcher, Matcher::Site(_));
        if own.action == Action::Allow
            && is_site
            && self.serves(context.client)
            && let Err(reason) = self.guard(&context, &example, example.host.address())
        {
            return Ok(vec![format!("guard still blocks it: {reason}")]);
        }
        match (own.action, self.ruling(&mut context, &example, Trials::Ignored)?) {
            (Action::Allow, Ruling::ForceBlock(denial) | Ruling::Block(denial)) if is_site => {
                return Ok(vec![format!("{} still blocks it: {}", denial.list(), denial.rule)]);
            }
            (Action::Block, Ruling::Allow(listing)) => {
                return Ok(vec![format!("{} still lets it through: {}", listing.list, listing.rule)]);
            }
            _ => {}
        }
        let mut remarks = Vec::new();
        if own.rule.needs_request() && !self.inspects(&context, &example)? {
            let what = if own.rule.needs_path() { "a path" } else { "a condition" };
            remarks.push(format!("it has {what}, so it holds on HTTPS only with inspection"));
        }
        if own.action == Action::Block && is_site {
            let is_grant = |part: &Part| self.config.lists[part.list].action == Action::Allow;
            for allow in self.compiled.rules_under(&example.host, is_grant, MAX_CANDIDATES)? {
                if allow.rule.is_within(&own.rule) == Some(true)
                    && let Some(spared) = allow.rule.example()
                    && let Ruling::Allow(listing) = self.ruling(&mut context, &spared, Trials::Ignored)?
                {
                    remarks.push(format!("{} still lets {} through", listing.list, listing.rule));
                }
            }
        }
        remarks.sort();
        remarks.dedup();
        Ok(remarks)
    }
}
