//! How much a rule covers, so that the narrower of two can be told.

use super::{Matcher, Reach, Rule, Site};
use crate::canonical::{Host, Scheme, Target, canonical_resource, covers};

impl<'a> Rule<'a> {
    /// Whether `other` covers all that this rule does. `None` if only trying `other`'s pattern can tell.
    ///
    /// No allow rule can have a condition on the headers, so such a condition only breaks a tie.
    pub fn is_within(&self, other: &Rule) -> Option<bool> {
        let needs_headers = |rule: &Rule| rule.conditions.as_ref().is_some_and(|found| found.needs_headers());
        let loses_tie = needs_headers(other) && !needs_headers(self) && other.is_url_within(self) == Some(true);
        if loses_tie || !other.methods().contains(self.methods()) { Some(false) } else { self.is_url_within(other) }
    }

    fn is_url_within(&self, other: &Rule) -> Option<bool> {
        match (&self.matcher, &other.matcher) {
            (Matcher::Pattern(own), Matcher::Pattern(other)) if own.written == other.written => Some(true),
            (_, Matcher::Pattern(_)) => None,
            (Matcher::Range(own), Matcher::Range(other)) => Some(other.contains(own)),
            (_, Matcher::Range(range)) => {
                let address = self.enclosing_site().and_then(|site| site.host.address());
                Some(address.is_some_and(|address| range.contains(&address)))
            }
            (_, Matcher::Site(other)) => Some(self.enclosing_site().is_some_and(|own| own.is_within(other))),
        }
    }

    /// Whether both were written alike, although an allow list reads a path more strictly.
    pub fn names_the_same_as(&self, other: &Rule) -> bool {
        match (&self.matcher, &other.matcher) {
            _ if self.conditions != other.conditions => false,
            (Matcher::Site(own), Matcher::Site(other)) => {
                (&own.host, own.port, own.comparable_path()) == (&other.host, other.port, other.comparable_path())
                    && (own.reach == other.reach || own.path.is_some())
            }
            (Matcher::Pattern(own), Matcher::Pattern(other)) => own.written == other.written,
            (own, other) => own == other,
        }
    }

    /// The plainest request that the rule is about. `None` for a wildcard with no literal host.
    pub fn example(&self) -> Option<Target<'static>> {
        if let Matcher::Range(range) = &self.matcher {
            return Some(Target::request(Scheme::Http, range.network().into(), None, "/"));
        }
        let site = self.enclosing_site()?;
        let host = match site.reach {
            Reach::Below => Host::parse(&format!("www.{}", site.host)).ok()?.into_owned(),
            Reach::Subtree | Reach::Exact => site.host.clone().into_owned(),
        };
        Some(Target::request(Scheme::Http, host, site.port, site.path.as_deref().unwrap_or("/")).into_owned())
    }

    /// The rule itself, or the literal host and folder that a pattern starts with.
    fn enclosing_site(&self) -> Option<Site<'a>> {
        match &self.matcher {
            Matcher::Site(site) => Some(site.clone()),
            Matcher::Range(_) => None,
            Matcher::Pattern(pattern) => {
                let (host, reach) = pattern.anchor.clone()?;
                let prefix = pattern.literal_prefix();
                let ends_at_separator = pattern.text.as_bytes().get(prefix.len()) == Some(&b'^');
                let end = if ends_at_separator { prefix.len() } else { prefix.rfind('/').map_or(0, |at| at + 1) };
                let path = (prefix.starts_with('/') && end > 1).then(|| prefix[..end].to_owned().into());
                Some(Site { path, ..Site::new(host, reach) })
            }
        }
    }
}

impl Site<'_> {
    fn comparable_path(&self) -> Option<String> {
        self.path.as_deref().map(|path| canonical_resource(path).to_ascii_lowercase())
    }

    fn is_within(&self, other: &Site) -> bool {
        let is_host_within = if self.host == other.host {
            self.reach == other.reach || other.reach == Reach::Subtree
        } else {
            self.host.is_within(&other.host) && other.reach != Reach::Exact
        };
        let is_path_within = match (self.comparable_path(), other.comparable_path()) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(own), Some(other)) => covers(&other, &own),
        };
        is_host_within && is_path_within && other.port.is_none_or(|port| self.port == Some(port))
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::{Options, Parser, Rule};

    fn rule(text: &str) -> Rule<'static> {
        let mut found = None;
        let mut parser = Parser::new("", true, Options::default()).unwrap();
        parser.line(text, &mut |rule| found = Some(rule.unwrap().into_owned())).unwrap();
        found.unwrap()
    }

    #[test]
    fn a_rule_is_within_another_only_if_it_is_as_narrow_in_every_way() {
        for (narrow, wide) in [
            ("a.hub.test", "hub.test"),
            ("=hub.test", "hub.test"),
            ("hub.test:443", "hub.test"),
            ("hub.test/a/b", "hub.test/a"),
            ("=a.hub.test", "||*.hub.test^"),
            ("hub.test/a/*.exe", "hub.test/a"),
            ("192.0.2.7", "192.0.2.0/24"),
            ("192.0.2.0/25", "192.0.2.0/24"),
        ] {
            assert_eq!(rule(narrow).is_within(&rule(wide)), Some(true), "{narrow} {wide}");
            assert_ne!(rule(wide).is_within(&rule(narrow)), Some(true), "{wide} {narrow}");
            assert_eq!(rule(narrow).is_within(&rule(narrow)), Some(true));
        }
        for (one, other) in [("=a.hub.test:443", "hub.test/x"), ("hub.test:81", "a.hub.test")] {
            assert_eq!(rule(one).is_within(&rule(other)), Some(false));
            assert_eq!(rule(other).is_within(&rule(one)), Some(false));
        }
    }
}
