//! Commands that talk to a running proxy's admin listener.

use std::io::{Write, stdout};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::ConfigFile;
use super::admin_client::{NoProxy, QUICK, address, call, send};
use super::terminal::{count, note};
use crate::admin::{Paused, Token};
use crate::config::Config;
use crate::live::ListRow;
use crate::observe::{Entry, printable};
use crate::policy::PauseScope;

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
pub struct Pause {
    #[command(flatten)]
    file: ConfigFile,
    /// Pause for this client alone
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// Pause for this group alone
    #[arg(long, value_name = "NAME", conflicts_with = "client")]
    group: Option<String>,
    /// Such as 30s, 5m or 1h; 0 resumes
    #[arg(value_parser = humantime::parse_duration)]
    duration: Duration,
}

impl Recent {
    pub fn run(self) -> Result<()> {
        let config = self.file.load_for_proxy()?;
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs([
            ("blocked", (!self.all).to_string()),
            ("limit", self.limit.to_string()),
            ("q", self.text.unwrap_or_default()),
        ]);
        let entries: Vec<Entry> = call(&config, (Method::GET, &format!("log?{}", query.finish())), None, &())?;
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

impl Pause {
    pub fn run(self) -> Result<()> {
        let config = self.file.load_for_proxy()?;
        let paused = Paused { duration: self.duration, client: self.client, group: self.group };
        let running: Vec<Value> = call(&config, (Method::POST, "pause"), None, &paused)?;
        let scope = paused.scope()?;
        if self.duration.is_zero() {
            if running.is_empty() {
                return Ok(writeln!(stdout(), "blocking has resumed for {scope}")?);
            }
            let others = count(running.len() as u64, "other pause");
            return Ok(writeln!(stdout(), "{scope} now has no pause of its own, which leaves {others} in force")?);
        }
        let length = humantime::format_duration(self.duration);
        writeln!(stdout(), "blocking is paused for {scope} for {length}; force-block lists and the guard stay on")?;
        for group in config.settings.groups.iter().filter(|group| group.is_closed() && scope == PauseScope::Everyone) {
            note(format_args!("note: group \"{}\" blocks by default, so only --group pauses it", group.name));
        }
        Ok(())
    }
}

pub fn reload(config: &Config) -> Result<()> {
    let lists: Vec<ListRow> = call(config, (Method::POST, "reload"), None, &())?;
    let rules = lists.iter().map(|row| row.summary.rules).sum();
    Ok(writeln!(stdout(), "reloaded; {} in force", count(rules, "rule"))?)
}

pub fn health(config: &Config) -> Result<()> {
    let response = send(config, (Method::GET, "readyz"), QUICK, |request| request)?;
    let (status, text) = (response.status(), response.text()?);
    ensure!(status == StatusCode::OK && text == "ready\n", "not ready: {:.300}", printable(text.trim()));
    Ok(writeln!(stdout(), "ready")?)
}

/// The token is in the fragment, which a browser sends to no server.
pub fn dashboard(config: &Config) -> Result<()> {
    let address = address(config)?;
    match call::<Value>(config, (Method::GET, "status"), QUICK, &()) {
        Err(error) if error.is::<NoProxy>() => note(format_args!("note: {error}; the link works once it runs")),
        answer => drop(answer?),
    }
    Ok(writeln!(stdout(), "http://{address}/#token={}", Token::read_or_create(&config.settings)?.reveal())?)
}
