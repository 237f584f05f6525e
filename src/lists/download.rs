//! Replaces a subscription's last good copy, and only with another good one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};

use super::lines::{Lines, unpacked};
use super::read::read;
use super::store::unix_seconds;
use super::{CachedDownload, Files, Status, fetch, has_collapsed};
use crate::config::{Action, Config, List, Subscription};
use crate::os::files::{Draft, Readers};
use crate::rules::{Matcher, Reach};

/// A list's own `Expires` is held within these.
const MIN_EXPIRES: Duration = Duration::from_secs(5 * 60);
const MAX_EXPIRES: Duration = Duration::from_secs(14 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refreshed {
    Unchanged,
    Updated {
        rules: u64,
        /// The rules that it had, if it was taken although it has shrunk.
        shrank_from: Option<u64>,
    },
}

/// What to do with a download that has shrunk suspiciously.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shrinkage {
    Refuse,
    /// Someone has seen the doubt, and asks again.
    AcceptIfRepeated,
    AcceptIfRepeatedLater,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the list shrank from {before} rules to {after}, so the last good copy stays; \
     it is taken if the source repeats that in an hour, or at the next `bloomgate update`"
)]
struct Doubted {
    before: u64,
    after: u64,
}

struct Download<'d> {
    config: &'d Config,
    subscription: &'d Subscription,
    copy: CachedDownload,
    status: Status,
}

/// `progress` is told the bytes received and, if known, the bytes expected. The status is also stored.
pub fn download(
    config: &Config,
    subscription: &Subscription,
    shrinkage: Shrinkage,
    progress: &dyn Fn(u64, Option<u64>),
) -> (Result<Refreshed>, Status) {
    let copy = CachedDownload::of(config, subscription);
    let mut download = Download { config, subscription, status: copy.status(), copy };
    if let Err(error) = config.secrets.require_all() {
        return (Err(error), download.status);
    }
    let outcome = download.refresh(shrinkage, progress);
    let Download { copy, mut status, .. } = download;
    status.last_error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    status.is_doubt = outcome.as_ref().is_err_and(|error| error.is::<Doubted>());
    if outcome.is_ok() {
        status.confirmed_at = Some(unix_seconds(SystemTime::now()));
        status.expires = expires(copy.path()).map(|period| period.as_secs());
        status.doubted_rules = None;
        status.doubted_at = None;
    }
    let saved = copy.save(&status).with_context(|| format!("cannot write to {}", config.settings.state_dir.display()));
    (outcome.and_then(|refreshed| saved.map(|()| refreshed)), status)
}

