//! Streams a list's rules out of its files, folders and archives.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3;

use super::archive::{self, read_tar, read_zip};
use super::fingerprint::stamp;
use super::layout::{Files, Member, Role};
use super::lines::{Lines, unpacked};
use super::own::{OwnParser, Scope};
use super::report::{Report, Skipped, excerpt};
use crate::config::{List, STARTER_LIST, Source};
use crate::rules::{Format, Options, Parser, Rule, Skip, Stance, Unreadable, included_path};

/// A rule, and where it came from.
pub(super) struct Found<'a> {
    pub rule: Rule<'a>,
    /// Counts the list's categories from zero.
    pub part: usize,
    pub file: &'a str,
    pub line: u64,
    pub text: &'a str,
}

/// Starts each group's list in the output of `draft-allow-list`.
pub const DRAFT_HEADING: &str = "# A draft allow list for ";

#[derive(Debug, thiserror::Error)]
#[error("it kept changing while it was being read")]
pub(super) struct Changed;

/// Returns a report for each category, or one for a list that has none. `advance` is told of bytes read.
pub(super) fn read(
    list: &List,
    files: &Files,
    advance: &dyn Fn(u64),
    visit: &mut dyn FnMut(Found) -> Result<()>,
) -> Result<Vec<Report>> {
    let mut reader = Reader { list, reports: Vec::new(), ignored: files.ignored.clone(), visit };
    if list.source == Source::Starter {
        reader.document(&Role::default(), &mut STARTER_LIST.as_bytes())?;
    }
    for member in &files.members {
        let outcome = reader.file(member, files.is_folder, advance);
        if member.role.name.is_empty() { outcome? } else { outcome.with_context(|| member.role.name.clone())? }
    }
    let Reader { mut reports, ignored, .. } = reader;
    if reports.is_empty() {
        reports.push(Report::default());
    }
    reports[0].ignored_files = ignored;
    if reports.iter().all(|report| report.rules == 0)
        && !is_emptied(list, &reports[0])
        && let Some((reason, first)) =
            reports.iter().flat_map(|report| &report.skipped).find(|(reason, _)| **reason != Skip::Boilerplate)
    {
        anyhow::bail!("it has no usable rule; line {} is \"{}\": {reason}", first.line, first.example);
    }
    Ok(reports)
}

/// Whether a file with no rules is one that people have emptied, and not one that is misread.
/// Refusing such an allow list would leave access open.
fn is_emptied(list: &List, report: &Report) -> bool {
    let is_deliberate = |reason: &Skip| matches!(reason, Skip::Boilerplate | Skip::Contrary | Skip::OtherPolicy);
    let mut lost = report.skipped.iter().filter(|(reason, _)| !is_deliberate(reason));
    match list.source {
        Source::Own(_) => true,
        Source::Path(_) => {
            let is_title = |(reason, skipped): (&Skip, &Skipped)| *reason == Skip::Malformed && skipped.count == 1;
            list.options.allows && lost.all(is_title)
        }
        Source::Subscription(_) => list.options.allows && lost.next().is_none(),
        Source::Starter => false,
    }
}

struct Reader<'l> {
    list: &'l List,
    reports: Vec<Report>,
    ignored: Vec<String>,
    visit: &'l mut dyn FnMut(Found) -> Result<()>,
}

