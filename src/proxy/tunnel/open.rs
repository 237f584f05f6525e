//! Judges a request for a tunnel, dials its origin, and answers the client.

use bytes::Bytes;
use hyper::header::HeaderValue;

use crate::policy::{Decision, Pass, TunnelAction};
use crate::proxy::error::Refusal;
use crate::proxy::http::status_of;
use crate::proxy::inbound::{Handshake, Inbound, TunnelRequest};
use crate::proxy::judge::{PolicyWatch, Transaction};
use crate::proxy::net::Stream;
use crate::proxy::upstream::{self, Dialled, Route, Transport, pool};
use crate::proxy::worker::Downstream;

/// A tunnel whose client has been told to go ahead.
pub struct Opened {
    pub client: Stream,
    pub unread: Bytes,
    /// Absent for a denied site, and for an inspected one whose pooled connections will do.
    pub origin: Option<Dialled>,
    pub way: Way,
}

/// What dialling needs to know beyond the destination.
pub struct Way {
    pub is_absolute: bool,
    pub via: Vec<HeaderValue>,
}

impl Way {
    pub async fn dial(
        &self,
        transaction: &mut Transaction,
        watch: &PolicyWatch,
        pass: Pass,
    ) -> Result<Dialled, Refusal> {
        let (target, is_absolute) = (&watch.names[0], self.is_absolute);
        let route = Route { target, pass, transport: &Transport::Plain, is_absolute, via: &self.via };
        upstream::dial(transaction, &route).await
    }
}

pub async fn open(
    downstream: &Downstream,
    inbound: Box<Inbound>,
    handshake: impl Handshake,
) -> Option<(Box<Opened>, Box<PolicyWatch>)> {
    let Inbound { mut stream, unread, mut request } = *inbound;
    let _in_flight = downstream.activity.begin_request();
    let mut watch = Box::new(PolicyWatch::of_tunnel(&request.transaction, request.destination.clone()));
    watch.protocol = request.protocol;
    if let Some(name) = request.server_name.take() {
        watch.names.push(*name);
        watch.is_transparent = true;
    }
    let way = Way { is_absolute: request.is_absolute, via: std::mem::take(&mut request.via) };
    match judge_and_dial(&mut request, &mut watch, &way).await {
        Ok(origin) => {
            drop(request);
            handshake.accept(&mut stream).await.ok()?;
            Some((Box::new(Opened { client: stream, unread, origin, way }), watch))
        }
        Err(refusal) => {
            request.transaction.record("CONNECT", watch.names.last(), status_of(&refusal).as_u16(), Some(&refusal));
            handshake.refuse(&mut stream, &request, &refusal).await.ok()?;
            drop(request);
            stream.linger().await;
            None
        }
    }
}

async fn judge_and_dial(
    request: &mut TunnelRequest,
    watch: &mut PolicyWatch,
    way: &Way,
) -> Result<Option<Dialled>, Refusal> {
    let TunnelRequest { transaction, destination, wants_block_page, .. } = request;
    let mut policy = watch.decide(transaction, None).await?;
    let mut origin = None;
    if let Decision::Pass(pass) = &policy.verdicts[0] {
        for (name, verdict) in policy.verdicts.iter().enumerate().rev() {
            transaction.waive(policy.would_block(name).cloned());
            if let (Decision::Pass(pass), None) = (verdict, &transaction.allowed_by) {
                transaction.allowed_by.clone_from(&pass.allowed_by);
            }
        }
        if policy.action != TunnelAction::Inspect || !pool::has_tls_to(&destination.host, destination.port) {
            match way.dial(transaction, watch, pass.clone()).await {
                Ok(dialled) => origin = Some(dialled),
                Err(Refusal::Denied(denial)) => {
                    watch.address_denial = Some(Box::new(denial));
                    policy = watch.decide(transaction, None).await?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }
    match policy.denial() {
        Some((_, denial)) if policy.action == TunnelAction::Reject => return Err(Refusal::Denied(denial.clone())),
        Some((_, denial)) if policy.action == TunnelAction::ShowBlockPage && !*wants_block_page => {
            return Err(Refusal::Denied(denial.clone()));
        }
        // It is recorded when it is delivered.
        Some(_) => {}
        None => {
            // In a tunnel that is read, each request has a verdict of its own.
            if policy.action != TunnelAction::Relay {
                transaction.waived = None;
            }
            watch.is_reported[..watch.names.len()].fill(transaction.waived.is_some());
            transaction.record("CONNECT", watch.names.last(), 200, None);
        }
    }
    watch.address = origin.as_ref().and_then(|origin| origin.address);
    watch.state = policy.state();
    Ok(origin)
}
