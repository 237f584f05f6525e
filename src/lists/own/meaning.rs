//! What a rule will really match, in words, and whether that is likely to be what was meant.

use ipnet::IpNet;

use super::OwnRule;
use crate::canonical::Registry;
use crate::config::Action;
use crate::rules::{Matcher, Reach, Site};

/// No one organisation has a range with a shorter prefix.
const WIDEST_IPV4_PREFIX: u8 = 8;
const WIDEST_IPV6_PREFIX: u8 = 16;

impl OwnRule {
    /// Completes "it matches".
    pub fn meaning(&self) -> String {
        match &self.rule.conditions {
            Some(conditions) => format!("{}, where ${conditions} holds", self.extent()),
            None => self.extent(),
        }
    }

    fn extent(&self) -> String {
        let addresses = match &self.rule.matcher {
            Matcher::Pattern(pattern) if pattern.needs_path() => return "URLs that fit that pattern".into(),
            Matcher::Pattern(_) => return "hosts that fit that pattern".into(),
            Matcher::Site(site) => return describe_site(site),
            Matcher::Range(IpNet::V4(range)) if range.prefix_len() == 0 => "every IPv4 address".into(),
            Matcher::Range(IpNet::V6(range)) if range.prefix_len() == 0 => "every IPv6 address".into(),
            Matcher::Range(range) => format!("the addresses from {} to {}", range.network(), range.broadcast()),
        };
        match self.action {
            Action::Allow => format!("{addresses}, where a client asks by address"),
            _ => format!("{addresses}, and every site whose name resolves to a public one of them"),
        }
    }

    /// Why it may be a slip, which should be confirmed before it is added.
    pub fn doubt(&self) -> Option<String> {
        let reason = match &self.rule.matcher {
            Matcher::Range(IpNet::V4(range)) if range.prefix_len() < WIDEST_IPV4_PREFIX => MUCH_OF_THE_INTERNET.into(),
            Matcher::Range(IpNet::V6(range)) if range.prefix_len() < WIDEST_IPV6_PREFIX => MUCH_OF_THE_INTERNET.into(),
            Matcher::Site(site) if site.path.is_none() && site.host.address().is_none() => self.doubt_name(site)?,
            _ => return None,
        };
        Some(format!("{} matches {}. {reason}", self.typed, self.meaning()))
    }

    fn doubt_name(&self, site: &Site) -> Option<String> {
        let name = site.host.as_str();
        let registry = site.host.registry();
        if registry.is_none() && !site.host.is_bare_word() {
            return None;
        }
        if site.reach == Reach::Exact {
            let is_unmarked_word = site.host.is_bare_word() && self.typed.eq_ignore_ascii_case(name);
            let advice = format!("It does not match sites such as {name}.com; write the whole name for those");
            return (is_unmarked_word && name != "localhost").then_some(advice);
        }
        if site.host.is_bare_word() {
            return Some(format!("It is about host names, and not about files that end in .{name}"));
        }
        // Blocking a hosting service's every customer is common. Allowing them all rarely is.
        let is_risky = self.action == Action::Allow || registry == Some(Registry::Icann);
        is_risky.then(|| format!("Anyone can register a name under {name}, so that is many unrelated sites"))
    }
}

const MUCH_OF_THE_INTERNET: &str = "That is much of the internet";

fn describe_site(site: &Site) -> String {
    let host = &site.host;
    let hosts = match site.reach {
        _ if host.address().is_some() => format!("the address {}", host.unbracketed()),
        Reach::Exact => format!("only the host {host}"),
        Reach::Subtree if host.is_bare_word() => format!("every host under the top-level domain .{host}"),
        Reach::Subtree => format!("{host} and all its subdomains"),
        Reach::Below => format!("the subdomains of {host}"),
    };
    let port = site.port.map_or(String::new(), |port| format!(", on port {port}"));
    match &site.path {
        Some(path) if path.contains('?') => format!("{path}, with or without more parameters, on {hosts}{port}"),
        Some(path) => format!("{path} and all below it, on {hosts}{port}"),
        None => format!("{hosts}{port}"),
    }
}
