//! What a rule asks of a request besides its URL. A condition that cannot be known is not met.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::fetch::{FetchContext, Methods, Party, ResourceTypes};
use crate::canonical::{Host, Target};

/// A longer list of hosts is not shown in a verdict.
const MAX_SHOWN_HOSTS_BYTES: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions<'a> {
    pub methods: Methods,
    pub types: ResourceTypes,
    /// A pattern that names no type is about what pages load, so it leaves alone what may be a page being opened.
    pub spares_documents: bool,
    pub party: Option<Party>,
    /// `$domain=`: the pages that the rule is for, if not for all.
    #[serde(borrow)]
    pub pages: HostSet<'a>,
    /// `$domain=~`
    #[serde(borrow)]
    pub spared_pages: HostSet<'a>,
    /// `$denyallow=`
    #[serde(borrow)]
    pub spared_hosts: HostSet<'a>,
}

/// Hosts with their subdomains, between bars. `shop.*` stands for that name under every public suffix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSet<'a>(#[serde(borrow)] Cow<'a, str>);

impl HostSet<'_> {
    pub fn new(mut names: Vec<String>) -> HostSet<'static> {
        names.sort();
        HostSet(names.join("|").into())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'|', self.0.as_bytes()).chain((!self.is_empty()).then_some(self.0.len()));
        ends.map(move |end| &self.0[std::mem::replace(&mut start, end + 1)..end])
    }

    /// The length of the longest name that covers `host`.
    fn best_match(&self, host: &Host) -> Option<usize> {
        let own_stem = std::cell::LazyCell::new(|| host.without_public_suffix());
        let covers = |name: &&str| match name.strip_suffix(".*") {
            Some(stem) => ends_with_labels(*own_stem, stem),
            None => ends_with_labels(host.as_str(), name),
        };
        self.names().filter(covers).map(str::len).max()
    }

    fn into_owned(self) -> HostSet<'static> {
        HostSet(self.0.into_owned().into())
    }
}

fn ends_with_labels(name: &str, end: &str) -> bool {
    let Some(start) = name.len().checked_sub(end.len()) else { return false };
    (start == 0 || name.as_bytes()[start - 1] == b'.') && name.ends_with(end)
}

impl Default for Conditions<'_> {
    fn default() -> Self {
        Self {
            methods: Methods::ALL,
            types: ResourceTypes::ALL,
            spares_documents: false,
            party: None,
            pages: HostSet::default(),
            spared_pages: HostSet::default(),
            spared_hosts: HostSet::default(),
        }
    }
}

impl Conditions<'_> {
    #[inline]
    pub fn are_met(&self, target: &Target, fetch: &FetchContext) -> bool {
        self.types.contains(fetch.types)
            && self.methods.contains(fetch.methods)
            && !(self.spares_documents && fetch.types.contains(ResourceTypes::DOCUMENT))
            && (self.party.is_none() || self.party == fetch.party(target))
            && (!self.names_pages() || fetch.page(target).is_some_and(|page| self.includes_page(page)))
            && !self.spares(&target.host)
    }

    #[inline]
    pub fn spares(&self, host: &Host) -> bool {
        !self.spared_hosts.is_empty() && self.spared_hosts.best_match(host).is_some()
    }

    /// The bytes of all its hosts.
    #[inline]
    pub fn size(&self) -> usize {
        self.pages.0.len() + self.spared_pages.0.len() + self.spared_hosts.0.len()
    }

    /// Whether it depends on what a client writes in its headers.
    pub fn needs_headers(&self) -> bool {
        self.types != ResourceTypes::ALL || self.party.is_some() || self.names_pages()
    }

    /// Whether it can be met only where requests are read.
    pub fn needs_request(&self) -> bool {
        self.methods != Methods::ALL || self.needs_headers()
    }

    #[inline]
    fn names_pages(&self) -> bool {
        !self.pages.is_empty() || !self.spared_pages.is_empty()
    }

    /// The longest name decides.
    fn includes_page(&self, page: &Host) -> bool {
        let included = if self.pages.is_empty() { Some(0) } else { self.pages.best_match(page) };
        included > self.spared_pages.best_match(page)
    }

    pub fn into_owned(self) -> Conditions<'static> {
        Conditions {
            pages: self.pages.into_owned(),
            spared_pages: self.spared_pages.into_owned(),
            spared_hosts: self.spared_hosts.into_owned(),
            ..self
        }
    }
}

/// As Adblock's modifiers.
impl fmt::Display for Conditions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        let mut write = |name: &str, value: &dyn fmt::Display| {
            f.write_str(std::mem::replace(&mut separator, ","))?;
            f.write_str(name)?;
            value.fmt(f)
        };
        let left_out = ResourceTypes::SUBRESOURCES.without(self.types);
        if self.types.contains(ResourceTypes::DOCUMENT) || !(1..=4).contains(&left_out.names().count()) {
            self.types.names().filter(|_| self.types != ResourceTypes::ALL).try_for_each(|name| write(name, &""))?;
        } else {
            left_out.names().try_for_each(|name| write("~", &name))?;
        }
        match self.party {
            Some(Party::First) => write("~third-party", &"")?,
            Some(Party::Third) => write("third-party", &"")?,
            None => {}
        }
        if self.methods != Methods::ALL {
            write("method=", &self.methods)?;
        }
        if self.names_pages() {
            write("domain=", &shown(&self.pages, &self.spared_pages))?;
        }
        if !self.spared_hosts.is_empty() {
            write("denyallow=", &shown(&self.spared_hosts, &HostSet::default()))?;
        }
        Ok(())
    }
}

fn shown(hosts: &HostSet, negated: &HostSet) -> String {
    if hosts.0.len() + negated.0.len() > MAX_SHOWN_HOSTS_BYTES {
        return "...".into();
    }
    let names = hosts.names().map(String::from).chain(negated.names().map(|name| format!("~{name}")));
    Vec::from_iter(names).join("|")
}
