//! Reads the config, and describes its files to the machine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::machine::{FeedKey, FeedRecord, FeedSpec, Observation, Setup, SourceKind, SourceSpec};
use super::{Resources, Snapshot, load_users};
use crate::config::{Action, Clients, Config, InspectMode, List, Origin, Request, Source, Subscription};
use crate::lists::{self, CachedDownload, Files, LoadedList, Stamp, subscriptions};
use crate::observe::Observer;
use crate::os::writers::Writers;
use crate::policy::Users;

/// Whom the rules are kept current for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Proxy,
    /// Squid decides who is served and who they are, and does its own logging and decrypting.
    SquidHelper,
}

/// Where the config comes from, each time that it is read.
pub struct ConfigReader {
    request: Request,
    pub(super) role: Role,
    /// The files of the last config that could be read, and their stamp from before that reading.
    files: Vec<PathBuf>,
    pub(super) stamp: Stamp,
}

/// A config, with all that is read along with it.
#[derive(Clone)]
pub struct Configured {
    pub config: Arc<Config>,
    pub(super) resources: Arc<Resources>,
}

#[derive(Clone)]
pub(super) enum Version {
    List(LoadedList),
    Users(Arc<Users>),
}

impl Version {
    pub fn list(&self) -> Option<&LoadedList> {
        if let Self::List(list) = self { Some(list) } else { None }
    }
}

impl ConfigReader {
    pub fn new(request: Request, role: Role) -> Self {
        let files: Vec<_> = request.file().into_iter().collect();
        Self { stamp: Stamp::of_paths(&files), files, request, role }
    }

    pub fn read_first(&mut self) -> Result<Configured> {
        let config = self.load()?;
        Ok(Configured { resources: Arc::new(Resources::load(&config.settings)?), config: Arc::new(config) })
    }

    pub(super) fn read_again(&mut self, in_force: &Snapshot) -> Result<Configured> {
        let config = self.load()?;
        // It is valid and allows everything, and it is what a failed template leaves.
        ensure!(
            !config.is_blank || in_force.policy.config.is_blank,
            "{} sets nothing; to serve with the defaults, write default = \"allow\" in it",
            config.origin
        );
        let (new, old) = (&config.settings, in_force.settings());
        if new.auth.required && !(old.auth.required && old.users_file() == new.users_file()) {
            load_users(new)?;
        }
        Observer::open_log(new)?;
        let resources = Resources::load(new)?.succeeding(new, in_force);
        Ok(Configured { config: Arc::new(config), resources: Arc::new(resources) })
    }

    fn load(&mut self) -> Result<Config> {
        self.stamp = Stamp::of_paths(&self.files);
        let mut config = Config::load(&self.request)?;
        if let Origin::File(path) = &config.origin {
            // If it goes missing, no other config must take its place.
            self.request.config = Some(path.clone());
        }
        if self.role == Role::SquidHelper {
            let settings = &mut config.settings;
            settings.guard.clients = Clients::everyone();
            settings.inspect.mode = InspectMode::Off;
            for group in &mut settings.groups {
                group.inspect = None;
            }
            settings.listeners.clear();
            settings.auth.required = false;
            settings.block_page = None;
            settings.log.file = None;
        }
        let files = config.files();
        if files != self.files {
            let is_unchanged = Stamp::of_paths(&self.files) == self.stamp;
            self.files = files;
            if is_unchanged {
                self.stamp = Stamp::of_paths(&self.files);
            }
        }
        config.secrets.require_all()?;
        CachedDownload::adopt_baked(&config);
        Ok(config)
    }

    pub(super) fn observe(&self, poller: &mut Poller) -> Observation {
        poller.observe_paths(&self.files)
    }
}

/// Looks at files without reading them.
#[derive(Default)]
pub(super) struct Poller {
    writers: Writers,
    /// By stamp, the files that this poll and the last did not find open. They need no asking until they change.
    closed: [HashMap<Stamp, Option<bool>>; 2],
}

impl Poller {
    /// A source for each of the config's lists, in order, and then one for the users.
    pub fn describe(&mut self, configured: Configured, role: Role) -> Setup<Configured> {
        let config = &configured.config;
        let mut sources: Vec<_> = config.lists.iter().map(|list| self.list_spec(config, list)).collect();
        if role == Role::Proxy {
            let path = config.settings.users_file();
            sources.push(SourceSpec {
                key: xxh3_128(format!("users {path:?}").as_bytes()),
                name: "users".into(),
                kind: SourceKind::Users,
                guards_size: false,
                audience: None,
                is_required: true,
                observation: self.observe_paths(&[path]),
            });
        }
        let feed_spec = |(_, subscription): (&List, &Subscription)| FeedSpec {
            key: feed_key(config, subscription),
            refresh: subscription.refresh,
            request: request_digest(config, subscription),
            record: feed_record(&CachedDownload::of(config, subscription).status()),
        };
        let feeds = subscriptions(config).into_iter().map(feed_spec).collect();
        Setup { config: configured, sources, feeds }
    }

