//! Domains, wildcards, URLs, addresses and ranges, one to a line.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, IpSubnets, Ipv4Net, Ipv4Subnets, Ipv6Subnets};

use super::Format;
use super::indicator::{is_file_hash, refanged};
use crate::canonical::{Host, Scheme, UrlParts, canonical_resource, lossless_resource, pattern_resource};
use crate::rules::{Emit, Matcher, Pattern, Reach, Rule, Site, Skip, Subject};

/// Reads a line. `reach` is what a name with no marker covers. Returns the shape that it had.
pub fn parse(line: &str, reach: Reach, emit: Emit) -> Format {
    let entry = refanged(without_comment(line));
    let entry = without_note(&entry);
    if is_file_hash(entry) {
        emit(Err(Skip::OtherIndicator));
        return Format::Domains;
    }
    // Words or a date after a URL may be a note, or the rest of a file's name. Each reading gets its rule.
    let before_words = split_words(entry).map(|(url, _)| url).filter(|url| url.contains("://"));
    if let Some(url) = before_date(entry).or(before_words).filter(|url| is_rule_like(url)) {
        emit(rule(url, reach));
        if rule(entry, reach).is_err() {
            return Format::Urls;
        }
    }
    if let Some(ranges) = address_span(entry) {
        ranges.for_each(|range| emit(Ok(Rule::range(range))));
        return Format::Addresses;
    }
    let names = || entry.split([' ', '\t', ',', ';']).filter(|name| !name.is_empty());
    if entry.contains([' ', '\t']) && entry.split_whitespace().all(|url| url.contains('/') && is_rule_like(url)) {
        entry.split_whitespace().for_each(|url| emit(rule(url, reach)));
        return Format::Urls;
    }
    match rule(entry, reach) {
        Err(_) if names().count() > 1 && names().all(|name| !name.contains('/') && is_rule_like(name)) => {
            names().for_each(|name| emit(rule(name, reach)));
            Format::Domains
        }
        outcome => {
            let shape = outcome.as_ref().map_or(Format::Domains, |rule| shape(entry, rule));
            emit(outcome);
            shape
        }
    }
}

/// A line without the `-`, `*` or `1.` of a list in a document.
pub fn without_bullet(line: &str) -> &str {
    let is_bullet = |mark: &str| {
        let is_number = |digits: &str| digits.parse::<u32>().is_ok();
        matches!(mark, "-" | "*" | "•") || mark.strip_suffix(['.', ')']).is_some_and(is_number)
    };
    line.split_once(' ').filter(|(mark, _)| is_bullet(mark)).map_or(line, |(_, rest)| rest.trim_start())
}

/// The entry's first word, and the rest if that is only words.
pub fn split_words(entry: &str) -> Option<(&str, &str)> {
    entry.split_once([' ', '\t']).filter(|(_, rest)| !rest.contains(['.', '/', ':', '%', '=']))
}

/// What comes before the `,2026-03-01` that a table of two columns leaves after a URL.
fn before_date(entry: &str) -> Option<&str> {
    let is_date = |text: &str| {
        let fits = |(byte, shape): (u8, u8)| if shape == b'0' { byte.is_ascii_digit() } else { byte == shape };
        text.len() >= 10 && text.bytes().zip(*b"0000-00-00").all(fits) && !text.contains(['/', '&'])
    };
    let (before, after) = entry.split_once([',', ';', '\t', ' '])?;
    (is_date(after.trim_start()) && !before.contains('?')).then_some(before)
}

/// Drops what is plainly a note after a URL or an address. Other spaces may be part of a path.
fn without_note(entry: &str) -> &str {
    let Some((rule, rest)) = entry.split_once([' ', '\t']) else { return entry };
    let (rest, is_address) = (rest.trim_start(), rule.parse::<IpAddr>().is_ok() || rule.parse::<IpNet>().is_ok());
    let is_words = !rest.contains(['.', '/', ':']);
    match rule.strip_suffix("//").filter(|rule| !rule.ends_with(':')) {
        Some(rule) => rule,
        None if rest.starts_with("// ") => rule,
        None if is_words
            && (is_address || rule.ends_with('/') || rest.starts_with(['(', '[']) || rest.starts_with("- ")) =>
        {
            rule
        }
        None => entry,
    }
}

