//! What the start of a file says about how to read its lines.

use super::formats::clash::{self, Clash};
use super::formats::csv::Csv;
use super::formats::json::{self, Json};
use super::formats::privoxy::{self, Privoxy};
use super::formats::rpz::{self, Rpz};
use super::formats::stance::Stance;
use super::formats::{adblock, dnsmasq, hosts, match_pattern, plain, unbound, v2ray};
use super::parser::{Dialect, tidy};
use super::{Format, Options, Skip, Unreadable, likeness};
use crate::canonical::Host;

/// How much of a file [`super::Parser::new`] wants to see.
pub const SAMPLE_BYTES: usize = 128 << 10;

const SAMPLED_ENTRIES: usize = 2000;

/// How to read the file, and what it seems to be in case it proves to be no list.
/// `is_whole` says that the sample is the entire file.
pub(super) fn dialect(sample: &str, is_whole: bool, options: &Options) -> Result<(Dialect, &'static str), Unreadable> {
    let trim = |line| str::trim_matches(line, |c: char| c == ' ' || c == '\u{feff}');
    let mut lines: Vec<_> = sample.split(['\n', '\r']).map(trim).filter(|line| !line.trim().is_empty()).collect();
    if !is_whole {
        lines.pop();
    }
    refuse_other_content(sample, &lines)?;
    let tidied: Vec<_> = lines.iter().map(|line| tidy(line)).collect();
    let entries = tidied.iter().map(|line| &**line).filter(|line| !is_comment(line));
    let sampled = Sample { lines: &lines, tidied: &tidied, entries: entries.take(SAMPLED_ENTRIES).collect(), is_whole };
    let (column, stance) = (options.column.as_deref(), Stance::of_list(options.allows));
    let dialect = match options.format {
        format if format == Format::Json || json::is_opening(sample) => {
            Dialect::Json(Json::detect(sample, is_whole, column, stance)?)
        }
        Format::Auto if column.is_none() => recognise(&sampled, options.allows)?,
        Format::Auto | Format::Csv => {
            Csv::detect(&lines, column, true, stance)?.map_or(Dialect::Simple(Format::Domains), Dialect::Csv)
        }
        Format::Mixed => Dialect::ByLine { is_adblock: false, has_adblock: false },
        Format::Rpz => Dialect::Rpz(Rpz::new(options.allows)),
        Format::Privoxy => Dialect::Privoxy(Privoxy::new(options.allows)),
        Format::Clash => Dialect::Clash(Clash::new(options.allows)),
        format => Dialect::Simple(format),
    };
    Ok((dialect, likeness::likely_content(&sampled.entries)))
}

struct Sample<'s> {
    lines: &'s [&'s str],
    tidied: &'s [std::borrow::Cow<'s, str>],
    /// The tidied lines that are not comments.
    entries: Vec<&'s str>,
    is_whole: bool,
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
    if sample.contains('\0') || control_bytes > 4 + sample.len() / 50 {
        Err(Unreadable::Binary)
    } else if first.starts_with('<') || opening.starts_with('<') || lines.iter().take(5).any(is_html) {
        Err(Unreadable::Html)
    } else {
        Ok(())
    }
}

fn recognise(sample: &Sample, allows: bool) -> Result<Dialect, Unreadable> {
    let &Sample { lines, tidied, ref entries, is_whole } = sample;
    if let Some(source) = likeness::source_code(lines).filter(|_| entries.is_empty()) {
        return Err(Unreadable::Unfit(source));
    }
    if let Some(suffixes) = likeness::public_suffix_list(lines) {
        return Err(Unreadable::Unfit(suffixes));
    }
    let count = |test: fn(&str) -> bool| entries.iter().filter(|line| test(line)).count();
    let has_header = tidied.iter().take(5).any(|line| is_adblock_header(line));
    let adblock_lines = count(adblock::is_unmistakable);
    if entries.iter().take(5).any(|line| line.starts_with("{{") && !line.contains(' '))
        || entries.iter().any(|line| privoxy::is_section(line))
    {
        return Ok(Dialect::Privoxy(Privoxy::new(allows)));
    }
    if entries.first().is_some_and(|line| line.starts_with('$') && rpz::is_entry(line))
        || count(rpz::is_entry) * 3 > entries.len()
    {
        return Ok(Dialect::Rpz(Rpz::new(allows)));
    }
    let has_clash_rules = tidied.iter().any(|line| clash::is_entry(line));
    if count(clash::is_entry) * 2 > entries.len()
        || entries.first() == Some(&"payload:")
        || (has_clash_rules && tidied.iter().any(|line| clash::is_rules_heading(line)))
    {
        return Ok(Dialect::Clash(Clash::new(allows)));
    }
    if has_header || adblock_lines * 2 > entries.len() {
        return Ok(Dialect::ByLine { is_adblock: has_header, has_adblock: true });
    }
    // A line with another format's shape says nothing about columns, whatever marks are in it.
    let has_own_shape = |line: &str| {
        adblock::is_anchored(line)
            || line.starts_with("@@")
            || hosts::is_entry(line)
            || dnsmasq::is_entry(line)
            || unbound::is_entry(line)
            || v2ray::is_entry(line)
            || match_pattern::is_entry(line)
    };
    let rows: Vec<_> =
        lines.iter().zip(tidied).filter(|(_, tidied)| !has_own_shape(tidied)).map(|(line, _)| *line).collect();
    if count(has_own_shape) * 2 < entries.len()
        && let Some(csv) = Csv::detect(&rows, None, false, Stance::of_list(allows))?
    {
        return Ok(Dialect::Csv(csv));
    }
    if is_whole && is_list_of_top_level_domains(tidied) {
        return Ok(Dialect::Simple(Format::Tlds));
    }
    Ok(Dialect::ByLine { is_adblock: false, has_adblock: adblock_lines > 0 })
}

fn is_list_of_top_level_domains(lines: &[std::borrow::Cow<str>]) -> bool {
    let (mut words, mut rules, mut real) = (0, 0, 0);
    for entry in lines.iter().filter(|line| !is_comment(line)).map(|line| plain::without_comment(line)) {
        let word = Host::parse(entry).ok().filter(|host| !entry.starts_with('.') && host.is_bare_word());
        let is_word = word.is_some();
        real += usize::from(word.is_some_and(|word| word.has_public_suffix()));
        words += usize::from(is_word);
        rules += usize::from(is_word || plain::rule(entry, super::Reach::Subtree) != Err(Skip::Malformed));
    }
    words >= 20 && words * 10 >= rules * 9 && real * 4 >= words * 3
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
