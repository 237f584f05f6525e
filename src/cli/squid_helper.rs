//! `squid-helper`: Squid's url_rewrite and external_acl protocols, with or without channel IDs.

use std::borrow::Cow;
use std::io::stdin;

use anyhow::{Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::input::answer_lines;
use super::terminal::{build_progress, note};
use super::{Sources, index};
use crate::canonical::Target;
use crate::index::Wait;
use crate::live::{Addresses, ConfigReader, Live, Role};
use crate::policy::{Client, Decision, Error};
use crate::rules::{FetchContext, Methods};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(clap::Args)]
pub struct SquidHelper {
    #[command(flatten)]
    sources: Sources,
    #[arg(long, value_enum, default_value_t)]
    protocol: Protocol,
    /// Where url-rewrite sends a blocked request. %u stands for its URL, %p for its path, %t for the list, %r for the rule,
    /// %a for the client's address, %i for its user and %s for its group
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
        let live = self.start()?;
        answer_lines(stdin().lock(), |line, out| {
            let mut fields = line.split_ascii_whitespace().peekable();
            if let Some(channel) = fields.next_if(|field| field.bytes().all(|byte| byte.is_ascii_digit())) {
                out.extend_from_slice(channel.as_bytes());
                out.push(b' ');
            }
            let url = as_sent(fields.next().unwrap_or_default());
            let address = fields.next().and_then(|field| field.split('/').next()?.parse().ok());
            let user = fields
                .next()
                .filter(|user| *user != "-")
                .map(|user| percent_decode_str(user).decode_utf8_lossy().into());
            let client = Client::new(address.unwrap_or([127, 0, 0, 1].into()), user);
            // Only a rewriter is told the method.
            let fetch = FetchContext::of_method(fields.next().and_then(Methods::named).unwrap_or(Methods::ALL));
            let is_block_page = url.strip_prefix(&page).is_some_and(|rest| rest.is_empty() || rest.starts_with('?'));
            let block = |out: &mut Vec<u8>, list: &str, rule: &str| self.block(out, live, &client, &url, list, rule);
            // Squid lets a request through when a rewriter reports a fault, so a fault is answered as a block.
            match Target::parse(&url).map(|target| decide(live, &client, &fetch, &target)) {
                _ if is_block_page => out.extend_from_slice(b"ERR"),
                Ok(Ok(Decision::Pass(_))) => out.extend_from_slice(b"ERR"),
                Ok(Ok(Decision::Deny(denial))) => block(out, denial.list(), &denial.rule),
                Ok(Err(error)) => block(out, "error", &live.describe(&error)),
                Err(invalid) => block(out, "invalid", &invalid.to_string()),
            }
            out.push(b'\n');
            Ok(())
        })
    }

    /// Loads the rules, and keeps them current as the proxy does.
    fn start(&self) -> Result<&'static Live> {
        let mut reader = ConfigReader::new(self.sources.request(), Role::SquidHelper);
        let configured = reader.read_first()?;
        note(format_args!("config: {}", configured.config.origin));
        index::download_missing(&configured.config)?;
        let (live, starter) = Live::new(reader, configured, Addresses::default(), 0)?;
        let updater = starter.load(&build_progress())?;
        std::thread::Builder::new().name("updater".into()).spawn(move || updater.run())?;
        Ok(live)
    }

    fn block(&self, out: &mut Vec<u8>, live: &Live, client: &Client, url: &str, list: &str, rule: &str) {
        let escaped = |out: &mut Vec<u8>, text: &str| {
            utf8_percent_encode(text, ESCAPED).for_each(|piece| out.extend_from_slice(piece.as_bytes()))
        };
        if self.protocol == Protocol::ExternalAcl {
            out.extend_from_slice(b"OK message=");
            return [list, ": ", rule].into_iter().for_each(|text| escaped(out, text));
        }
        out.extend_from_slice(b"OK status=302 url=\"");
        let mut rest = self.redirect.as_bytes();
        while let Some(at) = memchr::memchr(b'%', rest) {
            out.extend_from_slice(&rest[..at]);
            let mark = &rest[at..rest.len().min(at + 2)];
            rest = &rest[at + mark.len()..];
            match mark {
                b"%u" => escaped(out, url),
                b"%p" => escaped(out, url.splitn(4, '/').nth(3).unwrap_or_default()),
                b"%t" => escaped(out, list),
                b"%r" => escaped(out, rule),
                // squidGuard's %n is the client's name, which Squid rarely looks up.
                b"%a" | b"%n" => escaped(out, &client.address.to_string()),
                b"%i" => escaped(out, client.user.as_deref().unwrap_or_default()),
                b"%s" => {
                    let policy = &live.snapshot().policy;
                    escaped(out, policy.context(client, Wait::Allowed).group().map_or("default", |name| name));
                }
                b"%%" => out.push(b'%'),
                other => out.extend_from_slice(other),
            }
        }
        out.extend_from_slice(rest);
        out.push(b'"');
    }
}

/// A damaged index is rebuilt, and asked again.
#[inline]
fn decide(live: &Live, client: &Client, fetch: &FetchContext, target: &Target) -> Result<Decision, Error> {
    let ask = || {
        let policy = &live.snapshot().policy;
        policy.decide(&mut policy.context(client, Wait::Allowed).with_fetch(fetch), target)
    };
    match ask() {
        Err(Error::Index(_)) if live.poll().is_ok() => ask(),
        answer => answer,
    }
}

/// The URL as its client sent it. For an ACL, Squid escapes some characters but never `%`, so decoding would
/// also undo the client's own escapes. Only the brackets of an IPv6 host need it: a path is decoded when it is judged.
/// Squid also fetches FTP URLs, and the same rules hold for them.
fn as_sent(url: &str) -> Cow<'_, str> {
    let url: Cow<str> = match url.strip_prefix("ftp://") {
        Some(rest) => format!("http://{rest}").into(),
        None => url.into(),
    };
    let host_start = url.find("://").map_or(0, |at| at + "://".len());
    match url[host_start..].strip_prefix("%5B").and_then(|rest| rest.split_once("%5D")) {
        Some((address, rest)) => format!("{}[{address}]{rest}", &url[..host_start]).into(),
        None => url,
    }
}
