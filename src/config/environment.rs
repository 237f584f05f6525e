//! `BLOOMGATE_LOG_ACCESS=all` sets `access` in `[log]`, and likewise for every key outside a list or group.

use anyhow::{Result, anyhow};
use toml::{Table, Value};

use super::Settings;

pub fn variable(name: &str) -> Option<String> {
    std::env::var(format!("BLOOMGATE_{name}")).ok().filter(|value| !value.trim().is_empty())
}

/// Lists are separated by commas or line breaks.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

pub fn apply(settings: &mut Settings) -> Result<()> {
    macro_rules! overridable {
        ($($($key:ident).+),* $(,)?) => {$(
            if let Some(read) = read(&[$(stringify!($key)),+])? {
                settings.$($key).+ = read.$($key).+;
            }
        )*};
    }
    overridable! {
        listen, state_dir, default, enforce, workers, block_page,
        guard.clients, guard.private_destinations, guard.except, guard.allow_ports,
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
    Ok(())
}

/// Settings in which only this key is set, checked exactly as the file is. A variable has no
/// quotes or brackets to show its type, so each reading is tried in turn.
fn read(key: &[&str]) -> Result<Option<Settings>> {
    let name = key.join("_").to_uppercase();
    let Some(text) = variable(&name) else { return Ok(None) };
    let typed = |text: &str| text.parse().unwrap_or_else(|_| Value::from(text));
    let with = |value: Value| {
        let nested =
            key.iter().rev().fold(value, |inner, key| Value::Table(Table::from_iter([(key.to_string(), inner)])));
        nested.try_into::<Settings>()
    };
    let others = [Value::Array(items(&text).map(typed).collect()), Value::from(text.trim())];
    let as_typed = with(typed(text.trim())).map_err(|error| anyhow!("BLOOMGATE_{name}: {}", error.message()));
    match others.into_iter().find_map(|value| with(value).ok()) {
        Some(settings) if as_typed.is_err() || text.contains([',', '\n']) => Ok(Some(settings)),
        _ => as_typed.map(Some),
    }
}
