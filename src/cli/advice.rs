//! What is valid, but is unlikely to be what the operator expects.

use super::terminal::count;
use crate::config::{Action, Config, InspectMode, Source};
use crate::lists::Summary;

pub const HOW_TO_INSPECT: &str = "(to turn it on: `bloomgate ca init`, then mode = \"listed\" in [inspect])";

/// Facts worth stating.
pub fn notes(config: &Config, lists: &[Summary]) -> Vec<String> {
    let mut notes = config.notes();
    let rules = lists.iter().map(|list| list.path_rules).sum();
    let is_on = |group| config.settings.inspection_for(group) != InspectMode::Off;
    if rules > 0 && !config.settings.inspects_anyone() {
        notes.push(format!("{} {HOW_TO_INSPECT}", needing_inspection(rules)));
    } else if rules > 0 {
        let exception = if config.audiences().all(is_on) { "" } else { ", but not for every client" };
        notes.push(format!("{}, which is on for their hosts{exception}", needing_inspection(rules)));
    }
    notes
}

/// Likely mistakes. A published block list has lines that a proxy must skip, so only those of allow lists
/// and own rules count.
pub fn warnings(config: &Config, lists: &[Summary]) -> Vec<String> {
    let mut warnings = config.warnings();
    if let Some(folder) = config.settings.baked_dir.as_ref().filter(|folder| !folder.join("index").is_dir()) {
        warnings.push(format!("`baked_dir` is {}, which has no index; see `bloomgate compile`", folder.display()));
    }
    for list in lists {
        let name = &list.name;
        if list.rules > 0 && list.rules == list.exceptions {
            warnings.push(format!(
                "list \"{name}\" holds only exceptions, which lift nothing outside it; did you mean action = \"allow\"?"
            ));
        }
        let is_own = config.lists.iter().any(|other| other.name == list.list && matches!(other.source, Source::Own(_)));
        if list.action != Action::Allow && !is_own {
            continue;
        }
        if let Some((lines, first)) = list.lost_lines() {
            let place = format!("{} line {}", first.file, first.line);
            warnings.push(format!(
                "{} list \"{name}\" has {} that gave no rule; {} is \"{}\": {}",
                list.action.as_str(),
                count(lines, "line"),
                place.trim_start(),
                first.example,
                first.reason
            ));
        }
        if list.action == Action::Allow && list.path_rules > 0 && !config.settings.inspects_anyone() {
            warnings.push(format!("in allow list \"{name}\", {}, and it is off", needing_inspection(list.path_rules)));
        }
    }
    warnings
}

/// Both, as lines to print.
pub fn lines(config: &Config, lists: &[Summary]) -> Vec<String> {
    let notes = notes(config, lists).into_iter().map(|note| format!("note: {note}"));
    let warnings = warnings(config, lists).into_iter().map(|warning| format!("warning: {warning}"));
    notes.chain(warnings).map(|line| crate::observe::printable(&line).into_owned()).collect()
}

pub fn needing_inspection(rules: u64) -> String {
    format!("{} inspection to hold on HTTPS", count(rules, "rule") + if rules == 1 { " needs" } else { " need" })
}
