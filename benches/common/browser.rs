//! Real pages' requests from the corpus, each with the headers that Chromium would send for it.

use std::path::Path;

use bloomgate::internals::canonical::Target;
use bloomgate::internals::rules::{FetchContext, Methods};

pub struct BrowserRequest {
    pub url: String,
    /// The origin of the page that asked.
    pub page: String,
    /// As the adblock crate names it.
    pub kind: &'static str,
    accept: &'static str,
    /// `Sec-Fetch-Dest`, `-Mode` and `-Site`.
    metadata: [&'static str; 3],
    has_referer: bool,
    has_origin: bool,
}

/// The corpus's name for a type, the crate's, then `Sec-Fetch-Dest`, `Sec-Fetch-Mode` and how `Accept` starts.
const KINDS: [[&str; 5]; 12] = [
    ["page", "document", "document", "navigate", "text/html"],
    ["document", "subdocument", "iframe", "navigate", "text/html"],
    ["script", "script", "script", "no-cors", "*/*"],
    ["stylesheet", "stylesheet", "style", "no-cors", "text/css"],
    ["image", "image", "image", "no-cors", "image/avif"],
    ["font", "font", "font", "cors", "*/*"],
    ["media", "media", "video", "no-cors", "*/*"],
    ["texttrack", "media", "track", "no-cors", "*/*"],
    ["xhr", "xmlhttprequest", "empty", "cors", "*/*"],
    ["fetch", "xmlhttprequest", "empty", "cors", "*/*"],
    ["manifest", "other", "manifest", "cors", "*/*"],
    ["other", "other", "empty", "no-cors", "*/*"],
];

pub fn requests(corpus: &Path) -> Vec<BrowserRequest> {
    let read = |name: &str| std::fs::read_to_string(corpus.join("benign").join(name)).unwrap();
    let (urls, contexts) = (read("browser-requests.txt"), read("browser-requests-context.tsv"));
    let urls: Vec<_> = urls.lines().collect();
    let request = |row: &str| {
        let [line, page, kind] = Vec::from_iter(row.split('\t'))[..] else { return None };
        BrowserRequest::new(urls[line.parse::<usize>().ok()? - 1], page, kind)
    };
    contexts.lines().filter_map(request).collect()
}

impl BrowserRequest {
    fn new(url: &str, page: &str, kind: &str) -> Option<Self> {
        let (target, from) = (Target::parse(url).ok()?, Target::parse(page).ok()?);
        // The corpus calls frames documents too.
        let kind = if kind == "document" && target.host == from.host { "page" } else { kind };
        let [_, crate_kind, destination, mode, accept] = KINDS.into_iter().find(|known| known[0] == kind)?;
        let is_same_site = target.host.is_same_site(&from.host) && target.scheme == from.scheme;
        let site = match kind {
            "page" => "none",
            _ if is_same_site => "same-site",
            _ => "cross-site",
        };
        let metadata = if url.starts_with("https") { [destination, mode, site] } else { [""; 3] };
        // An https page is not named to an http server.
        let has_referer = kind != "page" && (url.starts_with("https") || !page.starts_with("https"));
        let has_origin = has_referer && mode == "cors" && target.host != from.host;
        Some(Self {
            url: url.into(),
            page: format!("{page}/"),
            kind: crate_kind,
            accept,
            metadata,
            has_referer,
            has_origin,
        })
    }

    #[inline]
    pub fn fetch_context(&self) -> FetchContext<'_> {
        FetchContext::of_headers(Methods::GET, |name| match name {
            "accept" => self.accept,
            "sec-fetch-dest" => self.metadata[0],
            "sec-fetch-mode" => self.metadata[1],
            "sec-fetch-site" => self.metadata[2],
            "referer" if self.has_referer => &self.page,
            "origin" if self.has_origin => self.page.trim_end_matches('/'),
            _ => "",
        })
    }

    pub fn for_the_crate(&self) -> Option<adblock::request::Request> {
        adblock::request::Request::new(&self.url, &self.page, self.kind, "GET").ok()
    }
}
