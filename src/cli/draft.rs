//! `draft-allow-list`: the destinations that a trial run needed, as a list to review.

use std::collections::BTreeMap;
use std::io::{Read, Write, stdin, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::input::answer_lines;
use super::terminal::{count, note};
use crate::canonical::Target;
use crate::observe::{Entry, printable};

#[derive(clap::Args)]
pub struct Draft {
    /// Access logs in JSON lines, from a run with default = "block" and enforce = false [default: standard input]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
}

#[derive(Default)]
struct Destinations {
    /// By rule: its requests, and a list that blocks any of them.
    seen: BTreeMap<String, (u64, Option<String>)>,
    entries: u64,
    other_lines: u64,
}

impl Draft {
    pub fn run(self) -> Result<()> {
        let mut found = Destinations::default();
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
        writeln!(stdout(), "# A draft allow list. Review each line, then load it with action = \"allow\".")?;
        for (rule, (requests, list)) in found.seen {
            // An allow list outranks block lists, so what they deny is only mentioned.
            match list {
                None => writeln!(stdout(), "{rule}  # {}", count(requests, "request"))?,
                Some(list) => {
                    writeln!(stdout(), "# {rule} is left out, since {} blocks some or all of it", printable(&list))?
                }
            }
        }
        Ok(())
    }
}

impl Destinations {
    fn read(&mut self, log: impl Read) -> Result<()> {
        answer_lines(log, |line, _| {
            // Container runtimes put a name or a time in front.
            let Some(entry) = line.find('{').and_then(|start| serde_json::from_str::<Entry>(&line[start..]).ok())
            else {
                self.other_lines += 1;
                return Ok(());
            };
            self.entries += 1;
            if let (Ok(target), false) = (Target::parse(&entry.url), entry.list.is_empty()) {
                let exact = if target.host.address().is_none() { "=" } else { "" };
                let port = if matches!(target.port, 80 | 443) { String::new() } else { format!(":{}", target.port) };
                let (requests, list) = self.seen.entry(format!("{exact}{}{port}", target.host)).or_default();
                *requests += 1;
                *list = list.take().or(Some(entry.list).filter(|list| list != "default"));
            }
            Ok(())
        })
    }
}
