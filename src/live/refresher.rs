//! Downloads each subscription when it is due.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use url::Url;

use super::Live;
use crate::config::{Config, List, Subscription};
use crate::lists::{Copy, Refreshed, download, subscriptions};

const MOST_AT_ONCE: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// With no copy nothing is served, so tries stay frequent.
const LONGEST_RETRY_WITHOUT_COPY: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Refresher(HashMap<Url, Plan>);

/// Times are by the wall clock, which keeps running while a laptop sleeps.
struct Plan {
    last_try: Option<SystemTime>,
    failures: u32,
    is_in_doubt: bool,
    /// Spreads a fleet's requests over time.
    jitter: f64,
    running: Option<JoinHandle<bool>>,
}

impl Refresher {
    pub fn start_due_downloads(&mut self, live: &'static Live, config: &Config) {
        let mut running =
            self.0.values().filter(|plan| plan.running.as_ref().is_some_and(|thread| !thread.is_finished())).count();
        let mut plans = std::mem::take(&mut self.0);
        for (list, subscription) in subscriptions(config) {
            let copy = Copy::of(config, subscription);
            let mut plan =
                plans.remove(&subscription.url).unwrap_or_else(|| Plan::after(&copy, 0, copy.status().confirmed()));
            if let Some(thread) = plan.running.take_if(|thread| thread.is_finished()) {
                let failures = if thread.join().unwrap_or(false) { 0 } else { plan.failures + 1 };
                plan = Plan::after(&copy, failures, Some(SystemTime::now()));
            }
            if plan.running.is_none() && running < MOST_AT_ONCE && plan.is_due(subscription, copy.exists()) {
                let (config, name, subscription) = (config.clone(), list.name.clone(), subscription.clone());
                let work = move || live.download(&config, &name, &subscription).is_ok();
                plan.running = std::thread::Builder::new().name("download".into()).spawn(work).ok();
                running += 1;
            }
            self.0.insert(subscription.url.clone(), plan);
        }
    }
}

impl Plan {
    fn after(copy: &Copy, failures: u32, last_try: Option<SystemTime>) -> Self {
        Self {
            last_try,
            failures,
            is_in_doubt: copy.status().is_in_doubt(),
            jitter: 1.0 - fastrand::f64() / 10.0,
            running: None,
        }
    }

    fn is_due(&self, subscription: &Subscription, has_copy: bool) -> bool {
        let backed_off = FIRST_RETRY * (1 << self.failures.saturating_sub(1).min(20));
        let wait = match (self.failures, has_copy) {
            (0, false) => Duration::ZERO,
            (_, false) => backed_off.min(LONGEST_RETRY_WITHOUT_COPY),
            (0, true) => subscription.refresh,
            // Asking again at once would only meet the same fault, and take it for confirmation.
            _ if self.is_in_doubt => LONGEST_RETRY,
            _ => (backed_off * 10).min(LONGEST_RETRY),
        };
        let wait = wait.min(subscription.refresh).mul_f64(self.jitter);
        self.last_try.and_then(|time| time.elapsed().ok()).is_none_or(|elapsed| elapsed >= wait)
    }
}

impl Live {
    /// Downloads one list now, or all of them. This blocks.
    pub fn refresh(&self, name: Option<&str>) -> Result<()> {
        let config = self.snapshot().policy.config.clone();
        let named = config.lists.iter().find(|list| Some(&*list.name) == name).and_then(List::subscription);
        let mut chosen = subscriptions(&config);
        chosen.retain(|(_, subscription)| name.is_none() || named.is_some_and(|named| named.url == subscription.url));
        ensure!(name.is_none() || !chosen.is_empty(), "there is no subscription of that name");
        let outcomes: Vec<_> =
            chosen.iter().map(|(list, subscription)| self.download(&config, &list.name, subscription)).collect();
        outcomes.into_iter().collect()
    }

    fn download(&self, config: &Config, name: &str, subscription: &Subscription) -> Result<()> {
        ensure!(
            self.downloading.lock().insert(subscription.url.clone()),
            "list \"{name}\" is already being downloaded"
        );
        let outcome = download(config, subscription, &|_, _| {});
        self.downloading.lock().remove(&subscription.url);
        match &outcome {
            Ok(Refreshed::Unchanged) => {}
            Ok(Refreshed::Updated { rules }) => {
                tracing::info!("downloaded list \"{name}\": {rules} rules");
                drop(self.catch_up());
            }
            Err(error) => {
                self.download_failures.fetch_add(1, Relaxed);
                tracing::warn!("cannot refresh list \"{name}\" ({subscription}): {error:#}");
            }
        }
        outcome.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_and_jitter_brings_a_refresh_forward() {
        let url = "http://lists.test/".parse().unwrap();
        let daily = Subscription { url, headers: Default::default(), refresh: Duration::from_secs(86_400) };
        for (failures, has_copy, is_in_doubt, jitter, wait) in [
            (0, true, false, 1.0, 86_400),
            (0, true, false, 0.9, 77_760),
            (1, true, false, 1.0, 10),
            (3, true, false, 1.0, 40),
            (99, true, false, 1.0, 3600),
            (1, true, true, 1.0, 3600),
            (99, false, false, 1.0, 30),
        ] {
            let is_due_after = |seconds| {
                let last_try = Some(SystemTime::now() - Duration::from_secs(seconds));
                Plan { last_try, failures, is_in_doubt, jitter, running: None }.is_due(&daily, has_copy)
            };
            assert!(!is_due_after(wait - 5) && is_due_after(wait + 1), "{failures} failures, {wait} s");
        }
    }
}
