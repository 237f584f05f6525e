//! The origin connections that belong to one client's connection.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::Mutex;

use super::connection::UpstreamConnection;
use super::pool;
use super::route::{Dialled, Route};
use crate::proxy::worker::Activity;

pub struct Affinity {
    /// Of the client's connection as a whole.
    pub(super) activity: Rc<Activity>,
    /// It serves no other client: it has authenticated as this one, is HTTP/2, or is a plain tunnel's.
    pinned: RefCell<Option<Box<UpstreamConnection>>>,
    /// What CONNECT opened, until a request needs it.
    spare: Cell<Option<Box<Dialled>>>,
    /// Held for a dial that may turn out to be HTTP/2, so that other streams wait and share it.
    pub(super) dialling: Mutex<()>,
    pub(super) origin_protocol: Cell<OriginProtocol>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OriginProtocol {
    MaybeHttp2,
    /// It chose HTTP/1.
    Http1,
    /// It chose HTTP/2, and then demanded HTTP/1.
    Http1Required,
}

impl Affinity {
    pub fn new(activity: Rc<Activity>, spare: Option<Dialled>) -> Rc<Self> {
        Rc::new(Self {
            activity,
            pinned: RefCell::default(),
            spare: Cell::new(spare.map(Box::new)),
            dialling: Mutex::new(()),
            origin_protocol: Cell::new(OriginProtocol::MaybeHttp2),
        })
    }

    #[inline]
    pub(super) fn take_pinned(&self, route: &Route, generation: u64) -> Option<Box<UpstreamConnection>> {
        let mut pinned = self.pinned.borrow_mut();
        let connection = pinned.as_mut().filter(|connection| connection.leads_to(route))?;
        if connection.identity.generation != generation || !connection.is_idle() {
            *pinned = None;
            return None;
        }
        connection.share().or_else(|| pinned.take())
    }

    pub(super) fn pin(&self, connection: Box<UpstreamConnection>) {
        self.pinned.replace(Some(connection));
    }

    /// Frees the buffers of the pinned connection, along with the client's.
    pub fn park(&self) {
        let mut pinned = self.pinned.borrow_mut();
        pinned.take_if(|connection| !connection.is_idle());
        if let Some(connection) = &mut *pinned {
            connection.park();
        }
    }

    /// Its streams run on, but it gets no new ones.
    pub(super) fn unpin(&self, connection: &UpstreamConnection) {
        self.pinned.borrow_mut().take_if(|pinned| pinned.identity.opened == connection.identity.opened);
    }

    /// `None` if the origin has closed it or spoken on it in the meantime.
    pub(super) fn take_spare(&self, generation: u64) -> Option<Box<Dialled>> {
        self.spare.take().take_if(|spare| spare.generation == generation && spare.stream.is_silent())
    }

    /// Keeps an HTTP/1 connection whose response has been read to the end.
    #[inline]
    pub(super) fn release(&self, mut connection: Box<UpstreamConnection>) {
        if !connection.is_ready() && !connection.is_idle() {
            return;
        }
        if connection.is_private {
            self.pin(connection);
        } else {
            pool::put(connection);
        }
    }
}
