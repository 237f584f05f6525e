//! What a request's method and headers say about why it was made.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::canonical::{Host, Scheme, Target, UrlParts};

/// A set of request methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Methods(u32);

/// A set of the kinds of thing that a browser fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceTypes(u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Party {
    First,
    Third,
}

/// Each set holds all that the request might be, so an unknown one is full.
#[derive(Clone, Debug)]
pub struct FetchContext<'a> {
    pub methods: Methods,
    pub types: ResourceTypes,
    /// As `Sec-Fetch-Site` gives it.
    party: Option<Party>,
    /// From `Origin` or `Referer`.
    initiator: Option<(Scheme, Host<'a>)>,
}

impl Methods {
    pub const NAMES: [&str; 17] = [
        "GET",
        "POST",
        "HEAD",
        "PUT",
        "DELETE",
        "OPTIONS",
        "PATCH",
        "TRACE",
        "QUERY",
        "PROPFIND",
        "PROPPATCH",
        "MKCOL",
        "COPY",
        "MOVE",
        "LOCK",
        "UNLOCK",
        "REPORT",
    ];
    pub const NONE: Self = Self(0);
    pub const GET: Self = Self(1);
    const POST: Self = Self(2);
    const OTHER: Self = Self(1 << Self::NAMES.len());
    pub const ALL: Self = Self((Self::OTHER.0 << 1) - 1);

    /// Letter case is ignored, since some servers ignore it.
    #[inline]
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|bit| Self(1 << bit))
    }

    #[inline]
    pub fn of_request(name: &str) -> Self {
        Self::named(name).unwrap_or(Self::OTHER)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::NAMES.into_iter().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name)
    }
}

/// As `$method=` takes them.
impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mark, named) = if self.contains(Self::OTHER) { ("~", Self::ALL.without(*self)) } else { ("", *self) };
        let names: Vec<_> = named.names().map(|name| format!("{mark}{}", name.to_ascii_lowercase())).collect();
        f.write_str(&names.join("|"))
    }
}

impl ResourceTypes {
    /// Adblock's name for each, then its other spellings. A type's bit is its place here.
    pub const NAMES: [&[&str]; 12] = [
        &["document", "doc"],
        &["subdocument", "frame", "iframe"],
        &["script"],
        &["stylesheet", "css", "style"],
        &["image"],
        &["font"],
        &["media"],
        &["object"],
        &["xmlhttprequest", "xhr", "fetch"],
        &["ping", "beacon"],
        &["websocket"],
        &["other"],
    ];
    pub const NONE: Self = Self(0);
    pub const DOCUMENT: Self = Self(1);
    const SUBDOCUMENT: Self = Self(1 << 1);
    const SCRIPT: Self = Self(1 << 2);
    const STYLESHEET: Self = Self(1 << 3);
    const IMAGE: Self = Self(1 << 4);
    const FONT: Self = Self(1 << 5);
    const MEDIA: Self = Self(1 << 6);
    const OBJECT: Self = Self(1 << 7);
    const XHR: Self = Self(1 << 8);
    pub const PING: Self = Self(1 << 9);
    const WEBSOCKET: Self = Self(1 << 10);
    const OTHER: Self = Self(1 << 11);
    pub const ALL: Self = Self((1 << Self::NAMES.len()) - 1);
    /// What a page loads, as against a page itself.
    pub const SUBRESOURCES: Self = Self::ALL.without(Self::DOCUMENT);

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|spellings| spellings.contains(&name)).map(|bit| Self(1 << bit))
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::NAMES.into_iter().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, names)| names[0])
    }

    /// The Fetch standard's destinations. Scripts' own requests all have `empty`, and only their mode tells them apart.
    fn of_destination(destination: &str, mode: &str, method: Methods) -> Self {
        match destination {
            "document" => Self::DOCUMENT,
            "iframe" | "frame" | "fencedframe" => Self::SUBDOCUMENT,
            "script" | "worker" | "sharedworker" | "serviceworker" | "audioworklet" | "paintworklet" => Self::SCRIPT,
            "style" => Self::STYLESHEET,
            "image" => Self::IMAGE,
            "font" => Self::FONT,
            "audio" | "video" | "track" => Self::MEDIA,
            "object" | "embed" => Self::OBJECT,
            // A service worker passes a navigation on like this.
            "empty" if mode == "navigate" => Self::DOCUMENT.with(Self::SUBDOCUMENT),
            "empty" if mode == "no-cors" && method == Methods::POST => Self::PING,
            "empty" if mode == "no-cors" => Self::XHR.with(Self::OTHER),
            "empty" => Self::XHR,
            _ => Self::OTHER,
        }
    }

    /// Browsers send no `Sec-Fetch-Dest` over plain HTTP, but each kind of request has its own `Accept`.
    fn of_accept(accept: &str, has_initiator: bool) -> Self {
        if accept.starts_with("text/html") {
            Self::DOCUMENT.with(Self::SUBDOCUMENT)
        } else if accept.starts_with("image/") {
            Self::IMAGE
        } else if accept.starts_with("text/css") {
            Self::STYLESHEET
        } else if has_initiator {
            Self::SCRIPT.with(Self::FONT).with(Self::MEDIA).with(Self::XHR).with(Self::PING).with(Self::OTHER)
        } else {
            Self::ALL
        }
    }
}

impl std::str::FromStr for ResourceTypes {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || format!("the types are {}", Vec::from_iter(Self::ALL.names()).join(", "));
        Self::named(&name.to_ascii_lowercase()).ok_or_else(known)
    }
}

