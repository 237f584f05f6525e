use std::borrow::Cow;
use std::fmt;
use std::io::Write;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::canonical::Target;
use crate::index::Counts;
use crate::policy::{Client, Denial};

/// Keeps an entry small whatever a client sends.
const MAX_FIELD_BYTES: usize = 2048;

/// What became of one request.
pub struct Record<'r> {
    pub client: &'r Client,
    pub group: Option<&'r str>,
    pub method: &'r str,
    /// `None` if the request named no valid one.
    pub target: Option<&'r Target<'r>>,
    pub outcome: Outcome,
    pub denial: Option<&'r Denial>,
    pub allowed_by: Option<&'r str>,
    pub error: &'r str,
    /// Zero where no HTTP answer was sent, as when a tunnel is cut.
    pub status: u16,
    /// Until the answer's head was ready.
    pub elapsed: Duration,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Allow,
    Block,
    /// Let through by a pause or by `enforce = false`.
    WouldBlock,
    Error,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Allow, Self::Block, Self::WouldBlock, Self::Error];

    pub fn as_str(self) -> &'static str {
        ["allow", "block", "would-block", "error"][self as usize]
    }
}

/// A record as the access log and the history hold it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(serialize_with = "to_the_millisecond", deserialize_with = "humantime_serde::deserialize")]
    pub time: SystemTime,
    pub verdict: Outcome,
    pub client: IpAddr,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub method: String,
    pub url: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub list: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rule: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error: String,
    pub status: u16,
    pub ms: u64,
}

fn to_the_millisecond<S: serde::Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&humantime::format_rfc3339_millis(*time))
}

impl Entry {
    pub(super) fn blank() -> Self {
        let [user, group, method, url, list, rule, error] = Default::default();
        let (time, client) = (SystemTime::UNIX_EPOCH, IpAddr::from([0; 4]));
        Self { time, verdict: Outcome::Allow, client, user, group, method, url, list, rule, error, status: 0, ms: 0 }
    }

    /// Writes over an old entry, whose buffers then serve again.
    pub(super) fn describe(&mut self, record: &Record, time: SystemTime, shows_queries: bool) {
        let set = |field: &mut String, pieces: &[&str]| {
            field.clear();
            pieces.iter().for_each(|piece| field.push_str(&piece[..piece.floor_char_boundary(MAX_FIELD_BYTES)]));
        };
        (self.time, self.verdict, self.client) = (time, record.outcome, record.client.address);
        (self.status, self.ms) = (record.status, record.elapsed.as_millis() as u64);
        set(&mut self.user, record.client.user.as_deref().as_slice());
        set(&mut self.group, record.group.as_slice());
        set(&mut self.method, &[record.method]);
        set(&mut self.list, record.denial.map(Denial::list).as_slice());
        set(&mut self.rule, record.denial.map(|denial| denial.rule.as_str()).as_slice());
        set(&mut self.error, &[record.error]);
        let Some(target) = record.target else { return self.url.clear() };
        set(&mut self.url, &target.pieces_as_sent(&mut itoa::Buffer::new(), shows_queries));
    }

    pub(super) fn write_json(&self, line: &mut Vec<u8>) -> std::io::Result<()> {
        serde_json::to_writer(&mut *line, self)?;
        line.write_all(b"\n")
    }
}

/// One line for a terminal.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_seconds(self.time);
        write!(
            f,
            "{time} {:5} {} {} {}",
            self.verdict.as_str(),
            self.client,
            printable(&self.method),
            printable(&self.url)
        )?;
        let details = [
            ("list", &self.list),
            ("rule", &self.rule),
            ("user", &self.user),
            ("group", &self.group),
            ("error", &self.error),
        ];
        details
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(name, text)| write!(f, "  {name}: {}", printable(text)))
    }
}

/// `1 rule`, or `1,200 rules`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Escapes what could start a new field or line, or command a terminal.
#[inline]
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..0x7f).contains(&byte)) {
        return text.into();
    }
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect::<String>()
        .into()
}
