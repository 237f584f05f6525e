use std::borrow::Cow;

use serde::Serialize;

use super::adapt::adapt;
use super::detect::{self, is_comment};
use super::fit::{Evidence, Fit, Line};
use super::formats::clash::Clash;
use super::formats::csv::{Csv, Row};
use super::formats::indicator::refanged;
use super::formats::json::Json;
use super::formats::privoxy::Privoxy;
use super::formats::rpz::Rpz;
use super::formats::stance::Stance;
use super::formats::unbound::{self, Unbound};
use super::formats::{adblock, dnsmasq, hosts, match_pattern, plain, regex, v2ray};
use super::{Emit, Format, Methods, Reach, Rule, Skip, Unreadable};
use crate::canonical::Host;

/// The settings that change what a list's text means.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Options {
    pub format: Format,
    /// Where the rules are: a CSV column's heading or its number from 1, or a JSON field's name.
    pub column: Option<String>,
    pub subdomains: Option<bool>,
    /// Its rules hold only for these.
    pub methods: Option<Methods>,
    /// The list lets requests through, so its rules are read strictly.
    pub allows: bool,
    /// As in squidGuard's `urls`, where `/foo` covers `/foo.html`.
    pub paths_are_prefixes: bool,
}

pub(super) enum Dialect {
    /// Each line's shape decides. The flags say how to read a shape that Adblock shares with others.
    ByLine {
        is_adblock: bool,
        has_adblock: bool,
    },
    Simple(Format),
    Csv(Csv),
    Rpz(Rpz),
    Privoxy(Privoxy),
    Clash(Clash),
    /// Each "line" is one value of the rule field.
    Json(Json),
}

/// Reads the lines of one file, in order.
pub struct Parser {
    options: Options,
    dialect: Dialect,
    unbound: Unbound,
    open_conditionals: usize,
    fit: Fit,
    likely_content: &'static str,
    last_evidence: Evidence,
}

impl Parser {
    /// `sample` is the start of the file, or all of it if `is_whole`.
    pub fn new(sample: &str, is_whole: bool, options: Options) -> Result<Self, Unreadable> {
        let (dialect, likely_content) = detect::dialect(sample, is_whole, &options)?;
        Ok(Self {
            fit: Fit::new(Stance::of_list(options.allows)),
            options,
            dialect,
            unbound: Unbound::default(),
            open_conditionals: 0,
            likely_content,
            last_evidence: Evidence::Neutral,
        })
    }

    /// For a file that has no lines to speak of, what takes its entries out.
    pub fn json(&self) -> Option<Json> {
        if let Dialect::Json(json) = &self.dialect { Some(json.clone()) } else { None }
    }

    /// The column or field that the rules are taken from.
    pub fn column_name(&self) -> Option<String> {
        match &self.dialect {
            Dialect::Csv(csv) if !csv.is_loose => Some(csv.column_name()),
            Dialect::Json(json) => Some(json.field_name()).filter(|name| !name.is_empty()),
            _ => None,
        }
    }

    /// Returns the format that the line was read as, or `None` for a comment.
    #[inline]
    pub fn line(&mut self, line: &str, emit: Emit) -> Result<Option<Format>, Unreadable> {
        // Nearly every line of a large list is a domain that is already canonical.
        if matches!(self.dialect, Dialect::ByLine { .. } | Dialect::Simple(Format::Domains | Format::Squidguard))
            && self.open_conditionals == 0
            && self.options.methods.is_none()
            && line.starts_with(|c: char| c.is_ascii_alphanumeric())
            && line.ends_with(|c: char| c.is_ascii_alphabetic())
            && let Some(host) = Host::already_canonical(line).filter(|host| !host.is_bare_word())
        {
            let reach = if self.options.subdomains == Some(false) { Reach::Exact } else { Reach::Subtree };
            let rule = Rule::host(host, reach);
            self.last_evidence = self.fit.count_domain(line, &rule);
            emit(Ok(rule));
            return Ok(Some(Format::Domains));
        }
        // Copies, since reading the line borrows the whole parser.
        let (options, fit) = (Options { column: None, ..self.options }, self.fit);
        let mut seen = Line { text: line.trim(), ..Line::default() };
        let format = self.any_line(line, &mut |outcome| {
            fit.weigh_outcome(&mut seen, &outcome);
            emit(outcome.and_then(|rule| adapt(rule, &options)));
        })?;
        self.last_evidence = self.fit.count(&seen, format);
        Ok(format)
    }

