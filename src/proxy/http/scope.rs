use std::rc::Rc;

use hyper::header::HeaderValue;

use crate::canonical::Target;
use crate::policy::{Denial, TransparentRoute};
use crate::proxy::error::Refusal;
use crate::proxy::judge::Transaction;
use crate::proxy::upstream::{Route, Transport};

/// The tunnel that a session's requests come through.
pub struct TunnelScope {
    /// Where the tunnel leads, then any other name in its ClientHello.
    pub names: Vec<Target<'static>>,
    pub sni: Option<Rc<str>>,
    pub is_absolute: bool,
    pub via: Vec<HeaderValue>,
    pub transport: Transport,
    /// The answer to every request, in a tunnel that is read only to show the block page.
    pub denial: Option<Denial>,
    /// The client dialled the first name, an address, and knows of no proxy. Each request finds its own route.
    pub is_transparent: bool,
}

impl TunnelScope {
    /// The path must pass under every name that the client gave, since the origin may go by any of them.
    pub(super) async fn judge<'r>(
        &'r self,
        transaction: &mut Transaction,
        request: &'r Target<'r>,
    ) -> Result<Route<'r>, Refusal> {
        if self.is_transparent {
            return self.judge_transparent(transaction, request).await;
        }
        if let Some(denial) = &self.denial {
            return Err(Refusal::Denied(denial.clone()));
        }
        let destination = &self.names[0];
        let mut pass = transaction.judge(request).await?;
        let allowed_by = transaction.allowed_by.take();
        for other in self.names.iter().rev().filter(|other| other.host != request.host) {
            let under_other_name = Target { host: other.host.borrowed(), ..request.clone() };
            let earlier_waiver = transaction.waived.take();
            let verdict = transaction.judge(&under_other_name).await?;
            // This name has no other record, and a draft allow list needs it too.
            if transaction.waived.is_some() {
                transaction.record("CONNECT", Some(&under_other_name), 200, None);
            }
            if earlier_waiver.is_some() {
                transaction.waived = earlier_waiver;
            }
            if other.host == destination.host {
                pass = verdict;
            }
        }
        transaction.allowed_by = allowed_by;
        let (transport, is_absolute) = (&self.transport, self.is_absolute);
        Ok(Route { target: destination, pass, transport, is_absolute, via: &self.via })
    }

    async fn judge_transparent<'r>(
        &'r self,
        transaction: &mut Transaction,
        request: &'r Target<'r>,
    ) -> Result<Route<'r>, Refusal> {
        let (mut target, mut pass) = (request, transaction.judge(request).await?);
        let dialled = &self.names[0];
        if let Some(address) = dialled.host.address().filter(|_| dialled.host != request.host)
            && let TransparentRoute::Address(mut own) = transaction.route_transparent(request, address).await?
        {
            transaction.waive(own.waived.take());
            (target, pass) = (dialled, own);
        }
        // A parent takes plain HTTP as requests, and seldom in a tunnel.
        let has_parent = transaction.snapshot().settings().upstream.parent_for(&target.host, target.port).is_some();
        let transport = if has_parent { &Transport::Forward } else { &Transport::Plain };
        Ok(Route { target, pass, transport, is_absolute: false, via: &[] })
    }
}
