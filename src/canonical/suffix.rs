//! What the Public Suffix List says about a host.

use psl::Psl;

use super::Host;

/// Who hands out the names under a public suffix.
#[derive(Clone, Copy, PartialEq)]
pub enum Registry {
    Icann,
    /// A hosting service or the like.
    Private,
}

impl Host<'_> {
    /// `Some` if unrelated owners have names directly under this one.
    #[inline]
    pub fn registry(&self) -> Option<Registry> {
        let (length, registry) = self.public_suffix();
        registry.filter(|_| length == self.as_str().len())
    }

    /// Whether it is under a top-level domain that exists on the internet.
    pub fn has_public_suffix(&self) -> bool {
        self.public_suffix().1.is_some()
    }

    /// Whether both have one owner: they share a public suffix and the label before it.
    #[inline]
    pub fn is_same_site(&self, other: &Host) -> bool {
        let (own, others) = (self.as_str().as_bytes(), other.as_str().as_bytes());
        let shared_end = own.iter().rev().zip(others.iter().rev()).take_while(|(a, b)| a == b).count();
        // Most pairs differ within their last two labels, and then the list has nothing to add.
        let shared_dots = own[own.len() - shared_end..].iter().filter(|&&byte| byte == b'.').count();
        let may_be = shared_dots > 1 || shared_end == own.len().min(others.len());
        own == others || (may_be && self.registrable_domain() == other.registrable_domain())
    }

    /// `www.shop` for `www.shop.co.uk`.
    pub fn without_public_suffix(&self) -> &str {
        &self.as_str()[..self.as_str().len().saturating_sub(self.public_suffix().0 + 1)]
    }

    fn registrable_domain(&self) -> &str {
        let start = self.without_public_suffix().rfind('.').map_or(0, |dot| dot + 1);
        &self.as_str()[start..]
    }

    /// Its length, and its registry if the list has it. An address counts as all suffix.
    #[inline(never)]
    fn public_suffix(&self) -> (usize, Option<Registry>) {
        let name = self.as_str().as_bytes();
        if self.address().is_some() {
            return (name.len(), None);
        }
        let found = psl::List.find(name.rsplit(|&byte| byte == b'.'));
        let registry = found.typ.map(|kind| if kind == psl::Type::Icann { Registry::Icann } else { Registry::Private });
        (found.len, registry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_one_label_beyond_its_public_suffix() {
        for (one, other, is_same) in [
            ("a.shop.test", "b.c.shop.test", true),
            ("shop.co.uk", "www.shop.co.uk", true),
            ("shop.co.uk", "news.co.uk", false),
            ("one.github.io", "two.github.io", false),
            ("192.0.2.7", "198.51.2.7", false),
            ("localhost", "localhost", true),
        ] {
            assert_eq!(Host::parse(one).unwrap().is_same_site(&Host::parse(other).unwrap()), is_same, "{one} {other}");
        }
    }
}
