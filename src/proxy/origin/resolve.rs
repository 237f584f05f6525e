//! Resolves names as the machine does, so that its hosts file, search domains and split DNS all hold.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::proxy::answer::{Failure, is_shortage};

/// The system's resolver tells no time to live.
const LIFE: Duration = Duration::from_secs(30);
const MOST_NAMES: usize = 20_000;
const MOST_ADDRESSES: usize = 16;

type Outcome = Result<Arc<[IpAddr]>, Failure>;

pub struct Resolver {
    names: Mutex<HashMap<Box<str>, Name>>,
    lookups: Semaphore,
}

enum Name {
    Known(Arc<[IpAddr]>, Instant),
    /// All who want the name wait for one lookup.
    Sought(watch::Receiver<Option<Outcome>>),
}

pub struct Answer {
    pub addresses: Arc<[IpAddr]>,
    pub is_cached: bool,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { names: Mutex::default(), lookups: Semaphore::new(Self::MOST_LOOKUPS) }
    }
}

impl Resolver {
    /// Each holds a thread until the system gives up on it.
    pub const MOST_LOOKUPS: usize = 1024;

    pub async fn resolve(&'static self, name: &str, patience: Duration) -> Result<Answer, Failure> {
        let mut outcome = {
            let mut names = self.names.lock();
            match names.get(name) {
                Some(Name::Known(addresses, since)) if since.elapsed() < LIFE => {
                    return Ok(Answer { addresses: addresses.clone(), is_cached: true });
                }
                Some(Name::Sought(outcome)) => outcome.clone(),
                _ => {
                    if names.len() >= MOST_NAMES {
                        names.retain(|_, name| !matches!(name, Name::Known(_, since) if since.elapsed() > LIFE || fastrand::bool()));
                    }
                    let outcome = self.start_lookup(name.into())?;
                    names.insert(name.into(), Name::Sought(outcome.clone()));
                    outcome
                }
            }
        };
        let found = tokio::time::timeout(patience, outcome.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(|found| found.ok()?.clone());
        let addresses =
            found.unwrap_or_else(|| Err(Failure::timeout("dns_timeout", "the name was not resolved in time")))?;
        Ok(Answer { addresses, is_cached: false })
    }

    /// After a failed dial, since the network may have changed.
    pub fn forget(&self, name: &str) {
        let mut names = self.names.lock();
        if matches!(names.get(name), Some(Name::Known(..))) {
            names.remove(name);
        }
    }

    fn start_lookup(&'static self, name: Box<str>) -> Result<watch::Receiver<Option<Outcome>>, Failure> {
        let permit = self
            .lookups
            .try_acquire()
            .map_err(|_| Failure::overloaded("too many names are waiting for the resolver"))?;
        let (announce, outcome) = watch::channel(None);
        tokio::task::spawn_blocking(move || {
            let found = look_up(&name);
            match &found {
                Ok(addresses) => self.names.lock().insert(name, Name::Known(addresses.clone(), Instant::now())),
                Err(_) => self.names.lock().remove(&name),
            };
            announce.send_replace(Some(found));
            drop(permit);
        });
        Ok(outcome)
    }
}

fn look_up(name: &str) -> Outcome {
    let started = Instant::now();
    match (name, 0).to_socket_addrs() {
        Ok(found) => Ok(alternate_families(found.map(|address| address.ip()).collect())),
        Err(error) if is_shortage(&error) => Err(Failure::overloaded(format!("cannot resolve the name: {error}"))),
        // The system reports its own time-out as a temporary failure, as it does a server's refusal.
        Err(error) if started.elapsed() >= Duration::from_secs(1) && error.to_string().contains("emporary") => {
            Err(Failure::timeout("dns_timeout", "the name was not resolved in time"))
        }
        Err(error) => Err(Failure::bad_gateway("dns_error", error.to_string())),
    }
}

/// Keeps the system's first choice first, with the other family next in line (RFC 8305).
fn alternate_families(addresses: Vec<IpAddr>) -> Arc<[IpAddr]> {
    let (first, second): (Vec<IpAddr>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv6() == addresses[0].is_ipv6());
    (0..addresses.len())
        .flat_map(|at| [first.get(at), second.get(at)])
        .flatten()
        .copied()
        .take(MOST_ADDRESSES)
        .collect()
}
