//! `validate`, `compile` and `update`, and the loading that other commands share with them.

use std::io::{Write, stdout};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use super::terminal::{self, count, note};
use super::{Sources, advice};
use crate::config::{Config, List, Subscription};
use crate::lists::{self, CachedDownload, Compiled, Refreshed, Shrinkage, subscriptions};
use crate::live::{Resources, load_users};
use crate::observe::printable;

#[derive(clap::Args)]
pub struct Validate {
    #[command(flatten)]
    sources: Sources,
    /// Also fail on warnings, such as a skipped line in an allow list
    #[arg(long)]
    strict: bool,
}

impl Validate {
    pub fn run(self) -> Result<()> {
        let config = self.sources.load()?;
        config.secrets.require_all()?;
        Resources::load(&config.settings)?;
        CachedDownload::adopt_baked(&config);
        let users = load_users(&config.settings)?;
        let compiled = build(&config, None)?;
        let lists = compiled.summaries(&config);
        let mut warnings = advice::warnings(&config, &lists);
        let is_unknown = |user: &&String| !users.contains(user) && !config.settings.takes_client_certificates();
        for user in config.settings.groups.iter().flat_map(|group| &group.users).filter(is_unknown) {
            warnings
                .push(format!("a group names the user \"{user}\", who has no password yet; see `bloomgate user add`"));
        }
        warnings.extend(compiled.orphaned_own_rules(&config));
        for list in compiled.missing(&config) {
            let name = &list.name;
            warnings.push(format!(
                "list \"{name}\" has not been downloaded, so it was not checked; see `bloomgate update`"
            ));
        }
        for text in &advice::notes(&config, &lists) {
            note(format_args!("note: {}", printable(text)));
        }
        for text in &warnings {
            note(format_args!("warning: {}", printable(text)));
        }
        let shadowed = config.shadowed_groups();
        ensure!(shadowed.is_empty(), "{}", shadowed.join("; "));
        ensure!(!self.strict || warnings.is_empty(), "--strict fails on {}", count(warnings.len() as u64, "warning"));
        Ok(writeln!(stdout(), "valid: {}", count(compiled.rules(), "rule"))?)
    }
}

pub fn compile(config: &Config) -> Result<()> {
    let compiled = load(config)?;
    let folder = config.settings.state_dir.display();
    ensure!(compiled.is_stored(config), "cannot write the index to {folder}");
    let (disk, memory) = (HumanBytes(compiled.index.size_on_disk()), HumanBytes(compiled.index.filter_bytes()));
    Ok(writeln!(
        stdout(),
        "{} in {folder}: {disk} on disk, {memory} of filter in memory",
        count(compiled.rules(), "rule")
    )?)
}

pub fn update(config: &Config) -> Result<()> {
    let (all, mut failures) = (subscriptions(config), 0);
    for (list, subscription) in &all {
        match download(config, list, subscription) {
            Ok(Refreshed::Unchanged) => writeln!(stdout(), "{}: unchanged", list.name)?,
            Ok(Refreshed::Updated { rules, shrank_from }) => {
                writeln!(stdout(), "{}: {}", list.name, count(rules, "rule"))?;
                if let Some(before) = shrank_from {
                    note(format_args!(
                        "note: list \"{}\" had {before} rules; the source has repeated the shorter list, so it was taken",
                        list.name
                    ));
                }
            }
            Err(error) => {
                failures += 1;
                note(format_args!("error: {error:#}"));
            }
        }
    }
    if all.is_empty() {
        note("no list has a `url` or a `preset`, so there is nothing to download");
    }
    build(config, None)?;
    ensure!(failures == 0, "{} failed; any last good copy stays in use", count(failures, "download"));
    Ok(())
}

/// Every list, downloading those that have no copy yet.
pub fn load(config: &Config) -> Result<Compiled> {
    download_missing(config)?;
    build(config, None)
}

/// Tries them all, and returns the first failure.
pub fn download_missing(config: &Config) -> Result<()> {
    CachedDownload::adopt_baked(config);
    let missing = lists::without_copy(config);
    let fetch = |(list, subscription): (&List, &Subscription)| {
        let status = CachedDownload::of(config, subscription).status();
        let may_ask = status.retry_after().is_none_or(|time| time <= SystemTime::now());
        ensure!(may_ask, "list \"{}\" has no copy yet: {}", list.name, status.last_error.unwrap_or_default());
        download(config, list, subscription).map(drop)
    };
    missing.map(fetch).fold(Ok(()), Result::and)
}

pub fn build(config: &Config, previous: Option<&Compiled>) -> Result<Compiled> {
    lists::compile(config, previous, &terminal::build_progress()).inspect(|compiled| compiled.keep(config))
}

fn download(config: &Config, list: &List, subscription: &Subscription) -> Result<Refreshed> {
    let bar = terminal::bar(list.name.clone(), "{bytes} at {bytes_per_sec}");
    let progress = |received, expected: Option<u64>| {
        if let Some(length) = expected {
            bar.set_length(length);
        }
        bar.set_position(received);
    };
    let (outcome, _) = lists::download(config, subscription, Shrinkage::AcceptIfRepeated, &progress);
    outcome.with_context(|| format!("cannot download list \"{}\" ({subscription})", list.name))
}
