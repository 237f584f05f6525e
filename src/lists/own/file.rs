//! An own-rules file, edited so that all else in it stays as its owner wrote it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{OwnParser, OwnRule, Scope, spelling};
use crate::config::{Action, Config};
use crate::os::files::{Readers, read_bytes, write_atomically};
use crate::rules::Rule;

pub(super) struct OwnFile {
    path: PathBuf,
    action: Action,
    lines: Vec<Line>,
}

#[derive(Default)]
struct Line {
    /// Bytes, since a comment may be in any encoding.
    written: Vec<u8>,
    scope: Scope,
    /// Each rule, with text that gives it alone.
    rules: Vec<(Rule<'static>, String)>,
}

impl OwnFile {
    pub fn read(config: &Config, action: Action) -> Result<Self> {
        let path = config.own_rules_file(action);
        let content = read_bytes(&path)?;
        let mut parser = OwnParser::new(action)?;
        let mut lines = Vec::new();
        for line in content.split_inclusive(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            for written in line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r') {
                let text = String::from_utf8_lossy(written);
                let parsed = parser.line(&text)?;
                let spelled = |rule: Rule<'static>| {
                    let text = spelling::of(&rule, action, parsed.text);
                    (rule, text)
                };
                let rules = parsed.rules.into_iter().map(spelled).collect();
                lines.push(Line { written: written.into(), scope: parsed.scope, rules });
            }
        }
        Ok(Self { path, action, lines })
    }

    pub fn rules(&self) -> impl Iterator<Item = OwnRule> {
        self.lines.iter().flat_map(move |line| {
            line.rules.iter().cloned().map(move |(rule, text)| OwnRule {
                action: self.action,
                scope: line.scope.clone(),
                rule,
                typed: text.clone(),
                text,
            })
        })
    }

    pub fn push(&mut self, scope: &Scope, text: &str) {
        self.lines.push(Line { written: format!("{scope}{text}").into(), ..Line::default() });
    }

    /// Returns whether any rule was unwanted. The others on its line get a line each, and keep its comment.
    pub fn remove(&mut self, is_unwanted: impl Fn(&Scope, &Rule) -> bool) -> bool {
        let mut has_removed = false;
        for line in std::mem::take(&mut self.lines) {
            if !line.rules.iter().any(|(rule, _)| is_unwanted(&line.scope, rule)) {
                self.lines.push(line);
                continue;
            }
            has_removed = true;
            let comment = line.written.windows(2).position(|pair| pair[0].is_ascii_whitespace() && pair[1] == b'#');
            let comment = comment.map_or(&[][..], |at| &line.written[at..]);
            for (rule, text) in line.rules.into_iter().filter(|(rule, _)| !is_unwanted(&line.scope, rule)) {
                let written = [format!("{}{text}", line.scope).as_bytes(), comment].concat();
                self.lines.push(Line { written, scope: line.scope.clone(), rules: vec![(rule, text)] });
            }
        }
        has_removed
    }

    pub fn write(&self) -> Result<()> {
        let content: Vec<u8> = self.lines.iter().flat_map(|line| line.written.iter().chain(b"\n")).copied().collect();
        write_atomically(&self.path, &content, Readers::Anyone)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
