//! The ways to write a target out for patterns, in buffers that serve one request after another.

use super::Record;
use crate::canonical::{Host, ReadingBuffers, Target, is_its_own_pattern_text};
use crate::rules::{Stretch, UrlText, glob};

/// A pattern with no port covers every port, so each text of the path comes both without and with an unusual one.
#[derive(Default)]
pub struct Views {
    written: Written,
    /// Not used for a resource that has only one text, as nearly all have.
    resources: ReadingBuffers,
    texts: usize,
    /// How many of the texts are readings.
    readings: usize,
    ports: usize,
    /// In lower case.
    urls: [[UrlText; 2]; 3],
    /// For the few patterns that need a URL written in another way.
    spare: UrlText,
}

/// How much of the current target is written out. Many are settled by their hosts.
#[derive(Default, PartialEq)]
enum Written {
    #[default]
    Nothing,
    Host,
    All,
}

impl Views {
    /// Before each target.
    #[inline]
    pub fn forget(&mut self) {
        self.written = Written::Nothing;
    }

    #[inline]
    fn write_all(&mut self, target: &Target) {
        if std::mem::replace(&mut self.written, Written::All) == Written::All {
            return;
        }
        (self.texts, self.readings) = match &target.resource {
            Some(resource) if is_its_own_pattern_text(resource) => (1, 1),
            resource => {
                match resource {
                    Some(resource) => self.resources.read_for_patterns(resource),
                    None => self.resources.set(&["/", glob::UNKNOWN_PATH]),
                }
                (self.resources.all().len(), self.resources.readings().len())
            }
        };
        self.ports = if target.port == target.scheme.default_port() { 1 } else { 2 };
        for text in 0..self.texts {
            let resource = resource(target, &self.resources, self.texts, text);
            for (url, port) in self.urls[text][..self.ports].iter_mut().zip([None, Some(target.port)]) {
                url.set(target.scheme, target.host.as_str(), port, resource, false);
            }
        }
    }

    /// Those in which a matching pattern's gram must be. Whatever matches a tunnel matches its first reading.
    #[inline]
    pub fn searched(&mut self, target: &Target) -> impl Iterator<Item = &UrlText> {
        self.write_all(target);
        let count = if target.resource.is_some() { self.texts } else { 1 };
        self.urls[..count].iter().flat_map(|urls| &urls[..self.ports])
    }

    /// A URL of which only the host is sure to be there.
    #[inline]
    pub fn with_host(&mut self, target: &Target) -> &UrlText {
        if self.written == Written::Nothing {
            self.written = Written::Host;
            self.urls[0][0].set(target.scheme, target.host.as_str(), None, "", true);
        }
        &self.urls[0][0]
    }

    #[inline]
    pub fn other_host(&mut self, target: &Target, host: &Host) -> Stretch<'_> {
        self.spare.set(target.scheme, host.as_str(), None, "", true);
        self.spare.host()
    }

    /// `test` tries the pattern's text on one stretch of a URL.
    #[inline]
    pub fn matches(&mut self, target: &Target, record: &Record, test: &mut dyn FnMut(&[u8]) -> bool) -> bool {
        if !record.subject.needs_path() {
            return record.subject.any(self.with_host(target), test);
        }
        self.write_all(target);
        let Self { resources, texts, readings, ports, urls, spare, .. } = self;
        let wanted_ports = if record.names_default_port() { 2 } else { *ports };
        let matches_text = |text: usize| {
            (0..wanted_ports).any(|variant| {
                if variant < *ports && !record.match_case {
                    return record.subject.any(&urls[text][variant], &mut *test);
                }
                let (port, resource) =
                    ((variant > 0).then_some(target.port), resource(target, resources, *texts, text));
                spare.set(target.scheme, target.host.as_str(), port, resource, record.match_case);
                record.subject.any(spare, &mut *test)
            })
        };
        // What lets a request through, or closes a whole tunnel, must hold however the path is read.
        if record.allows || record.tag.effect.is_exception() || target.resource.is_none() {
            (0..*readings).all(matches_text)
        } else {
            (0..*texts).any(matches_text)
        }
    }
}

/// One of a target's `count` texts. A lone one is the resource as it was sent.
#[inline]
fn resource<'t>(target: &'t Target, resources: &'t ReadingBuffers, count: usize, text: usize) -> &'t str {
    target.resource.as_deref().filter(|_| count == 1).unwrap_or_else(|| &resources.all()[text])
}
