//! Files of one regex to a line.

use crate::rules::{Pattern, Rule, Skip, Subject};

/// Pi-hole and tinyproxy match the host. A slash shows that tinyproxy's `FilterURLs` was meant.
pub fn parse(line: &str) -> Result<Rule<'static>, Skip> {
    // Neither a host nor a URL holds a space, so a comment after one is no part of the regex.
    let line = line.split_once(" #").or(line.split_once("\t#")).map_or(line, |(regex, _)| regex.trim_end());
    if [";querytype=", ";invert", ";reply="].iter().any(|extension| line.contains(extension)) {
        return Err(Skip::Modifier);
    }
    let subject = if line.replace("[^/]", "").contains('/') { Subject::Url } else { Subject::Host };
    Pattern::regex(subject, line, line).map(Rule::pattern)
}

/// squidGuard matches its `expressions` against the URL without its scheme.
pub fn parse_expression(line: &str) -> Result<Rule<'static>, Skip> {
    Pattern::regex(Subject::UrlFromHost, line, line).map(Rule::pattern)
}

pub fn is_unmistakable(line: &str) -> bool {
    !line.contains("://")
        && (line.starts_with(['^', '(']) || line.contains("\\.") || line.ends_with('$'))
        && !line.contains(' ')
}
