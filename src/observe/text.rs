//! Numbers and strangers' text, fit for a terminal or a log.

use std::borrow::Cow;

/// `1 rule`, or `1,200 rules`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Escapes what could start a new field or line, or command a terminal.
#[inline]
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..0x7f).contains(&byte)) {
        return text.into();
    }
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect::<String>()
        .into()
}