    /// Whether the last line counted against the file's being a list.
    #[inline]
    pub fn doubts_last_line(&self) -> bool {
        self.last_evidence < Evidence::Neutral
    }

    /// Says whether the file was a list after all.
    pub fn finish(self) -> Result<(), Unreadable> {
        if let Dialect::Csv(csv) = &self.dialect {
            csv.finish()?;
        }
        let is_declared = self.options.format != Format::Auto
            || self.options.column.is_some()
            || matches!(self.dialect, Dialect::ByLine { is_adblock: true, .. });
        if is_declared { Ok(()) } else { self.fit.verdict(self.likely_content) }
    }

    /// One cell of a table, or one value of a feed.
    fn cell(&mut self, cell: &str, emit: Emit) {
        let cell = refanged(cell.trim());
        if cell.is_empty() {
            emit(Err(Skip::EmptyCell));
        } else if cell.contains("://") && !match_pattern::is_entry(&cell) {
            emit(plain::rule(&cell, Reach::Subtree));
        } else {
            self.by_shape(&cell, false, false, emit);
        }
    }

    fn any_line(&mut self, raw: &str, emit: Emit) -> Result<Option<Format>, Unreadable> {
        if let Dialect::Json(_) = self.dialect {
            self.cell(raw, emit);
            return Ok(Some(Format::Json));
        }
        let line = tidy(raw);
        if let Dialect::Csv(csv) = &mut self.dialect {
            if !csv.is_inside_quotes() && (line.is_empty() || line.starts_with(['#', '!'])) {
                return Ok(None);
            }
            let has_own_shape = hosts::is_entry(&line) || (adblock::is_unmistakable(&line) && line.contains('$'));
            if csv.is_loose && has_own_shape && !csv.is_inside_quotes() {
                return Ok(Some(self.by_shape(&line, false, false, emit)));
            }
            match csv.row(raw.trim_start_matches('\u{feff}'))? {
                None => return Ok(None),
                Some(Row::Heading) => emit(Err(Skip::Boilerplate)),
                Some(Row::NoRule(reason)) => emit(Err(reason)),
                Some(Row::Rule { cell, has_stray }) => {
                    self.cell(&cell, emit);
                    if has_stray {
                        emit(Err(Skip::OtherColumn));
                    }
                }
            }
            return Ok(Some(Format::Csv));
        }
        let is_adblock =
            matches!(self.dialect, Dialect::ByLine { is_adblock: true, .. } | Dialect::Simple(Format::Adblock));
        if let Some(directive) = line.strip_prefix("!#") {
            self.read_directive(directive, emit);
        }
        if is_comment(&line) && !(is_adblock && adblock::is_cosmetic(&line) && line.starts_with('#')) {
            return Ok(None);
        }
        if self.open_conditionals > 0 {
            emit(Err(Skip::Conditional));
            return Ok(Some(Format::Adblock));
        }
        if included_path(&line).is_some() {
            emit(Err(Skip::Include));
            return Ok(None);
        }
        Ok(Some(match &mut self.dialect {
            &mut Dialect::ByLine { has_adblock, .. } => self.by_shape(&line, is_adblock, has_adblock, emit),
            &mut Dialect::Simple(format) => self.as_format(&line, format, emit),
            Dialect::Rpz(rpz) => {
                emit(rpz.parse(&line, raw.starts_with([' ', '\t'])));
                Format::Rpz
            }
            Dialect::Privoxy(privoxy) => {
                privoxy.parse(&line, emit);
                Format::Privoxy
            }
            Dialect::Clash(clash) => {
                clash.parse(&line, emit);
                Format::Clash
            }
            Dialect::Csv(_) | Dialect::Json(_) => return Ok(None),
        }))
    }

