//! Opens a connection to a target that has passed, at an address that has passed too.

use std::borrow::Cow;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::race::connect_to_any;
use super::route::{Dialled, Route, Transport};
use super::tls::secure;
use super::{parent, pool};
use crate::canonical::{Host, Scheme};
use crate::index::Wait;
use crate::policy::{AuthorizedAddress, Decider};
use crate::proxy::dns::Answer;
use crate::proxy::error::{Failure, FailureKind, Refusal, is_shortage};
use crate::proxy::judge::Transaction;
use crate::proxy::net::Stream;
use crate::proxy::worker::Order;

/// How long the other workers get to close their idle connections, when descriptors have run out.
const SHORTAGE_WAIT: Duration = Duration::from_millis(10);

pub async fn dial(transaction: &mut Transaction, route: &Route<'_>) -> Result<Dialled, Refusal> {
    let (snapshot, target) = (transaction.snapshot(), route.target);
    let (generation, limit) = (snapshot.resources.generation, snapshot.settings().timeouts.connect);
    let Some(parent) = snapshot.settings().upstream.parent_for(&target.host, target.port).cloned() else {
        let (socket, address) = connect(transaction, &target.host, route.is_absolute, Ports::Judged(route)).await?;
        transaction.address = Some(address.ip());
        return Ok(Dialled {
            stream: Stream::Plain(socket),
            address: transaction.address,
            unread: Bytes::new(),
            generation,
        });
    };
    guard_name_for_parent(transaction, route).await?;
    let socket = match connect(transaction, &parent.host, false, Ports::Trusted(parent.port)).await {
        Ok((socket, _)) => socket,
        Err(Refusal::Failed(failure)) => return Err(failure.at_parent().into()),
        Err(denial) => return Err(denial),
    };
    let mut stream = Stream::Plain(socket);
    if parent.scheme == Scheme::Https {
        let transport = Transport::Tls { name: parent.host.clone(), offers_http2: false };
        stream = Box::pin(secure(transaction, &transport, stream)).await.map_err(Failure::at_parent)?;
    }
    let (stream, unread) = if *route.transport == Transport::Forward {
        (stream, Bytes::new())
    } else {
        let asked = parent::open_tunnel(transaction.worker, &parent, stream, route);
        let late = || FailureKind::ConnectionTimeout.because("it did not answer in time").at_parent();
        Box::pin(timeout(limit * 2, asked)).await.map_err(|_| late())??
    };
    Ok(Dialled { stream, address: None, unread, generation })
}

/// How a name's addresses become places to connect to.
enum Ports<'r> {
    Judged(&'r Route<'r>),
    /// The operator chose it.
    Trusted(u16),
}

async fn connect(
    transaction: &mut Transaction,
    host: &Host<'_>,
    is_absolute: bool,
    ports: Ports<'_>,
) -> Result<(TcpStream, SocketAddr), Refusal> {
    let (shared, limit) = (transaction.worker.shared, transaction.snapshot().settings().timeouts.connect);
    let mut answer = resolve(transaction, host, is_absolute).await?;
    let mut has_made_room = false;
    loop {
        let addresses = match ports {
            Ports::Judged(route) => authorized(transaction, route, &answer.addresses).await?,
            Ports::Trusted(port) => answer.addresses.iter().map(|&address| SocketAddr::new(address, port)).collect(),
        };
        let error = match timeout(limit, connect_to_any(&addresses)).await {
            Ok(Ok(connected)) => {
                if let Some(own_sockets) = &shared.own_sockets {
                    own_sockets.add(&connected.0);
                }
                return Ok(connected);
            }
            Ok(Err(error)) => error,
            Err(_) => io::ErrorKind::TimedOut.into(),
        };
        if is_shortage(&error) && !has_made_room {
            has_made_room = true;
            shared.report_shortage(&error);
            pool::clear();
            shared.broadcast(|| Order::ClosePool);
            tokio::time::sleep(SHORTAGE_WAIT).await;
            continue;
        }
        shared.resolver.forget(&lookup_name(host, is_absolute));
        if answer.is_cached
            && let Ok(fresh) = resolve(transaction, host, is_absolute).await
            && fresh.addresses.iter().any(|address| !answer.addresses.contains(address))
        {
            answer = Answer { is_cached: false, ..fresh };
            continue;
        }
        return Err(Failure::of_dial(&error).into());
    }
}

