use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use crate::lists::Summary;
use crate::live::{Live, Subject};
use crate::observe::metrics::Exposition;

pub(super) fn render(live: &Live) -> String {
    let (mut out, policy) = (Exposition::default(), &live.snapshot().policy);
    let status = live.status();
    out.family("build_info", "The running version.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    out.family("ready", "Whether every enforced list is in force, and no shutdown has begun.")
        .sample(&[], u8::from(live.why_not_ready().is_none()));
    out.family("pauses", "Pauses of blocking that are running.").sample(&[], live.pauses.current().len());
    out.traffic(&live.observer);

    out.family("reloads_total", "Times that new rules or settings came into force.")
        .sample(&[], live.reloads.load(Relaxed));
    out.family("reload_failures_total", "Reloads that were refused.").sample(&[], live.reload_failures.load(Relaxed));
    out.family("reload_failing", "Whether a change on disk stands refused.")
        .sample(&[], u8::from(status.refusal().is_some()));
    out.family("held_back", "A change that is not in force, or a list that is not fresh, by its cause.");
    let mut seen = HashSet::new();
    for hold in &status.holds {
        let (what, list) = match &hold.subject {
            Subject::Config => ("config", ""),
            Subject::Users => ("users", ""),
            Subject::Index => ("index", ""),
            Subject::List(name) => ("list", name.as_str()),
        };
        let cause = label(hold.cause);
        if seen.insert((what, list, cause.clone())) {
            out.sample(&[("what", what), ("list", list), ("cause", &cause)], 1);
        }
    }
    out.family("download_failures_total", "Subscription downloads that failed.")
        .sample(&[], live.download_failures.load(Relaxed));
    let index = &policy.compiled.index;
    out.family("filter_bytes", "Memory that the filters take.").sample(&[], index.filter_bytes());
    out.family("index_bytes", "The index's size on disk.").sample(&[], index.size_on_disk());

    let mut lists = status.rows();
    // A waiting config may give the name of a list in force to another.
    let mut names = HashSet::new();
    lists.retain(|row| names.insert(row.summary.name.clone()));
    out.family("list_state", "Where each list stands.");
    for row in &lists {
        out.sample(&[("list", &row.summary.name), ("state", &label(row.state))], 1);
    }
    let mut by_list = |name, help, value: fn(&Summary) -> Option<u64>| {
        out.family(name, help);
        for list in lists.iter().map(|row| &row.summary) {
            if let Some(value) = value(list) {
                out.sample(&[("list", &list.name)], value);
            }
        }
    };
    by_list("list_rules", "Rules in force.", |list| Some(list.rules));
    by_list("list_skipped_lines", "Lines that gave no rule.", |list| Some(list.skipped_lines));
    by_list("list_age_seconds", "Time since a file changed, or since a source confirmed its download.", |list| {
        list.age_seconds
    });
    by_list("list_download_failing", "Whether a subscription's last download failed.", |list| {
        list.is_subscription.then_some(list.last_error.is_some().into())
    });
    out.text
}

/// A state or a cause, spelled as in the API.
fn label(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}
