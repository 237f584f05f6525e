//! Adblock-style wildcards: `*` is any text, and `^` is one separator or the end.

/// Stands in for a tunnel's hidden path. No URL holds these bytes, so only a wildcard matches them.
pub const UNKNOWN_PATH: &str = "/\x7f\x7f\x7f";

/// Whether `glob` matches all of `text`. Taking each part's leftmost match never needs backtracking.
pub fn matches(glob: &[u8], text: &[u8]) -> bool {
    let mut parts = glob.split(|&byte| byte == b'*');
    let Some(mut rest) = strip_part(parts.next().unwrap_or_default(), text) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        match find_part(part, rest) {
            Some(after) => rest = after,
            None => return false,
        }
    }
    (rest.len().saturating_sub(last.len())..=rest.len())
        .any(|at| strip_part(last, &rest[at..]).is_some_and(<[u8]>::is_empty))
}

/// The longest text that every match contains.
pub fn longest_literal(glob: &str) -> &str {
    glob.split(['*', '^']).max_by_key(|literal| literal.len()).unwrap_or_default()
}

fn strip_part<'t>(part: &[u8], mut text: &'t [u8]) -> Option<&'t [u8]> {
    for &wanted in part {
        text = match (wanted, text.split_first()) {
            (b'^', None) => text,
            (b'^', Some((&byte, rest))) if is_separator(byte) => rest,
            (_, Some((&byte, rest))) if byte == wanted => rest,
            _ => return None,
        };
    }
    Some(text)
}

fn find_part<'t>(part: &[u8], text: &'t [u8]) -> Option<&'t [u8]> {
    if part.is_empty() {
        return Some(text);
    }
    let lead = part.iter().take_while(|&&byte| byte == b'^').count();
    let literal = part[lead..].split(|&byte| byte == b'^').next().unwrap_or_default();
    // Each `^` before the literal takes one byte, so the part starts that much earlier.
    let mut start = 0;
    loop {
        if !literal.is_empty() {
            start += find_literal(literal, text.get(start + lead..)?)?;
        }
        if let Some(rest) = strip_part(part, text.get(start..)?) {
            return Some(rest);
        }
        start += 1;
    }
}

#[inline]
pub fn find_literal(literal: &[u8], text: &[u8]) -> Option<usize> {
    // Below this, preparing a proper search costs more than it saves.
    const LONG_TEXT_BYTES: usize = 512;
    if literal.is_empty() {
        return Some(0);
    }
    if text.len() >= LONG_TEXT_BYTES {
        return memchr::memmem::find(text, literal);
    }
    let middle = literal.len() / 2;
    memchr::memchr_iter(literal[middle], text.get(middle..=middle + text.len().checked_sub(literal.len())?)?)
        .find(|&at| text[at..].starts_with(literal))
}

fn is_separator(byte: u8) -> bool {
    !(byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | b'%' | 0x7f..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_regex() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..400 {
            let glob: String =
                (0..random.usize(0..6)).filter_map(|_| random.choice("ab/*^".chars().collect::<Vec<_>>())).collect();
            let source = format!("^{}$", glob.replace('*', ".*").replace('^', "(?:/|$)"));
            let regex = crate::rules::compile_regex(&source, true).unwrap();
            for _ in 0..50 {
                let text: Vec<u8> = (0..random.usize(0..7)).filter_map(|_| random.choice(*b"ab/")).collect();
                assert_eq!(matches(glob.as_bytes(), &text), regex.is_match(&text), "{glob} on {text:?}");
            }
        }
    }
}
