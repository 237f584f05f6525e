//! Wildcard and regex rules.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::hir::{Hir, HirKind};
use serde::{Deserialize, Serialize};

use super::{Reach, Skip, UrlText};
use crate::canonical::{Host, Scheme};

const MAX_REGEX_BYTES: usize = 8 << 10;
const MAX_COMPILED_REGEX_BYTES: usize = 1 << 20;
/// Bounds on the search for a regex's literals.
const JOINED_PARTS: usize = 3;
const MAX_JOINS: usize = 32;
const MAX_JOINED_LITERALS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The literal host that the rule is tied to, if any.
    pub anchor: Option<(Host<'static>, Reach)>,
    pub subject: Subject,
    pub syntax: Syntax,
    pub text: Box<str>,
    pub match_case: bool,
    /// It comes from an allow list, so it must match every reading of the path.
    pub allows: bool,
    pub written: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    Glob,
    Regex,
}

/// The part of a URL that a pattern is tried on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Host,
    /// The host, from the start of any label.
    HostFromLabel,
    Url,
    /// The URL, from the start of any label of its host.
    UrlFromLabel,
    UrlFromHost,
    AfterHost,
    /// A regex that may have been written for a DNS server or for a browser.
    HostOrUrl,
}

impl Subject {
    #[inline]
    pub fn needs_path(self) -> bool {
        !matches!(self, Self::Host | Self::HostFromLabel)
    }

    /// Tries `test` on each stretch of `url` that this names.
    #[inline]
    pub fn any(self, url: &UrlText, mut test: impl FnMut(&[u8]) -> bool) -> bool {
        let (text, host) = (url.whole().bytes(), url.host.clone());
        let later_labels = memchr::memchr_iter(b'.', &text[host.clone()]).map(|dot| host.start + dot + 1);
        let mut labels = std::iter::once(host.start).chain(later_labels);
        match self {
            Self::Host => test(&text[host.clone()]),
            Self::HostFromLabel => labels.any(|label| test(&text[label..host.end])),
            Self::Url => test(text),
            Self::UrlFromLabel => labels.any(|label| test(&text[label..])),
            Self::UrlFromHost => test(&text[host.start..]),
            Self::AfterHost => test(&text[host.end..]),
            Self::HostOrUrl => test(&text[host.clone()]) || test(text),
        }
    }
}

impl Pattern {
    pub fn glob(subject: Subject, glob: &str, written: &str) -> Self {
        Self {
            anchor: None,
            subject,
            syntax: Syntax::Glob,
            text: glob.into(),
            match_case: false,
            allows: false,
            written: written.into(),
        }
    }

    pub fn regex(subject: Subject, source: &str, written: &str) -> Result<Self, Skip> {
        let regex = compile_regex(source, false)?;
        if source.contains('#') && needs_fragment(source) {
            return Err(Skip::Fragment);
        }
        let mut unrelated = UrlText::default();
        unrelated.set(Scheme::Http, "q.qq", None, "/", false);
        let pattern = Self { syntax: Syntax::Regex, ..Self::glob(subject, source, written) };
        if regex.is_match("") && subject.any(&unrelated, |text| regex.is_match(text)) {
            return Err(Skip::TooBroad);
        }
        Ok(pattern)
    }

    pub fn tied_to(self, host: Host, reach: Reach) -> Self {
        let reach = if host.address().is_some() { Reach::Exact } else { reach };
        Self { anchor: Some((host.into_owned(), reach)), ..self }
    }

    pub fn needs_path(&self) -> bool {
        self.subject.needs_path()
    }