impl Download<'_> {
    fn refresh(&mut self, shrinkage: Shrinkage, progress: &dyn Fn(u64, Option<u64>)) -> Result<Refreshed> {
        let conditions = self.conditions();
        let response = fetch::request(self.config, self.subscription, &conditions)?;
        let headers = response.headers().clone();
        self.status.retry_at = None;
        match response.status() {
            StatusCode::NOT_MODIFIED if !conditions.is_empty() => return Ok(Refreshed::Unchanged),
            StatusCode::OK => {}
            other => {
                let Some(time) = fetch::retry_after(&headers) else { bail!("the server answered {other}") };
                self.status.retry_at = Some(unix_seconds(time) + 1);
                bail!(
                    "the server answered {other}, and asked to wait until {}",
                    humantime::format_rfc3339_seconds(time)
                )
            }
        }
        let draft = Draft::beside(self.copy.path(), Readers::Anyone)
            .with_context(|| format!("cannot write to {}", self.config.settings.state_dir.display()))?;
        let bytes = fetch::receive(self.config, response, draft.file(), progress)?;

        let (rules, words) = self.count_rules(draft.path()).context("the download is not a usable list")?;
        let only_allows = self.lists().all(|list| list.action == Action::Allow);
        // An allow list of comments alone has been emptied on purpose, and access must end.
        ensure!(rules > 0 || (only_allows && words == 0 && bytes > 0), "the download has no rules");
        // With no length, a dropped connection looks like the end. A half-written last line gives it away.
        let mut last_byte = [0];
        draft.file().read_exact_at(&mut last_byte, bytes - 1)?;
        let is_cut = !fetch::is_framed(&headers) && last_byte != *b"\n" && bytes < self.status.bytes;
        let before = self.count_rules(self.copy.path()).ok().map(|(rules, _)| rules);
        let shrank_from = before.filter(|&before| is_cut || (!only_allows && has_collapsed(before, rules)));
        if let Some(before) = shrank_from {
            self.settle_doubt(Doubted { before, after: rules }, shrinkage)?;
        }
        draft.publish(self.copy.path()).context("cannot store the download")?;
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(String::from);
        self.status.etag = text(header::ETAG);
        self.status.last_modified = text(header::LAST_MODIFIED);
        self.status.bytes = bytes;
        Ok(Refreshed::Updated { rules, shrank_from })
    }

    fn conditions(&self) -> HeaderMap {
        if !self.copy.path().metadata().is_ok_and(|file| file.len() == self.status.bytes) {
            return HeaderMap::new();
        }
        let Status { etag, last_modified, .. } = &self.status;
        let validators = [(header::IF_NONE_MATCH, etag), (header::IF_MODIFIED_SINCE, last_modified)];
        validators.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.parse().ok()?))).collect()
    }

    fn settle_doubt(&mut self, doubted: Doubted, shrinkage: Shrinkage) -> Result<(), Doubted> {
        let now = SystemTime::now();
        let is_repeat = self.status.doubted_rules.is_some_and(|rules| rules.abs_diff(doubted.after) * 10 <= rules);
        let is_accepted = match shrinkage {
            Shrinkage::Refuse => false,
            Shrinkage::AcceptIfRepeated => is_repeat,
            Shrinkage::AcceptIfRepeatedLater => is_repeat && self.status.doubt_ends().is_some_and(|end| end <= now),
        };
        if is_accepted {
            return Ok(());
        }
        if !is_repeat || self.status.doubted_at.is_none() {
            self.status.doubted_rules = Some(doubted.after);
            self.status.doubted_at = Some(unix_seconds(now));
        }
        Err(doubted)
    }

    fn lists(&self) -> impl Iterator<Item = &List> {
        self.config.lists.iter().filter(|list| list.subscription().is_some_and(|own| own.url == self.subscription.url))
    }

    /// Reads the file as each list that shares it will. A body such as "Forbidden" reads as a host of one word,
    /// so those are counted second, apart from the rules.
    fn count_rules(&self, path: &Path) -> Result<(u64, u64)> {
        let (mut rules, mut words) = (0, 0);
        for list in self.lists() {
            read(list, &Files::at(path, &[])?, &|_| {}, &mut |found| {
                match &found.rule.matcher {
                    Matcher::Site(site) if site.host.is_bare_word() && site.reach == Reach::Exact => words += 1,
                    _ => rules += 1,
                }
                Ok(())
            })?;
        }
        Ok((rules, words))
    }
}

/// The period in a line such as `! Expires: 4 days (update frequency)` among a list's opening comments.
fn expires(path: &Path) -> Option<Duration> {
    let file = File::open(path).ok()?;
    let lines = Lines::new(unpacked(&file, file.metadata().ok()?.len()).ok()?).ok()?;
    let (sample, _) = lines.sample();
    let opening = sample.lines().map(str::trim).take_while(|line| line.is_empty() || line.starts_with(['!', '#', '[']));
    let period = opening.map(str::to_ascii_lowercase).find_map(|line| {
        let value = line.trim_start_matches(['!', '#', ' ']).strip_prefix("expires:")?;
        humantime::parse_duration(value.split('(').next()?.trim()).ok()
    });
    Some(period?.clamp(MIN_EXPIRES, MAX_EXPIRES))
}
