//! Streams a list's rules out of its files, folders and archives.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use super::layout::{Files, MAX_FILES, Member, Role, assign_roles};
use super::lines::{Lines, unpacked};
use super::own::{OwnParser, Scope};
use super::report::{Report, excerpt};
use crate::config::{Config, List, STARTER_LIST, Source};
use crate::rules::{Format, Options, Parser, Rule, Skip};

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
    visit: impl FnMut(Found) -> Result<()>,
) -> Result<Vec<Report>> {
    let mut reader = Reader { list, reports: Vec::new(), ignored: files.ignored.clone(), visit };
    if list.source == Source::Starter {
        reader.document(&Role { name: String::new(), category: None, format: None }, STARTER_LIST.as_bytes())?;
    }
    for member in &files.members {
        let outcome = reader.file(member, files.is_folder, advance);
        if files.is_folder { outcome.with_context(|| member.role.name.clone())? } else { outcome? }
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
    let mut skipped = report.skipped.iter().filter(|(reason, _)| **reason != Skip::Boilerplate);
    let has_only_title = skipped.all(|(reason, skipped)| *reason == Skip::Malformed && skipped.count == 1);
    match list.source {
        Source::Own(_) => true,
        Source::Path(_) => list.options.allows && has_only_title,
        Source::Subscription(_) | Source::Starter => false,
    }
}

struct Reader<'l, V> {
    list: &'l List,
    reports: Vec<Report>,
    ignored: Vec<String>,
    visit: V,
}

impl<V: FnMut(Found) -> Result<()>> Reader<'_, V> {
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
        let is_tar = start.get(257..262) == Some(b"ustar") && start.contains(&0);
        let input = Cursor::new(start).chain(input);
        if is_tar {
            return self.archive(unpacked(File::open(&member.path)?, member.metadata.len())?, input);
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
    fn own_rules(&mut self, input: impl Read) -> Result<()> {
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

    /// Goes through the archive twice: for its names, then for the chosen files.
    fn archive(&mut self, first_pass: impl Read, second_pass: impl Read) -> Result<()> {
        let stored_as = archive_names(first_pass)?;
        let (roles, ignored) = assign_roles(stored_as.keys().cloned().collect(), &self.list.categories)?;
        self.ignored.extend(ignored);
        let mut wanted: HashMap<_, _> = roles.iter().rev().map(|role| (&stored_as[&role.name], role)).collect();
        for entry in tar::Archive::new(second_pass).entries()? {
            let entry = entry?;
            if let Some(role) = wanted.remove(&normalised(&entry.path()?)) {
                let size = entry.size();
                self.document(role, unpacked(entry, size)?).with_context(|| role.name.clone())?;
            }
        }
        Ok(())
    }

    fn document(&mut self, role: &Role, input: impl Read) -> Result<()> {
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
        let mut parser = Parser::new(&sample, is_whole, Options { format, ..self.list.options.clone() })?;
        let (report, file) = (&mut self.reports[part], role.name.as_str());
        let (rules_before, mut unrecognised, mut first_unrecognised) = (report.rules, 0, None);
        lines.for_each(|line, text| {
            let mut outcome = Ok(());
            let format = parser.line(text, &mut |parsed| match parsed {
                _ if outcome.is_err() => {}
                Ok(rule) => {
                    outcome = report.count(&rule).and_then(|()| (self.visit)(Found { rule, part, file, line, text }))
                }
                Err(reason) => {
                    report.skip(reason, file, line, text);
                    if reason.is_unrecognised() {
                        unrecognised += 1;
                        first_unrecognised
                            .get_or_insert_with(|| format!("line {line} is \"{}\": {reason}", excerpt(text)));
                    }
                }
            });
            report.count_line(format.with_context(|| format!("line {line}"))?);
            outcome
        })?;
        parser.finish()?;
        // Prose has a few lines of one word, which read as hosts.
        let rules = report.rules - rules_before;
        match first_unrecognised {
            Some(first) if rules == 0 && !is_emptied(self.list, report) => {
                anyhow::bail!("its format is not recognised, and it has no usable rule; {first}")
            }
            Some(first) if format == Format::Auto && unrecognised > 5 && unrecognised > rules => {
                anyhow::bail!(
                    "its format is not recognised: {unrecognised} lines are not rules, and only {rules} are; {first}"
                )
            }
            _ => Ok(()),
        }
    }
}

/// Each name in the archive, with the name that its content is stored under. They differ for links.
fn archive_names(input: impl Read) -> Result<HashMap<String, String>> {
    let (mut stored_as, mut links) = (HashMap::new(), Vec::new());
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries()? {
        let entry = entry.context("the archive is damaged or cut short")?;
        let (path, kind) = (entry.path()?, entry.header().entry_type());
        match entry.link_name()? {
            Some(target) if kind.is_symlink() => {
                links.push((normalised(&path), normalised(&path.join("..").join(target))))
            }
            Some(target) if kind.is_hard_link() => links.push((normalised(&path), normalised(&target))),
            _ if kind.is_file() => drop(stored_as.insert(normalised(&path), normalised(&path))),
            _ => {}
        }
        ensure!(stored_as.len() + links.len() <= MAX_FILES, "it holds over {MAX_FILES} files");
    }
    // Reading on to the end verifies gzip's checksum.
    std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).context("the archive is damaged or cut short")?;
    let stored: Vec<_> = stored_as.keys().cloned().collect();
    for (link, target) in links {
        for name in &stored {
            if let Some(rest) = name.strip_prefix(&target).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                stored_as.insert(format!("{link}{rest}"), name.clone());
            }
        }
        ensure!(stored_as.len() <= MAX_FILES, "it holds over {MAX_FILES} files");
    }
    Ok(stored_as)
}

fn normalised(path: &Path) -> String {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names.join("/")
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

/// Where a rule is written.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub file: String,
    pub line: u64,
    pub text: String,
}

/// Rescans a list for the lines that give `rules`, since the index holds no source text.
pub fn locate(list: &List, config: &Config, rules: &[&Rule]) -> Result<Vec<Vec<Place>>> {
    const MAX_PLACES: usize = 10;
    let mut places = vec![Vec::new(); rules.len()];
    read(list, &Files::of(list, config)?, &|_| {}, |found| {
        for (_, places) in
            rules.iter().zip(&mut places).filter(|(rule, places)| ***rule == found.rule && places.len() < MAX_PLACES)
        {
            let file =
                if found.file.is_empty() { list.source.to_string() } else { format!("{}/{}", list.source, found.file) };
            places.push(Place { file, line: found.line, text: excerpt(found.text) });
        }
        Ok(())
    })?;
    Ok(places)
}
