//! Wildcard and regex rules, which no filter can hold.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::hir::{Hir, HirKind};
use serde::{Deserialize, Serialize};

use super::{Reach, Skip, glob};
use crate::canonical::{Host, Scheme};

const MAX_REGEX_BYTES: usize = 8 << 10;
const MAX_COMPILED_REGEX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    /// The literal host that the rule is tied to, if any.
    pub anchor: Option<(Host<'static>, Reach)>,
    pub subject: Subject,
    pub syntax: Syntax,
    pub text: Box<str>,
    pub match_case: bool,
    /// It comes from an allow list, so it must match every reading of the path.
    pub allows: bool,
    /// `$denyallow`: the rule leaves these hosts and their subdomains alone.
    pub unless: Box<[Host<'static>]>,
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

/// A URL written out, for patterns to look at.
pub struct UrlText {
    text: String,
    host: std::ops::Range<usize>,
}

impl UrlText {
    pub fn new(scheme: Scheme, host: &Host, port: Option<u16>, resource: &str) -> Self {
        let mut text = String::with_capacity(host.as_str().len() + resource.len() + 16);
        text.extend([scheme.as_str(), "://", host.as_str()]);
        let host = text.len() - host.as_str().len()..text.len();
        if let Some(port) = port {
            text.extend([":", itoa::Buffer::new().format(port)]);
        }
        text.push_str(resource);
        Self { text, host }
    }

    pub fn into_lowercase(mut self) -> Self {
        self.text.make_ascii_lowercase();
        self
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn after_host(&self) -> &str {
        &self.text[self.host.end..]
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
            unless: Box::default(),
            written: written.into(),
        }
    }

    pub fn regex(subject: Subject, source: &str, written: &str) -> Result<Self, Skip> {
        let regex = compile_regex(source, false)?;
        let unrelated = UrlText::new(Scheme::Http, &Host::parse("q.qq")?, None, "/");
        let pattern = Self { syntax: Syntax::Regex, ..Self::glob(subject, source, written) };
        if regex.is_match("") && pattern.is_found(&unrelated, |text| regex.is_match(text)) {
            return Err(Skip::TooBroad);
        }
        Ok(pattern)
    }

    pub fn tied_to(self, host: Host, reach: Reach) -> Self {
        let reach = if host.address().is_some() { Reach::Exact } else { reach };
        Self { anchor: Some((host.into_owned(), reach)), ..self }
    }

    pub fn needs_path(&self) -> bool {
        !matches!(self.subject, Subject::Host | Subject::HostFromLabel)
    }

    /// Looks at the text alone: the anchor and `unless` are the caller's to check.
    pub fn glob_matches(&self, url: &UrlText) -> bool {
        self.is_found(url, |text| glob::matches(self.text.as_bytes(), text))
    }

    /// Tries `test` on each stretch of `url` that the subject names.
    pub fn is_found(&self, url: &UrlText, test: impl Fn(&[u8]) -> bool) -> bool {
        let (text, host) = (url.text.as_bytes(), url.host.clone());
        let from_any_label = |end: usize| {
            let later = memchr::memchr_iter(b'.', &text[host.clone()]).map(|dot| dot + 1);
            std::iter::once(0).chain(later).any(|label| test(&text[host.start + label..end]))
        };
        match self.subject {
            Subject::Host => test(&text[host]),
            Subject::HostFromLabel => from_any_label(host.end),
            Subject::Url => test(text),
            Subject::UrlFromLabel => from_any_label(text.len()),
            Subject::UrlFromHost => test(&text[host.start..]),
            Subject::AfterHost => test(&text[host.end..]),
            Subject::HostOrUrl => test(&text[host]) || test(text),
        }
    }

    /// Lower-case texts of which every matching URL holds at least one. Empty if none is known.
    pub fn literals(&self) -> Vec<Vec<u8>> {
        let literals = match self.syntax {
            Syntax::Glob => vec![glob::longest_literal(&self.text).into()],
            Syntax::Regex => {
                syntax::parse_with(&self.text, &regex_syntax(true)).map_or(Vec::new(), |hir| required_literals(&hir))
            }
        };
        match shortest(&literals) {
            0..3 => Vec::new(),
            _ => literals.iter().map(|literal| literal.to_ascii_lowercase()).collect(),
        }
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

fn regex_syntax(match_case: bool) -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false).case_insensitive(!match_case)
}

fn shortest(literals: &[Vec<u8>]) -> usize {
    literals.iter().map(Vec::len).min().unwrap_or(0)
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
            parts.iter().map(required_literals).max_by_key(usefulness).unwrap_or_default()
        }
        HirKind::Alternation(branches) => {
            let sets: Vec<_> = branches.iter().map(required_literals).collect();
            if sets.iter().any(Vec::is_empty) { Vec::new() } else { sets.concat() }
        }
        _ => Vec::new(),
    }
}
