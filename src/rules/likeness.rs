//! What a file that is no list seems to be, and the way out, for the error that refuses it.

use super::formats::regex;
use crate::canonical::Host;

type Test = fn(&str) -> bool;

const BASE64: &str = "Base64; decode it, or use the publisher's plain version";
const SOURCE: &str = "a script or source code";
const TEXT: &str = "text that is not a list; if it is one, set its `format`, such as \"domains\" or \"urls\"";

/// The first that fits a third of the lines is taken.
const KINDS: [(Test, &str); 8] = [
    (is_base64, BASE64),
    (regex::is_unmistakable, "regexes; set format = \"regex\""),
    (is_single_word, "single words; set format = \"domains\" for names of machines, or \"tlds\" for top-level domains"),
    (is_name, "files' names, or hosts under an unknown top-level domain; for hosts, set format = \"domains\""),
    (|line| line.ends_with([';', '{', '}', ')']), SOURCE),
    (starts_with_time, "a log; take its hosts out into a list of their own"),
    (is_setting, "a config or a manifest; take its hosts out into a list of their own"),
    (|line| line.contains('/') && !line.contains(' '), "files' paths; for URLs, set format = \"urls\""),
];

pub(super) fn likely_content(entries: &[&str]) -> &'static str {
    let entries: Vec<_> = entries
        .iter()
        .filter(|line| !Host::parse(line).is_ok_and(|host| !host.is_bare_word() && host.has_public_suffix()))
        .collect();
    let fits = |test: Test| entries.iter().filter(|line| test(line)).count() * 3 > entries.len();
    KINDS.iter().find(|(test, _)| fits(*test)).map_or(TEXT, |(_, kind)| kind)
}

/// Source code can be all lines that start with `#`, which would pass for an empty list.
pub(super) fn source_code(lines: &[&str]) -> Option<&'static str> {
    let is_directive = |line: &&str| {
        ["#include <", "#include \"", "#define ", "#ifndef ", "#pragma ", "#!["]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let is_script = lines.first().is_some_and(|line| line.starts_with("#!/") || line.starts_with("#! /"));
    (is_script || lines.iter().any(is_directive)).then_some(SOURCE)
}

/// Its lines are all names, and as rules they would cover nearly every site.
pub(super) fn public_suffix_list(lines: &[&str]) -> Option<&'static str> {
    let has_marker = lines.iter().any(|line| line.starts_with("// ===BEGIN ") && line.contains(" DOMAINS==="));
    has_marker.then_some("the Public Suffix List, which as rules would cover nearly every site")
}

fn is_base64(line: &str) -> bool {
    line.len() >= 48 && line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
}

fn is_single_word(line: &str) -> bool {
    line.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'))
}

fn is_name(line: &str) -> bool {
    line.trim_start_matches('*').split('.').all(is_single_word)
}

fn starts_with_time(line: &str) -> bool {
    let start = line.as_bytes().iter().take(40).map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte });
    memchr::memmem::find(&start.collect::<Vec<_>>(), b"00:00:00").is_some()
}

fn is_setting(line: &str) -> bool {
    line.split_once(['=', ':']).is_some_and(|(key, _)| is_name(key.trim_start_matches("- ").trim()))
}
