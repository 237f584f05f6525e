//! The rules that `bloomgate allow`, `bloomgate block` and the dashboard add: plain list files.

use anyhow::{Context, Result, anyhow, ensure};

use crate::config::{Action, Config};
use crate::os::files::{Readers, lock_beside, read_text, write_atomically};
use crate::rules::{Matcher, Options, Parser};

const MAX_RULE_BYTES: usize = 16 << 10;

/// The rules of one file, as written.
pub fn rules(config: &Config, action: Action) -> Result<Vec<String>> {
    let text = read_text(&config.own_rules_file(action))?;
    Ok(text.lines().map(str::trim).filter(|line| canonical(line, action).is_ok()).map(String::from).collect())
}

/// Adds or removes a rule, and returns it as it is stored. Adding it to one file takes it out of
/// the other, where it would contradict.
pub fn change(config: &Config, action: Action, rule: &str, adds: bool) -> Result<String> {
    ensure!(action != Action::ForceBlock, "an own rule can only allow or block");
    let (line, path) = (canonical(rule, action)?, config.own_rules_file(action));
    let _lock = lock_beside(&path)?;
    if adds {
        ensure!(action == Action::Allow || !line.starts_with("@@"), "{line} is an exception; use `bloomgate allow`");
        let (kept, _) = without(config, action, rule)?;
        write(config, action, &format!("{kept}{line}\n"))?;
        remove_locked(config, if action == Action::Allow { Action::Block } else { Action::Allow }, rule)?;
    } else {
        ensure!(remove_locked(config, action, rule)?, "{} has no rule {line}", path.display());
    }
    Ok(line)
}

/// Returns whether the rule was there.
fn remove_locked(config: &Config, action: Action, rule: &str) -> Result<bool> {
    let (kept, was_there) = without(config, action, rule)?;
    if was_there {
        write(config, action, &kept)?;
    }
    Ok(was_there)
}

/// The file's text, comments and all, less the lines that mean `rule`.
fn without(config: &Config, action: Action, rule: &str) -> Result<(String, bool)> {
    let (text, unwanted) = (read_text(&config.own_rules_file(action))?, canonical(rule, action).ok());
    let kept: Vec<_> =
        text.lines().filter(|line| unwanted.is_none() || canonical(line, action).ok() != unwanted).collect();
    Ok((kept.iter().map(|line| format!("{line}\n")).collect(), kept.len() < text.lines().count()))
}

/// The canonical rule if that reads back the same, which leaves out any userinfo; else the text as given.
fn canonical(text: &str, action: Action) -> Result<String> {
    ensure!(
        text.len() <= MAX_RULE_BYTES && !text.contains(['\n', '\r', '\0']),
        "a rule must be one line, of at most 16 KiB"
    );
    let parse = |text: &str| {
        let mut outcomes = Vec::new();
        let mut parser = Parser::new("", true, Options { allows: action == Action::Allow, ..Options::default() })?;
        parser.line(text, &mut |outcome| {
            outcomes.push(outcome.map(|rule| (rule.to_string(), matches!(rule.matcher, Matcher::Pattern(_)))))
        })?;
        ensure!(outcomes.len() == 1, "\"{}\" is not one rule", text.escape_debug());
        outcomes.remove(0).map_err(|reason| anyhow!("\"{}\" cannot be a rule: {reason}", text.escape_debug()))
    };
    let (rule, is_pattern) = parse(text)?;
    Ok(if !is_pattern && parse(&rule).ok() == Some((rule.clone(), false)) { rule } else { text.trim().into() })
}

fn write(config: &Config, action: Action, text: &str) -> Result<()> {
    let path = config.own_rules_file(action);
    write_atomically(&path, text.as_bytes(), Readers::Anyone)
        .with_context(|| format!("cannot write {}", path.display()))
}
