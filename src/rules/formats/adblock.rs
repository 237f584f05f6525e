//! Adblock Plus, uBlock Origin and AdGuard network rules.

use super::plain;
use crate::canonical::{Host, split_authority};
use crate::rules::{Effect, Matcher, Pattern, Reach, Rule, Site, Skip, Subject, glob};

/// Whether the line has a shape that no other format has.
pub fn is_unmistakable(line: &str) -> bool {
    let has_modifier = |(body, modifiers): (&str, &str)| {
        !body.contains("://")
            && modifiers.starts_with(|c: char| c.is_ascii_lowercase() || matches!(c, '~' | '1' | '3'))
            && (body.ends_with('^') || !body.contains('/') || is_known_modifier(modifiers))
    };
    line.starts_with('|')
        || line.starts_with("@@")
        || line.starts_with("://")
        || (line.ends_with('^') && !line.contains("://"))
        || is_cosmetic(line)
        || line.rsplit_once('$').is_some_and(has_modifier)
        || regex_source(line).is_some_and(|source| source.contains(['\\', '^', '[']))
}

fn is_known_modifier(modifiers: &str) -> bool {
    let first = modifiers.trim_start_matches('~').split([',', '=']).next().unwrap_or_default();
    "all badfilter doc document domain image important media popup script stylesheet subdocument third-party 3p xhr xmlhttprequest"
        .split(' ')
        .any(|known| known == first)
}

pub fn is_cosmetic(line: &str) -> bool {
    const MARKS: [&str; 12] = ["##", "#@#", "#?#", "#@?#", "#$#", "#@$#", "#$?#", "#@$?#", "#%#", "#@%#", "$$", "$@$"];
    // `###banner` hides an element by its id, while `### Title` and `#####` are comments.
    let is_selector = |body: &str| !body.strip_prefix('#').unwrap_or(body).starts_with([' ', '#']);
    let Some(at) = line.find(['#', '$']) else { return false };
    let (sites, rest) = line.split_at(at);
    line.starts_with("[$")
        || (!sites.contains([' ', '\t', '|']) && (!sites.contains('/') || sites.starts_with('/')))
            && MARKS.iter().any(|mark| rest.strip_prefix(mark).is_some_and(is_selector))
}

pub fn parse(line: &str) -> Result<Rule<'_>, Skip> {
    if is_cosmetic(line) {
        return Err(Skip::Cosmetic);
    }
    let line = plain::without_comment(line);
    let (is_exception, line) = line.strip_prefix("@@").map_or((false, line), |rest| (true, rest));
    let (body, modifiers) = line.rsplit_once('$').filter(|_| regex_source(line).is_none()).unwrap_or((line, ""));
    let (mut important, mut withdraws, mut match_case, mut unless) = (false, false, false, Vec::new());
    for modifier in modifiers.split(',').map(str::trim).filter(|modifier| !modifier.is_empty()) {
        match modifier.to_ascii_lowercase().as_str() {
            "all" => {}
            "important" => important = true,
            "badfilter" => withdraws = true,
            "match-case" => match_case = true,
            other => {
                for host in other.strip_prefix("denyallow=").ok_or(Skip::Modifier)?.split('|') {
                    unless.push(Host::parse(host).map_err(|_| Skip::Modifier)?.into_owned());
                }
            }
        }
    }
    let mut rule = body_rule(body, !unless.is_empty())?;
    if !unless.is_empty() {
        rule = as_pattern(rule, body)?;
    }
    if let Matcher::Pattern(pattern) = &mut rule.matcher {
        (pattern.to_mut().match_case, pattern.to_mut().unless) = (match_case, unless.into());
    }
    let effect = match (is_exception, important) {
        (false, false) => Effect::Plain,
        (false, true) => Effect::Important,
        (true, false) => Effect::Exception,
        (true, true) => Effect::ImportantException,
    };
    Ok(Rule { effect, withdraws, ..rule })
}

fn regex_source(body: &str) -> Option<&str> {
    body.strip_prefix('/')?.strip_suffix('/').filter(|source| !source.is_empty())
}

/// The index has no room for a rule's `$denyallow` hosts, so such a rule stays in memory.
fn as_pattern<'a>(rule: Rule<'a>, written: &str) -> Result<Rule<'a>, Skip> {
    match rule.matcher {
        Matcher::Site(Site { host, reach, port: None, path: None, .. }) => {
            Ok(Rule::pattern(Pattern::glob(Subject::Host, "*", written).tied_to(host, reach)))
        }
        Matcher::Pattern(_) => Ok(rule),
        _ => Err(Skip::Modifier),
    }
}

