//! Prometheus's text format. Labels come from the config and from fixed sets, never from traffic.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::tally::LATENCY_BOUNDS;
use super::{Observer, Outcome, Recorder};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Exposition {
    pub text: String,
    family: &'static str,
}

impl Exposition {
    /// Starts a metric. A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.typed_family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
    }

    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        self.suffixed_sample("", labels, value)
    }

    /// The clients in no group have no such label.
    fn sample_of(&mut self, group: Option<&str>, labels: &[(&str, &str)], value: u64) {
        let group = group.map(|name| ("group", name));
        self.sample(&[group.as_slice(), labels].concat(), value);
    }

    fn typed_family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        let _ = writeln!(self.text, "# HELP bloomgate_{name} {help}\n# TYPE bloomgate_{name} {kind}");
        self.family = name;
        self
    }

    fn suffixed_sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<_> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "bloomgate_{}{suffix}{labels} {value}", self.family);
        self
    }

    pub fn traffic(&mut self, observer: &Observer) {
        let tally = observer.tally();
        self.family("requests_total", "Requests and tunnels, by group and verdict.");
        for (group, verdicts) in tally.by_group() {
            for outcome in Outcome::ALL {
                self.sample_of(group, &[("verdict", outcome.as_str())], verdicts.requests[outcome as usize]);
            }
        }
        self.family("list_hits_total", "Requests that each list decided, by group and verdict.");
        for (group, verdicts) in tally.by_group() {
            for (list, hits) in &verdicts.hits {
                for outcome in [Outcome::Allow, Outcome::Block, Outcome::WouldBlock] {
                    self.sample_of(group, &[("list", list), ("verdict", outcome.as_str())], hits[outcome as usize]);
                }
            }
        }
        self.family("errors_total", "Requests that the proxy could not carry out, by the status that it gave.");
        for (status, count) in &tally.errors {
            self.sample(&[("status", &status.to_string())], count);
        }
        self.family("filter_negatives_total", "Probes that the filter cleared.").sample(&[], tally.negatives);
        self.family("filter_maybes_total", "Probes that cost a read of the index.").sample(&[], tally.maybes);
        self.family("filter_false_positives_total", "Maybes that the index did not confirm.")
            .sample(&[], tally.false_positives);
        self.family("requests_without_index_read_total", "Requests judged from memory alone.")
            .sample(&[], tally.cleared_by_filter);

        self.typed_family("response_seconds", "histogram", "Time from a request's head to its answer's head.");
        let bounds = LATENCY_BOUNDS.iter().map(|&micros| (micros as f64 / 1e6).to_string()).chain(["+Inf".into()]);
        let mut so_far = 0;
        for (bound, count) in bounds.zip(tally.latencies) {
            so_far += count;
            self.suffixed_sample("_bucket", &[("le", &bound)], so_far);
        }
        self.suffixed_sample("_sum", &[], tally.latency_sum.as_secs_f64()).suffixed_sample("_count", &[], so_far);

        let sum = |of: fn(&Recorder) -> u64| observer.recorders.iter().map(of).sum::<u64>();
        self.family("connections", "Open client connections, tunnels included.")
            .sample(&[], sum(|own| own.connections.load(Relaxed) as u64));
        self.family("tunnels", "Open tunnels and WebSockets.").sample(&[], sum(|own| own.tunnels.load(Relaxed) as u64));
        self.family("connections_refused_total", "Connections turned away at a limit.")
            .sample(&[], sum(|own| own.refused_connections.load(Relaxed)));
        self.family("bytes_total", "Bytes exchanged with clients.")
            .sample(&[("direction", "from_client")], sum(|own| own.bytes_from_clients.load(Relaxed)))
            .sample(&[("direction", "to_client")], sum(|own| own.bytes_to_clients.load(Relaxed)));
        self.family("log_lines_dropped_total", "Access log lines lost to a slow or failing reader.")
            .sample(&[], observer.access_log.dropped());
    }
}
