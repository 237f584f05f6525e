//! Turns the machine's state into the snapshot that serves, the status that is shown, and lines in the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::machine::{Cause, Hold, Now, Subject};
use super::setup::Version;
use super::status::{ListStatus, Status};
use super::updater::ListMachine;
use super::{Live, Snapshot};
use crate::config::{Action, Config, Settings};
use crate::lists::{Compiled, has_collapsed};
use crate::observe::{count, printable};
use crate::policy::Policy;

pub(super) struct Publisher {
    live: &'static Live,
    /// The config that the process started with, whose listeners and workers it keeps.
    first: Arc<Config>,
    /// Why the index could not be merged or stored.
    index_error: Option<String>,
}

impl Publisher {
    pub fn start(live: &'static Live, machine: &ListMachine) -> Self {
        let first = machine.in_force().config.config.clone();
        let publisher = Self { live, first, index_error: None };
        publisher.store_snapshot(machine);
        publisher.publish_status(machine, Now::read());
        publisher.clear_out();
        publisher
    }

    pub fn publish(&self, machine: &ListMachine) {
        let old = self.live.current.load_full();
        let config = &machine.in_force().config.config;
        let is_new_config = !Arc::ptr_eq(config, &old.policy.config);
        if is_new_config && let Err(error) = self.live.observer.configure(&config.settings) {
            tracing::error!("{error:#}");
        }
        self.store_snapshot(machine);
        self.live.changes.send_replace(());
        self.live.reloads.fetch_add(1, Relaxed);
        announce(&old, &self.live.snapshot());
    }

    fn store_snapshot(&self, machine: &ListMachine) {
        let setup = machine.in_force();
        let config = setup.config.config.clone();
        let mut versions = setup.sources.iter().map(|spec| machine.version(spec.key));
        let lists = versions.by_ref().take(config.lists.len()).map(|version| version?.list().cloned()).collect();
        let users = match versions.next().flatten() {
            Some(Version::Users(users)) => users.clone(),
            _ => self.live.snapshot().users.clone(),
        };
        let compiled = Compiled::new(&config, lists);
        let policy = Policy::new(config, compiled, self.live.addresses.all(), self.live.pauses.clone());
        self.live.current.store(Arc::new(Snapshot { policy, users, resources: setup.config.resources.clone() }));
    }

    pub fn publish_status(&self, machine: &ListMachine, now: Now) {
        let mut lists = Vec::new();
        for (setup, is_waiting) in machine.setups().zip([false, true]) {
            let config = &setup.config.config;
            for (position, spec) in setup.sources.iter().take(config.lists.len()).enumerate() {
                if is_waiting && machine.in_force().has(spec.key) {
                    continue;
                }
                let (state, held_back) = machine.state(now, spec.key);
                let version = machine.version(spec.key).and_then(Version::list).cloned();
                let download_error = machine.download_error(spec.key).cloned();
                lists.push(ListStatus {
                    config: config.clone(),
                    position,
                    version,
                    state,
                    held_back,
                    download_error,
                    is_waiting,
                });
            }
        }
        let mut holds = machine.holds(now);
        holds.extend(self.restart_hold());
        holds.extend(self.index_error.clone().map(|detail| Hold {
            subject: Subject::Index,
            cause: Cause::NotStored,
            detail,
        }));
        let old = self.live.status.swap(Arc::new(Status { has_started: true, holds: holds.clone(), lists }));
        // A download logs each of its own failures.
        let is_news = |hold: &&Hold| {
            !hold.cause.is_routine()
                && !matches!(hold.cause, Cause::NoCopy | Cause::DownloadFailed | Cause::DownloadShrank)
                && !old.holds.contains(hold)
        };
        for hold in holds.iter().filter(is_news) {
            self.live.reload_failures.fetch_add(u64::from(hold.cause.is_refusal()), Relaxed);
            match hold.cause {
                Cause::Waiting => tracing::info!("{}", printable(&hold.to_string())),
                _ => tracing::warn!("{}", printable(&hold.to_string())),
            }
        }
    }