impl<'a> FetchContext<'a> {
    /// As for a tunnel, whose requests are hidden.
    pub const UNKNOWN: &'static FetchContext<'static> = &FetchContext::of_method(Methods::ALL);

    pub const PLAIN_GET: &'static FetchContext<'static> = &FetchContext::of_method(Methods::GET);

    pub const fn of_method(methods: Methods) -> Self {
        Self { methods, types: ResourceTypes::ALL, party: None, initiator: None }
    }

    /// For a request that someone describes. One that comes from a page is taken to be a part of that page.
    pub fn described(method: Methods, resource_type: Option<ResourceTypes>, page: Option<&'a Target>) -> Self {
        let unknown_type = if page.is_some() { ResourceTypes::SUBRESOURCES } else { ResourceTypes::ALL };
        let initiator = page.map(|page| (page.scheme, page.host.borrowed()));
        Self { types: resource_type.unwrap_or(unknown_type), initiator, ..Self::of_method(method) }
    }

    /// `header` gives a header's value by its name in lower case, or an empty text.
    #[inline]
    pub fn of_headers(method: Methods, header: impl Fn(&'static str) -> &'a str) -> Self {
        let origin_of = |url: &'a str| {
            let parts = UrlParts::parse(Some(url).filter(|url| !url.is_empty())?).ok()?;
            Some((parts.scheme?, parts.host))
        };
        let initiator = origin_of(header("origin")).or_else(|| origin_of(header("referer")));
        let party = match header("sec-fetch-site") {
            "cross-site" => Some(Party::Third),
            "same-origin" | "same-site" => Some(Party::First),
            _ => None,
        };
        let types = match header("sec-fetch-dest") {
            _ if header("upgrade").eq_ignore_ascii_case("websocket") => ResourceTypes::WEBSOCKET,
            "" => ResourceTypes::of_accept(header("accept"), initiator.is_some()),
            destination => ResourceTypes::of_destination(destination, header("sec-fetch-mode"), method),
        };
        Self { methods: method, types, party, initiator }
    }

    pub fn into_owned(self) -> FetchContext<'static> {
        let initiator = self.initiator.map(|(scheme, host)| (scheme, host.into_owned()));
        FetchContext { methods: self.methods, types: self.types, party: self.party, initiator }
    }

    /// Whether the request is for the site whose page made it.
    pub fn party(&self, target: &Target) -> Option<Party> {
        match self.page(target) {
            Some(page) if page.is_same_site(&target.host) => Some(Party::First),
            Some(_) => Some(Party::Third),
            None if self.types.contains(ResourceTypes::DOCUMENT) => None,
            None => self.party,
        }
    }

    /// The host of the page that the request is a part of. A page that is being opened is a part of itself.
    #[inline]
    pub fn page<'t>(&'t self, target: &'t Target) -> Option<&'t Host<'t>> {
        if self.types == ResourceTypes::DOCUMENT {
            return Some(&target.host);
        }
        let (scheme, initiator) = self.initiator.as_ref()?;
        // What a style sheet loads has the sheet as its referrer, and then `Sec-Fetch-Site` may contradict it.
        let is_page = match self.party {
            // It may be a link to another site, and so no part of the page that it is on.
            _ if self.types.contains(ResourceTypes::DOCUMENT) => initiator.is_same_site(&target.host),
            Some(Party::Third) => *scheme != target.scheme || !initiator.is_same_site(&target.host),
            Some(Party::First) => initiator.is_same_site(&target.host),
            None => true,
        };
        is_page.then_some(initiator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_give_the_type_the_party_and_the_page() {
        let target = Target::parse("https://cdn.shop.test/x").unwrap();
        let (first, third) = (Some(Party::First), Some(Party::Third));
        for (headers, types, party, page) in [
            ("sec-fetch-dest=script referer=https://news.test/", "script", third, "news.test"),
            ("sec-fetch-dest=image referer=https://www.shop.test/a", "image", first, "www.shop.test"),
            ("sec-fetch-dest=image sec-fetch-site=cross-site", "image", third, ""),
            (
                "sec-fetch-dest=document sec-fetch-site=cross-site referer=https://news.test/",
                "document",
                first,
                "cdn.shop.test",
            ),
            ("sec-fetch-dest=font sec-fetch-site=cross-site referer=https://cdn.shop.test/a.css", "font", third, ""),
            ("sec-fetch-dest=font sec-fetch-site=cross-site origin=http://shop.test", "font", first, "shop.test"),
            ("sec-fetch-dest=empty origin=null referer=https://news.test/", "xmlhttprequest", third, "news.test"),
            ("upgrade=WebSocket origin=https://news.test", "websocket", third, "news.test"),
            ("accept=text/html,*/* referer=http://news.test/", "document,subdocument", None, ""),
            ("accept=text/css referer=android-app://news.test/", "stylesheet", None, ""),
        ] {
            let header = |name: &str| {
                let mut pairs = headers.split(' ').filter_map(|pair| pair.split_once('='));
                pairs.find(|(found, _)| *found == name).map_or("", |(_, value)| value)
            };
            let fetch = FetchContext::of_headers(Methods::GET, header);
            assert_eq!(Vec::from_iter(fetch.types.names()).join(","), types, "{headers}");
            assert_eq!(
                (fetch.party(&target), fetch.page(&target).map_or("", Host::as_str)),
                (party, page),
                "{headers}"
            );
        }
    }
}
