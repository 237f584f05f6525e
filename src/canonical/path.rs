//! A "resource" is a URL's path and query. Origins disagree on how to read one, so it is read two ways.

use std::borrow::Cow;
use std::cell::RefCell;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

thread_local! {
    /// Kept, so that reading a request's resource allocates nothing.
    static DECODED: RefCell<Vec<u8>> = RefCell::default();
}

/// Both readings of a request's resource, in the client's letter case.
pub struct Readings<'a> {
    /// Decoded until nothing changes, with dot segments resolved as a browser resolves them.
    pub canonical: Cow<'a, str>,
    /// Decoded once and resolved as most servers do. `None` when it equals the canonical reading.
    pub once_decoded: Option<String>,
}

impl<'a> Readings<'a> {
    pub fn of(resource: &'a str) -> Self {
        let canonical = canonical_resource(resource);
        let once_decoded = match canonical {
            Cow::Borrowed(_) => None,
            Cow::Owned(_) => Some(read(resource, Depth::Once)).filter(|once| *once != canonical),
        };
        Self { canonical, once_decoded }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.canonical).chain(self.once_decoded.as_deref())
    }
}

pub fn canonical_resource(resource: &str) -> Cow<'_, str> {
    if is_plain(resource) { Cow::Borrowed(resource) } else { Cow::Owned(read(resource, Depth::Fully)) }
}

/// Printable text with the same readings as `resource`: the canonical form, unless that would lose one.
pub fn lossless_resource(resource: &str) -> Cow<'_, str> {
    const UNPRINTABLE: &AsciiSet = &CONTROLS.add(b' ');
    match Readings::of(resource) {
        Readings { canonical, once_decoded: None } => canonical,
        _ => utf8_percent_encode(resource, UNPRINTABLE).to_string().into(),
    }
}

/// The distinct ways to read a request's resource, in buffers that serve one request after another.
#[derive(Default)]
pub struct ReadingBuffers {
    texts: [String; 3],
    count: usize,
    /// How many of the texts, from the front, some server may take the resource for.
    readings: usize,
}

impl ReadingBuffers {
    /// The same texts as [`Readings::of`] gives.
    #[inline]
    pub fn read(&mut self, resource: &str) {
        if is_plain(resource) {
            return self.set(&[resource]);
        }
        let [canonical, once_decoded, _] = &mut self.texts;
        read_into(resource, Depth::Fully, canonical);
        read_into(resource, Depth::Once, once_decoded);
        self.readings = if canonical == once_decoded { 1 } else { 2 };
        self.count = self.readings;
    }

    /// The texts that a wildcard or regex rule is tried on. After the readings comes the resource as sent, which is
    /// what such rules' own tools see. Queries keep their reserved escapes, so that a URL quoted in one stays quoted.
    #[inline]
    pub fn read_for_patterns(&mut self, resource: &str) {
        let (path, query) = resource.split_at(memchr::memchr(b'?', resource.as_bytes()).unwrap_or(resource.len()));
        self.read(path);
        for text in &mut self.texts[..self.readings] {
            push_decoded(text, query, is_unreserved);
        }
        if !self.all().iter().any(|text| text == resource) {
            resource.clone_into(&mut self.texts[self.count]);
            self.count += 1;
        }
    }

    /// Takes up to three texts as the readings.
    #[inline]
    pub fn set(&mut self, readings: &[&str]) {
        for (text, reading) in self.texts.iter_mut().zip(readings) {
            (*reading).clone_into(text);
        }
        self.readings = readings.len();
        self.count = readings.len();
    }

    #[inline]
    pub fn make_lowercase(&mut self) {
        for text in &mut self.texts[..self.count] {
            text.make_ascii_lowercase();
        }
    }

    #[inline]
    pub fn all(&self) -> &[String] {
        &self.texts[..self.count]
    }

    #[inline]
    pub fn readings(&self) -> &[String] {
        &self.texts[..self.readings]
    }
}

/// A resource as a wildcard rule must spell it: the first of the texts that such rules are tried on.
pub fn pattern_resource(resource: &str) -> String {
    let mut buffers = ReadingBuffers::default();
    buffers.read_for_patterns(resource);
    let [first, ..] = buffers.texts;
    first
}

/// Whether patterns surely see it only as it was sent. This is quicker than reading it.
#[inline]
pub fn is_its_own_pattern_text(resource: &str) -> bool {
    let (path, query) = resource.split_at(memchr::memchr(b'?', resource.as_bytes()).unwrap_or(resource.len()));
    is_plain(path) && !memchr::memchr(b'%', query.as_bytes()).is_some_and(|at| may_escape_unreserved(&query[at..]))
}

