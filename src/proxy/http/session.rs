use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use super::answer::why_link_start;
use super::head::HeadScanner;
use super::scope::TunnelScope;
use crate::policy::Client;
use crate::proxy::inbound::TunnelRequest;
use crate::proxy::judge::{PolicyWatch, Transaction};
use crate::proxy::upstream::{Affinity, Dialled, UpstreamConnection};
use crate::proxy::worker::Downstream;

/// What the requests of one connection share.
pub struct Session {
    pub(super) downstream: Downstream,
    /// As far as it is known before any request.
    client: Client,
    pub(super) tunnel: Option<Box<TunnelScope>>,
    pub(super) head: Cell<HeadScanner>,
    /// Bytes of the last request's body may still be on their way.
    pub(super) expects_body: Cell<bool>,
    pub(super) sequel: RefCell<Option<Box<Sequel>>>,
    affinity: OnceCell<Rc<Affinity>>,
    why_link: OnceCell<String>,
}

/// What a request has asked the connection to become.
pub(super) enum Sequel {
    Tunnel(TunnelRequest),
    Upgrade(Box<UpstreamConnection>, PolicyWatch),
}

impl Session {
    pub fn new(downstream: Downstream, client: Client) -> Rc<Self> {
        Self::with(downstream, client, None)
    }

    /// `spare` is the connection that the tunnel opened, if nothing has passed on it.
    pub fn in_tunnel(downstream: Downstream, client: Client, scope: TunnelScope, spare: Option<Dialled>) -> Rc<Self> {
        let session = Self::with(downstream, client, Some(Box::new(scope)));
        session.affinity.get_or_init(|| Affinity::new(session.downstream.activity.clone(), spare));
        session
    }

    fn with(downstream: Downstream, client: Client, tunnel: Option<Box<TunnelScope>>) -> Rc<Self> {
        Rc::new(Self {
            downstream,
            client,
            tunnel,
            head: Cell::default(),
            expects_body: Cell::new(false),
            sequel: RefCell::default(),
            affinity: OnceCell::new(),
            why_link: OnceCell::new(),
        })
    }

    #[inline]
    pub(super) fn transaction(&self) -> Transaction {
        let mut transaction = Transaction::new(self.downstream.worker, self.client.clone());
        transaction.sni = self.tunnel.as_ref().and_then(|tunnel| tunnel.sni.clone());
        transaction
    }

    #[inline]
    pub(super) fn affinity(&self) -> &Rc<Affinity> {
        self.affinity.get_or_init(|| Affinity::new(self.downstream.activity.clone(), None))
    }

    #[inline]
    pub(super) fn why_link(&self) -> &str {
        self.why_link.get_or_init(|| why_link_start(&self.downstream.worker.live.addresses, self.downstream.peer()))
    }

    /// Whether nothing would be lost with hyper's state.
    pub(super) fn is_between_requests(&self) -> bool {
        self.downstream.activity.is_awaiting_request() && !self.head.get().has_begun()
    }
}
