//! What the command reached and was refused: for a person, and as an allow list.

use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::terminal::{count, note};
use crate::observe::{Destinations, Outcome, Visits, printable};

pub fn print(destinations: &Destinations) {
    let with =
        |outcome: Outcome| destinations.visits.iter().filter(move |(_, visits)| visits.requests[outcome as usize] > 0);
    let reached = destinations.visits.values().filter(|visits| visits.was_reached()).count();
    note(format_args!(
        "bloomgate: {} reached, {} refused",
        count(reached as u64, "destination"),
        with(Outcome::Block).count()
    ));
    let kinds = [
        (Outcome::Allow, "reached"),
        (Outcome::WouldBlock, "would block"),
        (Outcome::Error, "failed"),
        (Outcome::Block, "refused"),
    ];
    for (outcome, label) in kinds {
        for (name, visits) in with(outcome) {
            let cause = match outcome {
                Outcome::Allow => None,
                Outcome::Error => visits.error.as_ref(),
                Outcome::Block | Outcome::WouldBlock => visits.objection.as_ref(),
            };
            let cause = cause.map(|cause| format!("; {cause}")).unwrap_or_default();
            let times = count(visits.requests[outcome as usize], "time");
            note(printable(&format!("  {label} {name} ({times}{cause})")));
        }
    }
    if destinations.left_out > 0 {
        note(format_args!("  {} to further destinations are left out", count(destinations.left_out, "request")));
    }
}

/// For before the command runs, when a wrong path costs nothing.
pub fn check_writable(path: &Path) -> Result<()> {
    anyhow::ensure!(!path.is_dir(), "cannot write {}, which is a folder", path.display());
    let probe = tempfile::tempfile_in(std::path::absolute(path)?.parent().unwrap_or(path));
    probe.map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_allow_list(path: &Path, destinations: &Destinations) -> Result<()> {
    let mut text =
        String::from("# What one command reached. Review each line, then load it with action = \"allow\".\n");
    for line in destinations.visits.iter().flat_map(|(name, visits)| lines_for(name, visits)) {
        text += &printable(&line);
        text.push('\n');
    }
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn lines_for(name: &str, visits: &Visits) -> Vec<String> {
    let rule = if visits.is_address { name.into() } else { format!("={name}") };
    if visits.was_open {
        return vec![rule];
    }
    if !visits.narrow_rules.is_empty() {
        return visits.narrow_rules.iter().cloned().collect();
    }
    let cause = visits.objection.as_ref().or(visits.error.as_ref());
    vec![format!("# {rule} is left out ({})", cause.map_or("", String::as_str))]
}