/// Branch-free, so that the compiler vectorises it. It errs towards yes.
fn may_escape_unreserved(text: &str) -> bool {
    let bytes = text.as_bytes();
    let escapes = bytes.iter().zip(bytes.get(1..).unwrap_or_default()).zip(bytes.get(2..).unwrap_or_default());
    escapes.fold(false, |found, ((&mark, &high), &low)| {
        let (is_digit, letter) = (low <= b'9', low | 0x20);
        let is_unreserved = ((high == b'2') & ((letter == b'd') | (letter == b'e')))
            | ((high == b'3') & is_digit)
            | ((high == b'4') & (low != b'0'))
            | (high == b'6')
            | (((high == b'5') | (high == b'7')) & (is_digit | (letter == b'a') | (letter > b'd')));
        found | ((mark == b'%') & is_unreserved)
    })
}

/// RFC 3986's characters that mean the same escaped or not.
pub fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Appends `text` with the escapes of the `wanted` ASCII characters undone.
#[inline]
pub fn push_decoded(out: &mut String, text: &str, wanted: impl Fn(u8) -> bool) {
    let mut copied = 0;
    for at in memchr::memchr_iter(b'%', text.as_bytes()) {
        if let Some(byte) = escaped_byte(&text.as_bytes()[at..]).filter(|&byte| byte.is_ascii() && wanted(byte)) {
            out.push_str(&text[copied..at]);
            out.push(byte.into());
            copied = at + 3;
        }
    }
    out.push_str(&text[copied..]);
}

/// Cuts a canonical resource before and after each separator: `/` in the path, the first `?`, and
/// `&` in the query. A path rule matches when its pieces are the first pieces of the request's.
pub fn pieces(resource: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut rest, mut in_query) = (resource, false);
    std::iter::from_fn(move || {
        let separator = if in_query { memchr::memchr(b'&', rest) } else { memchr::memchr2(b'/', b'?', rest) };
        let (piece, tail) = rest.split_at_checked(separator.unwrap_or(rest.len()).max(1))?;
        in_query |= piece == b"?";
        rest = tail;
        Some(piece)
    })
}

/// Whether the path rule `rule` covers `resource`, letter for letter.
pub fn covers(rule: &str, resource: &str) -> bool {
    let mut available = pieces(resource.as_bytes());
    pieces(rule.as_bytes()).all(|piece| available.next() == Some(piece))
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Once,
    Fully,
}

fn needs_escape(byte: u8) -> bool {
    !(0x21..0x7f).contains(&byte) | (byte == b'%') | (byte == b'#')
}

/// Branch-free, so that the compiler vectorises it.
fn is_plain(resource: &str) -> bool {
    let bytes = resource.as_bytes();
    bytes.first() == Some(&b'/')
        && !bytes.iter().zip(&bytes[1..]).fold(false, |odd, (&previous, &byte)| {
            let may_be_dot_segment = (previous == b'/') & ((byte == b'/') | (byte == b'.'));
            let may_end_entity = (previous == b'p') & (byte == b';');
            odd | needs_escape(byte) | (byte == b'\\') | may_be_dot_segment | may_end_entity
        })
}

fn read(resource: &str, depth: Depth) -> String {
    let mut out = String::with_capacity(resource.len() + 1);
    read_into(resource, depth, &mut out);
    out
}

/// An escaped separator is data, not a separator, so it stays escaped.
fn read_into(resource: &str, depth: Depth, out: &mut String) {
    let (path, query) = resource.split_once('?').map_or((resource, None), |(path, query)| (path, Some(query)));
    DECODED.with_borrow_mut(|decoded| {
        decode(path, b'?', depth, decoded);
        resolve_segments(decoded, depth, out);
        if let Some(query) = query {
            decode(query, b'&', depth, decoded);
            out.push('?');
            escape_into(out, decoded, b'&');
        }
    });
}

fn decode(text: &str, separator: u8, depth: Depth, out: &mut Vec<u8>) {
    out.clear();
    match depth {
        Depth::Once => decode_once(text.as_bytes(), separator, out),
        Depth::Fully => {
            decode_fully(text.as_bytes(), Some(separator), out);
            remove_entities(out);
        }
    }
}

