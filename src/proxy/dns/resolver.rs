//! The cache of names, and each client's share of lookups.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::config::ConfigWatcher;
use super::{stub, system};
use crate::proxy::error::{Failure, FailureKind};
use crate::proxy::limits::{Share, Shares};

const MIN_LIFE: Duration = Duration::from_secs(5);
/// Also the life of an answer from the system, which tells none.
const MAX_LIFE: Duration = Duration::from_secs(30);
const FAILURE_LIFE: Duration = Duration::from_secs(2);
const MAX_NAMES: usize = 20_000;
const MAX_ADDRESSES: usize = 16;
/// How often a client that has used up its share asks again.
const SHARE_RETRY: Duration = Duration::from_millis(50);

type Outcome = Result<Arc<[IpAddr]>, Failure>;

pub struct Resolver {
    names: Mutex<HashMap<Box<str>, Entry>>,
    lookups: Shares,
    config: ConfigWatcher,
}

#[derive(Clone)]
enum Entry {
    Known {
        outcome: Outcome,
        expires: Instant,
    },
    /// All who want the name wait for one lookup.
    Pending(watch::Receiver<Option<Outcome>>),
}

pub struct Answer {
    pub addresses: Arc<[IpAddr]>,
    pub is_cached: bool,
}

impl Resolver {
    /// Each may hold a thread until the system gives up on it.
    pub const MAX_LOOKUPS: usize = 1024;

    pub fn new(descriptors: usize) -> Self {
        let lookups = Shares::new(descriptors.min(Self::MAX_LOOKUPS));
        Self { names: Mutex::default(), lookups, config: ConfigWatcher::default() }
    }

    /// A name that ends in a dot is not tried under the search domains.
    pub async fn resolve(&'static self, name: &str, client: IpAddr, timeout: Duration) -> Result<Answer, Failure> {
        let started = Instant::now();
        let mut pending = loop {
            match self.find_or_start(name, client) {
                Some(Entry::Known { outcome, .. }) => return Ok(Answer { addresses: outcome?, is_cached: true }),
                Some(Entry::Pending(pending)) => break pending,
                None if started.elapsed() < timeout => tokio::time::sleep(SHARE_RETRY).await,
                None => return Err(FailureKind::Overloaded.because("too many names are waiting for the resolver")),
            }
        };
        let left = timeout.saturating_sub(started.elapsed());
        let Ok(Ok(outcome)) = tokio::time::timeout(left, pending.wait_for(Option::is_some)).await else {
            return Err(system::timed_out());
        };
        let addresses = outcome.clone().ok_or_else(system::timed_out)??;
        Ok(Answer { addresses, is_cached: false })
    }

    /// After a failed dial, since the network may have changed.
    pub fn forget(&self, name: &str) {
        let mut names = self.names.lock();
        if matches!(names.get(name), Some(Entry::Known { .. })) {
            names.remove(name);
        }
    }

    /// `None` if a lookup is needed and the client has used up its share.
    fn find_or_start(&'static self, name: &str, client: IpAddr) -> Option<Entry> {
        let (mut names, now) = (self.names.lock(), Instant::now());
        match names.get(name) {
            Some(Entry::Known { expires, .. }) if *expires <= now => {}
            Some(entry) => return Some(entry.clone()),
            None => {}
        }
        let share = self.lookups.try_acquire(client)?;
        if names.len() >= MAX_NAMES {
            names.retain(|_, entry| match entry {
                Entry::Known { expires, .. } => *expires > now && fastrand::bool(),
                Entry::Pending(_) => true,
            });
        }
        let (announce, pending) = watch::channel(None);
        names.insert(name.into(), Entry::Pending(pending.clone()));
        tokio::task::spawn_local(self.complete(name.into(), announce, share));
        Some(Entry::Pending(pending))
    }

    /// A task of its own, since others may wait for it after the first client has left.
    async fn complete(&self, name: Box<str>, announce: watch::Sender<Option<Outcome>>, _share: Share) {
        let (outcome, life) = match self.look_up(&name).await {
            Ok((addresses, life)) => (Ok(alternate_families(&addresses)), life),
            Err(failure) if failure.kind == FailureKind::Overloaded => (Err(failure), Duration::ZERO),
            Err(failure) => (Err(failure), FAILURE_LIFE),
        };
        self.names.lock().insert(name, Entry::Known { outcome: outcome.clone(), expires: Instant::now() + life });
        announce.send_replace(Some(outcome));
    }

    async fn look_up(&self, mut name: &str) -> Result<(Vec<IpAddr>, Duration), Failure> {
        let config = self.config.current();
        if let Some(local) = config.local_names.get(name.trim_end_matches('.')) {
            name = local;
        } else if let Some(settings) = &config.dns
            && let Some(records) = stub::look_up(settings, name).await
        {
            if records.addresses.is_empty() {
                return Err(FailureKind::DnsError.because("the name has no address"));
            }
            return Ok((records.addresses, Duration::from_secs(records.ttl.into()).clamp(MIN_LIFE, MAX_LIFE)));
        }
        Ok((system::look_up(name.into()).await?, MAX_LIFE))
    }
}

/// Keeps the first choice first, with the other family next in line (RFC 8305).
fn alternate_families(addresses: &[IpAddr]) -> Arc<[IpAddr]> {
    let (first, second): (Vec<IpAddr>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv6() == addresses[0].is_ipv6());
    let in_turn = (0..addresses.len()).flat_map(|at| [first.get(at), second.get(at)]).flatten();
    in_turn.copied().take(MAX_ADDRESSES).collect()
}
