//! What a table's other columns, or a record's other fields, say about its rule.

use super::indicator::refanged;
use super::stance::{Stance, simplified};
use super::{plain, v2ray};
use crate::rules::Skip;

/// Headings that name the rule column, the narrowest kind of rule first.
pub const RULE_HEADINGS: &str = "url urls uri ioc iocs iocvalue indicator indicators domain domains domainname host \
    hosts hostname fqdn ip ips ipaddress dstip cidr";
/// Logs, inventories, saved passwords, routing configs and tables of packages have hosts too, beside these.
const FOREIGN_HEADINGS: &str = "password username user method level client clientip useragent domainsuffix outbound \
    module package";
/// Kinds of indicator that may look like a host or a URL, and are not one to block.
const OTHER_INDICATORS: [&str; 8] = ["file", "email", "attachment", "link", "text", "comment", "regkey", "mutex"];
const ENDED: &str = "revoked removed deleted withdrawn expired disabled pending requested";
const IN_FORCE: &str = "active enabled current live valid";

/// What a column is for, going by its heading.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    /// It says what to do with the row.
    Action,
    Status,
    IndicatorType,
    /// Yes or no to allowing, or to blocking. If it is headed with a plain word, a blank cell is a no.
    Flag {
        stance: Stance,
        is_plain: bool,
    },
    Enabled(bool),
    Port,
    Path,
    /// It describes the row, and may have any word or flag in it.
    Description,
    Unknown,
}

/// Reads the other cells of one list's rows.
#[derive(Clone, Copy)]
pub struct RowReader {
    pub stance: Stance,
    /// The settings name the rule column, so only a cell that plainly says otherwise counts against a row.
    pub is_lenient: bool,
}

/// What has been seen in a column that may say yes for some rows and no for others.
#[derive(Clone, Copy, Default)]
pub struct FlagTally {
    yes: u64,
    no: u64,
    has_other: bool,
}

impl Column {
    pub fn headed(heading: &str) -> Self {
        let name = simplified(heading);
        match name.strip_prefix("is").unwrap_or(&name) {
            "action" | "verdict" | "policy" | "decision" | "access" | "disposition" | "outboundtag" => Self::Action,
            "status" | "state" => Self::Status,
            "type" | "ioctype" | "indicatortype" => Self::IndicatorType,
            "enabled" | "enable" | "active" | "toids" => Self::Enabled(true),
            "disabled" | "deleted" | "revoked" | "expired" => Self::Enabled(false),
            "port" | "dstport" => Self::Port,
            "path" => Self::Path,
            "id" | "verified" | "online" | "anonymous" | "compromised" | "target" | "brand" | "reporter"
            | "querystatus" | "proxy" | "direct" | "spam" => Self::Description,
            word => match Stance::of_word(word) {
                Some(stance) => Self::Flag { stance, is_plain: Stance::of_plain_word(word).is_some() },
                None => Self::Unknown,
            },
        }
    }
}

impl RowReader {
    /// Why a row with this cell is no rule.
    pub fn objection(self, column: Column, cell: &str) -> Option<Skip> {
        let Self { stance, is_lenient } = self;
        let agrees = || {
            Stance::of_word(cell) == Some(stance)
                || Stance::in_label(cell).eq([stance])
                || starts_with_block(cell, stance)
        };
        let objects = match column {
            Column::Description | Column::Port | Column::Path => false,
            Column::IndicatorType if is_other_indicator(cell) => return Some(Skip::OtherIndicator),
            Column::Enabled(wanted) => flag(cell) == Some(!wanted),
            Column::Flag { stance: own, is_plain } if own == stance => {
                flag(cell) == Some(false) || (is_plain && cell.is_empty())
            }
            Column::Flag { is_plain, .. } => flag(cell).unwrap_or(is_plain && !cell.is_empty()),
            _ if cell.is_empty() => false,
            _ if stance.is_contradicted_by(cell) => true,
            Column::Action if Stance::in_label(cell).any(|said| said != stance) => true,
            Column::Action => !is_lenient && !agrees(),
            Column::Status if is_among(ENDED, cell) => true,
            // A feed's hosts are bad whether or not they are up. A grant needs a yes.
            Column::Status => stance == Stance::Allow && !is_lenient && !agrees() && !is_among(IN_FORCE, cell),
            Column::IndicatorType | Column::Unknown => false,
        };
        objects.then_some(Skip::Contrary)
    }

    /// A host with the path from another cell. A grant takes the port too, or else is no rule.
    pub fn narrowed(self, rule: &str, port: &str, path: &str) -> Result<String, Skip> {
        let port = Some(port).filter(|port| self.stance == Stance::Allow && !matches!(*port, "" | "*"));
        let path = if path.starts_with('/') { path } else { "" };
        let is_host = !rule.contains(['/', ':', '|']);
        match port {
            Some(port) if is_host => Ok(format!("{rule}:{port}{path}")),
            Some(_) => Err(Skip::Port),
            None if is_host && !path.is_empty() && holds_rule(rule) => Ok(format!("{rule}{path}")),
            None => Ok(rule.into()),
        }
    }
}

impl FlagTally {
    pub fn count(&mut self, cell: &str) {
        if self.has_other {
            return;
        }
        match flag(cell) {
            Some(true) => self.yes += 1,
            Some(false) => self.no += 1,
            None => self.has_other |= !cell.is_empty(),
        }
    }

    pub fn is_divided(self) -> bool {
        self.yes > 0 && self.no > 0 && !self.has_other
    }
}

/// `BlockAndRemediate`
fn starts_with_block(cell: &str, stance: Stance) -> bool {
    stance == Stance::Block && simplified(cell).starts_with("block")
}

fn is_other_indicator(kind: &str) -> bool {
    let kind = kind.to_ascii_lowercase();
    OTHER_INDICATORS.iter().any(|other| kind.starts_with(other))
}

fn flag(cell: &str) -> Option<bool> {
    let cell = cell.trim_end_matches('\u{fe0f}');
    if is_among("yes y true 1 on x ✓ ✔ ✅ ☑", cell) {
        Some(true)
    } else {
        is_among("no n false 0 -1 off ✗ ✘ ❌ ☐", cell).then_some(false)
    }
}

fn is_among(words: &str, text: &str) -> bool {
    words.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(text))
}

pub fn names_rules(heading: &str) -> bool {
    is_among(RULE_HEADINGS, &simplified(heading))
}

/// Whether a file with this heading is likely to be something other than a list.
pub fn is_foreign(heading: &str) -> bool {
    let without_remark = heading.split('(').next().unwrap_or(heading);
    is_among(FOREIGN_HEADINGS, &simplified(without_remark))
}

pub fn holds_rule(cell: &str) -> bool {
    let has_own_shape = cell.starts_with("||") || cell.starts_with("@@") || v2ray::is_entry(cell);
    cell.parse::<f64>().is_err() && (has_own_shape || plain::is_rule_like(&refanged(cell)))
}
