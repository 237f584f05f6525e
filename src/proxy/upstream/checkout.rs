//! Finds a connection for a request: the client's own, a pooled one, or a new one.

use super::affinity::{Affinity, OriginProtocol};
use super::connection::{Protocol, UpstreamConnection};
use super::dial::{dial, may_reuse};
use super::pool;
use super::route::Route;
use crate::proxy::error::Refusal;
use crate::proxy::judge::Transaction;

/// One that has been used before, and whose address this client may reach too.
#[inline]
pub async fn reused(
    transaction: &mut Transaction,
    affinity: &Affinity,
    route: &Route<'_>,
) -> Result<Option<Box<UpstreamConnection>>, Refusal> {
    let generation = transaction.snapshot().resources.generation;
    let found = affinity.take_pinned(route, generation).or_else(|| pool::take(route, generation, transaction.started));
    let Some(mut connection) = found else { return Ok(None) };
    if !may_reuse(transaction, route, connection.identity.address).await? {
        return Ok(None);
    }
    connection.last_used = transaction.started;
    connection.last_client = transaction.client.address;
    Ok(connection.unpark().await)
}

/// Of a client's streams, one dials at a time until the origin has shown that it has no HTTP/2.
pub async fn fresh(
    transaction: &mut Transaction,
    affinity: &Affinity,
    route: &Route<'_>,
) -> Result<Box<UpstreamConnection>, Refusal> {
    let may_share = || route.transport.offers_http2() && affinity.origin_protocol.get() == OriginProtocol::MaybeHttp2;
    if !may_share() {
        return open(transaction, affinity, route).await;
    }
    let turn = affinity.dialling.lock().await;
    if let Some(connection) = reused(transaction, affinity, route).await? {
        return Ok(connection);
    }
    if !may_share() {
        drop(turn);
        return open(transaction, affinity, route).await;
    }
    let opened = open(transaction, affinity, route).await;
    // After a failure too, or the streams would wait out their time-outs one after another.
    if !opened.as_ref().is_ok_and(|connection| matches!(connection.protocol, Protocol::Http2(_))) {
        affinity.origin_protocol.set(OriginProtocol::Http1);
    }
    opened
}

async fn open(
    transaction: &mut Transaction,
    affinity: &Affinity,
    route: &Route<'_>,
) -> Result<Box<UpstreamConnection>, Refusal> {
    let dialled = match affinity.take_spare(transaction.snapshot().resources.generation) {
        Some(spare) if may_reuse(transaction, route, spare.address).await? => *spare,
        _ => dial(transaction, route).await?,
    };
    let connection = UpstreamConnection::open(transaction, route, dialled).await?;
    if let Some(shared) = connection.share()
        && affinity.origin_protocol.get() != OriginProtocol::Http1Required
    {
        affinity.origin_protocol.set(OriginProtocol::MaybeHttp2);
        affinity.pin(shared);
    }
    Ok(connection)
}
