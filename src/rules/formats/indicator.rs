//! What threat reports do to their indicators, and what they list beside hosts and URLs.

use std::borrow::Cow;

const DEFANGED: [(&str, &str); 10] = [
    ("[.]", "."),
    ("(.)", "."),
    ("{.}", "."),
    ("[dot]", "."),
    ("(dot)", "."),
    ("[DOT]", "."),
    ("(DOT)", "."),
    ("[://]", "://"),
    ("[:]", ":"),
    ("[/]", "/"),
];

/// Undoes `hxxp://bad[.]test`. A URL that works as it stands is left alone, whatever its path holds.
#[inline]
pub fn refanged(text: &str) -> Cow<'_, str> {
    let has_defanged_scheme =
        text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("hxxp")) && text.contains("//");
    if !has_defanged_scheme && !text.contains(['[', '(', '{']) {
        return text.into();
    }
    let host_start = text.find("://").map_or(0, |at| at + "://".len());
    let to_host_end = &text[..text[host_start..].find('/').map_or(text.len(), |at| host_start + at)];
    if !has_defanged_scheme && !DEFANGED.iter().any(|(mark, _)| to_host_end.contains(mark)) {
        return text.into();
    }
    let text = if has_defanged_scheme { format!("http{}", &text["hxxp".len()..]) } else { text.into() };
    DEFANGED.iter().fold(text, |text, (mark, plain)| text.replace(mark, plain)).into()
}

/// MD5, SHA-1 or SHA-2 in hexadecimal.
pub fn is_file_hash(text: &str) -> bool {
    matches!(text.len(), 32 | 40 | 56 | 64 | 96 | 128) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
