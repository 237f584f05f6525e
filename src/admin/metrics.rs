use std::sync::atomic::Ordering::Relaxed;

use crate::live::Live;
use crate::observe::metrics::Exposition;

pub(super) fn render(live: &Live) -> String {
    let (mut out, policy) = (Exposition::default(), &live.snapshot().policy);
    out.family("build_info", "The running version.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    out.family("ready", "Whether every list is in force, and no shutdown has begun.")
        .sample(&[], u8::from(live.why_not_ready().is_none()));
    out.family("pauses", "Pauses of blocking that are running.").sample(&[], live.pauses.current().len());
    out.traffic(&live.observer);

    out.family("reloads_total", "Times that new rules or settings came into force.")
        .sample(&[], live.reloads.load(Relaxed));
    out.family("reload_failures_total", "Reloads that were refused.").sample(&[], live.reload_failures.load(Relaxed));
    out.family("reload_failing", "Whether a change on disk stands refused.")
        .sample(&[], u8::from(live.reload_error.lock().is_some()));
    out.family("download_failures_total", "Subscription downloads that failed.")
        .sample(&[], live.download_failures.load(Relaxed));
    let index = &policy.compiled.index;
    out.family("filter_bytes", "Memory that the filters take.").sample(&[], index.filter_bytes());
    out.family("index_bytes", "The index's size on disk.").sample(&[], index.size_on_disk());

    let lists = policy.compiled.summaries(&policy.config);
    let mut by_list = |name, help, value: fn(&crate::lists::Summary) -> Option<u64>| {
        out.family(name, help);
        lists.iter().for_each(|list| _ = value(list).map(|value| out.sample(&[("list", &list.name)], value)));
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
