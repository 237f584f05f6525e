//! Adblock Plus, uBlock Origin and AdGuard network rules.

use super::modifiers::{self, Modifiers};
use super::plain;
use crate::canonical::{is_unreserved, push_decoded, split_authority};
use crate::rules::{Conditions, Effect, Matcher, Pattern, Reach, ResourceTypes, Rule, Site, Skip, Subject, glob};

/// Whether the line has a shape that no other format has.
pub fn is_unmistakable(line: &str) -> bool {
    let has_modifier = |(body, modifiers): (&str, &str)| {
        (!body.contains("://") || body.starts_with('/'))
            && modifiers.starts_with(|c: char| c.is_ascii_lowercase() || matches!(c, '~' | '1' | '3'))
            && (body.ends_with('^') || !body.contains('/') || modifiers::starts_with_known(modifiers))
    };
    is_anchored(line)
        || line.starts_with("@@")
        || line.starts_with("://")
        || (line.ends_with('^') && !line.contains("://"))
        || is_cosmetic(line)
        || line.rsplit_once('$').is_some_and(has_modifier)
        || regex_source(line).is_some_and(|source| source.contains(['\\', '^', '[']))
}

/// Whether it starts with a bar that is not the edge of a table.
pub fn is_anchored(line: &str) -> bool {
    let Some(rest) = line.strip_prefix('|') else { return false };
    let has_cells = rest.matches('|').count() > 1 && rest.ends_with('|') && !rest.contains(['$', '^']);
    rest.starts_with('|') || !(has_cells || rest.starts_with(char::is_whitespace))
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
    let Modifiers { is_important, withdraws, match_case, mut conditions, names_types } =
        Modifiers::parse(modifiers, is_exception)?;
    let mut rule = body_rule(body, &conditions)?;
    match &mut rule.matcher {
        Matcher::Pattern(pattern) => {
            pattern.match_case = match_case;
            conditions.spares_documents = !names_types && !is_exception && conditions.needs_headers();
        }
        Matcher::Range(_) if conditions.needs_headers() || !conditions.spared_hosts.is_empty() => {
            return Err(Skip::Modifier);
        }
        _ => {}
    }
    rule.conditions = (conditions != Conditions::default()).then(|| Box::new(conditions));
    let effect = match (is_exception, is_important) {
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

fn body_rule<'a>(body: &'a str, conditions: &Conditions) -> Result<Rule<'a>, Skip> {
    if let Some(source) = regex_source(body) {
        let is_for_hosts =
            !source.contains(['/', ':']) && source.replace("[^", "").contains('^') && !source.contains("http");
        let subject = if is_for_hosts { Subject::Host } else { Subject::HostOrUrl };
        return Pattern::regex(subject, source, body).map(Rule::pattern);
    }
    // With one of these conditions, a rule may be for every URL and still be about little.
    let is_narrowed =
        !conditions.spared_hosts.is_empty() || !conditions.pages.is_empty() || conditions.types == ResourceTypes::PING;
    if matches!(body, "" | "*") && is_narrowed {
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
    let is_only_scheme = "https://".contains(glob::longest_literal(&rest.replace("p:", "ps:"))) && rest.contains(':');
    if !is_narrowed && (is_only_scheme || rest.bytes().filter(u8::is_ascii_alphanumeric).count() < 2) {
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
    // Until a wildcard or the query, this is surely the path, in which requests have more escapes undone.
    let (path, rest) = tail.split_at(tail.find(['?', '*', '^']).unwrap_or(tail.len()));
    let mut plain_tail = String::new();
    push_decoded(&mut plain_tail, path, |byte| b"!$&'()+,:;=@[]".contains(&byte));
    let glob = format!("{port}{slash}{}", to_glob(&(plain_tail + rest)));
    Some(Rule::pattern(Pattern::glob(Subject::AfterHost, &glob, written).tied_to(host, reach)))
}

/// Browsers escape spaces and non-ASCII text before they send a URL. Needless escapes are undone, as in requests.
fn to_glob(written: &str) -> String {
    let (written, end) = written.strip_suffix('|').map_or((written, "*"), |written| (written, ""));
    let mut text = String::with_capacity(written.len() + 1);
    push_decoded(&mut text, written, is_unreserved);
    let escape = |byte: u8| if byte.is_ascii_graphic() { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        text + end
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
