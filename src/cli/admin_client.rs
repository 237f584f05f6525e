//! Calls a running proxy's admin listener.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::admin::{NeedsConfirmation, Token};
use crate::config::Config;
use crate::live::Addresses;
use crate::observe::printable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a question that the proxy answers from memory.
pub const QUICK: Option<Duration> = Some(Duration::from_secs(3));

/// Nothing listens there. Any other failure means that something does, and may have had the request.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoProxy(String);

pub fn address(config: &Config) -> Result<SocketAddr, NoProxy> {
    let listening = config.settings.admin.listen.map(Addresses::reachable);
    listening.ok_or_else(|| NoProxy("this needs the admin listener, and `listen` in [admin] is \"off\"".into()))
}

pub fn send(
    config: &Config,
    (method, path): (Method, &str),
    timeout: Option<Duration>,
    finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<Response> {
    let address = address(config)?;
    // No TLS is spoken here, so no roots are read.
    let client = Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(crate::os::trust::client_trusting(rustls::RootCertStore::empty())?)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(timeout)
        .build()?;
    finish(client.request(method, format!("http://{address}/{path}"))).send().map_err(|error| {
        let is_absent = error.is_connect();
        let cause = format!("no bloomgate answers at {address}: {}", anyhow!(error).root_cause());
        if is_absent { NoProxy(cause).into() } else { anyhow!(cause) }
    })
}

/// Whether a proxy runs that takes this state folder's token.
pub fn answers(config: &Config) -> bool {
    call::<serde_json::Value>(config, (Method::GET, "overview"), QUICK, &()).is_ok()
}

/// With no `timeout`, it waits for as long as a build or a download takes.
pub fn call<T: DeserializeOwned>(
    config: &Config,
    (method, path): (Method, &str),
    timeout: Option<Duration>,
    body: &impl Serialize,
) -> Result<T> {
    let try_once = || {
        // Whether a proxy runs comes first, since with none the token does not matter.
        let token = Token::read(&config.settings);
        let secret = token.as_ref().ok().and_then(Option::as_ref).map_or("", Token::reveal);
        let finish = |request: RequestBuilder| request.bearer_auth(secret).json(body);
        let response = send(config, (method.clone(), &format!("api/{path}")), timeout, finish)?;
        token.map(|_| response)
    };
    let mut response = try_once()?;
    // A proxy that finds its token gone writes a new one.
    if response.status() == StatusCode::UNAUTHORIZED {
        response = try_once()?;
    }
    let status = response.status();
    ensure!(
        status != StatusCode::UNAUTHORIZED,
        "the proxy at {} does not use the state folder {}; pass the --config that it runs with",
        address(config)?,
        config.settings.state_dir.display()
    );
    let answer: serde_json::Value =
        response.json().ok().with_context(|| format!("the admin port answered {status}, and not as bloomgate does"))?;
    let cause = || printable(answer["error"].as_str().unwrap_or(status.as_str())).into_owned();
    match status {
        StatusCode::OK => Ok(serde_json::from_value(answer)?),
        StatusCode::CONFLICT => bail!(NeedsConfirmation(cause())),
        _ => bail!(cause()),
    }
}
