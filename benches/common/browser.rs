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
    pub headers: Vec<(&'static str, String)>,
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
        let mut headers = vec![("accept", accept.to_owned())];
        if url.starts_with("https") {
            let site = match kind {
                "page" => "none",
                _ if is_same_site => "same-site",
                _ => "cross-site",
            };
            headers.push(("sec-fetch-dest", destination.into()));
            headers.push(("sec-fetch-mode", mode.into()));
            headers.push(("sec-fetch-site", site.into()));
        }
        // An https page is not named to an http server.
        if kind != "page" && (url.starts_with("https") || !page.starts_with("https")) {
            headers.push(("referer", format!("{page}/")));
            headers.extend((mode == "cors" && target.host != from.host).then(|| ("origin", page.into())));
        }
        Some(Self { url: url.into(), page: page.into(), kind: crate_kind, headers })
    }

    #[inline]
    pub fn fetch_context(&self) -> FetchContext<'_> {
        let header = |name| self.headers.iter().find(|(found, _)| *found == name).map_or("", |(_, value)| value);
        FetchContext::of_headers(Methods::GET, header)
    }

    pub fn for_the_crate(&self) -> Option<adblock::request::Request> {
        adblock::request::Request::new(&self.url, &self.page, self.kind, "GET").ok()
    }
}
