//! `squid-helper`: Squid's url_rewrite and external_acl protocols, with or without channel IDs.

use std::borrow::Cow;
use std::io::stdin;

use anyhow::{Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Sources;
use super::input::answer_lines;
use super::judge::Judge;
use crate::canonical::{Invalid, Target};
use crate::config::Clients;
use crate::index::Wait;
use crate::policy::{Client, Decision};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(clap::Args)]
pub struct SquidHelper {
    #[command(flatten)]
    sources: Sources,
    #[arg(long, value_enum, default_value_t)]
    protocol: Protocol,
    /// Where url-rewrite sends a blocked request. %u stands for its URL, %t for the list and %r for the rule
    #[arg(long, value_name = "URL", default_value = "http://blocked.invalid/?list=%t")]
    redirect: String,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Protocol {
    /// For url_rewrite_program, in place of squidGuard
    #[default]
    UrlRewrite,
    /// For external_acl_type with the format %URI %SRC %un. The ACL matches what is blocked
    ExternalAcl,
}

impl SquidHelper {
    pub fn run(self) -> Result<()> {
        let page = Target::parse(&self.redirect)
            .ok()
            .filter(|_| self.redirect.contains("://") && !self.redirect.contains(['"', '\\', ' ', '\n']));
        ensure!(page.is_some(), "--redirect must be a URL, with no quotes or spaces");
        let page = page
            .map(|page| page.to_string().split(['?', '%']).next().unwrap_or_default().to_owned())
            .unwrap_or_default();
        let mut config = self.sources.load()?;
        // Who is served is Squid's business.
        config.settings.guard.clients = Clients::everyone();
        let mut judge = Judge::load(config, Vec::new())?;
        answer_lines(stdin().lock(), |line, out| {
            let mut fields = line.split_ascii_whitespace().peekable();
            if let Some(channel) = fields.next_if(|field| field.bytes().all(|byte| byte.is_ascii_digit())) {
                out.extend_from_slice(channel.as_bytes());
                out.push(b' ');
            }
            let url = fields.next().unwrap_or_default();
            let url = if self.protocol == Protocol::ExternalAcl {
                percent_decode_str(url).decode_utf8_lossy()
            } else {
                url.into()
            };
            let address = fields.next().and_then(|field| field.split('/').next()?.parse().ok());
            let user = fields
                .next()
                .filter(|user| *user != "-")
                .map(|user| percent_decode_str(user).decode_utf8_lossy().into());
            let client = Client::new(address.unwrap_or([127, 0, 0, 1].into()), user);
            let url = as_http(url);
            // Squid lets a request through when a rewriter reports a fault, so a fault is answered as a block.
            match Target::parse(&url)
                .map(|target| judge.ask(|policy| policy.decide(&mut policy.inquire(&client, Wait::Allowed), &target)))
            {
                _ if url.strip_prefix(&page).is_some_and(|rest| rest.is_empty() || rest.starts_with('?')) => {
                    out.extend_from_slice(b"ERR")
                }
                Ok(Ok(Decision::Pass(_))) => out.extend_from_slice(b"ERR"),
                Ok(Ok(Decision::Deny(denial))) => self.block(out, &url, denial.list(), &denial.rule),
                Ok(Err(error)) => self.block(out, &url, "error", &error.to_string()),
                Err(invalid) => self.block(out, &url, "invalid", &Invalid::to_string(&invalid)),
            }
            out.push(b'\n');
            Ok(())
        })
    }

    fn block(&self, out: &mut Vec<u8>, url: &str, list: &str, rule: &str) {
        let escaped = |out: &mut Vec<u8>, text| {
            utf8_percent_encode(text, ESCAPED).for_each(|piece| out.extend_from_slice(piece.as_bytes()))
        };
        if self.protocol == Protocol::ExternalAcl {
            out.extend_from_slice(b"OK message=");
            return [list, ": ", rule].into_iter().for_each(|text| escaped(out, text));
        }
        out.extend_from_slice(b"OK status=302 url=\"");
        let mut rest = self.redirect.as_bytes();
        while let Some((&byte, after)) = rest.split_first() {
            let field =
                [(b"%u", url), (b"%t", list), (b"%r", rule)].into_iter().find(|(mark, _)| rest.starts_with(*mark));
            match field {
                Some((_, text)) => escaped(out, text),
                None => out.push(byte),
            }
            rest = &after[usize::from(field.is_some())..];
        }
        out.push(b'"');
    }
}

/// Squid also fetches FTP URLs, and the same rules hold for them.
fn as_http(url: Cow<str>) -> Cow<str> {
    url.strip_prefix("ftp://").map(|rest| format!("http://{rest}").into()).unwrap_or(url)
}
