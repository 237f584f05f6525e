//! The slow work that the machine asks for. Each job has a thread, and reports to the updater.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Live;
use super::machine::{FeedKey, FeedRecord, JobId, Reading, SourceKey};
use super::setup::{Version, feed_key, feed_record, list_files};
use super::updater::Event;
use crate::config::Config;
use crate::lists::{self, Compiled, LoadedList, Refreshed, Shrinkage, Stamp, Wanted, subscriptions};
use crate::policy::Users;

/// One source of a reading job.
pub(super) struct Task {
    pub key: SourceKey,
    pub config: Arc<Config>,
    /// Its place among the config's lists. The users come after the last.
    pub position: usize,
    pub previous: Option<Version>,
    pub is_being_written: bool,
}

/// A job that gets no thread is done here and now, so that the machine always hears of it again.
pub(super) fn spawn(live: &'static Live, name: &str, job: impl Fn() -> Event + Send + Sync + 'static) {
    let job = Arc::new(move || live.send(job()));
    let shared = job.clone();
    if std::thread::Builder::new().name(name.into()).spawn(move || shared()).is_err() {
        job();
    }
}

/// `tasks` are in the order of their configs, which is the order that a start would index them in.
pub(super) fn read(job: JobId, tasks: &[Task]) -> Event {
    let mut readings = Vec::new();
    for tasks in tasks.chunk_by(|a, b| Arc::ptr_eq(&a.config, &b.config)) {
        let (lists, users): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| task.position < task.config.lists.len());
        readings.extend(users.iter().map(|task| (task.key, read_users(task))));
        readings.extend(lists.iter().map(|task| task.key).zip(read_lists(&tasks[0].config, &lists)));
    }
    Event::Read(job, readings)
}

fn read_users(task: &Task) -> Reading<Version> {
    let path = task.config.settings.users_file();
    let stamp = Some(Stamp::of_paths(std::slice::from_ref(&path)));
    let users = match &task.previous {
        Some(Version::Users(previous)) => previous.reloaded(&path),
        _ => Users::none().and_then(|none| none.reloaded(&path)),
    };
    let version = |users: Users| (Version::Users(Arc::new(users)), 0);
    Reading { stamp, outcome: users.map(version).map_err(|error| format!("{error:#}")) }
}

fn read_lists(config: &Config, tasks: &[&Task]) -> Vec<Reading<Version>> {
    let wanted: Vec<_> = (tasks.iter())
        .map(|task| Wanted {
            list: &config.lists[task.position],
            previous: task.previous.as_ref().and_then(Version::list),
            is_being_written: task.is_being_written,
        })
        .collect();
    let stamps: Vec<_> =
        wanted.iter().map(|wanted| list_files(config, wanted.list).map(|files| files.stamp())).collect();
    let reading = |((outcome, stamp), wanted): ((anyhow::Result<LoadedList>, _), &Wanted)| match outcome {
        Ok(loaded) => Reading { stamp: Some(loaded.stamp), outcome: Ok((Version::List(loaded.clone()), loaded.rules)) },
        Err(error) => Reading { stamp, outcome: Err(lists::describe_error(wanted.list, &error)) },
    };
    lists::load(config, &wanted, &|_| {}).into_iter().zip(stamps).zip(&wanted).map(reading).collect()
}

pub(super) fn download(live: &Live, config: &Config, feed: FeedKey, shrinkage: Shrinkage) -> Event {
    let found = subscriptions(config).into_iter().find(|(_, subscription)| feed_key(config, subscription) == feed);
    let Some((list, subscription)) = found else { return Event::Downloaded(feed, FeedRecord::default()) };
    let (outcome, status) = lists::download(config, subscription, shrinkage, &|_, _| {});
    let name = &list.name;
    match &outcome {
        Ok(Refreshed::Unchanged) => {}
        Ok(Refreshed::Updated { rules, shrank_from: None }) => {
            tracing::info!("downloaded list \"{name}\": {rules} rules")
        }
        Ok(Refreshed::Updated { rules, shrank_from: Some(before) }) => {
            tracing::warn!(
                "downloaded list \"{name}\", and took it as confirmed that it shrank from {before} rules to {rules}"
            );
        }
        Err(error) => {
            live.download_failures.fetch_add(1, Relaxed);
            tracing::warn!("cannot refresh list \"{name}\" ({subscription}): {error:#}");
        }
    }
    Event::Downloaded(
        feed,
        FeedRecord { error: outcome.err().map(|error| format!("{error:#}")), ..feed_record(&status) },
    )
}

/// `keys` are those of the config's lists.
pub(super) fn tidy(config: &Config, compiled: &Compiled, keys: &[SourceKey]) -> Event {
    let started = Instant::now();
    let (moved, error) = lists::tidy(config, compiled);
    Event::Tidied(
        moved.into_iter().map(|(at, list)| (keys[at], list)).collect(),
        error.map(|error| format!("{error:#}")),
        started.elapsed(),
    )
}
