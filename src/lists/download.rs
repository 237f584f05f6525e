//! Fetches a subscription, and replaces its last good copy only with another good one.

use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use reqwest::header::{self, HeaderMap};

use super::lines::Limited;
use super::read::read;
use super::{Copy, Files, Status, has_collapsed};
use crate::canonical::Host;
use crate::config::{Config, Destination, Subscription};
use crate::os::files::{Draft, Readers};
use crate::rules::{Matcher, Reach};

const MAX_DOWNLOAD_BYTES: u64 = 1 << 30;
const MAX_REDIRECTS: usize = 10;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refreshed {
    Unchanged,
    Updated { rules: u64 },
}

/// `progress` is told the bytes received and, if known, the bytes expected.
pub fn download(
    config: &Config,
    subscription: &Subscription,
    progress: &dyn Fn(u64, Option<u64>),
) -> Result<Refreshed> {
    let copy = Copy::of(config, subscription);
    let mut status = copy.status();
    let outcome = refresh(config, subscription, &copy, &mut status, progress);
    status.last_error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    if outcome.is_ok() {
        status.confirmed_at = SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs());
        status.doubted_rules = None;
    }
    let saved = copy.save(&status).with_context(|| format!("cannot write to {}", config.settings.state_dir.display()));
    outcome.and_then(|refreshed| saved.map(|()| refreshed))
}

fn refresh(
    config: &Config,
    subscription: &Subscription,
    copy: &Copy,
    status: &mut Status,
    progress: &dyn Fn(u64, Option<u64>),
) -> Result<Refreshed> {
    let mut conditions = HeaderMap::new();
    if copy.path().metadata().is_ok_and(|file| file.len() == status.bytes) {
        let validators = [(header::IF_NONE_MATCH, &status.etag), (header::IF_MODIFIED_SINCE, &status.last_modified)];
        conditions
            .extend(validators.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.parse().ok()?))));
    }
    let response = request(config, subscription, &conditions)?;
    match response.status() {
        StatusCode::NOT_MODIFIED if !conditions.is_empty() => return Ok(Refreshed::Unchanged),
        StatusCode::OK => {}
        other => bail!("the server answered {other}"),
    }
    let headers = response.headers().clone();
    let draft = Draft::beside(copy.path(), Readers::Anyone)
        .with_context(|| format!("cannot write to {}", config.settings.state_dir.display()))?;
    let bytes = receive(response, &draft, progress)?;

    let rules = count_rules(config, subscription, draft.path()).context("the download is not a usable list")?;
    ensure!(rules > 0, "the download has no rules");
    if let Ok(before) = count_rules(config, subscription, copy.path()) {
        // With no length, a dropped connection looks like the end. A half-written last line gives it away.
        let is_framed =
            [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].iter().any(|name| headers.contains_key(name));
        let mut last = [0];
        draft.file().read_exact_at(&mut last, bytes - 1)?;
        let is_cut = !is_framed && last != *b"\n" && bytes < status.bytes;
        let is_repeat = status.doubted_rules.is_some_and(|doubted| doubted.abs_diff(rules) * 10 <= doubted);
        if (has_collapsed(before, rules) || is_cut) && !is_repeat {
            status.doubted_rules = Some(rules);
            bail!(
                "the list shrank from {before} rules to {rules}; the last good copy stays until the source repeats that"
            );
        }
    }
    draft.publish(copy.path()).context("cannot store the download")?;
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(String::from);
    (status.etag, status.last_modified, status.bytes) = (text(header::ETAG), text(header::LAST_MODIFIED), bytes);
    Ok(Refreshed::Updated { rules })
}

/// Follows redirects itself, because reqwest would hand a custom key header to any other host.
fn request(config: &Config, subscription: &Subscription, conditions: &HeaderMap) -> Result<Response> {
    let client = client(config)?;
    let mut url = subscription.url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = client.get(url.clone()).headers(conditions.clone());
        if url.origin() == subscription.url.origin() {
            request = request.headers(subscription.headers.clone());
        }
        let response = request.send().map_err(|error| match error.is_timeout() {
            true => anyhow!("the server did not answer in time"),
            false => anyhow!("cannot reach the server: {}", anyhow!(error.without_url()).root_cause()),
        })?;
        let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let Some(location) = location else { return Ok(response) };
        let next = location
            .to_str()
            .ok()
            .and_then(|location| url.join(location).ok())
            .context("the server sent a bad redirect")?;
        ensure!(
            next.scheme() == "https" || next.scheme() == url.scheme(),
            "the server redirects from https to an insecure address"
        );
        url = next;
    }
    bail!("the server redirects over {MAX_REDIRECTS} times")
}

/// Ignores `HTTP_PROXY` and its kin, which in a sidecar point at bloomgate itself.
fn client(config: &Config) -> Result<Client> {
    let mut builder = Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(crate::os::trust::verifying_client(&config.settings.inspect.extra_roots)?)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("bloomgate/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(config.settings.timeouts.connect)
        .timeout(SILENCE_LIMIT.min(config.settings.timeouts.stall));
    if let Some(parent) = &config.settings.upstream.proxy {
        let (address, bypass) =
            (format!("http://{}:{}", parent.host, parent.port), config.settings.upstream.bypass.clone());
        let proxy = reqwest::Proxy::custom(move |url| {
            let host = Host::parse(url.host_str()?).ok()?;
            (!Destination::any_names(&bypass, &host, url.port_or_known_default()?)).then(|| address.clone())
        });
        builder = builder
            .proxy(parent.authorization.iter().fold(proxy, |proxy, value| proxy.custom_http_auth(value.clone())));
    }
    Ok(builder.build()?)
}

fn receive(response: Response, draft: &Draft, progress: &dyn Fn(u64, Option<u64>)) -> Result<u64> {
    const TOO_BIG: &str = "the download is over the limit of 1 GiB";
    let (expected, started) = (response.content_length(), Instant::now());
    ensure!(expected <= Some(MAX_DOWNLOAD_BYTES), TOO_BIG);
    let mut body = Limited { input: response, left: MAX_DOWNLOAD_BYTES, fault: TOO_BIG };
    let (mut buffer, mut received) = (vec![0; 64 << 10], 0);
    loop {
        let read = body
            .read(&mut buffer)
            .map_err(|error| anyhow!("the download was cut off: {}", anyhow!(error).root_cause()))?;
        if read == 0 {
            return Ok(received);
        }
        ensure!(started.elapsed() < TIME_LIMIT, "the download took over 30 minutes");
        draft.file().write_all(&buffer[..read]).context("cannot store the download")?;
        received += read as u64;
        progress(received, expected);
    }
}

/// Reads the file as each list that shares the subscription will.
fn count_rules(config: &Config, subscription: &Subscription, path: &Path) -> Result<u64> {
    let sharing = config.lists.iter().filter(|list| list.subscription().is_some_and(|own| own.url == subscription.url));
    let mut rules = 0;
    for list in sharing {
        read(list, &Files::at(path, &[])?, &|_| {}, |found| {
            // A body such as "Forbidden" reads as a host of one word.
            let is_word = matches!(&found.rule.matcher, Matcher::Site(site) if site.host.is_bare_word() && site.reach == Reach::Exact);
            rules += u64::from(!is_word);
            Ok(())
        })?;
    }
    Ok(rules)
}
