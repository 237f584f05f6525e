use std::borrow::Cow;

use serde::Serialize;

use super::detect::{self, is_comment};
use super::formats::csv::{Csv, Row};
use super::formats::privoxy::Privoxy;
use super::formats::rpz::Rpz;
use super::formats::unbound::{self, Unbound};
use super::formats::{adblock, dnsmasq, hosts, plain, regex};
use super::{Effect, Emit, Format, Matcher, Pattern, Reach, Rule, Skip, Subject, Syntax, Unreadable};
use crate::canonical::{Host, canonical_resource};

/// The settings that change what a list's text means.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Options {
    pub format: Format,
    /// The CSV column that holds the rules: its heading, or its number from 1.
    pub column: Option<String>,
    pub subdomains: Option<bool>,
    /// The list lets requests through, so its rules are read strictly.
    pub allows: bool,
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
}

/// Reads the lines of one file, in order.
pub struct Parser {
    options: Options,
    dialect: Dialect,
    unbound: Unbound,
    open_conditionals: usize,
}

impl Parser {
    /// `sample` is the start of the file, or all of it if `is_whole`.
    pub fn new(sample: &str, is_whole: bool, options: Options) -> Result<Self, Unreadable> {
        let dialect = detect::dialect(sample, is_whole, &options)?;
        Ok(Self { options, dialect, unbound: Unbound::default(), open_conditionals: 0 })
    }

    /// Returns the format that the line was read as, or `None` for a comment.
    #[inline]
    pub fn line(&mut self, line: &str, emit: Emit) -> Result<Option<Format>, Unreadable> {
        // Nearly every line of a large list is a domain that is already canonical.
        if matches!(self.dialect, Dialect::ByLine { .. } | Dialect::Simple(Format::Domains | Format::Squidguard))
            && self.open_conditionals == 0
            && line.starts_with(|c: char| c.is_ascii_alphanumeric())
            && line.ends_with(|c: char| c.is_ascii_alphabetic())
            && let Some(host) = Host::already_canonical(line).filter(|host| !host.is_bare_word())
        {
            emit(Ok(Rule::host(
                host,
                if self.options.subdomains == Some(false) { Reach::Exact } else { Reach::Subtree },
            )));
            return Ok(Some(Format::Domains));
        }
        let (allows, subdomains) = (self.options.allows, self.options.subdomains);
        self.any_line(line, &mut |outcome| emit(outcome.and_then(|rule| adapt(rule, allows, subdomains))))
    }

    pub fn finish(self) -> Result<(), Unreadable> {
        match self.dialect {
            Dialect::Csv(csv) => csv.finish(),
            _ => Ok(()),
        }
    }

