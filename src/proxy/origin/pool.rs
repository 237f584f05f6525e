//! One worker's idle HTTP/1 connections. An HTTP/2 one stays with its client, who could stall it for others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Link, Route};
use crate::canonical::Host;

const LONGEST_IDLE: Duration = Duration::from_secs(30);
const SWEEP: Duration = Duration::from_secs(2);
const MOST_LINKS: usize = 4096;

const MOST_WITH_BUFFERS: usize = 256;

pub struct Pool {
    capacity: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "links move in and out on every request")]
struct Idle {
    by_host: HashMap<Box<str>, Vec<Box<Link>>>,
    count: usize,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.min(MOST_LINKS), idle: Mutex::default() }
    }

    /// The most recently used, which is the least likely to have been closed.
    pub(super) fn take(&self, route: &Route, generation: u64, now: Instant) -> Option<Box<Link>> {
        let Idle { by_host, count } = &mut *self.idle.lock();
        let links = by_host.get_mut(route.target.host.as_str())?;
        while let Some(at) = links.iter().rposition(|link| link.leads_to(route)) {
            *count -= 1;
            let mut link = links.remove(at);
            if link.is_current(generation, now) && link.is_idle() {
                link.last_used = now;
                return Some(link);
            }
        }
        None
    }

    pub(super) fn put(&self, mut link: Box<Link>) {
        let Idle { by_host, count } = &mut *self.idle.lock();
        if *count < self.capacity {
            *count += 1;
            if *count > MOST_WITH_BUFFERS {
                link.rest();
            }
            match by_host.get_mut(link.identity.host.as_str()) {
                Some(links) => links.push(link),
                None => drop(by_host.insert(link.identity.host.as_str().into(), vec![link])),
            }
        }
    }

    /// Whether a TLS connection to this place is waiting, which shows that it speaks TLS and is up.
    pub fn has_tls_to(&self, host: &Host, port: u16) -> bool {
        self.idle.lock().by_host.get(host.as_str()).is_some_and(|links| links.iter().any(|link| link.is_tls_on(port)))
    }

    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.idle.lock()));
    }

    pub async fn sweep_forever(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let (now, Idle { by_host, count }) = (Instant::now(), &mut *self.idle.lock());
            // A full pool makes way for the hosts that are busy now.
            let longest = if *count >= self.capacity { SWEEP } else { LONGEST_IDLE };
            by_host.retain(|_, links| {
                links.retain_mut(|link| now.duration_since(link.last_used) < longest && link.is_idle());
                !links.is_empty()
            });
            *count = by_host.values().map(Vec::len).sum();
        }
    }
}
