//! Looks at a request's head on its way to hyper, for the few things that hyper refuses or hides.
//!
//! It expects a head to begin a read, as all do unless they are pipelined. hyper's own handling of the others is
//! safe: it answers 400, or goes by the chunks and closes afterwards. Only a read's first line is ever rewritten, so
//! a body is left alone even when a read begins partway through a head.

use percent_encoding::percent_encode_byte;

const LENGTH_NAME: &[u8] = b"content-length:";

#[derive(Clone, Copy, Default)]
pub struct HeadScanner {
    state: State,
    /// hyper drops `Content-Length` from a chunked request before we see it.
    pub has_length: bool,
    slashes: u8,
    /// That line may have ended a pipelined head, and then this is its body.
    follows_blank_line: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Method,
    Path,
    Query,
    RestOfLine,
    /// With how much of [`LENGTH_NAME`] the line has matched.
    LineStart(u8),
    Done,
}

impl HeadScanner {
    /// Some clients send a line break after a body, which begins nothing.
    pub fn has_begun(&self) -> bool {
        self.state != State::Start
    }

    /// As in `http://site.test`, which hyper gives the path `/`.
    pub fn has_empty_path(&self) -> bool {
        self.slashes == 2
    }

    /// Returns what hyper must read instead, if the URL has bytes that clients send and hyper refuses.
    #[inline]
    pub fn scan(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (mut at, mut escaped) = (0, None::<Vec<u8>>);
        let is_first_line = self.has_begun() || !matches!(bytes.first(), Some(b'\r' | b'\n'));
        self.follows_blank_line |= !is_first_line && !bytes.trim_ascii().is_empty();
        let mut copied = 0;
        while let Some(&byte) = bytes.get(at) {
            match self.state {
                State::Start if byte == b'\r' || byte == b'\n' => {}
                State::Start | State::Method if byte.is_ascii_uppercase() || byte == b'-' => self.state = State::Method,
                State::Method if byte == b' ' => self.state = State::Path,
                State::Path | State::Query if byte > b' ' => {
                    let length = memchr::memchr3(b' ', b'\r', b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
                    let part = &bytes[at..at + length];
                    if let Some(repaired) = self.scan_target(part) {
                        escaped.get_or_insert_default().extend([&bytes[copied..at], &repaired].concat());
                        copied = at + length;
                    }
                    at += length;
                    continue;
                }
                State::LineStart(0) if byte == b'\r' || byte == b'\n' => self.state = State::Done,
                State::LineStart(matched) if byte.to_ascii_lowercase() == LENGTH_NAME[usize::from(matched)] => {
                    let is_whole = usize::from(matched) + 1 == LENGTH_NAME.len();
                    self.has_length |= is_whole;
                    self.state = if is_whole { State::RestOfLine } else { State::LineStart(matched + 1) };
                }
                State::Done => break,
                _ => {
                    self.state = State::RestOfLine;
                    let Some(end) = memchr::memchr(b'\n', &bytes[at..]) else { break };
                    at += end;
                    self.state = State::LineStart(0);
                }
            }
            at += 1;
        }
        escaped.map(|escaped| [&escaped, &bytes[copied..]].concat())
    }

    #[inline]
    fn scan_target(&mut self, part: &[u8]) -> Option<Vec<u8>> {
        let (mut is_unusual, mut has_query) = (false, false);
        // With no early exit, the compiler makes this a few vector instructions.
        for &byte in part {
            has_query |= byte == b'?';
            is_unusual |= (byte >= 0x7f) | (byte == b'"') | (byte == b'<') | (byte == b'>') | (byte == b'`');
        }
        let slashes = part.iter().filter(|&&byte| byte == b'/').take(3).count() as u8;
        self.slashes = self.slashes.saturating_add(slashes + u8::from(has_query));
        let repaired = (is_unusual && !self.follows_blank_line).then(|| escape(part, self.state == State::Query));
        if has_query {
            self.state = State::Query;
        }
        repaired
    }
}

#[cold]
fn escape(part: &[u8], mut is_query: bool) -> Vec<u8> {
    let mut escaped = Vec::new();
    for chunk in part.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            is_query |= byte == b'?';
            let is_refused = matches!(byte, b'<' | b'>' | 0x7f) || byte == if is_query { b'"' } else { b'`' };
            if is_refused {
                escaped.extend(percent_encode_byte(byte).bytes());
            } else {
                escaped.push(byte);
            }
        }
        escaped.extend(chunk.invalid().iter().flat_map(|&byte| percent_encode_byte(byte).bytes()));
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(bytes: &[u8], split: usize) -> (Vec<u8>, HeadScanner) {
        let (mut scanner, (first, second)) = (HeadScanner::default(), bytes.split_at(split));
        ([first, second].map(|part| scanner.scan(part).unwrap_or(part.into())).concat(), scanner)
    }

    #[test]
    fn only_the_url_is_escaped_however_the_head_is_split() {
        let sent = b"POST http://a/\"`<?\"`>\xff HTTP/1.1\r\nA: \"<\r\nCONTENT-length: 9\r\n\r\nGET /< x";
        let wanted = b"POST http://a/\"%60%3C?%22`%3E%FF HTTP/1.1\r\nA: \"<\r\nCONTENT-length: 9\r\n\r\nGET /< x";
        for split in 0..sent.len() {
            let (read, scanner) = scan(sent, split);
            assert_eq!(
                (read.escape_ascii().to_string(), scanner.has_length),
                (wanted.escape_ascii().to_string(), true)
            );
        }
    }

    #[test]
    fn a_body_that_follows_the_end_of_a_pipelined_head_is_left_alone() {
        assert_eq!(HeadScanner::default().scan(b"\r\nID <a>,<b>"), None);
    }

    #[test]
    fn a_length_counts_only_at_the_start_of_a_header() {
        let (_, scanner) = scan(b"OPTIONS http://a HTTP/1.1\r\nX-Content-Length: 1\r\n\r\ncontent-length: 1", 0);
        assert!(!scanner.has_length && scanner.has_empty_path());
    }
}
