//! Commands that talk to a running proxy's admin listener.

use std::io::{Write, stdout};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;

use super::ConfigFile;
use super::terminal::note;
use crate::admin::{Paused, RuleChange, RuleChanged, Token};
use crate::config::{Action, Config};
use crate::lists::own;
use crate::live::Addresses;
use crate::observe::{Entry, printable};

#[derive(clap::Args)]
pub struct Recent {
    #[command(flatten)]
    file: ConfigFile,
    /// Show allowed requests too
    #[arg(long)]
    all: bool,
    /// How many to show
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
    /// Print JSON lines, as in the access log
    #[arg(long)]
    json: bool,
    /// Show only requests whose URL, client, list or rule holds this text
    text: Option<String>,
}

#[derive(clap::Args)]
pub struct OwnRule {
    #[command(flatten)]
    file: ConfigFile,
    /// Take the rule out again
    #[arg(long)]
    remove: bool,
    /// Such as example.com (with its subdomains), =example.com (alone) or example.com/path
    rule: String,
}

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    file: ConfigFile,
    /// Pause for this client alone
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// Such as 30s, 5m or 1h; 0 resumes
    #[arg(value_parser = humantime::parse_duration)]
    duration: Duration,
}

impl Recent {
    pub fn run(self) -> Result<()> {
        let config = self.file.load()?;
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs([
            ("blocked", (!self.all).to_string()),
            ("limit", self.limit.to_string()),
            ("q", self.text.unwrap_or_default()),
        ]);
        let entries: Vec<Entry> = read(call(&config, Method::GET, &format!("log?{}", query.finish()), &())?)?;
        if entries.is_empty() {
            note(if config.settings.admin.history == 0 {
                "history is off: `history` in [admin] is 0"
            } else {
                "nothing yet"
            });
        }
        for entry in entries.iter().rev() {
            writeln!(stdout(), "{}", if self.json { serde_json::to_string(entry)? } else { entry.to_string() })?;
        }
        Ok(())
    }
}

impl OwnRule {
    /// Through the proxy if there is one, so that the rule is in force when this returns.
    pub fn run(self, action: Action) -> Result<()> {
        let config = self.file.load()?;
        let (method, change) =
            (if self.remove { Method::DELETE } else { Method::POST }, RuleChange { action, rule: self.rule });
        let RuleChanged { rule, caveat } = match call(&config, method, "rules", &change) {
            Ok(response) => read(response)?,
            Err(_) => {
                let caveat = Some("no running proxy answered; one that uses this state folder will pick the change up. `bloomgate check --why` shows whether another rule outranks it".into());
                RuleChanged { rule: own::change(&config, action, &change.rule, !self.remove)?, caveat }
            }
        };
        let (verb, preposition) = if self.remove { ("removed", "from") } else { ("added", "to") };
        writeln!(stdout(), "{verb} {} {preposition} {}", printable(&rule), config.own_rules_file(action).display())?;
        caveat.iter().for_each(|caveat| note(format_args!("note: {}", printable(caveat))));
        Ok(())
    }
}

impl Pause {
    pub fn run(self) -> Result<()> {
        let Self { file, client, duration } = self;
        read::<serde_json::Value>(call(&file.load()?, Method::POST, "pause", &Paused { duration, client })?)?;
        let whom = client.map_or("everyone".into(), |client| client.to_string());
        Ok(match duration.is_zero() {
            true => writeln!(stdout(), "blocking has resumed for {whom}"),
            false => writeln!(
                stdout(),
                "blocking is paused for {whom} for {}; force-block lists and the guard stay on",
                humantime::format_duration(duration)
            ),
        }?)
    }
}

pub fn health(config: &Config) -> Result<()> {
    let response = send(config, Method::GET, "readyz", |request| request.timeout(Duration::from_secs(3)))?;
    let (status, text) = (response.status(), response.text()?);
    ensure!(status == StatusCode::OK && text == "ready\n", "not ready: {:.300}", printable(text.trim()));
    Ok(writeln!(stdout(), "ready")?)
}

/// The token is in the fragment, which a browser sends to no server.
pub fn dashboard(config: &Config) -> Result<()> {
    Ok(writeln!(stdout(), "http://{}/#token={}", address(config)?, Token::read_or_create(&config.settings)?.reveal())?)
}

fn address(config: &Config) -> Result<SocketAddr> {
    config
        .settings
        .admin
        .listen
        .map(Addresses::reachable)
        .context("this needs the admin listener, and `listen` in [admin] is \"off\"")
}

fn send(
    config: &Config,
    method: Method,
    path: &str,
    finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<Response> {
    let address = address(config)?;
    // No TLS is spoken here, so no roots are read.
    let client = Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(crate::os::trust::client_trusting(rustls::RootCertStore::empty())?)
        .build()?;
    let sent = finish(client.request(method, format!("http://{address}/{path}"))).send();
    sent.map_err(|error| anyhow!("no bloomgate answers at {address}: {}", anyhow!(error).root_cause()))
}

fn call(config: &Config, method: Method, path: &str, body: &impl serde::Serialize) -> Result<Response> {
    let token = Token::read(&config.settings)?;
    let response = send(config, method, &format!("api/{path}"), |request| {
        request.bearer_auth(token.as_ref().map_or("", Token::reveal)).json(body)
    })?;
    let folder = config.settings.state_dir.display();
    ensure!(
        response.status() != StatusCode::UNAUTHORIZED,
        "the running proxy does not use the state folder {folder}; pass the --config that it runs with"
    );
    Ok(response)
}

fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    let status = response.status();
    match response.json::<serde_json::Value>() {
        Ok(answer) if status.is_success() => Ok(serde_json::from_value(answer)?),
        Ok(answer) => bail!("{}", printable(answer["error"].as_str().unwrap_or(status.as_str()))),
        Err(_) => bail!("the admin port answered {status}, and not as bloomgate does"),
    }
}