    /// The host that every match is at or under: the anchor, or the whole labels that end a wildcard host.
    pub fn home(&self) -> Option<Host<'_>> {
        if let Some((host, _)) = &self.anchor {
            return Some(host.borrowed());
        }
        if self.syntax != Syntax::Glob || self.needs_path() {
            return None;
        }
        let (_, end) = self.text.rsplit_once('*')?;
        Host::already_canonical(end.split_once('.')?.1)
    }

    /// The lower-case text that must follow the anchor's host.
    pub fn literal_prefix(&self) -> String {
        match (self.syntax, self.subject) {
            (Syntax::Glob, Subject::AfterHost) => {
                self.text.split(['*', '^']).next().unwrap_or_default().to_ascii_lowercase()
            }
            _ => String::new(),
        }
    }
}

/// The engine has no backtracking, so matching takes time linear in the URL.
pub fn compile_regex(source: &str, match_case: bool) -> Result<Regex, Skip> {
    if source.len() > MAX_REGEX_BYTES {
        return Err(Skip::RegexTooBig);
    }
    let limits = Regex::config()
        .nfa_size_limit(Some(MAX_COMPILED_REGEX_BYTES))
        .hybrid_cache_capacity(256 << 10)
        .onepass(false)
        .which_captures(regex_automata::nfa::thompson::WhichCaptures::Implicit)
        .utf8_empty(false);
    let built = Regex::builder().syntax(regex_syntax(match_case)).configure(limits).build(source);
    built.map_err(|error| if error.size_limit().is_some() { Skip::RegexTooBig } else { Skip::Regex })
}

/// Lower-case texts of which every match of the regex holds at least one. Empty if none is known.
pub fn regex_literals(source: &str) -> Vec<Vec<u8>> {
    let literals = syntax::parse_with(source, &regex_syntax(true)).map_or(Vec::new(), |hir| required_literals(&hir));
    literals.iter().map(|literal| literal.to_ascii_lowercase()).collect()
}

fn needs_fragment(source: &str) -> bool {
    let has_mark = |part: &Hir| matches!(part.kind(), HirKind::Literal(literal) if literal.0.contains(&b'#'));
    syntax::parse_with(source, &regex_syntax(true)).is_ok_and(|hir| match hir.kind() {
        HirKind::Concat(parts) => parts.iter().any(has_mark),
        _ => has_mark(&hir),
    })
}

fn regex_syntax(match_case: bool) -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false).case_insensitive(!match_case)
}

fn shortest(literals: &[Vec<u8>]) -> usize {
    literals.iter().map(Vec::len).min().unwrap_or(0)
}

/// Every match starts with one of these. Empty if there are too many.
fn prefixes(hir: &Hir) -> Vec<Vec<u8>> {
    let found = regex_syntax::hir::literal::Extractor::new().limit_total(MAX_JOINED_LITERALS).extract(hir);
    found.literals().unwrap_or_default().iter().map(|literal| literal.as_bytes().to_vec()).collect()
}

fn required_literals(hir: &Hir) -> Vec<Vec<u8>> {
    // Text that most URLs hold rules nothing out.
    let is_common = |literal: &Vec<u8>| {
        [&b"https://www."[..], b"http://www.", b".com/"]
            .iter()
            .any(|common| memchr::memmem::find(common, literal).is_some())
    };
    match hir.kind() {
        HirKind::Literal(literal) => vec![literal.0.to_vec()],
        HirKind::Capture(group) => required_literals(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required_literals(&repeat.sub),
        HirKind::Concat(parts) => {
            let usefulness = |set: &Vec<Vec<u8>>| (shortest(set) >= 3, !set.iter().any(is_common), shortest(set));
            // Short parts together may give longer texts than any gives alone, as in `\.(gif|png)#`.
            let joined = parts.windows(JOINED_PARTS).take(MAX_JOINS).map(|run| prefixes(&Hir::concat(run.to_vec())));
            joined.chain(parts.iter().map(required_literals)).max_by_key(usefulness).unwrap_or_default()
        }
        HirKind::Alternation(branches) => {
            let sets: Vec<_> = branches.iter().map(required_literals).collect();
            if sets.iter().any(Vec::is_empty) { Vec::new() } else { sets.concat() }
        }
        _ => Vec::new(),
    }
}
