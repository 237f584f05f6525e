//! `lists` and `presets`.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, HumanDuration};

use super::terminal::{count, note};
use super::{Sources, index};
use crate::config::presets::PRESETS;
use crate::lists::Summary;
use crate::observe::printable;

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
        let config = self.sources.load()?;
        let downloaded = index::download_missing(&config);
        let compiled = index::build(&config, None)?;
        let summaries = compiled.summaries(&config);
        match self.json {
            true => writeln!(stdout(), "{}", serde_json::to_string_pretty(&summaries)?)?,
            false => {
                summaries.iter().flat_map(describe).try_for_each(|line| writeln!(stdout(), "{}", printable(&line)))?
            }
        }
        index::advice(&config, &compiled).iter().for_each(|advice| note(format_args!("note: {advice}")));
        downloaded
    }
}

pub fn headline(list: &Summary) -> String {
    let skipped =
        if list.skipped_lines > 0 { format!(", {} skipped", count(list.skipped_lines, "line")) } else { String::new() };
    match list.is_subscription && list.rules == 0 {
        true => format!("{}: not downloaded yet", list.name),
        false => format!("{}: {} ({}, {}){skipped}", list.name, count(list.rules, "rule"), list.format, list.action),
    }
}

fn describe(list: &Summary) -> Vec<String> {
    let age = list
        .age_seconds
        .map_or(String::new(), |seconds| format!(", {} old", HumanDuration(Duration::from_secs(seconds))));
    let mut lines = vec![headline(list), format!("  from {}{age}", list.source)];
    lines.extend(list.last_error.as_ref().map(|error| format!("  the last download failed: {error}")));
    lines.extend((list.exceptions > 0).then(|| format!("  {}", count(list.exceptions, "exception"))));
    lines.extend((list.path_rules > 0).then(|| format!("  {}", index::needing_inspection(list.path_rules))));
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
