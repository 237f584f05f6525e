//! Holds a client's first bytes until they show what they are: TLS, plain HTTP, or something else.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::relay::Relay;
use crate::canonical::{Host, UrlParts, split_authority};
use crate::tls::hello::{self, Hello};

const MOST_BYTES: usize = 128 << 10;
/// Each read looks at all the bytes again.
const MOST_READS: usize = 8192;
const LONGEST_METHOD: usize = 32;
const COMMON_METHODS: [&[u8]; 7] = [b"GET ", b"POST ", b"HEAD ", b"PUT ", b"DELETE ", b"OPTIONS ", b"PATCH "];
/// How long text that only might be the start of a common method is held.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
pub enum Opening {
    /// With the server name, if there is one.
    Tls(Option<Host<'static>>),
    /// The first request's host and resource. `None` for versions that have no Host line.
    Http(Option<(Option<Host<'static>>, String)>),
    Other,
    Abandoned,
    Unfit(&'static str),
}

#[derive(Debug, PartialEq)]
enum Wanted {
    /// It is TLS or HTTP, and its name is still to come.
    Rest,
    /// Text that could yet become a request, or be another protocol's whole greeting. It names nothing
    /// so far, so it can go to the origin while the watch goes on.
    Clarity,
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
    pub async fn read(&mut self, relay: &mut Relay) -> Opening {
        let mut deadline = None;
        for _ in 0..MOST_READS {
            let wanted = match recognise(&self.bytes) {
                Ok(opening) => return opening,
                Err(_) if self.bytes.len() > MOST_BYTES => break,
                Err(wanted) => wanted,
            };
            let is_method_start = self.sent == 0 && COMMON_METHODS.iter().any(|method| method.starts_with(&self.bytes));
            let limit = if wanted == Wanted::Rest || !relay.has_origin() {
                Some(*deadline.get_or_insert_with(|| Instant::now() + relay.head_timeout()))
            } else if is_method_start && !self.bytes.is_empty() {
                Some(Instant::now() + BENEFIT_OF_DOUBT)
            } else {
                self.send_on(relay);
                None
            };
            let received = match limit {
                Some(limit) => Box::pin(timeout_at(limit, relay.receive(&mut self.bytes))).await,
                None => Ok(relay.receive(&mut self.bytes).await),
            };
            match received {
                Ok(Ok(0)) if wanted == Wanted::Clarity && relay.has_origin() => return Opening::Other,
                Ok(Ok(0) | Err(_)) => return Opening::Abandoned,
                Ok(Ok(_)) => {}
                Err(_) if limit == deadline => return Opening::Unfit("the client's first message stalled"),
                Err(_) => self.send_on(relay),
            }
        }
        Opening::Unfit("the client's first message is too long")
    }

    fn send_on(&mut self, relay: &mut Relay) {
        relay.send(self.unsent());
        self.sent = self.bytes.len();
    }
}

fn recognise(bytes: &[u8]) -> Result<Opening, Wanted> {
    match hello::read(bytes) {
        Hello::Complete(name) => return Ok(Opening::Tls(name)),
        Hello::Incomplete => return Err(Wanted::Rest),
        Hello::Malformed => return Ok(Opening::Unfit("the ClientHello is malformed")),
        Hello::NotTls => {}
    }
    // Looser than HTTP's grammar, as servers are.
    let text = bytes.trim_ascii_start();
    let (method, rest) = text.split_at(
        text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte)).count(),
    );
    let target = rest.trim_ascii_start();
    let starts_like = |start: &[u8]| target.iter().zip(start).all(|(byte, wanted)| byte.eq_ignore_ascii_case(wanted));
    let is_whole = |start: &&[u8]| starts_like(start) && target.len() >= start.len();
    let starts = [&b"/"[..], b"* ", b"http://", b"https://"];
    if method.len() > LONGEST_METHOD
        || rest.first().is_some_and(|byte| !b" \t".contains(byte))
        || !starts.into_iter().any(starts_like)
    {
        return Ok(Opening::Other);
    }
    let Some(line_end) = memchr::memchr(b'\n', text) else {
        return Err(if starts.iter().any(is_whole) { Wanted::Rest } else { Wanted::Clarity });
    };
    if !text[..line_end].windows(7).any(|version| version.eq_ignore_ascii_case(b"HTTP/1.")) {
        return Ok(Opening::Http(None));
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => Err(Wanted::Rest),
        parsed => Ok(parsed
            .ok()
            .and_then(|_| named_by(&request))
            .map_or(Opening::Unfit("the HTTP request is malformed"), |named| Opening::Http(Some(named)))),
    }
}

fn named_by(request: &httparse::Request) -> Option<(Option<Host<'static>>, String)> {
    let mut hosts =
        request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host") && !header.value.is_empty());
    let host = match (hosts.next(), hosts.next()) {
        (None, _) => None,
        (Some(only), None) => Some(split_authority(str::from_utf8(only.value).ok()?).ok()?.0.into_owned()),
        _ => return None,
    };
    match request.path? {
        resource if resource.starts_with(['/', '*']) => Some((host, resource.split('#').next()?.into())),
        url => {
            // Servers differ on which of the two they go by.
            let parts =
                UrlParts::parse(url).ok().filter(|parts| host.as_ref().is_none_or(|host| *host == parts.host))?;
            Some((Some(parts.host.clone().into_owned()), parts.resource().into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_head_or_another_protocol_ends_the_watch() {
        let head = b"\r\nPURGE /a?b HTTP/1.1\r\nhost: Ads.Test:81\r\n\r\n";
        assert_eq!(recognise(head), Ok(Opening::Http(Some((Host::parse("ads.test").ok(), "/a?b".into())))));
        for end in 0..head.len() {
            assert_eq!(recognise(&head[..end]), Err(if end < 9 { Wanted::Clarity } else { Wanted::Rest }), "{end}");
        }
        for other in [&b"SSH-2.0-x\r\n"[..], b"\0\0\0\x08", b"EHLO me\r\n", b"PING\r\n", &[b'x'; 40]] {
            assert_eq!(recognise(other), Ok(Opening::Other));
        }
        for unfit in [
            "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
            "GET  / HTTP/1.1\r\n",
            "GET http://a/ HTTP/1.1\r\nHost: b\r\n\r\n",
        ] {
            assert!(matches!(recognise(unfit.as_bytes()), Ok(Opening::Unfit(_))), "{unfit}");
        }
    }
}