impl Reader<'_> {
    fn file(&mut self, member: &Member, is_in_folder: bool, advance: &dyn Fn(u64)) -> Result<()> {
        let mut file = Hashed::open(member, advance)?;
        self.unpack(member, is_in_folder, &mut file)?;
        // A segment must never carry the name of content that it was not built from.
        std::io::copy(&mut file, &mut std::io::sink())?;
        ensure!(member.content.is_none_or(|content| content.hash == file.hasher.digest128()), Changed);
        Ok(())
    }

    fn unpack(&mut self, member: &Member, is_in_folder: bool, file: impl Read) -> Result<()> {
        let mut input = unpacked(file, member.metadata.len())?;
        let mut start = Vec::new();
        input.by_ref().take(512).read_to_end(&mut start)?;
        let (is_tar, is_zip) = (archive::is_tar(&start), archive::is_zip(&start));
        let input = &mut Cursor::new(start).chain(input);
        if is_tar || is_zip {
            let (again, categories) = (File::open(&member.path)?, &self.list.categories);
            ensure!(stamp(&again.metadata()?) == stamp(&member.metadata), Changed);
            let visit: archive::Visit = &mut |role, input| self.document(role, input);
            let ignored = if is_zip {
                read_zip(again, categories, visit)?
            } else {
                read_tar(&mut unpacked(again, member.metadata.len())?, input, categories, visit)?
            };
            self.ignored.extend(ignored);
            return Ok(());
        }
        ensure!(
            is_in_folder || self.list.categories.is_empty(),
            "`categories` needs a folder or archive of categories"
        );
        match self.list.source {
            Source::Own(_) => self.own_rules(input),
            _ => self.document(&member.role, input),
        }
    }

    /// Each scope is a part, and the first part's report counts them all.
    fn own_rules(&mut self, input: &mut dyn Read) -> Result<()> {
        let mut parser = OwnParser::new(self.list.action)?;
        let mut report = Report::default();
        let mut parts = HashMap::from([(Scope::default(), 0)]);
        self.reports.push(Report::default());
        Lines::new(input)?.for_each(|line, text| {
            let parsed = parser.line(text)?;
            report.count_line(parsed.format);
            parsed.skipped.iter().for_each(|reason| report.skip(*reason, "", line, text));
            for rule in parsed.rules {
                report.count(&rule)?;
                let part = *parts.entry(parsed.scope.clone()).or_insert_with(|| {
                    self.reports.push(Report { scope: parsed.scope.clone(), ..Report::default() });
                    self.reports.len() - 1
                });
                (self.visit)(Found { rule, part, file: "", line, text })?;
            }
            Ok(())
        })?;
        self.reports[0] = report;
        Ok(())
    }

    fn document(&mut self, role: &Role, input: &mut dyn Read) -> Result<()> {
        let part = self.reports.iter().position(|report| report.category == role.category).unwrap_or_else(|| {
            self.reports.push(Report { category: role.category.clone(), ..Report::default() });
            self.reports.len() - 1
        });
        let format = match self.list.options.format {
            Format::Auto if role.category.is_none() => {
                role.format.filter(|&format| format == Format::Expressions).unwrap_or_default()
            }
            Format::Auto | Format::Squidguard => role.format.unwrap_or(self.list.options.format),
            forced => forced,
        };
        let lines = Lines::new(input)?;
        let (sample, is_whole) = lines.sample();
        ensure!(
            sample.matches(DRAFT_HEADING).count() < 2,
            "it holds the drafts for several groups, so each would get the others' hosts; \
             make a list for each with `bloomgate draft-allow-list --out FOLDER`"
        );
        let paths_are_prefixes = format == Format::Squidguard || role.format == Some(Format::Squidguard);
        let mut parser =
            Parser::new(&sample, is_whole, Options { format, paths_are_prefixes, ..self.list.options.clone() })?;
        let (report, file) = (&mut self.reports[part], role.name.as_str());
        report.column = report.column.take().or(parser.column_name());
        let (json, rules_before, mut first_doubted) = (parser.json(), report.rules, None);
        let taken_before = report.rules - report.exceptions;
        let mut take = |line: u64, text: &str, objection: Option<Skip>| {
            if let Some(reason) = objection {
                report.skip(reason, file, line, text);
                return Ok(());
            }
            let mut outcome = Ok(());
            let format = parser.line(text, &mut |parsed| match parsed {
                _ if outcome.is_err() => {}
                Ok(rule) => {
                    outcome = report.count(&rule).and_then(|()| (self.visit)(Found { rule, part, file, line, text }))
                }
                Err(Skip::Include) if role.follows(text) => {}
                Err(reason) => report.skip(reason, file, line, text),
            });
            report.count_line(format.with_context(|| format!("line {line}"))?);
            if parser.doubts_last_line() && first_doubted.is_none() {
                first_doubted = Some(format!("line {line} is \"{}\"", excerpt(text)));
            }
            outcome
        };
        match json {
            None => lines.for_each(|line, text| take(line, text, None))?,
            Some(json) => {
                let mut outcome = Ok(());
                let walked = json.read(lines.into_text(), &mut |item| {
                    outcome = take(item.line, &item.text, item.objection);
                    outcome.is_ok()
                });
                outcome?;
                walked?;
            }
        }
        ensure!(
            format != Format::Auto
                || !role.is_named_against(self.list)
                || report.rules - report.exceptions == taken_before,
            "its name says the opposite of the list's `action`; make it a list of its own, or set `format` to take it"
        );
        let is_emptied = report.rules == rules_before && is_emptied(self.list, report);
        match (parser.finish(), first_doubted) {
            (Err(Unreadable::Unfit(_)), _) if is_emptied => Ok(()),
            (Err(unfit @ Unreadable::Unfit(_)), Some(first)) => anyhow::bail!("{unfit} ({first})"),
            (Ok(()), Some(first)) if report.rules == rules_before && !is_emptied => {
                anyhow::bail!("it has no usable rule; {first}")
            }
            (outcome, _) => Ok(outcome?),
        }
    }
}

impl Role {
    /// As `whitelist.txt` is, in a block list's folder.
    fn is_named_against(&self, list: &List) -> bool {
        let file = self.name.rsplit('/').next().unwrap_or_default();
        Stance::in_label(file).eq([Stance::of_list(list.options.allows).opposite()])
    }

    /// Whether the line includes a file that is read as a part of this list.
    fn follows(&self, line: &str) -> bool {
        included_path(line).is_some_and(|path| self.includes.iter().any(|followed| followed == path))
    }
}

/// A file's bytes, as far as they were hashed before.
struct Hashed<'a> {
    file: std::io::Take<File>,
    hasher: Xxh3,
    advance: &'a dyn Fn(u64),
}

impl<'a> Hashed<'a> {
    fn open(member: &Member, advance: &'a dyn Fn(u64)) -> std::io::Result<Self> {
        let length = member.content.map_or(u64::MAX, |content| content.length);
        Ok(Self { file: File::open(&member.path)?.take(length), hasher: Xxh3::new(), advance })
    }
}

impl Read for Hashed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        (self.advance)(read as u64);
        Ok(read)
    }
}