    fn list_spec(&mut self, config: &Config, list: &List) -> SourceSpec {
        let (kind, place) = match &list.source {
            Source::Subscription(subscription) => {
                let feed = feed_key(config, subscription);
                (SourceKind::Subscription(feed), feed.to_string())
            }
            Source::Own(path) => (SourceKind::OwnRules, format!("{path:?}")),
            other => (SourceKind::File, format!("{other:?}")),
        };
        let identity = format!("{:?}", (&list.name, place, &list.options, &list.categories, &config.settings.filter));
        SourceSpec {
            key: xxh3_128(identity.as_bytes()),
            name: list.name.clone(),
            kind,
            guards_size: kind == SourceKind::File && list.action != Action::Allow,
            audience: (list.action == Action::Allow).then(|| audience_digest(config, list)),
            is_required: list.subscription().is_none() || config.enforces(list),
            observation: self.observe_list(config, list, None),
        }
    }

    pub fn observe_list(&mut self, config: &Config, list: &List, in_force: Option<&LoadedList>) -> Observation {
        let is_damaged = in_force.is_some_and(LoadedList::is_damaged);
        let Some(files) = list_files(config, list) else { return Observation { is_damaged, ..Observation::default() } };
        let stamp = files.stamp();
        let is_open = match list.source {
            Source::Subscription(_) => Some(false),
            _ => self.is_any_open(stamp, files.paths()),
        };
        Observation {
            stamp: Some(stamp),
            is_open,
            is_large: files.is_large(),
            is_damaged,
            is_missing: files.paths().next().is_none(),
        }
    }

    pub fn observe_paths(&mut self, paths: &[PathBuf]) -> Observation {
        let stamp = Stamp::of_paths(paths);
        let is_open = self.is_any_open(stamp, paths.iter().map(PathBuf::as_path));
        Observation { stamp: Some(stamp), is_open, ..Observation::default() }
    }

    pub fn begin_poll(&mut self) {
        self.closed.swap(0, 1);
        self.closed[0].clear();
    }

    fn is_any_open<'p>(&mut self, stamp: Stamp, paths: impl Iterator<Item = &'p Path>) -> Option<bool> {
        let answer = match self.closed[1].get(&stamp) {
            Some(answer) => *answer,
            None => {
                let answers: Vec<_> = paths.map(|path| self.writers.is_open(path)).collect();
                if answers.contains(&Some(true)) {
                    return Some(true);
                }
                answers.iter().all(Option::is_some).then_some(false)
            }
        };
        self.closed[0].insert(stamp, answer);
        answer
    }
}

/// `None` if they cannot be opened, or if a subscription has no copy.
pub(super) fn list_files(config: &Config, list: &List) -> Option<Files> {
    Files::of(list, config).ok().filter(|files| list.subscription().is_none() || files.paths().next().is_some())
}

pub(super) fn feed_key(config: &Config, subscription: &Subscription) -> FeedKey {
    xxh3_128(CachedDownload::of(config, subscription).path().as_os_str().as_encoded_bytes())
}

pub(super) fn feed_record(status: &lists::Status) -> FeedRecord {
    FeedRecord {
        confirmed: status.confirmed(),
        error: status.last_error.clone(),
        is_doubt: status.is_doubt,
        doubt_ends: status.doubt_ends(),
        retry_after: status.retry_after(),
        expires: status.expires(),
    }
}

/// Changes when the list reaches other clients.
fn audience_digest(config: &Config, list: &List) -> u64 {
    let has_list = |group| config.has_list(group, list, None);
    let groups = config.settings.groups.iter().filter(|group| has_list(Some(group)) != has_list(None));
    let exceptions: Vec<_> = groups.map(|group| (&group.clients, &group.users)).collect();
    xxh3_64(format!("{:?}", (has_list(None), exceptions)).as_bytes())
}

fn request_digest(config: &Config, subscription: &Subscription) -> u64 {
    let (upstream, roots) = (&config.settings.upstream, &config.settings.inspect.extra_roots);
    let credentials = upstream.parent.as_ref().and_then(|parent| parent.authorization.as_ref());
    xxh3_64(format!("{:?}", (&subscription.headers, upstream, credentials, roots)).as_bytes())
}
