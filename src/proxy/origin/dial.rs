//! Opens a connection to a target that has passed, at an address that has passed too.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use super::resolve::Answer;
use super::{Layer, Route, parent};
use crate::canonical::Host;
use crate::index::Wait;
use crate::policy::{AuthorizedAddress, Decider};
use crate::proxy::Worker;
use crate::proxy::answer::{Failure, Refusal, is_shortage};
use crate::proxy::case::Case;
use crate::proxy::stream::tune;

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Dialled {
    pub socket: TcpStream,
    /// `None` through a parent proxy.
    pub address: Option<IpAddr>,
    /// What the origin sent on the heels of a parent's answer.
    pub unread: Bytes,
}

/// `headers` are the request's, whose `Via` a parent is told.
pub async fn dial(case: &mut Case, route: &Route<'_>, headers: &HeaderMap) -> Result<Dialled, Refusal> {
    let (worker, target) = (case.worker, route.target);
    let (parent, patience) = {
        let snapshot = worker.live.snapshot();
        let parent = snapshot.settings().upstream.parent_for(&target.host, target.port);
        (parent.cloned(), snapshot.settings().timeouts.connect)
    };
    let host = parent.as_ref().map_or(&target.host, |parent| &parent.host);
    if parent.is_some() {
        guard_name_for_parent(case, route).await?;
    }
    let blame = |failure: Failure| if parent.is_some() { failure.at_parent() } else { failure };
    let mut answer = resolve(worker, host).await.map_err(blame)?;
    let (socket, address) = loop {
        let addresses = match &parent {
            Some(parent) => answer.addresses.iter().map(|&address| SocketAddr::new(address, parent.port)).collect(),
            None => authorized(case, route, &answer.addresses).await?,
        };
        let error = match timeout(patience, race(&addresses)).await.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            Ok(connected) => break connected,
            Err(error) => error,
        };
        if is_shortage(&error) {
            worker.proxy.report_shortage(&error);
        }
        worker.proxy.resolver.forget(host.as_str());
        let fresh = if answer.is_cached { resolve(worker, host).await.ok() } else { None };
        match fresh.filter(|fresh| fresh.addresses.iter().any(|address| !answer.addresses.contains(address))) {
            Some(fresh) => answer = Answer { is_cached: false, ..fresh },
            None => return Err(blame(Failure::of_dial(&error)).into()),
        }
    };
    match parent {
        None => Ok(Dialled { socket, address: Some(address.ip()), unread: Bytes::new() }),
        Some(_) if *route.layer == Layer::Forward => Ok(Dialled { socket, address: None, unread: Bytes::new() }),
        Some(_) => {
            let tunnelled = Box::pin(timeout(patience * 2, parent::tunnel(worker, socket, target, headers))).await;
            Ok(tunnelled
                .map_err(|_| Failure::timeout("connection_timeout", "it did not answer in time").at_parent())??)
        }
    }
}

async fn resolve(worker: &Worker, host: &Host<'_>) -> Result<Answer, Failure> {
    if let Some(address) = host.address() {
        return Ok(Answer { addresses: [address].into(), is_cached: false });
    }
    let patience = worker.live.snapshot().settings().timeouts.resolve;
    worker.proxy.resolver.resolve(host.as_str(), patience).await
}

/// A parent resolves names itself. Where private destinations are blocked, a name that leads to one from here
/// is refused all the same. Any of its addresses will do for that, since the parent picks.
pub async fn guard_name_for_parent(case: &mut Case, route: &Route<'_>) -> Result<(), Refusal> {
    let worker = case.worker;
    let is_guarded = worker.live.snapshot().policy.context(&case.client, Wait::Forbidden).blocks_private_destinations();
    if !is_guarded || route.target.host.address().is_some() {
        return Ok(());
    }
    let answer = match resolve(worker, &route.target.host).await {
        Ok(answer) => answer,
        Err(failure) if failure.status == StatusCode::SERVICE_UNAVAILABLE => return Err(failure.into()),
        Err(_) => return Ok(()),
    };
    for &address in answer.addresses.iter() {
        match case.authorize(route, address).await {
            Err(Refusal::Denied(denial)) if denial.by != Decider::Guard => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

/// The addresses that may be dialled, or the reason why the first may not. Those that a list objects to
/// are used only in a pause or with `enforce = false`, and only if there are no others.
async fn authorized(case: &mut Case, route: &Route<'_>, addresses: &[IpAddr]) -> Result<Vec<SocketAddr>, Refusal> {
    let (mut allowed, mut first_denial) = (Vec::new(), None);
    for &address in addresses {
        match case.authorize(route, address).await {
            Ok(authorized) => allowed.push(authorized),
            Err(denial @ Refusal::Denied(_)) => first_denial = first_denial.or(Some(denial)),
            Err(failure) => return Err(failure),
        }
    }
    if allowed.iter().any(|authorized| authorized.waived.is_none()) {
        allowed.retain(|authorized| authorized.waived.is_none());
    }
    match (allowed.first_mut(), first_denial) {
        (None, Some(denial)) => return Err(denial),
        (first, _) => case.waive(first.and_then(|first| first.waived.take())),
    }
    Ok(allowed.iter().map(AuthorizedAddress::address).collect())
}

async fn race(addresses: &[SocketAddr]) -> io::Result<(TcpStream, SocketAddr)> {
    if let [only] = addresses {
        return connect(*only).await;
    }
    let (mut waiting, mut attempts) = (addresses.iter(), Vec::<Pin<Box<_>>>::new());
    let (mut timer, mut is_next_due, mut last_error) = (pin!(sleep(HEAD_START)), true, None);
    poll_fn(|cx| {
        loop {
            if let Some(&address) =
                (is_next_due || timer.as_mut().poll(cx).is_ready()).then(|| waiting.next()).flatten()
            {
                attempts.push(Box::pin(connect(address)));
                timer.as_mut().reset(Instant::now() + HEAD_START);
                is_next_due = false;
                continue;
            }
            match attempts
                .iter_mut()
                .map(|attempt| attempt.as_mut().poll(cx))
                .enumerate()
                .find(|(_, polled)| polled.is_ready())
            {
                Some((at, Poll::Ready(Err(error)))) => {
                    drop(attempts.remove(at));
                    // A refusal says more than "no route", which only means that one family is missing.
                    last_error = last_error
                        .take()
                        .filter(|last: &io::Error| last.kind() == io::ErrorKind::ConnectionRefused)
                        .or(Some(error));
                    is_next_due = true;
                }
                Some((_, connected)) => return connected,
                None if attempts.is_empty() => {
                    return Poll::Ready(Err(last_error.take().unwrap_or(io::ErrorKind::AddrNotAvailable.into())));
                }
                None => return Poll::Pending,
            }
        }
    })
    .await
}

async fn connect(address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    tune(&SockRef::from(&socket))?;
    Ok((socket.connect(address).await?, address))
}
