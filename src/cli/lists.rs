//! `lists` and `presets`.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{HumanCount, HumanDuration};
use reqwest::Method;

use super::admin_client::{QUICK, call};
use super::terminal::{build_progress, count, note};
use super::{Sources, advice, index};
use crate::admin::ProxyStatus;
use crate::config::presets::PRESETS;
use crate::config::{Config, List, Source};
use crate::lists::{self, Compiled, Summary};
use crate::live::{Cause, ListRow, State, Subject};
use crate::observe::printable;

const SETTLING_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Lists {
    #[command(flatten)]
    sources: Sources,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Lists {
    pub fn run(self) -> Result<()> {
        let config = self.sources.load().or_else(|error| {
            // A proxy serves on while its config is broken, and says so itself.
            Config::salvage(&self.sources.request())
                .ok()
                .filter(|config| ask_proxy(config, false).is_some())
                .ok_or(error)
        })?;
        let (rows, faults) = match ask_proxy(&config, !self.sources.list.is_empty()) {
            Some(status) => in_force(status),
            None => on_disk(&config),
        };
        if self.json {
            writeln!(stdout(), "{}", serde_json::to_string_pretty(&rows)?)?;
        } else {
            rows.iter().flat_map(describe).try_for_each(|line| writeln!(stdout(), "{}", printable(&line)))?;
        }
        let summaries: Vec<_> = rows.into_iter().map(|row| row.summary).collect();
        advice::lines(&config, &summaries).iter().for_each(note);
        ensure!(faults.is_empty(), "{}", printable(&faults.join("; ")));
        Ok(())
    }
}

/// `None` unless a proxy answers that runs on this config. A change that is on its way gets a moment to arrive.
fn ask_proxy(config: &Config, has_list_flags: bool) -> Option<ProxyStatus> {
    let started = Instant::now();
    loop {
        let status: ProxyStatus = call(config, (Method::GET, "status"), QUICK, &()).ok()?;
        let is_known = |list: &List| {
            let is_row = |row: &ListRow| row.summary.source == list.source.to_string();
            matches!(list.source, Source::Own(_)) || status.lists.iter().any(is_row)
        };
        // Lists on the command line are in no config, so they must be the proxy's too.
        let is_same = status.config == config.origin.absolute()
            && ((status.config.is_some() && !has_list_flags) || config.lists.iter().all(is_known));
        if !is_same || !status.held_back.iter().any(|hold| hold.cause.is_routine()) || started.elapsed() > SETTLING_TIME
        {
            return is_same.then_some(status);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The rows, and what stands in the way of anything that was asked for.
fn in_force(status: ProxyStatus) -> (Vec<ListRow>, Vec<String>) {
    let mut faults = Vec::new();
    for hold in status.held_back {
        if hold.cause.is_refusal() || hold.cause == Cause::NoCopy {
            faults.push(hold.to_string());
        } else if !matches!(hold.subject, Subject::List(_)) {
            note(format_args!("note: {}", printable(&hold.to_string())));
        }
    }
    (status.lists, faults)
}

/// A list that cannot be read gets a row with the cause, and does not hide the others.
fn on_disk(config: &Config) -> (Vec<ListRow>, Vec<String>) {
    let mut faults = Vec::from_iter(index::download_missing(config).err().map(|error| format!("{error:#}")));
    let (mut rows, mut loaded) = (Vec::new(), Vec::new());
    for (list, outcome) in config.lists.iter().zip(lists::load_each(config, None, &build_progress())) {
        let (state, held_back) = match &outcome {
            Some(Ok(_)) => (State::InForce, None),
            Some(Err(error)) => {
                faults.push(format!("{error:#}"));
                (State::Refused, Some(lists::describe_error(list, error)))
            }
            None => (State::Downloading, None),
        };
        let version = outcome.and_then(Result::ok);
        for summary in lists::summaries(config, list, version.as_ref()) {
            let state = if summary.last_error.is_some() && held_back.is_none() { State::Failing } else { state };
            rows.push(ListRow { summary, state, held_back: held_back.clone(), is_waiting: false });
        }
        loaded.push(version);
    }
    Compiled::new(config, loaded).keep(config);
    (rows, faults)
}

pub fn headline(list: &Summary) -> String {
    let skipped =
        if list.skipped_lines > 0 { format!(", {} skipped", count(list.skipped_lines, "line")) } else { String::new() };
    let trial = if list.enforce { "" } else { ", not enforced" };
    match (list.is_loaded, list.is_subscription) {
        (false, true) => format!("{}: not downloaded yet", list.name),
        (false, false) => format!("{}: not loaded", list.name),
        (true, _) => {
            format!(
                "{}: {} ({}, {}{trial}){skipped}",
                list.name,
                count(list.rules, "rule"),
                list.format,
                list.action.as_str()
            )
        }
    }
}

fn describe(row: &ListRow) -> Vec<String> {
    let list = &row.summary;
    let age = list
        .age_seconds
        .map_or(String::new(), |seconds| format!(", {} old", HumanDuration(Duration::from_secs(seconds))));
    let mut lines = vec![headline(list), format!("  from {}{age}", list.source)];
    lines.extend(row.is_waiting.then(|| "  it belongs to a config that is not in force yet".into()));
    lines.extend(
        row.held_back.as_ref().filter(|_| row.state != State::Failing).map(|cause| format!("  held back: {cause}")),
    );
    lines.extend(list.last_error.as_ref().map(|error| format!("  the last download failed: {error}")));
    if let Some(column) = &list.column {
        lines.push(format!("  rules from the {} \"{column}\"", if list.format == "json" { "field" } else { "column" }));
    }
    lines.extend(list.hours.as_ref().map(|hours| format!("  in force {hours}")));
    lines.extend((!list.methods.is_empty()).then(|| format!("  only for {}", list.methods.join(", "))));
    if let Some(first) = &list.first_public_suffix {
        let rules = count(list.public_suffix_rules, "rule");
        lines.push(format!("  {rules} for a whole public suffix, and so for unrelated sites; the first is {first}"));
    }
    lines.extend(
        (list.conditional_rules > 0).then(|| format!("  {} with conditions", count(list.conditional_rules, "rule"))),
    );
    lines.extend((list.exceptions > 0).then(|| format!("  {}", count(list.exceptions, "exception"))));
    lines.extend((list.path_rules > 0).then(|| format!("  {}", advice::needing_inspection(list.path_rules))));
    for kind in &list.skipped {
        lines.push(format!("  skipped {}: {}", HumanCount(kind.count), kind.reason));
        lines.push(format!(
            "    first on {}: {}",
            format!("{} line {}", kind.file, kind.line).trim_start(),
            kind.example
        ));
    }
    lines.extend(
        (!list.ignored_files.is_empty())
            .then(|| format!("  files that are not lists: {}", list.ignored_files.join(", "))),
    );
    lines
}

pub fn presets() -> Result<()> {
    for preset in PRESETS {
        writeln!(
            stdout(),
            "{:<16}{}\n{:<16}{} (licence: {})",
            preset.name,
            preset.about,
            "",
            preset.url,
            preset.licence
        )?;
    }
    note("use one with `--list preset:NAME`, or with `preset = \"NAME\"` in a [[list]]");
    Ok(())
}
