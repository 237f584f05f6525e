//! The state of a running proxy, as the dashboard shows it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::canonical::Host;
use crate::live::{Hold, ListRow, Live};
use crate::observe::Outcome;
use crate::policy::{Pause, PauseScope};

const TOP: usize = 10;

/// What `bloomgate lists` asks a running proxy.
#[derive(Serialize, Deserialize)]
pub struct ProxyStatus {
    /// The file that it reads, if any.
    pub config: Option<String>,
    pub held_back: Vec<Hold>,
    pub lists: Vec<ListRow>,
}

pub(super) fn overview(live: &Live, host: &Host) -> Value {
    let (snapshot, tally) = (live.snapshot(), live.observer.tally());
    let (settings, compiled) = (snapshot.settings(), &snapshot.policy.compiled);
    let status = live.status();
    let (hosts, clients) = live.observer.most_blocked();
    let verdicts = tally.verdicts();
    let mut lists: Vec<_> = verdicts
        .hits
        .iter()
        .map(|(list, hits)| (list, hits[Outcome::Block as usize]))
        .filter(|(_, blocks)| *blocks > 0)
        .collect();
    lists.sort_by_key(|(_, blocks)| std::cmp::Reverse(*blocks));
    lists.truncate(TOP);
    let timeline: Vec<_> =
        tally.minutes.iter().map(|(minute, counts)| [minute * 60, counts.requests, counts.blocks]).collect();
    let seconds = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let absent_probes = tally.negatives + tally.false_positives;
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": seconds(SystemTime::now()),
        "started": seconds(live.observer.started),
        "proxy": live.addresses.proxy_for(host),
        "not_ready": live.why_not_ready(),
        "reload_error": status.refusal().map(Hold::to_string),
        "held_back": status.holds.iter().filter(|hold| !hold.cause.is_routine()).map(Hold::to_string).collect::<Vec<_>>(),
        "groups": settings.groups.iter().map(|group| json!({ "name": group.name, "is_closed": group.is_closed() })).collect::<Vec<_>>(),
        "enforce": settings.enforce,
        "inspects": snapshot.resources.inspector.is_some(),
        "keeps_history": settings.admin.history > 0,
        "pauses": pauses(live),
        "requests": verdicts.requests.iter().sum::<u64>(),
        "blocks": verdicts.requests[Outcome::Block as usize],
        "rules": compiled.rules(),
        "path_rules": compiled.path_rules(),
        "timeline": timeline,
        "top": { "hosts": hosts.top(TOP), "lists": lists, "clients": clients.top(TOP) },
        "filter": {
            "kind": settings.filter.kind,
            "bytes": compiled.index.filter_bytes(),
            "configured_rate": settings.filter.false_positive_rate,
            "measured_rate": (absent_probes > 0).then(|| tally.false_positives as f64 / absent_probes as f64),
            "negatives": tally.negatives,
            "maybes": tally.maybes,
            "false_positives": tally.false_positives,
        },
    })
}

pub(super) fn pauses(live: &Live) -> Value {
    let describe = |pause: Pause| {
        let (client, group) = match &pause.scope {
            PauseScope::Everyone => (None, None),
            PauseScope::Client(client) => (Some(client), None),
            PauseScope::Group(group) => (None, Some(group)),
        };
        json!({ "client": client, "group": group, "seconds_left": pause.time_left().as_secs_f64().round() as u64 })
    };
    live.pauses.current().into_iter().map(describe).collect()
}

pub(super) fn lists(live: &Live) -> Value {
    let verdicts = live.observer.tally().verdicts();
    let with_hits = |row: ListRow| {
        let hits = verdicts.hits.get(&row.summary.name).filter(|_| !row.is_waiting);
        let mut row = json!(row);
        row["hits"] = hits.map_or(0, |counts| counts.iter().sum()).into();
        row
    };
    live.status().rows().into_iter().map(with_hits).collect()
}

pub(super) fn status(live: &Live) -> Value {
    // Whatever this fails on is in the status.
    if live.status().has_started {
        let _ = live.poll();
    }
    let status = live.status();
    json!(ProxyStatus {
        config: live.snapshot().policy.config.origin.absolute(),
        held_back: status.holds.clone(),
        lists: status.rows()
    })
}
