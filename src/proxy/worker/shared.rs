//! What all workers have in common, and how they are told things.

use std::net::{IpAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use hyper::header::HeaderValue;
use tokio::sync::mpsc::UnboundedSender;

use super::arrival::Arrival;
use crate::live::Live;
use crate::proxy::dns::Resolver;
use crate::proxy::limits::{Admission, ConnectionPermit, Eviction, MemoryBudget, Pressure, Shares, Shortage, Turns};
use crate::proxy::net::OwnSockets;

/// At most this many descriptors are kept from connections, for lookups, refusals, lists and the admin port.
const MAX_RESERVED_DESCRIPTORS: usize = 2400;

pub struct Shared {
    pub live: &'static Live,
    pub resolver: Resolver,
    /// Each password check takes 19 MB and a core, so they go one at a time.
    pub password_checks: Turns,
    /// For connections that have been accepted and have no permit.
    pub waiting_room: Shares,
    /// For those whose PROXY header has yet to come. A burst from one load balancer must fit.
    pub awaited_headers: Shares,
    /// This process's name in `Via`, by which it knows a request that has come full circle.
    pub via: HeaderValue,
    pub mailboxes: Vec<UnboundedSender<Order>>,
    admission: Admission,
    pub memory: MemoryBudget,
    /// Kept only if a listener is transparent.
    pub own_sockets: Option<OwnSockets>,
    is_draining: AtomicBool,
}

pub enum Order {
    Serve(TcpStream, Box<Arrival>, ConnectionPermit),
    Evict(Eviction),
    RelieveMemory,
    ClosePool,
    Drain,
    Stop,
}

impl Shared {
    pub fn new(live: &'static Live, descriptors: usize, mailboxes: Vec<UnboundedSender<Order>>) -> Result<Self> {
        let reserved = (descriptors / 3).min(MAX_RESERVED_DESCRIPTORS).min(400 + descriptors / 32);
        Ok(Self {
            live,
            resolver: Resolver::new(reserved / 2 + 1),
            password_checks: Turns::default(),
            waiting_room: Shares::new(reserved / 4 + 2),
            awaited_headers: Shares::new(descriptors / 2 + 2),
            via: format!("1.1 bloomgate-{:08x}", fastrand::u32(..)).try_into()?,
            mailboxes,
            // Each may need a second descriptor, for its origin.
            admission: Admission::new(((descriptors - reserved) / 2).max(1)),
            memory: MemoryBudget::new(),
            own_sockets: live.snapshot().settings().has_transparent_listener().then(OwnSockets::new),
            is_draining: false.into(),
        })
    }

    /// If there is no room, some is being made, so it is worth asking again soon.
    pub fn admit(&'static self, client: IpAddr) -> Result<ConnectionPermit, Shortage> {
        if self.memory.sheds(client) {
            return Err(Shortage::Memory);
        }
        let snapshot = self.live.snapshot();
        // A client that will only be turned away takes nobody's place.
        let (permit, eviction) =
            self.admission.admit(client, &snapshot.settings().limits, snapshot.policy.serves(client));
        if let Some(eviction) = eviction {
            self.broadcast(|| Order::Evict(eviction));
        }
        permit
    }

    pub fn measure_memory(&self) -> Pressure {
        self.memory.measure(&self.live.snapshot().settings().limits, self.admission.places_taken())
    }

    pub fn report_shortage(&self, cause: impl std::fmt::Display) {
        self.live.observer.messages.overload.warn(format_args!("overloaded: {cause}"));
    }

    pub fn broadcast(&self, order: impl Fn() -> Order) {
        for mailbox in &self.mailboxes {
            let _ = mailbox.send(order());
        }
    }

    pub fn begin_draining(&self) {
        self.is_draining.store(true, Relaxed);
        self.broadcast(|| Order::Drain);
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }
}