    fn read_directive(&mut self, directive: &str, emit: Emit) {
        match directive.split([' ', '(']).next() {
            Some("if") => self.open_conditionals += 1,
            Some("endif") => self.open_conditionals = self.open_conditionals.saturating_sub(1),
            Some("include") => emit(Err(Skip::Include)),
            _ => {}
        }
    }

    fn by_shape(&mut self, line: &str, is_adblock: bool, has_adblock: bool, emit: Emit) -> Format {
        let format = if adblock::is_anchored(line) {
            Format::Adblock
        } else if match_pattern::is_entry(line) {
            emit(match_pattern::parse(line));
            return Format::Urls;
        } else if v2ray::is_entry(line) {
            Format::V2ray
        } else if hosts::is_entry(line) && plain::address_span(plain::without_comment(line)).is_none() {
            Format::Hosts
        } else if is_adblock
            || adblock::is_unmistakable(plain::without_comment(line))
            || (has_adblock && line.starts_with(['/', '&', '?', '-', '_']))
        {
            Format::Adblock
        } else if dnsmasq::is_entry(line) {
            Format::Dnsmasq
        } else if unbound::is_entry(line) {
            Format::Unbound
        } else if regex::is_unmistakable(line) {
            emit(Err(Skip::UndeclaredRegex));
            return Format::Regex;
        } else if self.has_contrary_note(line) {
            emit(Err(Skip::Contrary));
            return Format::Domains;
        } else {
            return plain::parse(line, Reach::Subtree, emit);
        };
        self.as_format(line, format, emit)
    }

    /// As in `192.0.2.7 allow`.
    fn has_contrary_note(&self, line: &str) -> bool {
        plain::split_words(plain::without_comment(line)).is_some_and(|(entry, note)| {
            Stance::of_list(self.options.allows).is_contradicted_by(note) && plain::is_rule_like(entry)
        })
    }

    fn as_format(&mut self, line: &str, format: Format, emit: Emit) -> Format {
        match format {
            Format::Hosts if hosts::is_entry(line) => hosts::parse(line, emit),
            Format::Hosts | Format::Squid => drop(plain::parse(line, Reach::Exact, emit)),
            Format::Adblock => emit(adblock::parse(line)),
            Format::Dnsmasq => dnsmasq::parse(line, emit),
            Format::Unbound => emit(self.unbound.parse(line)),
            Format::V2ray => emit(v2ray::parse(line)),
            Format::Regex => emit(regex::parse(line)),
            Format::Expressions => emit(regex::parse_expression(line)),
            Format::Squidguard => emit(plain::url_rule(plain::without_comment(line), Reach::Subtree)),
            Format::Tlds => match Host::parse(plain::without_comment(line)) {
                Ok(host) => emit(Ok(Rule::host(host, Reach::Subtree))),
                Err(_) => drop(self.by_shape(line, false, false, emit)),
            },
            _ => drop(plain::parse(plain::without_bullet(line), Reach::Subtree, emit)),
        }
        format
    }
}

/// Undoes what editors and spreadsheets add around a line: spaces, stray byte-order marks and quotes.
pub(super) fn tidy(line: &str) -> Cow<'_, str> {
    let line = line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a'));
    let unpadded = line.trim_end_matches([',', ';', '\t']);
    match unpadded.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !inner.replace("\"\"", "").contains('"') => Cow::Owned(inner.trim().replace("\"\"", "\"")),
        _ if unpadded.is_empty() => Cow::Borrowed(""),
        _ => Cow::Borrowed(line),
    }
}

/// The file that e2guardian's `.Include</path>` names.
pub fn included_path(line: &str) -> Option<&str> {
    let (directive, rest) = line.trim_start_matches(['\u{feff}', ' ', '\t']).split_at_checked(".Include<".len())?;
    directive.eq_ignore_ascii_case(".Include<").then_some(rest.split_once('>')?.0.trim())
}
