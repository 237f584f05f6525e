//! What reading a list found, so that nothing is dropped silently.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::own::Scope;
use crate::config::{Action, List};
use crate::rules::{Format, Matcher, Methods, Reach, Rule, Skip, Syntax, compile_regex};

/// These take memory, so their number has a limit. Wildcards count only if they are tied to no host.
const MAX_PATTERNS: u64 = 1_000_000;
const MAX_RANGES: u64 = 5_000_000;
const MAX_REGEXES: u64 = 10_000;
const MAX_REGEX_MEMORY: u64 = 64 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub category: Option<String>,
    pub scope: Scope,
    pub rules: u64,
    pub exceptions: u64,
    /// Rules that depend on the path or have conditions, and so hold on HTTPS only with inspection.
    pub path_rules: u64,
    /// Rules with conditions on a request's headers.
    pub(super) conditional_rules: u64,
    pub(super) public_suffix_rules: u64,
    pub(super) first_public_suffix: Option<String>,
    /// The column or field that the rules come from.
    pub(super) column: Option<String>,
    pub(super) patterns: u64,
    pub(super) ranges: u64,
    pub(super) regexes: u64,
    pub(super) regex_memory: u64,
    pub(super) lines_by_format: Vec<(Format, u64)>,
    pub(super) skipped: BTreeMap<Skip, Skipped>,
    pub(super) ignored_files: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skipped {
    pub reason: String,
    pub count: u64,
    /// The first example's place. `file` is empty for a list that is one file.
    pub file: String,
    pub line: u64,
    pub example: String,
}

impl Report {
    #[inline]
    pub(super) fn count(&mut self, rule: &Rule) -> Result<()> {
        self.rules += 1;
        self.exceptions += u64::from(rule.effect.is_exception());
        self.path_rules += u64::from(rule.needs_request());
        self.conditional_rules += u64::from(rule.conditions.as_ref().is_some_and(|found| found.needs_headers()));
        match &rule.matcher {
            Matcher::Site(site) => {
                if site.reach != Reach::Exact
                    && site.path.is_none()
                    && !rule.may_lift()
                    && site.host.registry().is_some()
                {
                    self.public_suffix_rules += 1;
                    self.first_public_suffix.get_or_insert_with(|| site.host.to_string());
                }
                return Ok(());
            }
            Matcher::Range(_) => self.ranges += 1,
            Matcher::Pattern(pattern) if pattern.syntax == Syntax::Regex => {
                self.regexes += 1;
                self.regex_memory +=
                    compile_regex(&pattern.text, pattern.match_case).map_or(0, |regex| regex.memory_usage() as u64);
            }
            Matcher::Pattern(pattern) => self.patterns += u64::from(pattern.home().is_none()),
        }
        ensure!(self.ranges <= MAX_RANGES, "it has over {MAX_RANGES} address ranges, which is the limit");
        ensure!(
            self.patterns <= MAX_PATTERNS,
            "it has over {MAX_PATTERNS} wildcard rules that name no host, which is the limit"
        );
        ensure!(self.regex_memory <= MAX_REGEX_MEMORY, "its regexes compile to over 64 MiB, which is the limit");
        ensure!(self.regexes <= MAX_REGEXES, "it has over {MAX_REGEXES} regexes, which is the limit");
        Ok(())
    }

    #[inline]
    pub(super) fn count_line(&mut self, format: Option<Format>) {
        let Some(format) = format else { return };
        match self.lines_by_format.iter_mut().find(|(seen, _)| *seen == format) {
            Some((_, lines)) => *lines += 1,
            None => self.lines_by_format.push((format, 1)),
        }
    }

    pub(super) fn skip(&mut self, reason: Skip, file: &str, line: u64, text: &str) {
        let first =
            || Skipped { reason: reason.to_string(), count: 0, file: file.into(), line, example: excerpt(text) };
        self.skipped.entry(reason).or_insert_with(first).count += 1;
    }

    /// The formats that make up a tenth or more of the lines, the commonest first.
    fn format(&self) -> String {
        let mut formats = self.lines_by_format.clone();
        formats.sort_by_key(|(_, lines)| std::cmp::Reverse(*lines));
        let total: u64 = formats.iter().map(|(_, lines)| lines).sum();
        let names: Vec<_> =
            formats.iter().filter(|(_, lines)| lines * 10 > total).map(|(format, _)| format.to_string()).collect();
        match &self.category {
            Some(_) => Format::Squidguard.to_string(),
            None if names.is_empty() => "empty".into(),
            None => names.join("+"),
        }
    }
}

/// One list, or one category of it, as `bloomgate lists` and the dashboard show it.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub name: String,
    /// The name without the category.
    pub list: String,
    pub source: String,
    pub action: Action,
    pub enforce: bool,
    pub format: String,
    pub rules: u64,
    pub exceptions: u64,
    pub path_rules: u64,
    pub conditional_rules: u64,
    /// Rules that cover a whole public suffix, such as `co.uk`, and so many unrelated sites.
    pub public_suffix_rules: u64,
    pub first_public_suffix: Option<String>,
    pub column: Option<String>,
    /// When it is in force, if not always.
    pub hours: Option<String>,
    pub methods: Vec<String>,
    pub skipped_lines: u64,
    pub skipped: Vec<Skipped>,
    pub ignored_files: Vec<String>,
    /// Since the file changed, or since the source last confirmed the download.
    pub age_seconds: Option<u64>,
    pub is_subscription: bool,
    /// False if it has no rules to serve yet.
    pub is_loaded: bool,
    pub last_error: Option<String>,
}

impl Summary {
    /// The lines that were meant as rules and gave none, and the first of them.
    pub fn lost_lines(&self) -> Option<(u64, &Skipped)> {
        let boilerplate = Skip::Boilerplate.to_string();
        let lost = || self.skipped.iter().filter(|skipped| skipped.reason != boilerplate);
        Some((lost().map(|skipped| skipped.count).sum(), lost().min_by_key(|skipped| skipped.line)?))
    }

    pub(super) fn of(name: String, list: &List, report: &Report) -> Self {
        Self {
            name,
            list: list.name.clone(),
            source: list.source.to_string(),
            action: list.action,
            enforce: list.enforce,
            format: report.format(),
            rules: report.rules,
            exceptions: report.exceptions,
            path_rules: report.path_rules,
            conditional_rules: report.conditional_rules,
            public_suffix_rules: report.public_suffix_rules,
            first_public_suffix: report.first_public_suffix.clone(),
            column: report.column.clone(),
            hours: list.schedule.as_ref().map(ToString::to_string),
            methods: list.options.methods.into_iter().flat_map(Methods::names).map(String::from).collect(),
            skipped_lines: report.skipped.values().map(|skipped| skipped.count).sum(),
            skipped: report.skipped.values().cloned().collect(),
            ignored_files: report.ignored_files.clone(),
            age_seconds: None,
            is_subscription: list.subscription().is_some(),
            is_loaded: false,
            last_error: None,
        }
    }
}

/// The start of a line, safe to print on a terminal.
pub(super) fn excerpt(text: &str) -> String {
    let mut shown = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = shown.by_ref().take(120).collect();
    if shown.next().is_some() { start + "..." } else { start }
}
