//! The JSON API under `/api/`. `docs/dashboard.md` describes it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, WWW_AUTHENTICATE};
use hyper::{Request, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Admin, HEAD_TIMEOUT, access, overview, rules};
use crate::canonical::{Host, Target};
use crate::lists::Shrinkage;
use crate::live::{Cause, Live, NotInForce};
use crate::policy::{Client, PauseScope, Pauses};
use crate::proxy::own_response;
use crate::rules::{FetchContext, Methods};

const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paused {
    #[serde(with = "humantime_serde")]
    pub duration: Duration,
    pub client: Option<IpAddr>,
    pub group: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Refresh {
    list: Option<String>,
    /// Takes a download that has shrunk.
    #[serde(default)]
    confirm: bool,
}

/// The call would do something doubtful. The same call with `"confirm": true` goes ahead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NeedsConfirmation(pub String);

impl Paused {
    pub fn scope(&self) -> Result<PauseScope> {
        Ok(match (self.client, &self.group) {
            (None, None) => PauseScope::Everyone,
            (Some(client), None) => PauseScope::Client(client.to_canonical()),
            (None, Some(group)) => PauseScope::Group(group.clone()),
            (Some(_), Some(_)) => bail!("a pause is for a client or for a group, and not for both"),
        })
    }
}

pub(super) async fn respond(admin: &Admin, host: Host<'static>, request: Request<Incoming>) -> Response<Bytes> {
    let reply = |status, value: Value| own_response(status, "application/json", format!("{value}\n"));
    let refuse = |status, cause: &str| reply(status, json!({ "error": cause }));
    if access::is_cross_site(&request) {
        return refuse(StatusCode::FORBIDDEN, "requests from other sites are refused");
    }
    if !admin.accepts_token_in(&request) {
        let mut response =
            refuse(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong; `bloomgate dashboard` prints it");
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        return response;
    }
    let (head, body) = request.into_parts();
    let Ok(Ok(body)) = tokio::time::timeout(HEAD_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await else {
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB, or was cut off");
    };
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let call = Call { live: admin.live, host, query, body: body.to_bytes() };
    // Calls read files and wait for reloads, and health checks must not wait with them.
    match tokio::task::spawn_blocking(move || call.run(head.method.as_str(), head.uri.path())).await {
        Ok(Ok(Some(value))) => reply(StatusCode::OK, value),
        Ok(Ok(None)) => refuse(StatusCode::NOT_FOUND, "there is no such call"),
        Ok(Err(error)) if error.is::<NeedsConfirmation>() => {
            reply(StatusCode::CONFLICT, json!({ "error": error.to_string(), "needs_confirmation": true }))
        }
        Ok(Err(error)) => refuse(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        Err(error) => refuse(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

struct Call {
    live: &'static Live,
    host: Host<'static>,
    query: HashMap<String, String>,
    body: Bytes,
}

impl Call {
    fn run(&self, method: &str, path: &str) -> Result<Option<Value>> {
        let live = self.live;
        Ok(Some(match (method, path) {
            ("GET", "/api/overview") => overview::overview(live, &self.host),
            ("GET", "/api/lists") => overview::lists(live),
            ("GET", "/api/log") => {
                let (only_blocks, containing) =
                    (self.parameter("blocked")?.unwrap_or(false), self.parameter::<String>("q")?);
                json!(live.observer.recent(
                    only_blocks,
                    &containing.unwrap_or_default(),
                    self.parameter("limit")?.unwrap_or(100)
                ))
            }
            ("GET", "/api/why") => self.why()?,
            ("GET", "/api/status") => overview::status(live),
            ("GET", "/api/rules") => rules::list(live)?,
            ("POST" | "DELETE", "/api/rules") => json!(rules::change(live, &self.body()?, method == "POST")?),
            ("POST", "/api/pause") => self.pause()?,
            ("POST", "/api/reload") => live.reload().map(|()| overview::lists(live))?,
            ("POST", "/api/refresh") => self.refresh()?,
            _ => return Ok(None),
        }))
    }

    fn why(&self) -> Result<Value> {
        let url: String = self.parameter("url")?.context("`url` is missing")?;
        let target = Target::parse(&url).context("that is not a URL or a host")?;
        let client = Client::new(
            self.parameter("client")?.unwrap_or([127, 0, 0, 1].into()),
            self.parameter::<String>("user")?.map(Into::into),
        );
        ensure!(self.live.status().has_started, "the lists are being loaded");
        let referer: Option<String> = self.parameter("referer")?;
        let page = referer.as_deref().map(Target::parse).transpose().context("`referer` is not a URL")?;
        let method = self.parameter::<String>("method")?.map_or(Methods::GET, |name| Methods::of_request(&name));
        let fetch = FetchContext::described(method, self.parameter("type")?, page.as_ref());
        let explained = self.live.snapshot().policy.explain(&client, None, &fetch, &target);
        Ok(json!(explained.map_err(|error| anyhow!(self.live.describe(&error)))?))
    }

    fn pause(&self) -> Result<Value> {
        let paused: Paused = self.body()?;
        ensure!(paused.duration <= Pauses::MAX_LENGTH, "a pause lasts at most 24 hours");
        let scope = paused.scope()?;
        // A pause can be ended even if its group has left the config since.
        let is_ending =
            paused.duration.is_zero() && self.live.pauses.current().iter().any(|pause| pause.scope == scope);
        if let Some(group) = paused.group.as_ref().filter(|_| !is_ending) {
            self.live.snapshot().policy.config.group(group)?;
        }
        self.live.pause(&scope, paused.duration);
        Ok(overview::pauses(self.live))
    }

    fn refresh(&self) -> Result<Value> {
        let Refresh { list, confirm } = self.body()?;
        let shrinkage = if confirm { Shrinkage::AcceptIfRepeated } else { Shrinkage::Refuse };
        let Err(error) = self.live.refresh(list.as_deref(), shrinkage) else { return Ok(overview::lists(self.live)) };
        match error.downcast_ref() {
            Some(NotInForce(holds)) if holds.iter().all(|hold| hold.cause == Cause::DownloadShrank) => {
                bail!(NeedsConfirmation(error.to_string()))
            }
            _ => Err(error),
        }
    }

    fn parameter<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = self.query.get(name).map(|text| text.trim()).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|_| anyhow!("\"{text}\" is not a valid `{name}`"))).transpose()
    }

    fn body<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body })
            .context("the body is not the JSON that this call takes")
    }
}
