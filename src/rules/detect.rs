//! What the start of a file says about how to read its lines.

use super::formats::csv::Csv;
use super::formats::{adblock, dnsmasq, hosts, plain, privoxy, rpz, unbound};
use super::parser::{Dialect, tidy};
use super::{Format, Options, Skip};
use crate::canonical::Host;

/// How much of a file [`super::Parser::new`] wants to see.
pub const SAMPLE_BYTES: usize = 128 << 10;

/// Why a whole file cannot be read as a list.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is a binary file, not a text list")]
    Binary,
    #[error("it is a zip archive or a spreadsheet; unpack it, or save it as CSV")]
    Zip,
    #[error("it is an HTML or XML page, not a list; use the address of the raw file")]
    Html,
    #[error("it is JSON, which is not a list format; use the publisher's text or CSV version")]
    Json,
    #[error("columns {0} and {1} both hold hosts or URLs; choose one with `column = {0}`")]
    SeveralColumns(usize, usize),
    #[error("the '{0}' on every line may separate columns or be part of the URLs; set format = \"csv\" or \"urls\"")]
    UrlsOrColumns(char),
    #[error("it has no column named \"{0}\" that holds hosts or URLs")]
    NoSuchColumn(String),
    #[error("none of its columns holds hosts or URLs")]
    NoRuleColumn,
    #[error("a quoted cell is never closed")]
    OpenQuote,
}

/// `is_whole` says that the sample is the entire file.
pub(super) fn dialect(sample: &str, is_whole: bool, options: &Options) -> Result<Dialect, Unreadable> {
    let trim = |line| str::trim_matches(line, |c: char| c == ' ' || c == '\u{feff}');
    let mut lines: Vec<_> = sample.split(['\n', '\r']).map(trim).filter(|line| !line.trim().is_empty()).collect();
    if !is_whole {
        lines.pop();
    }
    refuse_other_content(sample, &lines)?;
    let column = options.column.as_deref();
    Ok(match options.format {
        Format::Auto if column.is_none() => recognise(&lines, is_whole)?,
        Format::Auto | Format::Csv => {
            Csv::detect(&lines, column, true)?.map_or(Dialect::Simple(Format::Domains), Dialect::Csv)
        }
        Format::Mixed => Dialect::ByLine { is_adblock: false, has_adblock: false },
        Format::Rpz => Dialect::Rpz(Default::default()),
        Format::Privoxy => Dialect::Privoxy(Default::default()),
        format => Dialect::Simple(format),
    })
}

fn refuse_other_content(sample: &str, lines: &[&str]) -> Result<(), Unreadable> {
    let first = lines.first().map_or("", |line| line.trim_start());
    let opening: String = sample.chars().filter(|c| !c.is_whitespace()).take(2).collect();
    let control_bytes = sample.bytes().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count();
    let is_html = |line: &&str| {
        line.trim_start()
            .get(..9)
            .is_some_and(|start| start.eq_ignore_ascii_case("<!doctype") || start.starts_with("<html"))
    };
    if sample.starts_with("PK\x03\x04") {
        Err(Unreadable::Zip)
    } else if sample.contains('\0') || control_bytes > 4 + sample.len() / 50 {
        Err(Unreadable::Binary)
    } else if first.starts_with('<') || opening.starts_with('<') || lines.iter().take(5).any(is_html) {
        Err(Unreadable::Html)
    } else if matches!(&*opening, "{\"" | "[{" | "[\"") {
        Err(Unreadable::Json)
    } else {
        Ok(())
    }
}

fn recognise(lines: &[&str], is_whole: bool) -> Result<Dialect, Unreadable> {
    let tidied: Vec<_> = lines.iter().map(|line| tidy(line)).collect();
    let entries: Vec<&str> = tidied.iter().map(|line| &**line).filter(|line| !is_comment(line)).take(2000).collect();
    let count = |test: fn(&str) -> bool| entries.iter().filter(|line| test(line)).count();
    let has_header = tidied.iter().take(5).any(|line| is_adblock_header(line));
    let adblock_lines = count(adblock::is_unmistakable);
    if entries.iter().take(5).any(|line| line.starts_with("{{") && !line.contains(' '))
        || entries.iter().any(|line| privoxy::is_section(line))
    {
        return Ok(Dialect::Privoxy(Default::default()));
    }
    if entries.first().is_some_and(|line| line.starts_with('$') && rpz::is_entry(line))
        || count(rpz::is_entry) * 3 > entries.len()
    {
        return Ok(Dialect::Rpz(Default::default()));
    }
    if has_header || adblock_lines * 2 > entries.len() {
        return Ok(Dialect::ByLine { is_adblock: has_header, has_adblock: true });
    }
    // A line with another format's shape says nothing about columns, whatever marks are in it.
    let has_own_shape = |line: &str| {
        line.starts_with('|')
            || line.starts_with("@@")
            || hosts::is_entry(line)
            || dnsmasq::is_entry(line)
            || unbound::is_entry(line)
    };
    let rows: Vec<_> =
        lines.iter().zip(&tidied).filter(|(_, tidied)| !has_own_shape(tidied)).map(|(line, _)| *line).collect();
    if count(has_own_shape) * 2 < entries.len()
        && let Some(csv) = Csv::detect(&rows, None, false)?
    {
        return Ok(Dialect::Csv(csv));
    }
    if is_whole && is_list_of_top_level_domains(&tidied) {
        return Ok(Dialect::Simple(Format::Tlds));
    }
    Ok(Dialect::ByLine { is_adblock: false, has_adblock: adblock_lines > 0 })
}

fn is_list_of_top_level_domains(lines: &[std::borrow::Cow<str>]) -> bool {
    let (mut words, mut rules) = (0, 0);
    for entry in lines.iter().filter(|line| !is_comment(line)).map(|line| plain::without_comment(line)) {
        let is_word = !entry.starts_with('.') && Host::parse(entry).is_ok_and(|host| host.is_bare_word());
        words += usize::from(is_word);
        rules += usize::from(is_word || plain::rule(entry, super::Reach::Subtree) != Err(Skip::Malformed));
    }
    words >= 20 && words * 10 >= rules * 9
}

pub(super) fn is_comment(line: &str) -> bool {
    line.is_empty()
        || line.starts_with(['#', '!', ';'])
        || line.starts_with("// ")
        || line == "//"
        || is_adblock_header(line)
}

fn is_adblock_header(line: &str) -> bool {
    line.starts_with('[')
        && ["[adblock", "[ublock", "[adguard"].iter().any(|name| line.to_ascii_lowercase().starts_with(name))
}