    /// Adds what the machine does not know of, and logs the outcome.
    pub fn conclude_reload(&self, failures: &mut Vec<Hold>) {
        failures.extend(self.restart_hold());
        if failures.is_empty() {
            tracing::info!("reloaded; {} in force", count(self.live.snapshot().policy.compiled.rules(), "rule"));
        } else {
            tracing::error!(
                "the reload left something out of force: {}",
                printable(&super::NotInForce(failures.clone()).to_string())
            );
        }
    }

    /// Rotation must work even while the config is broken.
    pub fn reopen_log(&self) {
        if let Err(error) = self.live.observer.configure(self.live.snapshot().settings()) {
            tracing::error!("{error:#}");
        }
    }

    /// Lists have moved to other segments. No verdict changes, so open tunnels are left alone.
    pub fn note_tidying(&mut self, machine: &ListMachine, error: Option<String>) {
        if !machine.has_news() {
            self.store_snapshot(machine);
        }
        self.index_error = error;
    }

    pub fn note_tidy(&mut self) {
        self.index_error = None;
    }

    /// Removes the files, and gives back the memory, that older snapshots had.
    pub fn clear_out(&self) {
        let snapshot = self.live.current.load_full();
        snapshot.policy.compiled.keep(&snapshot.policy.config);
        crate::os::memory::release_freed();
    }

    fn restart_hold(&self) -> Option<Hold> {
        let snapshot = self.live.snapshot();
        let (first, now): (&Settings, _) = (&self.first.settings, snapshot.settings());
        let has_same_listeners = first.listeners.len() == now.listeners.len()
            && first.listeners.iter().all(|old| now.listeners.iter().any(|new| new.is_same_socket(old)));
        let changes = [
            ("the address or kind of a listener", !has_same_listeners),
            ("`listen`", first.listen != now.listen),
            ("`admin.listen`", first.admin.listen != now.admin.listen),
            ("`workers`", first.workers != now.workers),
        ];
        let changed: Vec<_> =
            changes.into_iter().filter(|(_, has_changed)| *has_changed).map(|(name, _)| name).collect();
        let detail = format!("a change to {} needs a restart; the rest is in force", changed.join(" and "));
        (!changed.is_empty()).then_some(Hold { subject: Subject::Config, cause: Cause::NeedsRestart, detail })
    }
}

/// Logs what differs between two snapshots.
fn announce(old: &Snapshot, new: &Snapshot) {
    let (before, after) = (&old.policy, &new.policy);
    if before.config.digest != after.config.digest {
        tracing::info!("the new config is in force");
        for note in after.config.notes() {
            tracing::info!("{}", printable(&note));
        }
        let widened = after.config.grants_widened_since(&before.config);
        for warning in [after.config.warnings(), widened, after.compiled.orphaned_own_rules(&after.config)].concat() {
            tracing::warn!("{}", printable(&warning));
        }
    }
    for (list, loaded) in after.config.lists.iter().zip(&after.compiled.lists) {
        let position = before.config.lists.iter().position(|other| other.name == list.name);
        let previous = position.and_then(|at| before.compiled.lists[at].as_ref());
        if let Some(loaded) = loaded.as_ref().filter(|loaded| !previous.is_some_and(|old| old.has_same_rules(loaded))) {
            tracing::info!("list \"{}\" is in force, with {}", list.name, count(loaded.rules, "rule"));
            if let Some(old) = previous
                .filter(|old| list.action != Action::Allow && old.rules > 1 && has_collapsed(old.rules, loaded.rules))
            {
                tracing::warn!("list \"{}\" has shrunk from {} rules to {}", list.name, old.rules, loaded.rules);
            }
        }
    }
    if !new.users.is_same_as(&old.users) {
        tracing::info!("the users file is in force, with {}", count(new.users.len() as u64, "user"));
    }
}
