//! A file for each format, and for what several of them share.

pub(super) mod adblock;
pub(super) mod clash;
pub(super) mod columns;
pub(super) mod csv;
pub(super) mod dnsmasq;
pub(super) mod hosts;
pub(super) mod indicator;
pub(super) mod json;
pub(super) mod match_pattern;
mod modifiers;
pub(super) mod plain;
pub(super) mod privoxy;
mod records;
pub(super) mod regex;
pub(super) mod rpz;
pub(super) mod stance;
pub(super) mod unbound;
pub(super) mod v2ray;

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Reach, Rule, Skip};
use crate::canonical::Host;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Auto,
    /// Each line by its own shape, and never as a table.
    Mixed,
    Hosts,
    Domains,
    Wildcard,
    Urls,
    Addresses,
    Tlds,
    Csv,
    Adblock,
    Dnsmasq,
    Unbound,
    Rpz,
    Squid,
    Squidguard,
    Expressions,
    Privoxy,
    Regex,
    #[serde(alias = "jsonl")]
    Json,
    #[serde(alias = "surge")]
    Clash,
    V2ray,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

fn parse_address(text: &str) -> Option<IpAddr> {
    match text {
        "0" => Some(IpAddr::from([0; 4])),
        _ => text.split('%').next()?.parse().ok(),
    }
}

/// An answer that leads nowhere, which is how a DNS server blocks.
fn is_sinkhole(address: IpAddr) -> bool {
    address.is_unspecified() || address.is_loopback()
}

/// A name as DNS servers write it, where `*.` means the subdomains without the name itself.
fn dns_name(name: &str, reach: Reach) -> Result<Rule<'_>, Skip> {
    match name.strip_prefix("*.") {
        _ if matches!(name, "*" | "." | "#" | "") => Err(Skip::TooBroad),
        Some(parent) => Ok(Rule::host(Host::parse(parent)?, Reach::Below)),
        None => Ok(Rule::host(Host::parse(name)?, reach)),
    }
}