    fn any_line(&mut self, raw: &str, emit: Emit) -> Result<Option<Format>, Unreadable> {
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
                Some(Row::Rule { cell, has_stray }) => {
                    match cell.contains("://") {
                        true => emit(plain::rule(&cell, Reach::Subtree)),
                        false if cell.is_empty() => emit(Err(Skip::EmptyCell)),
                        false => drop(self.by_shape(&cell, false, false, emit)),
                    }
                    has_stray.then(|| emit(Err(Skip::OtherColumn)));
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
        let (format, outcome) = match &mut self.dialect {
            &mut Dialect::ByLine { has_adblock, .. } => {
                return Ok(Some(self.by_shape(&line, is_adblock, has_adblock, emit)));
            }
            &mut Dialect::Simple(format) => return Ok(Some(self.as_format(&line, format, emit))),
            Dialect::Rpz(rpz) => (Format::Rpz, rpz.parse(&line, raw.starts_with([' ', '\t']))),
            Dialect::Privoxy(privoxy) => (Format::Privoxy, privoxy.parse(&line)),
            Dialect::Csv(_) => return Ok(None),
        };
        emit(outcome);
        Ok(Some(format))
    }

    fn read_directive(&mut self, directive: &str, emit: Emit) {
        match directive.split([' ', '(']).next() {
            Some("if") => self.open_conditionals += 1,
            Some("endif") => self.open_conditionals = self.open_conditionals.saturating_sub(1),
            Some("include") => emit(Err(Skip::Conditional)),
            _ => {}
        }
    }

    fn by_shape(&mut self, line: &str, is_adblock: bool, has_adblock: bool, emit: Emit) -> Format {
        let format = if line.starts_with('|') {
            Format::Adblock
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
        } else {
            return plain::parse(line, Reach::Subtree, emit);
        };
        self.as_format(line, format, emit)
    }

    fn as_format(&mut self, line: &str, format: Format, emit: Emit) -> Format {
        match format {
            Format::Hosts if hosts::is_entry(line) => hosts::parse(line, emit),
            Format::Hosts | Format::Squid => drop(plain::parse(line, Reach::Exact, emit)),
            Format::Adblock => emit(adblock::parse(line)),
            Format::Dnsmasq => dnsmasq::parse(line, emit),
            Format::Unbound => emit(self.unbound.parse(line)),
            Format::Regex => emit(regex::parse(line)),
            Format::Expressions => emit(regex::parse_expression(line)),
            Format::Squidguard => emit(plain::url_rule(plain::without_comment(line), Reach::Subtree)),
            Format::Tlds => match Host::parse(plain::without_comment(line)) {
                Ok(host) => emit(Ok(Rule::host(host, Reach::Subtree))),
                Err(_) => drop(self.by_shape(line, false, false, emit)),
            },
            _ => drop(plain::parse(line, Reach::Subtree, emit)),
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

/// Applies a list's settings to a rule as its format wrote it.
fn adapt(mut rule: Rule<'_>, allows: bool, subdomains: Option<bool>) -> Result<Rule<'_>, Skip> {
    if allows {
        rule.effect = Effect::Plain;
    }
    let adjust = |host: &Host, reach: &mut Reach, has_path: bool| {
        // Widening a bare word would turn a title into a top-level domain.
        if host.address().is_none() && !host.is_bare_word() && *reach != Reach::Below {
            match subdomains.or((allows && has_path).then_some(false)) {
                Some(true) => *reach = Reach::Subtree,
                Some(false) => *reach = Reach::Exact,
                None => {}
            }
        }
    };
    match &mut rule.matcher {
        Matcher::Site(site) => {
            adjust(&site.host, &mut site.reach, site.path.is_some());
            site.match_case = allows && site.path.is_some();
            if let Some(path) = site.path.as_mut().filter(|_| !allows) {
                *path = canonical_resource(path).to_ascii_lowercase().into();
            }
        }
        Matcher::Pattern(pattern) => {
            let pattern = pattern.to_mut();
            let is_open_ended = pattern.syntax == Syntax::Glob && pattern.text.ends_with('*');
            if allows && pattern.anchor.is_none() && (pattern.needs_path() || is_open_ended) {
                confine_to_host(pattern)?;
            }
            let needs_path = pattern.needs_path();
            if let Some((host, reach)) = &mut pattern.anchor {
                adjust(host, reach, needs_path);
            }
            pattern.allows = allows;
            pattern.match_case = needs_path && (pattern.match_case || allows);
            if pattern.syntax == Syntax::Glob && !pattern.match_case {
                pattern.text.make_ascii_lowercase();
            }
        }
        Matcher::Range(_) => {}
    }
    Ok(rule)
}

/// Anyone can put any text in a path or under their own domain, so an allow pattern with no
/// literal host may look at the host alone, and to its end.
fn confine_to_host(pattern: &mut Pattern) -> Result<(), Skip> {
    if pattern.subject == Subject::HostOrUrl {
        pattern.subject = Subject::Host;
        return Ok(());
    }
    let host = pattern.text.strip_suffix('*').unwrap_or(&pattern.text).trim_end_matches('^');
    if pattern.syntax == Syntax::Regex || !adblock::is_host_glob(host) || !host.contains('.') || host.ends_with('.') {
        return Err(Skip::LooseAllow);
    }
    let whole_labels = host.strip_prefix('*').filter(|rest| rest.starts_with(char::is_alphanumeric));
    pattern.subject = if matches!(pattern.subject, Subject::UrlFromHost | Subject::Host) {
        Subject::Host
    } else {
        Subject::HostFromLabel
    };
    pattern.text = whole_labels.unwrap_or(host).into();
    Ok(())
}
