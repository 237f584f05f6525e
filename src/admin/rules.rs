//! Own rules in the API.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::NeedsConfirmation;
use crate::config::{Action, Config, Group};
use crate::lists::own::{self, OwnRule, Scope};
use crate::live::Live;
use crate::policy::PauseScope;

const MAX_LIFE: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleChange {
    pub action: Action,
    pub rule: String,
    pub group: Option<String>,
    /// How long until it expires.
    #[serde(default, rename = "for", with = "humantime_serde")]
    pub life: Option<Duration>,
    /// Adds it even if it looks like a slip.
    #[serde(default)]
    pub confirm: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RuleDetails {
    pub action: Action,
    /// As stored.
    pub rule: String,
    pub group: Option<String>,
    #[serde(with = "humantime_serde")]
    pub until: Option<SystemTime>,
    pub matches: String,
    /// What keeps it from deciding all that it matches.
    pub caveat: Option<String>,
}

impl RuleChange {
    /// Edits the files. A proxy has yet to load them.
    pub fn store(&self, config: &Config, adds: bool) -> Result<OwnRule> {
        let is_sensible = |life: Duration| (Duration::from_secs(1)..=MAX_LIFE).contains(&life);
        ensure!(self.life.is_none_or(is_sensible), "a rule that expires must last from 1s to 1 year");
        let scope = Scope { group: self.group.clone(), until: self.life.map(|life| SystemTime::now() + life) };
        let own = OwnRule::new(self.action, &self.rule, scope)?;
        match own.doubt() {
            _ if !adds => own.remove(config)?,
            Some(doubt) if !self.confirm => bail!(NeedsConfirmation(doubt)),
            _ => own.add(config)?,
        }
        Ok(own)
    }
}

impl RuleDetails {
    pub fn new(own: OwnRule, caveat: Option<String>) -> Self {
        let matches = own.meaning();
        let Scope { group, until } = own.scope;
        Self { action: own.action, rule: own.text, group, until, matches, caveat }
    }

    /// ` for group "exam" until 2027-01-04T14:00:00Z`, or as much of that as holds.
    pub fn limits(&self) -> String {
        let until = self.until.map(|time| format!(" until {}", humantime::format_rfc3339_seconds(time)));
        Scope { group: self.group.clone(), until: None }.audience() + &until.unwrap_or_default()
    }
}

pub(super) fn change(live: &Live, change: &RuleChange, adds: bool) -> Result<RuleDetails> {
    let config = live.snapshot().policy.config.clone();
    let own = change.store(&config, adds)?;
    live.load_own_rules().context("the change is saved, but not in force")?;
    let mut caveats = Vec::new();
    if adds {
        caveats.extend(live.snapshot().policy.caveat(&own).unwrap_or_default());
        if own.action == Action::Block {
            caveats.extend(block_caveats(live, &config, &own)?);
        }
        let is_general_allow = own.action == Action::Allow && own.scope.group.is_none();
        let closed = config.settings.groups.iter().filter(|group| is_general_allow && group.is_closed());
        caveats.extend(
            closed.map(|group| format!("group \"{}\" blocks by default, and needs a rule that names it", group.name)),
        );
    }
    let caveat = (!caveats.is_empty()).then(|| caveats.join("; "));
    let details = RuleDetails::new(own, caveat);
    let verb = if adds { "added" } else { "removed" };
    let log = &live.observer.messages.own_rules;
    log.info(format_args!("{verb} the own rule to {} {}{}", details.action.as_str(), details.rule, details.limits()));
    Ok(details)
}

/// Why a new block may not show at once, or may not end when it says.
fn block_caveats(live: &Live, config: &Config, own: &OwnRule) -> Result<Vec<String>> {
    let mut caveats = Vec::new();
    let is_in_scope = |name: Option<&String>| own.scope.group.is_none() || own.scope.group.as_ref() == name;
    let is_unenforced =
        |group: Option<&Group>| is_in_scope(group.map(|group| &group.name)) && !config.enforces_for(group);
    if config.audiences().any(is_unenforced) {
        caveats.push("where enforce = false, it is only logged".into());
    }
    for pause in live.pauses.current() {
        if !matches!(&pause.scope, PauseScope::Group(name) if !is_in_scope(Some(name))) {
            caveats.push(format!("blocking is paused for {}", pause.scope));
        }
    }
    let is_longer = |other: &OwnRule| {
        (other.action, &other.rule, &other.scope.group) == (own.action, &own.rule, &own.scope.group)
            && other.scope.outlasts(&own.scope)
    };
    if own::rules(config)?.iter().any(is_longer) {
        caveats.push("the same rule is already there for longer, and stays".into());
    }
    Ok(caveats)
}

/// `allow` and `block` have the rules for everyone. `details` has any with a group, an expiry or a caveat.
pub(super) fn list(live: &Live) -> Result<Value> {
    let policy = &live.snapshot().policy;
    let rules = own::rules(&policy.config)?;
    let for_everyone = |action| {
        let chosen = rules.iter().filter(|own| own.action == action && own.scope.group.is_none());
        chosen.map(|own| &own.text).collect::<Vec<_>>()
    };
    let mut answer = json!({ "allow": for_everyone(Action::Allow), "block": for_everyone(Action::Block) });
    let details: Vec<_> = (rules.into_iter())
        .map(|own| (policy.caveat(&own).unwrap_or_default(), own))
        .filter(|(caveat, own)| caveat.is_some() || own.scope != Scope::default())
        .map(|(caveat, own)| RuleDetails::new(own, caveat))
        .collect();
    if !details.is_empty() {
        answer["details"] = json!(details);
    }
    Ok(answer)
}
