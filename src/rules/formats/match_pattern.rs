//! Browser extensions' match patterns: `*://*.ads.test/*`

use super::plain;
use crate::canonical::{pattern_resource, split_authority};
use crate::rules::{Effect, Matcher, Pattern, Reach, Rule, Site, Skip, Subject};

pub fn is_entry(line: &str) -> bool {
    line.trim_start_matches('@').starts_with("*://")
}

/// uBlacklist marks an exception with `@`.
pub fn parse(line: &str) -> Result<Rule<'_>, Skip> {
    let effect = if line.starts_with('@') { Effect::Exception } else { Effect::Plain };
    Ok(rule(plain::without_comment(line).trim_start_matches('@'))?.with_effect(effect))
}

fn rule(line: &str) -> Result<Rule<'_>, Skip> {
    let rest = line.strip_prefix("*://").ok_or(Skip::Malformed)?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let is_whole_site = matches!(path, "" | "/*");
    let authority = authority.trim_end_matches(":*");
    if authority == "*" {
        let is_narrow = path.bytes().filter(u8::is_ascii_alphanumeric).count() > 1;
        let pattern = Pattern::glob(Subject::AfterHost, &pattern_resource(path), line);
        return if is_narrow { Ok(Rule::pattern(pattern)) } else { Err(Skip::TooBroad) };
    }
    let (authority, reach) =
        authority.strip_prefix("*.").map_or((authority, Reach::Exact), |rest| (rest, Reach::Subtree));
    let (host, port) = split_authority(authority)?;
    if is_whole_site {
        return Ok(Rule::new(Matcher::Site(Site { port, ..Site::new(host, reach) })));
    }
    let port = port.map_or(String::new(), |port| format!(":{port}"));
    let glob = format!("{port}{}", pattern_resource(path));
    Ok(Rule::pattern(Pattern::glob(Subject::AfterHost, &glob, line).tied_to(host, reach)))
}
