//! A URL written out, for patterns to look at.

use std::ops::Range;

use crate::canonical::Scheme;

/// Zeros follow the text, so that any place in it can be read a vector at a time.
const PADDING: [u8; 16] = [0; 16];

/// One serves for URL after URL.
#[derive(Default)]
pub struct UrlText {
    padded: Vec<u8>,
    pub(super) host: Range<usize>,
}

/// A part of a [`UrlText`].
#[derive(Clone, Copy)]
pub struct Stretch<'t> {
    padded: &'t [u8],
    length: usize,
}

impl UrlText {
    #[inline]
    pub fn set(&mut self, scheme: Scheme, host: &str, port: Option<u16>, resource: &str, keeps_case: bool) {
        let text = &mut self.padded;
        text.clear();
        match scheme {
            Scheme::Http => text.extend_from_slice(b"http://"),
            Scheme::Https => text.extend_from_slice(b"https://"),
        }
        self.host = text.len()..text.len() + host.len();
        text.extend_from_slice(host.as_bytes());
        if let Some(port) = port {
            text.push(b':');
            text.extend_from_slice(itoa::Buffer::new().format(port).as_bytes());
        }
        if keeps_case {
            text.extend_from_slice(resource.as_bytes());
        } else {
            text.extend(resource.as_bytes().iter().map(u8::to_ascii_lowercase));
        }
        text.extend_from_slice(&PADDING);
    }

    #[inline]
    pub fn whole(&self) -> Stretch<'_> {
        self.starting_at(0)
    }

    #[inline]
    pub fn host(&self) -> Stretch<'_> {
        Stretch { length: self.host.len(), ..self.starting_at(self.host.start) }
    }

    #[inline]
    pub fn after_host(&self) -> Stretch<'_> {
        self.starting_at(self.host.end)
    }

    #[inline]
    fn starting_at(&self, start: usize) -> Stretch<'_> {
        let padded = &self.padded[start..];
        Stretch { padded, length: padded.len().saturating_sub(PADDING.len()) }
    }
}

impl<'t> Stretch<'t> {
    #[inline]
    pub fn bytes(self) -> &'t [u8] {
        &self.padded[..self.length]
    }

    /// Its bytes, then at least 16 that are no part of it.
    #[inline]
    pub fn padded(self) -> &'t [u8] {
        self.padded
    }
}