/// Whether the text is a rule, and more than a word that could be anything.
pub fn is_rule_like(text: &str) -> bool {
    text.trim_end_matches([':', '.']).contains(['.', ':']) && rule(text, Reach::Subtree).is_ok()
}

pub fn rule(entry: &str, reach: Reach) -> Result<Rule<'_>, Skip> {
    match address_range(entry)? {
        Some(range) => Ok(Rule::range(range)),
        None => url_rule(entry, reach),
    }
}

/// As [`rule`], except that `192.0.2.7/24` is a path.
pub fn url_rule(entry: &str, reach: Reach) -> Result<Rule<'_>, Skip> {
    let (scheme, rest) = match entry.split_once("://") {
        Some((scheme, rest)) if !scheme.contains(['/', '.', '?']) => {
            (Some(Scheme::parse(scheme).map_err(|_| scheme_fault(scheme))?), rest)
        }
        _ => (None, entry),
    };
    let (marker, rest) =
        match (rest.strip_prefix('='), ["*.", "+.", "."].iter().find_map(|mark| rest.strip_prefix(mark))) {
            (Some(rest), _) => (Some(Reach::Exact), rest),
            (_, Some(rest)) => (Some(Reach::Subtree), rest),
            _ => (None, rest),
        };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    if authority.contains('*') && !authority.contains('@') {
        return wildcard_host(entry, rest, authority, marker.unwrap_or(reach));
    }
    let parts = UrlParts::parse(rest)?;
    if scheme.is_none() && (authority.contains('@') || is_stray_number(authority, &parts.host)) {
        return Err(Skip::Malformed);
    }
    let reach = marker.unwrap_or(if parts.host.is_bare_word() { Reach::Exact } else { reach });
    let port = parts.port.filter(|&port| Some(port) != scheme.map(Scheme::default_port));
    let resource = parts.resource();
    let resource = resource.strip_suffix('*').filter(|rest| rest.ends_with('/')).unwrap_or(resource);
    let path = canonical_resource(resource);
    if path == "/" && parts.has_fragment() {
        return Err(Skip::Fragment);
    }
    // In a full URL from a feed, a star is usually just a character.
    if resource.contains('*') && (scheme.is_none() || resource.ends_with('*')) {
        let port = port.map_or(String::new(), |port| format!(":{port}"));
        let glob = format!("{port}{}{}", pattern_resource(resource), if path.ends_with('*') { "" } else { "^*" });
        return Ok(Rule::pattern(Pattern::glob(Subject::AfterHost, &glob, entry).tied_to(parts.host, reach)));
    }
    let path = (path != "/").then(|| lossless_resource(resource));
    Ok(Rule::new(Matcher::Site(Site { port, path, ..Site::new(parts.host, reach) })))
}

fn scheme_fault(scheme: &str) -> Skip {
    if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) { Skip::Scheme } else { Skip::Malformed }
}

/// Any host that has this text in it.
pub fn keyword(word: &str) -> Result<Rule<'static>, Skip> {
    host_glob(&format!("*{word}*"))
}

/// A wildcard for the whole host.
pub fn host_glob(glob: &str) -> Result<Rule<'static>, Skip> {
    wildcard_host(glob, glob, glob, Reach::Exact)
}

fn wildcard_host(entry: &str, rest: &str, host: &str, reach: Reach) -> Result<Rule<'static>, Skip> {
    if !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*.-_".contains(&byte)) {
        return Err(Skip::Malformed);
    }
    if host.bytes().filter(u8::is_ascii_alphanumeric).count() < 3 {
        return Err(Skip::TooBroad);
    }
    Ok(Rule::pattern(match &rest[host.len()..] {
        "" | "/" | "/*" if reach == Reach::Exact => Pattern::glob(Subject::Host, host, entry),
        "" | "/" | "/*" => Pattern::glob(Subject::HostFromLabel, host, entry),
        // A glob's star would run on from the host into the path.
        path => {
            let literal =
                |text: &str, star: &str| text.split('*').map(regex_syntax::escape).collect::<Vec<_>>().join(star);
            let end = if path.ends_with(['*', '/']) { "" } else { "(?:[/?&]|$)" };
            Pattern::regex(
                Subject::UrlFromLabel,
                &format!("^{}{}{end}", literal(host, "[^/]*"), literal(path, ".*")),
                entry,
            )?
        }
    }))
}