fn body_rule(body: &str, has_exclusions: bool) -> Result<Rule<'_>, Skip> {
    if let Some(source) = regex_source(body) {
        let is_for_hosts =
            !source.contains(['/', ':']) && source.replace("[^", "").contains('^') && !source.contains("http");
        let subject = if is_for_hosts { Subject::Host } else { Subject::HostOrUrl };
        return Pattern::regex(subject, source, body).map(Rule::pattern);
    }
    if matches!(body, "" | "*") && has_exclusions {
        return Ok(Rule::pattern(Pattern::glob(Subject::Host, "*", "*")));
    }
    if is_bare_host(body) {
        return plain::rule(body, Reach::Subtree);
    }
    if body.contains('#') {
        return Err(Skip::Fragment);
    }
    let (rest, subject) = match (body.strip_prefix("||"), body.strip_prefix('|')) {
        (Some(rest), _) => (rest, Subject::UrlFromLabel),
        (_, Some(rest)) if rest.contains("://") || rest.starts_with("http") => (rest, Subject::Url),
        (_, Some(rest)) => (rest, Subject::UrlFromHost),
        _ => body.strip_prefix("://").map_or((body, Subject::Url), |rest| (rest, Subject::UrlFromHost)),
    };
    let is_anchored = rest.len() < body.len();
    if is_anchored && let Some(rule) = host_rule(body, rest, subject) {
        return Ok(rule);
    }
    // Escapes would never match an international name, which requests carry as Punycode.
    let is_foreign_host = is_anchored && !rest.split(['/', '?']).next().unwrap_or(rest).is_ascii();
    if is_foreign_host && subject == Subject::UrlFromLabel && !rest.contains('*') {
        return plain::rule(rest, Reach::Subtree);
    }
    if is_foreign_host || (!is_anchored && body.contains(char::is_whitespace)) {
        return Err(Skip::Malformed);
    }
    if rest.bytes().filter(u8::is_ascii_alphanumeric).count() < 2
        || "https://".contains(glob::longest_literal(&rest.replace("p:", "ps:"))) && rest.contains(':')
    {
        return Err(Skip::TooBroad);
    }
    // A DNS filter sees nothing after the host, so there `^|` marks the host's end.
    let host_end = if is_anchored { strip_host_end(rest) } else { rest.strip_suffix("^|") };
    // An anchored text with no separator and no wildcard cannot reach past the host.
    let open_ended = (is_anchored && subject != Subject::Url && !rest.contains('*')).then(|| format!("{rest}*"));
    let host_end = host_end.or(open_ended.as_deref());
    let lead = if is_anchored { "" } else { "*" };
    Ok(Rule::pattern(match host_end.filter(|host| is_host_glob(host)) {
        Some(host) if subject == Subject::UrlFromLabel => Pattern::glob(Subject::HostFromLabel, host, body),
        Some(host) => Pattern::glob(Subject::Host, &format!("{lead}{host}"), body),
        None => Pattern::glob(subject, &format!("{lead}{}", to_glob(rest)), body),
    }))
}

/// The rule for an anchored body that spells out a whole host.
fn host_rule<'a>(written: &str, rest: &'a str, subject: Subject) -> Option<Rule<'a>> {
    let (reach, from_host) = match (subject, rest.strip_prefix("*.").or(rest.strip_prefix('.'))) {
        (Subject::Url, _) => (Reach::Exact, rest.split_once("://")?.1),
        (Subject::UrlFromLabel, Some(parent)) => (Reach::Below, parent),
        (Subject::UrlFromLabel, None) => (Reach::Subtree, rest),
        _ => (Reach::Exact, rest),
    };
    let (authority, tail) = from_host.split_at(from_host.find(['^', '/', '|', '?'])?);
    let (host, port) = split_authority(authority).ok().filter(|_| !authority.contains('@'))?;
    if subject == Subject::Url {
        return Some(Rule::pattern(Pattern::glob(subject, &to_glob(rest), written).tied_to(host, reach)));
    }
    if matches!(tail, "^" | "^|" | "|" | "^*" | "/" | "/*") {
        return Some(Rule::new(Matcher::Site(Site { port, ..Site::new(host, reach) })));
    }
    let port = port.map_or(String::new(), |port| format!(":{port}"));
    let slash = if tail.starts_with('?') { "/" } else { "" };
    let glob = format!("{port}{slash}{}", to_glob(tail));
    Some(Rule::pattern(Pattern::glob(Subject::AfterHost, &glob, written).tied_to(host, reach)))
}

/// Browsers escape spaces and non-ASCII text before they send a URL.
fn to_glob(text: &str) -> String {
    let (text, end) = text.strip_suffix('|').map_or((text, "*"), |text| (text, ""));
    let escape = |byte: u8| if byte.is_ascii_graphic() { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        [text, end].concat()
    } else {
        text.bytes().map(escape).collect::<String>() + end
    }
}

fn strip_host_end(text: &str) -> Option<&str> {
    text.strip_suffix("^|").or(text.strip_suffix('^'))
}

pub fn is_host_glob(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*.-_".contains(&byte))
}

/// uBlock Origin and AdGuard read a line that is only a host as that host, not as a substring.
fn is_bare_host(body: &str) -> bool {
    body.starts_with(char::is_alphanumeric)
        && body.ends_with(char::is_alphanumeric)
        && (body.parse::<ipnet::IpNet>().is_ok()
            || !body.contains(['/', '*', '^', '?', '%']) && plain::is_rule_like(body))
}
