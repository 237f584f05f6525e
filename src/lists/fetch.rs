//! The HTTP side of a download, within limits of size, time and speed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, Response};
use reqwest::header::{self, HeaderMap};

use super::lines::Limited;
use crate::canonical::Host;
use crate::config::{Config, Subscription};

const MAX_DOWNLOAD_BYTES: u64 = 1 << 30;
const MAX_REDIRECTS: usize = 10;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Averaged over each stretch as long as the limit on silence.
const MIN_BYTES_A_SECOND: f64 = 1000.0;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

fn silence_limit(config: &Config) -> Duration {
    SILENCE_LIMIT.min(config.settings.timeouts.stall)
}

/// Follows redirects itself, because reqwest would hand a custom key header to any other host.
pub(super) fn request(config: &Config, subscription: &Subscription, conditions: &HeaderMap) -> Result<Response> {
    let client = client(config)?;
    let mut url = subscription.url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = client.get(url.clone()).header(header::ACCEPT_ENCODING, "gzip").headers(conditions.clone());
        if url.origin() == subscription.url.origin() {
            request = request.headers(subscription.headers.clone());
        }
        let response = request.send().map_err(|error| {
            if error.is_timeout() {
                anyhow!("the server did not answer in time")
            } else {
                anyhow!("cannot reach the server: {}", anyhow!(error.without_url()).root_cause())
            }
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
        .timeout(silence_limit(config));
    if let Some(parent) = &config.settings.upstream.parent {
        let address = parent.url();
        let upstream = config.settings.upstream.clone();
        let proxy = reqwest::Proxy::custom(move |url| {
            let host = Host::parse(url.host_str()?).ok()?;
            upstream.parent_for(&host, url.port_or_known_default()?).map(|_| address.clone())
        });
        builder = builder
            .proxy(parent.authorization.iter().fold(proxy, |proxy, value| proxy.custom_http_auth(value.clone())));
    }
    Ok(builder.build()?)
}

/// The time that `Retry-After` names, in seconds or as a date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<SystemTime> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let now = SystemTime::now();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            SystemTime::try_from(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).ok()?.duration_since(now).ok()?
        }
    };
    Some(now + wait.min(MAX_RETRY_AFTER))
}

/// Whether a dropped connection would show as an error, and not as the end of the list.
pub(super) fn is_framed(headers: &HeaderMap) -> bool {
    headers.contains_key(header::CONTENT_LENGTH) || headers.contains_key(header::TRANSFER_ENCODING) || is_gzip(headers)
}

fn is_gzip(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding.as_bytes().eq_ignore_ascii_case(b"gzip"))
}

/// Writes the body to `file`, and returns its size.
pub(super) fn receive(
    config: &Config,
    response: Response,
    mut file: &File,
    progress: &dyn Fn(u64, Option<u64>),
) -> Result<u64> {
    const TOO_BIG: &str = "the download is over the limit of 1 GiB";
    ensure!(response.content_length() <= Some(MAX_DOWNLOAD_BYTES), TOO_BIG);
    let is_gzip = is_gzip(response.headers());
    let paced = Paced::new(response, silence_limit(config), progress);
    let input: Box<dyn Read> =
        if is_gzip { Box::new(flate2::read::MultiGzDecoder::new(paced)) } else { Box::new(paced) };
    let mut body = Limited { input, left: MAX_DOWNLOAD_BYTES, fault: TOO_BIG };
    let mut buffer = vec![0; 64 << 10];
    let mut size = 0;
    loop {
        let cut_off = |error| anyhow!("the download was cut off: {}", anyhow::Error::from(error).root_cause());
        let read = body.read(&mut buffer).map_err(cut_off)?;
        if read == 0 {
            return Ok(size);
        }
        file.write_all(&buffer[..read]).context("cannot store the download")?;
        size += read as u64;
    }
}

/// A body that fails if it takes too long, or only trickles.
struct Paced<'p> {
    response: Response,
    expected: Option<u64>,
    progress: &'p dyn Fn(u64, Option<u64>),
    started: Instant,
    received: u64,
    stretch: Duration,
    /// When the current stretch began, and what had been received by then.
    mark: (Instant, u64),
}

impl<'p> Paced<'p> {
    fn new(response: Response, stretch: Duration, progress: &'p dyn Fn(u64, Option<u64>)) -> Self {
        let started = Instant::now();
        Self {
            expected: response.content_length(),
            response,
            progress,
            started,
            received: 0,
            stretch,
            mark: (started, 0),
        }
    }
}

impl Read for Paced<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.response.read(buffer)?;
        self.received += read as u64;
        (self.progress)(self.received, self.expected);
        let (since, received_before) = self.mark;
        if read > 0 && since.elapsed() >= self.stretch {
            if ((self.received - received_before) as f64) < MIN_BYTES_A_SECOND * since.elapsed().as_secs_f64() {
                return Err(io::Error::other("the server sent less than 1 KB a second"));
            }
            self.mark = (Instant::now(), self.received);
        }
        if self.started.elapsed() > TIME_LIMIT {
            return Err(io::Error::other("it took over 30 minutes"));
        }
        Ok(read)
    }
}