fn lookup_name<'h>(host: &'h Host, is_absolute: bool) -> Cow<'h, str> {
    if is_absolute { format!("{host}.").into() } else { host.as_str().into() }
}

async fn resolve(transaction: &Transaction, host: &Host<'_>, is_absolute: bool) -> Result<Answer, Failure> {
    if let Some(address) = host.address() {
        return Ok(Answer { addresses: [address].into(), is_cached: false });
    }
    let (resolver, limit) = (&transaction.worker.shared.resolver, transaction.snapshot().settings().timeouts.resolve);
    resolver.resolve(&lookup_name(host, is_absolute), transaction.client.address, limit).await
}

/// Whether a connection that was dialled earlier, perhaps for another client, may carry this request.
/// If a list objects to its address, only a fresh lookup can tell whether the name has another.
#[inline]
pub(super) async fn may_reuse(
    transaction: &mut Transaction,
    route: &Route<'_>,
    address: Option<IpAddr>,
) -> Result<bool, Refusal> {
    let Some(address) = address else {
        Box::pin(guard_name_for_parent(transaction, route)).await?;
        return Ok(true);
    };
    let verdict = transaction.authorize(route.target, &route.pass, address).await?;
    Ok(verdict.is_ok_and(|authorized| authorized.waived.is_none()))
}

/// A parent resolves names itself. Where private destinations are blocked, a name that leads to one from here
/// is refused all the same. Any of its addresses will do for that, since the parent picks.
async fn guard_name_for_parent(transaction: &mut Transaction, route: &Route<'_>) -> Result<(), Refusal> {
    let context = transaction.snapshot().policy.context(&transaction.client, Wait::Forbidden);
    if !context.blocks_private_destinations() || route.target.host.address().is_some() {
        return Ok(());
    }
    // The parent is told the name with no dot at its end.
    let answer = match resolve(transaction, &route.target.host, false).await {
        Ok(answer) => answer,
        Err(failure) if failure.kind == FailureKind::Overloaded => return Err(failure.into()),
        Err(_) => return Ok(()),
    };
    for &address in answer.addresses.iter() {
        if let Err(denial) = transaction.authorize(route.target, &route.pass, address).await?
            && denial.by == Decider::Guard
        {
            return Err(Refusal::Denied(denial));
        }
    }
    Ok(())
}

/// The addresses that may be dialled, or the reason why the first may not. Those that a list objects to
/// are used only in a pause or with `enforce = false`, and only if there are no others.
async fn authorized(
    transaction: &mut Transaction,
    route: &Route<'_>,
    addresses: &[IpAddr],
) -> Result<Vec<SocketAddr>, Refusal> {
    let (mut allowed, mut first_denial) = (Vec::new(), None);
    for &address in addresses {
        match transaction.authorize(route.target, &route.pass, address).await? {
            Ok(authorized) => allowed.push(authorized),
            Err(denial) => first_denial = first_denial.or(Some((denial, address))),
        }
    }
    if allowed.iter().any(|authorized| authorized.waived.is_none()) {
        allowed.retain(|authorized| authorized.waived.is_none());
    }
    if let Some(first) = allowed.first_mut() {
        transaction.waive(first.waived.take());
    } else if let Some((denial, address)) = first_denial {
        transaction.address = Some(address);
        return Err(Refusal::Denied(denial));
    }
    Ok(allowed.iter().map(AuthorizedAddress::address).collect())
}
