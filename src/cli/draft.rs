//! `draft-allow-list`: the destinations that a trial run needed, as a list for each group to review.

use std::collections::BTreeMap;
use std::io::{Read, Write, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::input::answer_lines;
use super::terminal::{count, note};
use crate::canonical::Target;
use crate::config::Action;
use crate::lists::DRAFT_HEADING;
use crate::lists::own::{OwnRule, Scope};
use crate::observe::{Entry, printable};

const IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(clap::Args)]
pub struct Draft {
    /// Draft only this group's list
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Write GROUP.txt for each group into this folder, and no-group.txt for the clients in none
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Access logs in JSON lines, from a run with default = "block" and enforce = false [default: standard input]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
}

#[derive(Default)]
struct Findings {
    /// By group, which is empty for the clients in none, and then by rule.
    groups: BTreeMap<String, BTreeMap<String, Destination>>,
    entries: u64,
    other_lines: u64,
}

/// One host and port.
#[derive(Default)]
struct Destination {
    /// Those that only `default` would have blocked.
    requests: u64,
    /// A list that blocks the whole host. An allow rule this narrow would outrank it.
    blocked_by: Option<String>,
    /// A list that blocks some of its paths, and will go on doing so.
    partly_blocked_by: Option<String>,
}

impl Draft {
    pub fn run(self) -> Result<()> {
        let mut groups = self.read_logs()?;
        if let Some(name) = &self.group {
            let Some(chosen) = groups.remove_entry(name) else {
                let names: Vec<_> = groups.keys().map(|group| audience(group)).collect();
                bail!("the log has no finding for {}; it has some for: {}", audience(name), names.join(", "))
            };
            groups = [chosen].into();
        }
        if groups.is_empty() {
            note("the log has nothing that was, or would have been, blocked");
        }
        let drafts: Vec<_> = groups.iter().map(|(group, destinations)| (group, draft(group, destinations))).collect();
        if let Some(folder) = &self.out {
            return write_files(folder, &drafts);
        }
        if drafts.len() > 1 {
            note(format_args!("these are {} lists, and will not load as one; pass --out or --group", drafts.len()));
        }
        let texts: Vec<_> = drafts.into_iter().map(|(_, text)| text).collect();
        Ok(stdout().write_all(texts.join("\n").as_bytes())?)
    }

    fn read_logs(&self) -> Result<BTreeMap<String, BTreeMap<String, Destination>>> {
        let mut found = Findings::default();
        if self.logs.is_empty() {
            found.read(stdin())?;
        }
        for path in &self.logs {
            let outcome = std::fs::File::open(path).map_err(Into::into).and_then(|log| found.read(log));
            outcome.with_context(|| format!("cannot read {}", path.display()))?;
        }
        ensure!(found.entries > 0 || found.other_lines == 0, "the input holds no line of a JSON access log");
        if found.other_lines > 0 {
            note(format_args!("passed over {} that the access log did not write", count(found.other_lines, "line")));
        }
        Ok(found.groups)
    }
}

impl Findings {
    fn read(&mut self, log: impl Read) -> Result<()> {
        answer_lines(log, |line, _| {
            // Container runtimes put a name or a time in front.
            match line.find('{').and_then(|start| serde_json::from_str(&line[start..]).ok()) {
                Some(entry) => self.add(entry),
                None => self.other_lines += 1,
            }
            Ok(())
        })
    }

    fn add(&mut self, entry: Entry) {
        self.entries += 1;
        let Some(target) = Target::parse(&entry.url).ok().filter(|_| entry.is_finding()) else { return };
        let exact = if target.host.address().is_none() { "=" } else { "" };
        let rule = format!("{exact}{}:{}", target.host, target.port);
        let destination = self.groups.entry(entry.group).or_default().entry(rule).or_default();
        let has_path =
            || OwnRule::new(Action::Block, &entry.rule, Scope::default()).is_ok_and(|own| own.rule.needs_request());
        if entry.list == "default" {
            destination.requests += 1;
        } else if target.resource.is_some() && has_path() {
            destination.partly_blocked_by = Some(entry.list);
        } else {
            destination.blocked_by = Some(entry.list);
        }
    }
}

fn audience(group: &str) -> String {
    if group.is_empty() { "the clients in no group".into() } else { format!("group \"{}\"", printable(group)) }
}

fn draft(group: &str, destinations: &BTreeMap<String, Destination>) -> String {
    let mut text =
        format!("{DRAFT_HEADING}{}. Review each line, then load it with action = \"allow\".\n", audience(group));
    for (rule, Destination { requests, blocked_by, partly_blocked_by }) in destinations {
        let used = count(*requests, "request");
        let line = match (blocked_by, partly_blocked_by) {
            (None, None) => format!("{rule}  # {used}"),
            (None, Some(list)) if *requests > 0 => format!("{rule}  # {used}; {list} still blocks some of its paths"),
            (Some(list), _) | (None, Some(list)) => {
                format!("# {rule} is left out, since {list} blocks some or all of it")
            }
        };
        text += &printable(&line);
        text.push('\n');
    }
    text
}

/// Never overwrites a list, which someone may have reviewed.
fn write_files(folder: &Path, drafts: &[(&String, String)]) -> Result<()> {
    let path_of = |group: &str| {
        let name =
            if group.is_empty() { "no-group".into() } else { utf8_percent_encode(group, IN_FILE_NAME).to_string() };
        folder.join(name + ".txt")
    };
    if let Some(taken) = drafts.iter().map(|(group, _)| path_of(group)).find(|path| path.exists()) {
        bail!("{} already exists, so nothing was written", taken.display());
    }
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (group, text) in drafts {
        let path = path_of(group);
        let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        writeln!(stdout(), "wrote {} for {}", path.display(), audience(group))?;
    }
    note(
        "add each as a [[list]] with action = \"allow\", and name it in its group's `lists`, beside that group's block lists; \
         for the clients in no group, that is the top-level `lists`",
    );
    Ok(())
}
