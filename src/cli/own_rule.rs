//! `allow` and `block`.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use reqwest::Method;

use super::ConfigFile;
use super::admin_client::{NoProxy, call};
use super::terminal::note;
use crate::admin::{NeedsConfirmation, RuleChange, RuleDetails};
use crate::config::{Action, Config};
use crate::observe::printable;

#[derive(clap::Args)]
pub struct OwnRule {
    #[command(flatten)]
    file: ConfigFile,
    /// Only for this group's clients
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Let the rule expire after this long, such as 2h or 7d
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "remove")]
    life: Option<Duration>,
    /// Add it even if it looks like a slip
    #[arg(short, long)]
    yes: bool,
    /// Take the rule out again
    #[arg(long)]
    remove: bool,
    /// Such as example.com (with its subdomains), =example.com (alone) or example.com/path
    rule: String,
}

impl OwnRule {
    pub fn run(self, action: Action) -> Result<()> {
        let config = self.file.load_for_proxy()?;
        let mut change = RuleChange { action, rule: self.rule, group: self.group, life: self.life, confirm: self.yes };
        let mut outcome = apply(&config, &change, !self.remove);
        if let Some(NeedsConfirmation(doubt)) = outcome.as_ref().err().and_then(|error| error.downcast_ref()) {
            confirm(doubt)?;
            change.confirm = true;
            outcome = apply(&config, &change, !self.remove);
        }
        let details = outcome?;
        let (verb, preposition) = if self.remove { ("removed", "from") } else { ("added", "to") };
        let file = config.own_rules_file(action);
        let done = format!("{verb} {}{} {preposition} {}", details.rule, details.limits(), file.display());
        writeln!(stdout(), "{}", printable(&done))?;
        if !self.remove {
            writeln!(stdout(), "it matches {}", printable(&details.matches))?;
        }
        if let Some(caveat) = &details.caveat {
            note(format_args!("note: {}", printable(caveat)));
        }
        Ok(())
    }
}

/// Through the proxy if there is one, so that the rule is in force when this returns.
fn apply(config: &Config, change: &RuleChange, adds: bool) -> Result<RuleDetails> {
    const OFFLINE: &str = "no running proxy answered; one that uses this state folder will pick the change up. \
        `bloomgate check --why` shows whether another rule outranks it";
    match call(config, (if adds { Method::POST } else { Method::DELETE }, "rules"), None, change) {
        Err(error) if error.is::<NoProxy>() => Ok(RuleDetails::new(change.store(config, adds)?, Some(OFFLINE.into()))),
        outcome => outcome,
    }
}

fn confirm(doubt: &str) -> Result<()> {
    let doubt = printable(doubt);
    if !stdin().is_terminal() {
        bail!("{doubt}. Nothing was added; pass --yes if that is what you mean");
    }
    write!(stderr(), "{doubt}. Add it anyway? [y/N] ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was added");
    Ok(())
}
