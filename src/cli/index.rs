//! `validate`, `compile` and `update`, and the loading that other commands share with them.

use std::io::{Write, stdout};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use super::terminal::{self, count, note};
use crate::config::{Config, InspectMode, List, Subscription};
use crate::lists::{self, Compiled, Refreshed, subscriptions};
use crate::live::Equipment;

pub fn validate(config: &Config) -> Result<()> {
    let equipment = Equipment::load(&config.settings)?;
    let compiled = build(config, None)?;
    advice(config, &compiled).iter().for_each(|advice| note(format_args!("note: {advice}")));
    for user in
        config.settings.groups.iter().flat_map(|group| &group.users).filter(|user| !equipment.users.contains(user))
    {
        note(format_args!(
            "note: a group names the user \"{user}\", who has no password yet; see `bloomgate user add`"
        ));
    }
    if let Some(list) = compiled.awaited(config) {
        note(format_args!(
            "note: list \"{}\" has not been downloaded, so it was not checked; see `bloomgate update`",
            list.name
        ));
    }
    let shadowed = config.shadowed_groups();
    ensure!(shadowed.is_empty(), "{}", shadowed.join("; "));
    Ok(writeln!(stdout(), "valid: {}", count(compiled.rules(), "rule"))?)
}

pub fn compile(config: &Config) -> Result<()> {
    let compiled = load(config)?;
    let folder = config.settings.state_dir.display();
    ensure!(compiled.is_stored(), "cannot write the index to {folder}");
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
            Ok(Refreshed::Updated { rules }) => writeln!(stdout(), "{}: {}", list.name, count(rules, "rule"))?,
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
    let missing = lists::without_copy(config);
    missing.map(|(list, subscription)| download(config, list, subscription).map(drop)).fold(Ok(()), Result::and)
}

pub fn build(config: &Config, previous: Option<&Compiled>) -> Result<Compiled> {
    lists::compile(config, previous, &[], &terminal::build_progress()).inspect(|compiled| compiled.keep(config))
}

fn download(config: &Config, list: &List, subscription: &Subscription) -> Result<Refreshed> {
    let bar = terminal::bar(list.name.clone(), "{bytes} at {bytes_per_sec}");
    let progress = |received, expected: Option<u64>| {
        expected.into_iter().for_each(|length| bar.set_length(length));
        bar.set_position(received);
    };
    lists::download(config, subscription, &progress)
        .with_context(|| format!("cannot download list \"{}\" ({subscription})", list.name))
}

/// What is allowed, but is unlikely to be what the operator expects.
pub fn advice(config: &Config, compiled: &Compiled) -> Vec<String> {
    let only_exceptions =
        compiled.parts.iter().filter(|part| part.report.rules > 0 && part.report.rules == part.report.exceptions);
    let mut advice: Vec<_> = only_exceptions
        .map(|part| {
            format!(
                "list \"{}\" holds only exceptions, which lift nothing outside it; did you mean action = \"allow\"?",
                part.name
            )
        })
        .collect();
    match (compiled.path_rules(), config.settings.inspect.mode) {
        (0, _) => {}
        (rules, InspectMode::Off) => advice.push(format!("{} {HOW_TO_INSPECT}", needing_inspection(rules))),
        (rules, InspectMode::Listed) => {
            advice.push(format!("{}, which is on for their hosts", needing_inspection(rules)))
        }
    }
    advice
}

pub const HOW_TO_INSPECT: &str = "(to turn it on: `bloomgate ca init`, then mode = \"listed\" in [inspect])";

pub fn needing_inspection(rules: u64) -> String {
    format!("{} inspection to hold on HTTPS", count(rules, "rule") + if rules == 1 { " needs" } else { " need" })
}
