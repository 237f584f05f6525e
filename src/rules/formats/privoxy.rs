//! Privoxy action files: `{+block{reason}}`, then the URL patterns that it applies to.

use std::collections::HashMap;

use crate::canonical::Host;
use crate::rules::{Effect, Emit, Matcher, Pattern, Reach, Rule, Site, Skip, Subject};

const MAX_PORTS: usize = 1024;

#[derive(Default)]
pub struct Privoxy {
    /// Whether the current section turns blocking on or off, if it does either.
    blocks: Option<bool>,
    /// Rises each time that blocking is turned off or on again, since the last match wins. Odd ones unblock.
    section: u16,
    allows: bool,
    in_aliases: bool,
    aliases: HashMap<String, Option<bool>>,
    continued: String,
}

pub fn is_section(line: &str) -> bool {
    line.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['+', '-', '\\']))
}

impl Privoxy {
    pub fn new(allows: bool) -> Self {
        Self { allows, ..Self::default() }
    }

    pub fn parse(&mut self, line: &str, emit: Emit) {
        let rules = self.pattern_of(line).and_then(|pattern| url_pattern(&pattern));
        let effect = match self.section {
            0 => Effect::Plain,
            // An allow list takes either kind of section, and is refused if it has both.
            _ if self.allows && self.blocks == Some(false) => Effect::Exception,
            _ if self.allows => Effect::Plain,
            section => Effect::Section(section),
        };
        match rules {
            Ok(rules) => {
                for rule in rules {
                    emit(Ok(rule.with_effect(effect)));
                }
            }
            Err(reason) => emit(Err(reason)),
        }
    }

    /// The URL pattern that the line completes, if it is in a section about blocking.
    fn pattern_of(&mut self, line: &str) -> Result<String, Skip> {
        let line = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\')).map_or(line, |(at, _)| {
            if line.starts_with('{') && line.ends_with('}') { line } else { line[..at].trim_end() }
        });
        if let Some(start) = line.strip_suffix('\\') {
            self.continued.push_str(start);
            return Err(Skip::Boilerplate);
        }
        let line = std::mem::take(&mut self.continued) + line;
        if let Some(actions) = line.strip_prefix('{') {
            self.in_aliases = actions.starts_with("{alias");
            self.blocks = self.read_actions(actions);
            if self.blocks == Some(self.section % 2 == 1) {
                self.section = self.section.saturating_add(1);
            }
            return Err(Skip::Boilerplate);
        }
        if self.in_aliases
            && let Some((name, actions)) = line.split_once('=')
        {
            self.aliases.insert(name.trim().to_ascii_lowercase(), self.read_actions(actions));
            return Err(Skip::Boilerplate);
        }
        self.blocks.map(|_| line).ok_or(Skip::NotABlock)
    }

    fn read_actions(&self, actions: &str) -> Option<bool> {
        let actions = actions.to_ascii_lowercase();
        let outside_parameters = actions.split('}').filter_map(|part| part.split('{').next());
        outside_parameters.flat_map(str::split_whitespace).fold(None, |blocks, action| match action {
            "+block" => Some(true),
            "-block" => Some(false),
            alias => self.aliases.get(alias).copied().flatten().or(blocks),
        })
    }
}

/// `host[:ports][/path]`, where the host has shell wildcards and the path is a left-anchored regex.
/// It gives a rule for each port.
fn url_pattern(line: &str) -> Result<Vec<Rule<'static>>, Skip> {
    if line.starts_with("TAG:") || line.contains("-TAG:") {
        return Err(Skip::Trigger);
    }
    let (authority, path) = line.split_at(line.find('/').unwrap_or(line.len()));
    let path = if matches!(path, "/" | "/.*") { "" } else { path };
    // Privoxy writes an IPv6 address as `<::1>`, and lists converted for it as `.[::1]`.
    let authority = authority.replace('<', "[").replace('>', "]");
    match authority.rsplit_once(':').filter(|(_, ports)| !ports.contains(']')) {
        Some((name, ports)) => port_list(ports)?.into_iter().map(|port| rule(line, name, Some(port), path)).collect(),
        None => Ok(vec![rule(line, &authority, None, path)?]),
    }
}

/// `80,443,8000-8010`
fn port_list(text: &str) -> Result<Vec<u16>, Skip> {
    let mut ports = Vec::new();
    for span in text.split(',') {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let (first, last): (u16, u16) = first.parse().ok().zip(last.parse().ok()).ok_or(Skip::Port)?;
        ports.extend(first..=last);
        if ports.len() > MAX_PORTS || first > last {
            return Err(Skip::Port);
        }
    }
    Ok(ports)
}

fn rule(line: &str, name: &str, port: Option<u16>, path: &str) -> Result<Rule<'static>, Skip> {
    let port_text = port.map_or(String::new(), |port| format!(":{port}"));
    let is_literal_path = !path.contains(['\\', '*', '+', '?', '(', '[', '{', '|', '^', '$']);
    let after_host = || {
        if is_literal_path {
            Ok(Pattern::glob(
                Subject::AfterHost,
                &format!("{port_text}{path}{}", if path.is_empty() { "/*" } else { "*" }),
                line,
            ))
        } else {
            Pattern::regex(Subject::AfterHost, &format!("^{port_text}(?:{path})"), line)
        }
    };
    if name.is_empty() {
        return if path.is_empty() && port.is_none() { Err(Skip::TooBroad) } else { after_host().map(Rule::pattern) };
    }
    if name.contains(':') || (!name.ends_with('.') && !name.contains(['*', '?', '['])) {
        let host = Host::parse(name.trim_start_matches('.'))?.into_owned();
        let reach = if name.starts_with('.') { Reach::Subtree } else { Reach::Exact };
        return Ok(match path {
            "" => Rule::new(Matcher::Site(Site { port, ..Site::new(host, reach) })),
            _ => Rule::pattern(after_host()?.tied_to(host, reach)),
        });
    }
    let host = host_regex(name)?;
    Ok(Rule::pattern(match (path, port) {
        ("", None) => Pattern::regex(Subject::Host, &format!("^{host}$"), line)?,
        _ => Pattern::regex(
            Subject::UrlFromHost,
            &format!("^{host}{port_text}(?:{})", if path.is_empty() { "/" } else { path }),
            line,
        )?,
    }))
}

/// A dot at either end leaves that end open. Wildcards stay within one label.
fn host_regex(name: &str) -> Result<String, Skip> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_*?[]".contains(&byte)) {
        return Err(Skip::Malformed);
    }
    if !name.bytes().any(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Skip::TooBroad);
    }
    let labels = name.trim_matches('.').replace('.', r"\.").replace('?', "[^./]").replace('*', "[^./]*");
    let before = if name.starts_with('.') { r"(?:[^/]*\.)?" } else { "" };
    let after = if name.ends_with('.') { r"(?:\.[^/]*)?" } else { "" };
    Ok([before, &labels, after].concat())
}
