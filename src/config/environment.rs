//! `BLOOMGATE_LOG_ACCESS=all` sets `access` in `[log]`, and likewise for every key outside a list or group.

use anyhow::{Result, anyhow, bail};
use toml::{Table, Value};

use super::Settings;

const PREFIX: &str = "BLOOMGATE_";

pub fn variable(name: &str) -> Option<String> {
    std::env::var(format!("{PREFIX}{name}")).ok().filter(|value| !value.trim().is_empty())
}

/// Lists are separated by commas or line breaks.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

pub fn apply(settings: &mut Settings) -> Result<()> {
    let mut known = ["CONFIG", "LISTS", "ALLOW_LISTS", "PORTABLE"].map(String::from).to_vec();
    macro_rules! overridable {
        ($($($key:ident).+),* $(,)?) => {$(
            let key = [$(stringify!($key)),+];
            known.push(name_of(&key));
            if let Some(read) = read(&key)? {
                settings.$($key).+ = read.$($key).+;
            }
        )*};
    }
    overridable! {
        listen, state_dir, baked_dir, default, enforce, workers, block_page,
        guard.clients, guard.private_destinations, guard.except, guard.allow_ports, guard.ports,
        filter.kind, filter.false_positive_rate,
        log.access, log.file, log.queries,
        admin.listen, admin.hosts, admin.history,
        auth.required, auth.users_file,
        inspect.mode, inspect.hosts, inspect.never, inspect.ca_cert, inspect.ca_key, inspect.extra_roots,
        upstream.proxy, upstream.bypass,
        limits.connections, limits.connections_per_client, limits.head_bytes,
        timeouts.resolve, timeouts.connect, timeouts.head, timeouts.stall, timeouts.tunnel_idle,
        shutdown.delay, shutdown.drain,
    }
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if let Some(meant) = likely_meant(&name, &known) {
            bail!("the variable {name} is not a setting; did you mean {PREFIX}{meant}?");
        }
    }
    Ok(())
}

fn name_of(key: &[&str]) -> String {
    key.join("_").to_uppercase()
}

/// The real variable that `name` is a slip away from. Ignoring it could leave everything allowed.
fn likely_meant<'k>(name: &str, known: &'k [String]) -> Option<&'k String> {
    let upper_case = name.to_uppercase();
    let rest = upper_case.strip_prefix(PREFIX)?;
    if is_injected(rest) || (name == upper_case && known.iter().any(|known| known == rest)) {
        return None;
    }
    let distance = |known: &&String| strsim::damerau_levenshtein(known, rest);
    let lacks_section =
        |known: &&String| rest.contains('_') && known.split_once('_').is_some_and(|(_, key)| key == rest);
    known.iter().min_by_key(distance).filter(|known| distance(known) <= 2).or_else(|| known.iter().find(lacks_section))
}

/// What Kubernetes and Docker's links set for a service or a container whose name starts with `bloomgate`.
fn is_injected(rest: &str) -> bool {
    let words: Vec<_> = rest.split('_').collect();
    let has_numbered_port = words.windows(2).any(|pair| pair[0] == "PORT" && pair[1].parse::<u16>().is_ok());
    let is_service_address = words.last() == Some(&"PORT") && !matches!(rest, "GUARD_ALLOW_PORT" | "GUARD_PORT");
    has_numbered_port || is_service_address || words.contains(&"SERVICE") || words.contains(&"ENV")
}

/// Settings in which only this key is set, checked exactly as the file is. A variable has no
/// quotes or brackets to show its type, so each reading is tried in turn.
fn read(key: &[&str]) -> Result<Option<Settings>> {
    let name = name_of(key);
    let Some(text) = variable(&name) else { return Ok(None) };
    let typed = |text: &str| text.parse().unwrap_or_else(|_| Value::from(text));
    let with = |value: Value| {
        let nested =
            key.iter().rev().fold(value, |inner, key| Value::Table(Table::from_iter([(key.to_string(), inner)])));
        // By way of text, so that the program holds the settings' reader only once.
        toml::from_str::<Settings>(&nested.as_table().map(Table::to_string).unwrap_or_default())
    };
    let others = [Value::Array(items(&text).map(typed).collect()), Value::from(text.trim())];
    let as_typed = with(typed(text.trim())).map_err(|error| anyhow!("BLOOMGATE_{name}: {}", error.message()));
    match others.into_iter().find_map(|value| with(value).ok()) {
        Some(settings) if as_typed.is_err() || text.contains([',', '\n']) => Ok(Some(settings)),
        _ => as_typed.map(Some),
    }
}
