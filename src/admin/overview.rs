//! The state of a running proxy, as the dashboard shows it.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::canonical::Host;
use crate::live::Live;
use crate::observe::Outcome;

const TOP: usize = 10;

pub(super) fn overview(live: &Live, host: &Host) -> Value {
    let (snapshot, tally) = (live.snapshot(), live.observer.tally());
    let (settings, compiled) = (snapshot.settings(), &snapshot.policy.compiled);
    let (hosts, clients) = live.observer.most_blocked();
    let mut lists: Vec<_> = tally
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
        "reload_error": *live.reload_error.lock(),
        "enforce": settings.enforce,
        "inspects": snapshot.equipment.inspector.is_some(),
        "keeps_history": settings.admin.history > 0,
        "pauses": pauses(live),
        "requests": tally.requests.iter().sum::<u64>(),
        "blocks": tally.requests[Outcome::Block as usize],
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
    let seconds_left =
        |until: SystemTime| until.duration_since(SystemTime::now()).unwrap_or_default().as_secs_f64().round() as u64;
    live.pauses
        .current()
        .iter()
        .map(|pause| json!({ "client": pause.client, "seconds_left": seconds_left(pause.until) }))
        .collect()
}

pub(super) fn lists(live: &Live) -> Value {
    let (policy, tally) = (&live.snapshot().policy, live.observer.tally());
    let with_hits = |summary: crate::lists::Summary| {
        let mut row = json!(summary);
        row["hits"] = tally.hits.get(&summary.name).map_or(0, |counts| counts.iter().sum()).into();
        row
    };
    policy.compiled.summaries(&policy.config).into_iter().map(with_hits).collect()
}
