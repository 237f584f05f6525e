//! The block page: ours or the operator's, with `{{url}}` and the like filled in as text.

use std::path::Path;

use anyhow::{Context, Result, ensure};

const BUILT_IN: &str = include_str!("block-page.html");
const FIELDS: [&str; 5] = ["url", "list", "rule", "why", "hidden"];
const MAX_PAGE_BYTES: u64 = 1 << 20;

pub struct Page {
    /// Each stretch of HTML, with the field that follows it.
    stretches: Vec<(String, usize)>,
    end: String,
}

pub struct PageText<'t> {
    pub url: &'t str,
    pub list: &'t str,
    pub rule: &'t str,
    /// A link to the explanation, or empty if this client cannot reach the dashboard.
    pub why: &'t str,
}

impl Page {
    pub(super) fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::parse(&BUILT_IN.replace('\n', "")) };
        let label = || format!("the block page {}", path.display());
        ensure!(path.metadata().with_context(label)?.len() <= MAX_PAGE_BYTES, "{} is over the limit of 1 MiB", label());
        Self::parse(&crate::os::files::read_text(path)?).with_context(label)
    }

    fn parse(mut rest: &str) -> Result<Self> {
        let (mut stretches, mut html) = (Vec::new(), String::new());
        while let Some((before, after)) = rest.split_once("{{") {
            html.push_str(before);
            // Braces around anything but a word belong to the page's own styles or scripts.
            match after.split_once("}}").filter(|(name, _)| name.trim().bytes().all(|byte| byte.is_ascii_alphabetic()))
            {
                Some((name, after)) => {
                    let field = FIELDS.iter().position(|field| name.trim().eq_ignore_ascii_case(field));
                    let field = field
                        .with_context(|| format!("{{{{{name}}}}} is not one of its fields: {}", FIELDS.join(", ")))?;
                    stretches.push((std::mem::take(&mut html), field));
                    rest = after;
                }
                None => {
                    html.push_str("{{");
                    rest = after;
                }
            }
        }
        Ok(Self { stretches, end: html + rest })
    }

    pub fn render(&self, text: &PageText) -> Vec<u8> {
        let values = [text.url, text.list, text.rule, text.why, if text.why.is_empty() { "hidden" } else { "" }];
        let size: usize = self.stretches.iter().map(|(html, field)| html.len() + values[*field].len()).sum();
        let mut page = Vec::with_capacity(size + self.end.len() + 32);
        for (html, field) in &self.stretches {
            page.extend_from_slice(html.as_bytes());
            escape_into(&mut page, values[*field].as_bytes());
        }
        page.extend_from_slice(self.end.as_bytes());
        page
    }
}

fn escape_into(page: &mut Vec<u8>, mut text: &[u8]) {
    static IS_SPECIAL: [bool; 256] = {
        let mut table = [false; 256];
        [
            table[b'<' as usize],
            table[b'>' as usize],
            table[b'&' as usize],
            table[b'"' as usize],
            table[b'\'' as usize],
        ] = [true; 5];
        table
    };
    while let Some(at) = text.iter().position(|&byte| IS_SPECIAL[usize::from(byte)]) {
        page.extend_from_slice(&text[..at]);
        page.extend_from_slice(match text[at] {
            b'<' => b"&lt;",
            b'>' => b"&gt;",
            b'&' => b"&amp;",
            b'"' => b"&quot;",
            _ => b"&#39;",
        });
        text = &text[at + 1..];
    }
    page.extend_from_slice(text);
}
