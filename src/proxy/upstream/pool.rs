//! This worker's idle HTTP/1 connections. An HTTP/2 one stays with its client, who could stall it for others.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::connection::UpstreamConnection;
use super::route::{Route, Transport};
use crate::canonical::Host;

const MAX_IDLE: Duration = Duration::from_secs(30);
const PARK_AFTER: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 4096;
/// A full pool closes one connection in this many.
const TRIMMED_ONE_IN: usize = 8;

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "connections move in and out on every request")]
struct Pool {
    by_host: HashMap<Box<str>, Vec<Box<UpstreamConnection>>, foldhash::fast::RandomState>,
    count: usize,
    capacity: usize,
}

pub fn set_capacity(descriptors: usize) {
    POOL.with_borrow_mut(|pool| pool.capacity = descriptors.min(MAX_CONNECTIONS));
}

/// The most recently used, which is the least likely to have been closed.
#[inline]
pub(super) fn take(route: &Route, generation: u64, now: Instant) -> Option<Box<UpstreamConnection>> {
    POOL.with_borrow_mut(|pool| {
        let connections = pool.by_host.get_mut(route.target.host.as_str())?;
        while let Some(at) = connections.iter().rposition(|connection| connection.leads_to(route)) {
            pool.count -= 1;
            let mut connection = connections.remove(at);
            if connection.is_current(generation, now) && connection.is_idle() {
                return Some(connection);
            }
        }
        None
    })
}

#[inline]
pub(super) fn put(connection: Box<UpstreamConnection>) {
    POOL.with_borrow_mut(|pool| {
        pool.insert(connection);
        if pool.count > pool.capacity {
            pool.trim();
        }
    });
}

/// Whether a TLS connection to this place is waiting, which shows that it speaks TLS and is up.
pub fn has_tls_to(host: &Host, port: u16) -> bool {
    POOL.with_borrow(|pool| {
        let mut identities = pool.by_host.get(host.as_str()).into_iter().flatten().map(|found| &found.identity);
        identities.any(|identity| identity.port == port && matches!(identity.transport, Transport::Tls { .. }))
    })
}

pub fn clear() {
    POOL.with_borrow_mut(|pool| {
        pool.by_host = HashMap::default();
        pool.count = 0;
    });
}

/// Drops connections that are old or have been closed, and frees the buffers of idle ones.
pub fn sweep() {
    let now = Instant::now();
    POOL.with_borrow_mut(|pool| {
        pool.by_host.retain(|_, connections| {
            connections.retain_mut(|connection| {
                let idle = now.duration_since(connection.last_used);
                let is_kept = idle < MAX_IDLE && connection.is_idle();
                if is_kept && idle >= PARK_AFTER {
                    connection.park();
                }
                is_kept
            });
            !connections.is_empty()
        });
        pool.count = pool.by_host.values().map(Vec::len).sum();
    });
}

impl Pool {
    #[inline]
    fn insert(&mut self, connection: Box<UpstreamConnection>) {
        self.count += 1;
        match self.by_host.get_mut(connection.identity.host.as_str()) {
            Some(connections) => connections.push(connection),
            None => drop(self.by_host.insert(connection.identity.host.as_str().into(), vec![connection])),
        }
    }

    /// Closes the oldest connections of the client that left the most.
    #[cold]
    fn trim(&mut self) {
        let mut all: Vec<_> = self.by_host.drain().flat_map(|(_, connections)| connections).collect();
        all.sort_unstable_by_key(|connection| Reverse(connection.last_used));
        // A connection's rank is how many newer ones its client has.
        let mut seen = HashMap::<IpAddr, usize>::new();
        let mut ranked = Vec::new();
        for connection in all {
            let rank = seen.entry(connection.last_client).or_default();
            *rank += 1;
            ranked.push((*rank, connection));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.truncate(self.capacity - self.capacity / TRIMMED_ONE_IN);
        self.count = 0;
        for (_, connection) in ranked.into_iter().rev() {
            self.insert(connection);
        }
    }
}
