use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::Invalid;
use super::path::decode_fully;

/// A lower-case ASCII name with no empty label, or an address in its usual spelling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host<'a> {
    text: Cow<'a, str>,
    address: Option<IpAddr>,
}

impl<'a> Host<'a> {
    pub const MAX_LEN: usize = 253;

    /// Borrows the input when it is already canonical, as nearly all traffic is.
    #[inline]
    pub fn parse(input: &'a str) -> Result<Self, Invalid> {
        if let Some(host) = Self::already_canonical(input) {
            return Ok(host);
        }
        match input.parse::<Ipv4Addr>() {
            Ok(address) => Ok(Self { text: Cow::Borrowed(input), address: Some(address.into()) }),
            Err(_) => Host::parse_unusual(input),
        }
    }

    #[inline]
    pub fn already_canonical(name: &'a str) -> Option<Self> {
        is_canonical_name(name.as_bytes()).then_some(Self { text: Cow::Borrowed(name), address: None })
    }

    /// The canonical name that `text` starts with, and what follows it.
    #[inline]
    pub(super) fn split_canonical(text: &'a str) -> Option<(Self, &'a str)> {
        let (name, rest) = text.split_at_checked(canonical_name_length(text.as_bytes())?)?;
        Some((Self { text: Cow::Borrowed(name), address: None }, rest))
    }

    #[cold]
    fn parse_unusual(input: &str) -> Result<Host<'static>, Invalid> {
        // Punycode takes quadratic time, and no spelling of a valid name is this long.
        if input.len() > 16 * Self::MAX_LEN {
            return Err(Invalid::HostTooLong);
        }
        if let Some(inner) = input.strip_prefix('[') {
            let address = inner.strip_suffix(']').and_then(|inner| inner.parse().ok());
            return address.map(|address| Host::from(IpAddr::V6(address))).ok_or(Invalid::Host);
        }
        let mut decoded = Vec::new();
        decode_fully(input.as_bytes(), None, &mut decoded);
        let decoded = String::from_utf8(decoded).map_err(|_| Invalid::Host)?;
        // ASCII skips IDNA, which rejects malformed `xn--` labels that resolvers and curl accept.
        let ascii = if decoded.is_ascii() {
            decoded.to_ascii_lowercase()
        } else {
            url::Host::parse(&decoded).map_err(|_| Invalid::Host)?.to_string()
        };
        let name = ascii.split('.').filter(|label| !label.is_empty()).collect::<Vec<_>>().join(".");
        if name.is_empty() {
            Err(Invalid::NoHost)
        } else if name.len() > Self::MAX_LEN {
            Err(Invalid::HostTooLong)
        } else if !name.bytes().all(is_name_byte) {
            Err(Invalid::Host)
        } else if !ends_in_number(&name) {
            Ok(Host { text: name.into(), address: None })
        } else if let Ok(url::Host::Ipv4(address)) = url::Host::parse(&name) {
            Ok(IpAddr::V4(address).into())
        } else {
            Err(Invalid::Host)
        }
    }

    /// As written in a URL, so an IPv6 address has its brackets.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// As resolvers and TLS want it, with no brackets.
    pub fn unbracketed(&self) -> &str {
        self.text.trim_matches(['[', ']'])
    }

    #[inline]
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    /// A name of one label, such as `intranet` or `zip`.
    #[inline]
    pub fn is_bare_word(&self) -> bool {
        self.address.is_none() && !self.text.bytes().rev().any(|byte| byte == b'.')
    }

    /// Whether this is `parent` or one of its subdomains.
    pub fn is_within(&self, parent: &Host) -> bool {
        match self.text.strip_suffix(parent.as_str()) {
            Some("") => true,
            Some(rest) => self.address.is_none() && rest.ends_with('.'),
            None => false,
        }
    }

    #[inline]
    pub fn borrowed(&self) -> Host<'_> {
        Host { text: Cow::Borrowed(&self.text), address: self.address }
    }

    /// The name in its last `length` bytes, which must be whole labels.
    #[inline]
    pub fn suffix(&self, length: usize) -> Host<'_> {
        Host { text: Cow::Borrowed(&self.text[self.text.len() - length..]), address: self.address }
    }

    pub fn into_owned(self) -> Host<'static> {
        Host { text: Cow::Owned(self.text.into_owned()), address: self.address }
    }
}

impl From<IpAddr> for Host<'static> {
    fn from(address: IpAddr) -> Self {
        let address = address.to_canonical();
        let text = match address {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        Self { text: text.into(), address: Some(address) }
    }
}

impl fmt::Display for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

const fn is_name_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')
}

#[inline]
fn is_canonical_name(name: &[u8]) -> bool {
    canonical_name_length(name) == Some(name.len())
}

/// How long the name at the start of `text` is, if it is canonical. It ends at the first byte that no name has.
#[inline]
fn canonical_name_length(text: &[u8]) -> Option<usize> {
    const DOT: u8 = 1;
    const FOREIGN: u8 = 2;
    static CLASS: [u8; 256] = {
        let mut classes = [FOREIGN; 256];
        let mut byte = 0;
        while byte < 128 {
            if is_name_byte(byte) {
                classes[byte as usize] = if byte == b'.' { DOT } else { 0 };
            }
            byte += 1;
        }
        classes
    };
    let (mut empty_labels, mut previous, mut label_start, mut length) = (0, DOT, 0, 0);
    while let Some(class) = text.get(length).map(|&byte| CLASS[usize::from(byte)]).filter(|&class| class != FOREIGN) {
        length += 1;
        empty_labels |= class & previous;
        label_start = if class == DOT { length } else { label_start };
        previous = class;
    }
    let ends_in_word = text[label_start..length].first().is_some_and(|byte| !byte.is_ascii_digit());
    (empty_labels == 0 && length <= Host::MAX_LEN && ends_in_word).then_some(length)
}

/// The URL standard's test for a host that must be read as IPv4.
fn ends_in_number(name: &str) -> bool {
    let label = name.rsplit('.').next().unwrap_or(name);
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_meet_in_one_form() {
        for (input, expected) in [
            ("ADS.Test.", "ads.test"),
            (".a..b.test...", "a.b.test"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("ａｄｓ。test。", "ads.test"),
            ("%2561ds.test", "ads.test"),
            ("a_b.3com", "a_b.3com"),
            ("0xc0.0.2.7", "192.0.2.7"),
            ("0300.0.519.", "192.0.2.7"),
            ("3221225991", "192.0.2.7"),
            ("[::FFFF:c000:207]", "192.0.2.7"),
            ("[2001:DB8:0::1]", "[2001:db8::1]"),
        ] {
            assert_eq!(Host::parse(input).unwrap().as_str(), expected, "{input}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for input in ["", "...", "a b", "a/b", "1.2.3.256", "a.1", "[::1", "[fe80::1%25lo]", "a%00b", "a*b"] {
            assert!(Host::parse(input).is_err(), "{input}");
        }
        assert_eq!(Host::parse(&"a".repeat(254)), Err(Invalid::HostTooLong));
    }
}
