//! The rules that `bloomgate allow`, `bloomgate block` and the dashboard add: plain list files.

mod file;
mod meaning;
mod parser;
mod spelling;

use std::time::SystemTime;

use anyhow::{Result, ensure};
use file::OwnFile;
pub(super) use parser::OwnParser;
pub use parser::Scope;

use crate::config::{Action, Config};
use crate::os::files::lock_beside;
use crate::rules::Rule;

#[derive(Clone, Debug)]
pub struct OwnRule {
    pub action: Action,
    pub scope: Scope,
    pub rule: Rule<'static>,
    /// As it is stored and shown.
    pub text: String,
    typed: String,
}

impl OwnRule {
    /// Reads what someone typed.
    pub fn new(action: Action, typed: &str, scope: Scope) -> Result<Self> {
        ensure!(action != Action::ForceBlock, "an own rule can only allow or block");
        let (rule, text) = spelling::read(typed, action)?;
        Ok(Self { action, scope, rule, text, typed: typed.trim().into() })
    }

    /// Stores it in place of the same rule for the same clients. A rule that contradicts it goes too,
    /// unless that one lasts longer: then it holds again afterwards. A block is never cut short.
    pub fn add(&self, config: &Config) -> Result<()> {
        ensure!(!self.rule.effect.is_exception(), "{} is an exception; use `bloomgate allow`", self.text);
        if let Some(group) = &self.scope.group {
            config.group(group)?;
        }
        let _lock = lock_beside(&config.own_rules_file(self.action))?;
        let opposite = if self.action == Action::Allow { Action::Block } else { Action::Allow };
        let mut other_file = OwnFile::read(config, opposite)?;
        let mut file = OwnFile::read(config, self.action)?;
        let is_longer_block = |scope: &Scope| self.action == Action::Block && scope.outlasts(&self.scope);
        file.remove(|scope, rule| scope.group == self.scope.group && *rule == self.rule && !is_longer_block(scope));
        file.push(&self.scope, &self.text);
        file.write()?;

        let Ok((contradiction, _)) = spelling::read(&self.typed, opposite) else { return Ok(()) };
        if other_file.remove(|scope, rule| {
            scope.group == self.scope.group && *rule == contradiction && !scope.outlasts(&self.scope)
        }) {
            other_file.write()?;
        }
        Ok(())
    }

    pub fn remove(&self, config: &Config) -> Result<()> {
        let path = config.own_rules_file(self.action);
        let _lock = lock_beside(&path)?;
        let mut file = OwnFile::read(config, self.action)?;
        let was_there = file.remove(|scope, rule| scope.group == self.scope.group && *rule == self.rule);
        let hint = match file.rules().find(|other| other.rule == self.rule).map(|other| other.scope.group) {
            Some(Some(group)) => format!("; it has one for group \"{group}\""),
            Some(None) => "; it has one for everyone".into(),
            None => String::new(),
        };
        ensure!(was_there, "{} has no rule {}{}{hint}", path.display(), self.text, self.scope.audience());
        file.write()
    }
}

/// The rules of both files that have not expired.
pub fn rules(config: &Config) -> Result<Vec<OwnRule>> {
    let mut rules = Vec::new();
    for action in [Action::Allow, Action::Block] {
        rules.extend(OwnFile::read(config, action)?.rules().filter(|own| !own.scope.has_expired(SystemTime::now())));
    }
    Ok(rules)
}

/// Takes expired rules out for good, so that setting the clock back cannot revive them. Returns them.
pub fn remove_expired(config: &Config, now: SystemTime) -> Result<Vec<OwnRule>> {
    let _lock = lock_beside(&config.own_rules_file(Action::Allow))?;
    let mut expired = Vec::new();
    for action in [Action::Allow, Action::Block] {
        let mut file = OwnFile::read(config, action)?;
        expired.extend(file.rules().filter(|own| own.scope.has_expired(now)));
        if file.remove(|scope, _| scope.has_expired(now)) {
            file.write()?;
        }
    }
    Ok(expired)
}
