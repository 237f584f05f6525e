//! Holds a client's first bytes until they show what they are: TLS, plain HTTP, or something else.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::relay::Relay;
use crate::canonical::Host;
use crate::policy::SniffedProtocol;
use crate::tls::hello::{self, Hello};

pub const MAX_BYTES: usize = 128 << 10;
/// Each read looks at all the bytes again.
pub const MAX_READS: usize = 8192;
const MAX_METHOD_BYTES: usize = 32;
const COMMON_METHODS: [&[u8]; 7] = [b"GET ", b"POST ", b"HEAD ", b"PUT ", b"DELETE ", b"OPTIONS ", b"PATCH "];
const TARGET_STARTS: [&[u8]; 4] = [b"/", b"* ", b"http://", b"https://"];
/// How long text that only might be the start of a common method is held.
const METHOD_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
pub enum Sniffed {
    /// With the server name, if there is one.
    Tls(Option<Host<'static>>),
    Http,
    /// It begins as a request does, and is not HTTP/1: HTTP/2 with no TLS, say, or RTSP.
    OtherHttp,
    Other,
    /// The client left without a byte either way.
    Nothing,
    /// The client left partway through its first message.
    Abandoned,
    Unfit(&'static str),
}

impl Sniffed {
    pub fn protocol(&self) -> SniffedProtocol {
        match self {
            Self::Tls(_) => SniffedProtocol::Tls,
            Self::Http => SniffedProtocol::Http,
            Self::OtherHttp => SniffedProtocol::OtherHttp,
            Self::Other | Self::Nothing | Self::Abandoned | Self::Unfit(_) => SniffedProtocol::Other,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Incomplete {
    /// It is TLS or a request, and the part that matters is still to come.
    Message,
    /// Text that could yet become a request, or be another protocol's whole greeting. It names nothing
    /// so far, so it can go to the origin while the watch goes on.
    Ambiguous,
}

pub struct FirstBytes {
    bytes: Vec<u8>,
    sent: usize,
}

impl FirstBytes {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, sent: 0 }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Relays the origin's bytes all the while, since some servers speak first.
    /// `is_to_be_read` says that the policy so far is to judge the requests inside.
    pub async fn sniff(&mut self, relay: &mut Relay, is_to_be_read: bool) -> Sniffed {
        let mut deadline = None;
        for _ in 0..MAX_READS {
            let incomplete = match recognise(&self.bytes) {
                Ok(sniffed) => return sniffed,
                // No server takes a request line this long.
                Err(Incomplete::Ambiguous) if self.bytes.len() > MAX_BYTES => return Sniffed::Other,
                Err(_) if self.bytes.len() > MAX_BYTES => break,
                Err(incomplete) => incomplete,
            };
            let may_relay = incomplete == Incomplete::Ambiguous && relay.has_origin();
            let limit = if !may_relay {
                Some(*deadline.get_or_insert_with(|| Instant::now() + relay.head_timeout()))
            } else if self.may_be_common_method() {
                Some(Instant::now() + METHOD_TIMEOUT)
            } else {
                self.send_on(relay);
                None
            };
            let received = match limit {
                Some(limit) => Box::pin(timeout_at(limit, relay.receive(&mut self.bytes))).await,
                None => Ok(relay.receive(&mut self.bytes).await),
            };
            let is_unused = self.bytes.is_empty() && !relay.has_carried();
            match received {
                Ok(Ok(1..)) => {}
                // It has only half-closed, perhaps, and the origin may yet speak.
                Ok(Ok(0)) if may_relay && !(is_unused && is_to_be_read) => return Sniffed::Other,
                Ok(_) if is_unused => return Sniffed::Nothing,
                Ok(_) => return Sniffed::Abandoned,
                Err(_) if may_relay => self.send_on(relay),
                Err(_) if is_unused => return Sniffed::Nothing,
                Err(_) => return Sniffed::Unfit("the client's first message stalled"),
            }
        }
        Sniffed::Unfit("the client's first message is too long")
    }

    fn may_be_common_method(&self) -> bool {
        self.sent == 0 && !self.bytes.is_empty() && COMMON_METHODS.iter().any(|method| method.starts_with(&self.bytes))
    }

    fn send_on(&mut self, relay: &mut Relay) {
        relay.send(self.unsent());
        self.sent = self.bytes.len();
    }
}

pub fn recognise(bytes: &[u8]) -> Result<Sniffed, Incomplete> {
    match hello::read(bytes) {
        Hello::Complete(name) => return Ok(Sniffed::Tls(name)),
        Hello::Incomplete => return Err(Incomplete::Message),
        Hello::Malformed => return Ok(Sniffed::Unfit("the ClientHello is malformed")),
        Hello::NotTls => {}
    }
    // Looser than HTTP's grammar, as servers are.
    let text = bytes.trim_ascii_start();
    let is_token_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    let (method, rest) = text.split_at(text.iter().take_while(is_token_byte).count());
    let target = rest.trim_ascii_start();
    let begins_like = |start: &&[u8]| target.iter().zip(*start).all(|(byte, wanted)| byte.eq_ignore_ascii_case(wanted));
    let has_separator = rest.first().is_none_or(|byte| b" \t".contains(byte));
    // A CONNECT is for another proxy, and no request follows it.
    if method.len() > MAX_METHOD_BYTES || !has_separator || method == b"CONNECT" {
        return Ok(Sniffed::Other);
    }
    let has_usual_target = TARGET_STARTS.iter().any(|start| begins_like(start) && target.len() >= start.len());
    let Some(line_end) = memchr::memchr(b'\n', text) else {
        let is_binary = text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        if has_usual_target {
            return Err(Incomplete::Message);
        }
        return if is_binary { Ok(Sniffed::Other) } else { Err(Incomplete::Ambiguous) };
    };
    // Servers take targets of other forms too, such as `ws://host/`.
    if text[..line_end].windows(7).any(|version| version.eq_ignore_ascii_case(b"HTTP/1.")) {
        return Ok(Sniffed::Http);
    }
    Ok(if has_usual_target { Sniffed::OtherHttp } else { Sniffed::Other })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_request_line_or_another_protocol_ends_the_watch() {
        let line = b"\r\nPURGE /a?b HTTP/1.1\r\n";
        assert_eq!(recognise(line), Ok(Sniffed::Http));
        for end in 0..line.len() {
            let wanted = if end < 9 { Incomplete::Ambiguous } else { Incomplete::Message };
            assert_eq!(recognise(&line[..end]), Err(wanted), "{end}");
        }
        for other in [&b"SSH-2.0-x\r\n"[..], b"\0\0\0\x08", b"EHLO me\r\n", b"PING\r\n", &[b'x'; 40]] {
            assert_eq!(recognise(other), Ok(Sniffed::Other));
        }
        assert_eq!(recognise(b"GET  / http/1.1\n"), Ok(Sniffed::Http));
        assert_eq!(recognise(b"GET ws://a/"), Err(Incomplete::Ambiguous));
        assert_eq!(recognise(b"GET ws://a/ HTTP/1.1\r\n"), Ok(Sniffed::Http));
        assert_eq!(recognise(b"PRI * HTTP/2.0\r\n"), Ok(Sniffed::OtherHttp));
    }
}
