//! The machine's state, for people.

use super::source::Source;
use super::{Cause, Hold, Machine, Now, SourceKey, SourceKind, State, Subject};

impl<C, V> Machine<C, V> {
    /// All that is not in force, or not fresh.
    pub fn holds(&self, now: Now) -> Vec<Hold> {
        let sources = self.sources.values().flat_map(|source| self.source_holds(now, source));
        self.config_hold(now).into_iter().chain(sources).collect()
    }

    /// Where a list stands, and why if it is held back.
    pub fn state(&self, now: Now, key: SourceKey) -> (State, Option<String>) {
        let Some(source) = self.sources.get(&key) else { return (State::InForce, None) };
        let feed = match source.spec.kind {
            SourceKind::Subscription(feed) => self.feeds.get(&feed),
            _ => None,
        };
        let hold = self.source_holds(now, source).next();
        let state = match hold.as_ref().map(|hold| hold.cause) {
            Some(_) if source.refusal.is_some() => State::Refused,
            Some(Cause::Settling | Cause::KeepsChanging | Cause::OpenForWriting) => State::Settling,
            Some(Cause::Loading | Cause::Waiting) => State::Changed,
            _ if feed.is_some_and(|feed| feed.record.error.is_some()) => State::Failing,
            _ if feed.is_some_and(|feed| feed.running.is_some()) || source.version.is_none() => State::Downloading,
            _ if !self.in_force.has(key) => return (State::Changed, Some("it waits for the new config".into())),
            _ => State::InForce,
        };
        (state, hold.map(|hold| hold.detail))
    }

    pub fn download_error(&self, key: SourceKey) -> Option<&String> {
        match self.sources.get(&key)?.spec.kind {
            SourceKind::Subscription(feed) => self.feeds.get(&feed)?.record.error.as_ref(),
            _ => None,
        }
    }

    pub(super) fn config_hold(&self, now: Now) -> Option<Hold> {
        let hold = |cause, detail| Some(Hold { subject: Subject::Config, cause, detail });
        if let Some((detail, _)) = &self.config_file.refusal {
            return hold(Cause::Unreadable, detail.clone());
        }
        let mut awaited = self.awaited(now);
        awaited.retain(|source| !self.waits_for_config(now, source));
        let reasons = || {
            awaited.iter().filter_map(|source| Some((self.has_failed(source), self.source_holds(now, source).next()?)))
        };
        match reasons().find(|(has_failed, _)| *has_failed).or_else(|| reasons().next()) {
            Some((has_failed, reason)) => {
                let remedy = if reason.cause == Cause::NoCopy { "is downloaded" } else { "can be read" };
                let detail =
                    format!("it needs {}, and takes effect once it {remedy}: {}", reason.subject, reason.detail);
                match (has_failed, reason.cause) {
                    (true, _) => hold(Cause::ListFailed, detail),
                    (false, cause) if cause.is_routine() => hold(Cause::Loading, detail),
                    (false, _) => hold(Cause::Waiting, detail),
                }
            }
            None => self.config_file.watch.wait(now.monotonic).and_then(|(cause, detail)| hold(cause, detail.into())),
        }
    }

    /// What keeps its files out of force, then what keeps them from being fresh.
    pub(super) fn source_holds(&self, now: Now, source: &Source<V>) -> impl Iterator<Item = Hold> {
        let subject = match source.spec.kind {
            SourceKind::Users => Subject::Users,
            _ => Subject::List(source.spec.name.clone()),
        };
        let mut own_reason = source.hold(now.monotonic);
        if self.waits_for_config(now, source) {
            own_reason =
                Some((Cause::Waiting, "the new config gives it to other clients, so it waits for that".into()));
        }
        let reasons = own_reason.into_iter().chain(self.feed_hold(source));
        reasons.map(move |(cause, detail)| Hold { subject: subject.clone(), cause, detail })
    }

    fn feed_hold(&self, source: &Source<V>) -> Option<(Cause, String)> {
        let SourceKind::Subscription(feed) = source.spec.kind else { return None };
        let record = &self.feeds.get(&feed)?.record;
        if source.version.is_none() && source.lacks_copy() {
            return Some((Cause::NoCopy, record.error.clone().unwrap_or_else(|| "it is being downloaded".into())));
        }
        let error = record.error.clone()?;
        Some(if source.lacks_copy() {
            (
                Cause::DownloadFailed,
                format!("{error}; its copy on disk is gone, so its rules will not outlast a restart"),
            )
        } else if record.is_doubt {
            (Cause::DownloadShrank, error)
        } else {
            (Cause::DownloadFailed, error)
        })
    }

    fn has_failed(&self, source: &Source<V>) -> bool {
        source.refusal.is_some() || self.download_error(source.spec.key).is_some()
    }
}
