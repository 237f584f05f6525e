//! The ways to write a target out for patterns, in buffers that serve one request after another.

use super::Record;
use crate::canonical::{ReadingBuffers, Target};
use crate::rules::{UrlText, glob};

/// A pattern with no port covers every port, so each text of the path comes both without and with an unusual one.
#[derive(Default)]
pub struct Views {
    resources: ReadingBuffers,
    /// In lower case.
    urls: [[UrlText; 2]; 3],
    ports: usize,
    /// For the few patterns that need a URL written in another way.
    spare: UrlText,
}

impl Views {
    #[inline]
    pub fn set(&mut self, target: &Target) {
        match &target.resource {
            Some(resource) => self.resources.read_for_patterns(resource),
            None => self.resources.set(&["/", glob::UNKNOWN_PATH]),
        }
        self.ports = if target.port == target.scheme.default_port() { 1 } else { 2 };
        for (resource, urls) in self.resources.all().iter().zip(&mut self.urls) {
            for (url, port) in urls[..self.ports].iter_mut().zip([None, Some(target.port)]) {
                url.set(target.scheme, target.host.as_str(), port, resource);
                url.make_lowercase();
            }
        }
    }

    /// Those in which a matching pattern's gram must be. Whatever matches a tunnel matches its first reading.
    #[inline]
    pub fn searched(&self, target: &Target) -> impl Iterator<Item = &UrlText> {
        let count = if target.resource.is_some() { self.resources.all().len() } else { 1 };
        self.urls[..count].iter().flat_map(|urls| &urls[..self.ports])
    }

    /// `test` tries the pattern's text on one stretch of a URL.
    #[inline]
    pub fn matches(&mut self, target: &Target, record: &Record, mut test: impl FnMut(&[u8]) -> bool) -> bool {
        let Self { resources, urls, ports, spare } = self;
        if !record.subject.needs_path() {
            return record.subject.any(&urls[0][0], test);
        }
        let wanted_ports = if record.names_default_port() { 2 } else { *ports };
        let matches_text = |text: usize| {
            [None, Some(target.port)].into_iter().enumerate().take(wanted_ports).any(|(variant, port)| {
                if variant < *ports && !record.match_case {
                    return record.subject.any(&urls[text][variant], &mut test);
                }
                spare.set(target.scheme, target.host.as_str(), port, &resources.all()[text]);
                if !record.match_case {
                    spare.make_lowercase();
                }
                record.subject.any(spare, &mut test)
            })
        };
        // What lets a request through, or closes a whole tunnel, must hold however the path is read.
        if record.allows || record.tag.effect.is_exception() || target.resource.is_none() {
            (0..resources.readings().len()).all(matches_text)
        } else {
            (0..resources.all().len()).any(matches_text)
        }
    }
}
