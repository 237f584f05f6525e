//! A record as the access log and the history hold it.

use std::fmt;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record::{Closing, Outcome, Record};
use super::text::printable;
use crate::canonical::Target;
use crate::policy::Client;

/// Keeps an entry small whatever a client sends.
const MAX_FIELD_BYTES: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(serialize_with = "to_the_millisecond", deserialize_with = "humantime_serde::deserialize")]
    pub time: SystemTime,
    /// An entry has this or a verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Outcome>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub ms: u64,
    #[serde(default, serialize_with = "to_hex", deserialize_with = "from_hex")]
    pub id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sni: String,
    #[serde(default)]
    pub bytes_up: u64,
    #[serde(default)]
    pub bytes_down: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Close,
}

fn to_the_millisecond<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&humantime::format_rfc3339_millis(*time))
}

/// As text, since many readers of JSON round large numbers.
fn to_hex<S: Serializer>(id: &u64, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{id:016x}"))
}

fn from_hex<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    u64::from_str_radix(&String::deserialize(input)?, 16).map_err(serde::de::Error::custom)
}

#[inline]
fn set(field: &mut String, pieces: &[&str]) {
    field.clear();
    for piece in pieces {
        field.push_str(&piece[..piece.floor_char_boundary(MAX_FIELD_BYTES)]);
    }
}

impl Entry {
    /// With buffers that fit most requests.
    pub(super) fn with_room() -> Self {
        let [user, group, method, list, sni] = [24; 5].map(String::with_capacity);
        let [url, rule, error] = [120, 40, 56].map(String::with_capacity);
        Self { user, group, method, url, list, rule, error, sni, ..Self::blank() }
    }

    fn blank() -> Self {
        let [user, group, method, url, list, rule, error, sni] = Default::default();
        Self {
            time: SystemTime::UNIX_EPOCH,
            event: None,
            verdict: None,
            client: Ipv4Addr::UNSPECIFIED.into(),
            user,
            group,
            method,
            url,
            list,
            rule,
            error,
            status: None,
            ms: 0,
            id: 0,
            address: None,
            sni,
            bytes_up: 0,
            bytes_down: 0,
        }
    }

    /// Writes over an old entry, whose buffers then serve again.
    pub(super) fn describe(&mut self, record: &Record, time: SystemTime, shows_queries: bool) {
        self.time = time;
        self.verdict = Some(record.outcome);
        self.status = Some(record.status);
        self.ms = record.elapsed.as_millis() as u64;
        self.id = record.id;
        self.address = record.address;
        self.bytes_up = record.traffic.up;
        self.bytes_down = record.traffic.down;
        let (list, rule) = record.decided_by().unwrap_or_default();
        set(&mut self.list, &[list]);
        set(&mut self.rule, &[rule]);
        set(&mut self.error, &[record.error]);
        set(&mut self.sni, record.sni.as_slice());
        self.set_client(record.client, record.group);
        self.set_request(record.method, record.target, shows_queries);
    }

    pub(super) fn of_closing(closing: &Closing, shows_queries: bool) -> Self {
        let mut entry = Self {
            time: SystemTime::now(),
            event: Some(Event::Close),
            ms: closing.started.elapsed().as_millis() as u64,
            id: closing.id,
            address: closing.address,
            sni: closing.sni.unwrap_or_default().into(),
            bytes_up: closing.traffic.up,
            bytes_down: closing.traffic.down,
            ..Self::blank()
        };
        entry.set_client(closing.client, closing.group);
        entry.set_request(closing.method, Some(closing.target), shows_queries);
        entry
    }

    #[inline]
    fn set_client(&mut self, client: &Client, group: Option<&str>) {
        self.client = client.address;
        set(&mut self.user, client.user.as_deref().as_slice());
        set(&mut self.group, group.as_slice());
    }

    #[inline]
    fn set_request(&mut self, method: &str, target: Option<&Target>, shows_queries: bool) {
        set(&mut self.method, &[method]);
        match target {
            Some(target) => set(&mut self.url, &target.pieces_as_sent(&mut itoa::Buffer::new(), shows_queries)),
            None => self.url.clear(),
        }
    }

    /// Whether it was blocked, or would have been.
    pub fn is_finding(&self) -> bool {
        matches!(self.verdict, Some(Outcome::Block | Outcome::WouldBlock))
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
        let what = self.verdict.map_or("close", Outcome::as_str);
        write!(f, "{time} {what:5} {} {} {}", self.client, printable(&self.method), printable(&self.url))?;
        let details = [
            ("list", &self.list),
            ("rule", &self.rule),
            ("user", &self.user),
            ("group", &self.group),
            ("error", &self.error),
        ];
        for (name, text) in details.iter().filter(|(_, text)| !text.is_empty()) {
            write!(f, "  {name}: {}", printable(text))?;
        }
        if self.event.is_some() {
            write!(f, "  {} bytes up and {} down in {} ms", self.bytes_up, self.bytes_down, self.ms)?;
        }
        Ok(())
    }
}