/// Feeds that were scraped from HTML write `&amp;` for `&`, and so do some links.
fn remove_entities(text: &mut Vec<u8>) {
    if !text.contains(&b';') {
        return;
    }
    let mut kept = 0;
    for at in 0..text.len() {
        text[kept] = text[at];
        kept += 1;
        if text[..kept].ends_with(b"&amp;") {
            kept -= "amp;".len();
        }
    }
    text.truncate(kept);
}

/// Browsers take `\` for `/` and let `..` remove an empty segment; servers do neither.
fn resolve_segments(path: &[u8], depth: Depth, out: &mut String) {
    let as_browser = depth == Depth::Fully;
    let mut ends_in_slash = true;
    out.clear();
    for segment in path.split(|&byte| byte == b'/' || (as_browser && byte == b'\\')) {
        ends_in_slash = matches!(segment, b"" | b"." | b"..");
        match segment {
            b".." => out.truncate(out.rfind('/').unwrap_or(0)),
            b"." => {}
            b"" if !as_browser => {}
            _ => {
                out.push('/');
                escape_into(out, segment, b'?');
            }
        }
    }
    if ends_in_slash {
        out.push('/');
    }
    let mut previous = ' ';
    out.retain(|next| (std::mem::replace(&mut previous, next), next) != ('/', '/'));
}

fn escaped_byte(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *text else { return None };
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

fn decode_once(mut text: &[u8], kept: u8, out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'%', text) {
        let decoded = escaped_byte(&text[at..]).filter(|&byte| byte != kept);
        out.extend_from_slice(&text[..at]);
        out.push(decoded.unwrap_or(b'%'));
        text = &text[at + if decoded.is_some() { 3 } else { 1 }..];
    }
    out.extend_from_slice(text);
}

/// Decodes escapes within escapes in one pass, by always reducing the end of the output.
pub(super) fn decode_fully(text: &[u8], kept: Option<u8>, out: &mut Vec<u8>) {
    for &byte in text {
        out.push(byte);
        while let Some(byte) = out.last_chunk::<3>().and_then(|end| escaped_byte(end)).filter(|&b| Some(b) != kept) {
            out.truncate(out.len() - 3);
            out.push(byte);
        }
    }
}

fn escape_into(out: &mut String, mut text: &[u8], kept: u8) {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    while let Some(&first) = text.first() {
        let is_kept = escaped_byte(text) == Some(kept);
        let (byte, width) = if is_kept { (kept, 3) } else { (first, 1) };
        if is_kept || needs_escape(byte) {
            out.extend([b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]].map(char::from));
        } else {
            out.push(char::from(byte));
        }
        text = &text[width..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_readings() {
        for (input, canonical, once) in [
            ("", "/", None),
            ("?a", "/?a", None),
            ("//u/x/../%2562ad", "/u/bad", Some("/u/%2562ad")),
            ("/a/%252e%252e/x", "/x", Some("/a/%252e%252e/x")),
            ("/a//../b", "/a/b", Some("/b")),
            ("/a/..\\b", "/b", Some("/a/..\\b")),
            ("/a%3fb?c%26d=%41//", "/a%3Fb?c%26d=A//", None),
            ("/u?x=1&amp;amp;y=2", "/u?x=1&y=2", Some("/u?x=1&amp;amp;y=2")),
            ("/../ü x/.", "/%C3%BC%20x/", None),
        ] {
            let readings = Readings::of(input);
            assert_eq!((&*readings.canonical, readings.once_decoded.as_deref()), (canonical, once), "{input}");
        }
    }

    #[test]
    fn no_escape_that_patterns_see_undone_is_overlooked() {
        for byte in 0..=u8::MAX {
            for resource in [format!("/?q=%{byte:02x}"), format!("/?%20%{byte:02X}&")] {
                assert!(!is_its_own_pattern_text(&resource) || pattern_resource(&resource) == resource, "{resource}");
            }
        }
        assert!(is_its_own_pattern_text("/a?u=https%3A%2F%2Fb%3Fc%3D%7B%22%5B%40"));
    }

    #[test]
    fn a_rule_covers_whole_pieces_only() {
        for resource in ["/a/b", "/a/b/", "/a/b/c", "/a/b?x"] {
            assert!(covers("/a/b", resource), "{resource}");
        }
        for resource in ["/a/bc", "/a/b&c", "/a/", "/a"] {
            assert!(!covers("/a/b", resource), "{resource}");
        }
        assert!(covers("/p?id=7", "/p?id=7&x"));
        assert!(!covers("/p?id=7", "/p?id=7/x"));
    }
}