/// `2024` and `1.5` are addresses to a browser, but not to whoever wrote the list.
fn is_stray_number(written: &str, host: &Host) -> bool {
    let Some(IpAddr::V4(address)) = host.address() else { return false };
    let [first, _, third, _] = address.octets();
    match written.trim_end_matches('.').matches('.').count() {
        _ if written.starts_with('[') => false,
        0 => first == 0,
        1 | 2 => third == 0,
        _ => false,
    }
}

/// `192.0.2.7`, `2001:db8::/32`, `192.0.2.0/255.255.255.0` or `192.0.2.*`.
fn address_range(entry: &str) -> Result<Option<IpNet>, Skip> {
    let (address, mask) = entry.split_once('/').unwrap_or((entry, ""));
    let Ok(address) = address.parse::<IpAddr>() else {
        // Zeros in front would be read as octal, and a range's length as a path.
        let is_numeric =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if is_numeric(address) && is_numeric(mask) {
            return Err(Skip::Malformed);
        }
        let start = entry.trim_end_matches(".*");
        let octets = start.matches('.').count() + 1;
        let is_prefix = start.len() < entry.len() && octets < 4;
        let network = is_prefix.then(|| format!("{start}{}/{}", ".0".repeat(4 - octets), octets * 8));
        return Ok(network.and_then(|network| network.parse().ok()));
    };
    match (address, mask.parse::<Ipv4Addr>()) {
        _ if mask.is_empty() => Ok(Some(address.into())),
        (IpAddr::V4(address), Ok(mask)) => {
            Ok(Some(Ipv4Net::with_netmask(address, mask).map_err(|_| Skip::Malformed)?.into()))
        }
        _ if mask.len() <= 3 && mask.bytes().all(|byte| byte.is_ascii_digit()) => {
            entry.parse().map(Some).map_err(|_| Skip::Malformed)
        }
        _ if mask.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with([' ', '\t', ',']) => {
            Err(Skip::Malformed)
        }
        _ => Ok(None),
    }
}

/// `192.0.2.7 - 192.0.2.99`, `192.0.2.7-99` or `192.0.2.0 255.255.255.0`
pub fn address_span(entry: &str) -> Option<IpSubnets> {
    let (first, last) = entry
        .split_once('-')
        .or_else(|| entry.split_once([' ', '\t']).filter(|(_, mask)| mask.trim().starts_with("255.")))?;
    let first: IpAddr = first.trim().parse().ok()?;
    let last = match (first, last.trim()) {
        (IpAddr::V4(first), mask) if !entry.contains('-') => {
            let range = Ipv4Net::with_netmask(first, mask.parse().ok()?).ok()?;
            return Some(Ipv4Subnets::new(range.network(), range.broadcast(), 0).into());
        }
        (IpAddr::V4(first), octet) if !octet.contains('.') => {
            Ipv4Addr::from(u32::from(first) & !0xff | u32::from(octet.parse::<u8>().ok()?)).into()
        }
        (_, last) => last.parse().ok()?,
    };
    match (first, last) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => Some(Ipv4Subnets::new(first, last, 0).into()),
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => Some(Ipv6Subnets::new(first, last, 0).into()),
        _ => None,
    }
}

/// A comment mark counts beside white space, and also straight after a range.
pub fn without_comment(line: &str) -> &str {
    let is_comment = |&(at, mark): &(usize, &str)| {
        let (before, after) = (&line[..at], &line[at + 1..]);
        before.ends_with(char::is_whitespace)
            || (mark == "#" && after.starts_with(char::is_whitespace))
            || (mark != "!" && before.parse::<IpNet>().is_ok())
    };
    let entry = line.match_indices(['#', ';', '!']).find(is_comment).map_or(line, |(at, _)| &line[..at]).trim_end();
    if entry.contains('/') { entry } else { entry.trim_end_matches([',', ';']) }
}

fn shape(entry: &str, rule: &Rule) -> Format {
    match &rule.matcher {
        Matcher::Range(_) => Format::Addresses,
        _ if entry.contains('/') => Format::Urls,
        _ if entry.contains('*') => Format::Wildcard,
        Matcher::Site(site) if site.host.address().is_some() => Format::Addresses,
        _ => Format::Domains,
    }
}
