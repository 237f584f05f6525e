//! CONNECT tunnels and switched protocols: judged when they open, by their first bytes, and on each change of rules.

mod flow;
mod inside;
mod opening;
mod passage;
mod relay;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, Response};
pub use inside::Inside;
use opening::Opening;
pub use passage::Passage;
use passage::Sight;
use relay::Relay;
use tokio::io::AsyncWriteExt;

use super::Worker;
use super::answer::{Failure, Refusal};
use super::case::Case;
use super::client::{Ending, Peer, Session};
use super::origin::{Content, Dialled, Layer, Link, Route, dial};
use super::stream::{Stream, linger};
use crate::canonical::Target;
use crate::policy::{Decider, Denial, Inquiry, Policy};
use crate::tls::hello::ACCESS_DENIED;

/// What a connection becomes after its last HTTP answer.
pub enum Handover {
    Tunnel {
        passage: Passage,
        /// Absent for a denied site, and for an inspected one whose pooled connections will do.
        origin: Option<Dialled>,
        /// The tunnel was accepted only so that the browser will show the block page.
        denial: Option<Denial>,
    },
    Upgrade(Box<Link>, Passage),
}

/// Answers CONNECT.
pub async fn open(
    session: &Arc<Session>,
    case: &mut Case,
    target: &Target<'_>,
    headers: &HeaderMap,
) -> Result<Response<Content>, Refusal> {
    let (worker, changes) = (session.worker, session.worker.live.changes());
    let may_inspect = worker.live.snapshot().policy.may_inspect(target);
    let connected = async {
        let route = Route { pass: case.judge(target).await?, target, layer: &Layer::Plain };
        let inspects = |policy: &Policy, inquiry: &mut Inquiry, target: &Target| policy.inspects(inquiry, target);
        if may_inspect && worker.pool.has_tls_to(&target.host, target.port) && case.ask(target, inspects).await? {
            return Ok(None);
        }
        dial(case, &route, headers).await.map(Some)
    };
    let (origin, denial) = match connected.await {
        Ok(origin) => (origin, None),
        Err(Refusal::Denied(denial)) if may_inspect && denial.by != Decider::Guard => (None, Some(denial)),
        Err(refusal) => return Err(refusal),
    };
    // A denial is recorded when it is delivered.
    if denial.is_none() {
        case.record("CONNECT", Some(target), 200, None);
    }
    let passage = Passage::new(
        case.client.clone(),
        vec![target.clone().into_owned()],
        origin.as_ref().and_then(|origin| origin.address),
        changes,
    );
    *session.handover.lock() = Some(Box::new(Handover::Tunnel { passage, origin, denial }));
    Ok(Response::new(Content::Own(Bytes::new())))
}

pub async fn run(worker: &'static Worker, peer: Peer, ending: Box<Ending>) {
    worker.recorder.tunnels.fetch_add(1, Relaxed);
    let mut next = Some(ending);
    while let Some(ending) = next.take() {
        match Box::pin(begin(worker, peer, ending)).await {
            Begun::Relay(mut relay, mut passage) => relay.run_while(passage.stays_allowed(worker)).await,
            Begun::Switched(ending) => next = Some(ending),
            Begun::Over => {}
        }
    }
    worker.recorder.tunnels.fetch_sub(1, Relaxed);
}

enum Begun {
    Relay(Box<Relay>, Box<Passage>),
    /// A request inside the tunnel has switched protocols.
    Switched(Box<Ending>),
    Over,
}

/// All that comes before plain relaying. It stands apart so that an idle tunnel does not hold its state.
async fn begin(worker: &'static Worker, peer: Peer, ending: Box<Ending>) -> Begun {
    let Ending { client, unread, handover } = *ending;
    let (mut passage, origin, denial, client) = match (*handover, client) {
        (Handover::Tunnel { passage, origin, denial }, Stream::Plain(client)) => (passage, origin, denial, client),
        (Handover::Tunnel { .. }, Stream::Tls(_)) => return Begun::Over,
        (Handover::Upgrade(link, passage), client) => {
            let Some((origin, from_origin)) = link.into_stream() else { return Begun::Over };
            let mut relay = Relay::new(worker, client, Some(origin), &from_origin);
            relay.send(&unread);
            return Begun::Relay(relay, Box::new(passage));
        }
    };
    let (origin, from_origin) = origin.map(|origin| (Stream::Plain(origin.socket), origin.unread)).unzip();
    let relay = Relay::new(worker, Stream::Plain(client), origin, &from_origin.unwrap_or_default());
    let mut relay = scopeguard::guard(relay, |relay| relay.abort());
    let mut first_bytes = opening::FirstBytes::new(unread.into());
    let opening = tokio::select! {
        biased;
        opening = first_bytes.read(&mut relay) => opening,
        () = passage.stays_allowed(worker), if denial.is_none() => return Begun::Over,
    };
    if opening == Opening::Abandoned {
        relay.abort();
    }
    let mut relay = scopeguard::ScopeGuard::into_inner(relay);
    let mut case = Case::new(worker, passage.client.clone());
    let refusal = match Box::pin(choose(&mut case, &mut passage, &opening, denial)).await {
        Ok(Way::Relay) if relay.has_origin() => {
            relay.send(first_bytes.unsent());
            return Begun::Relay(relay, Box::new(passage));
        }
        Ok(Way::Relay) => Failure::bad_request("this host is inspected, and the client did not speak TLS").into(),
        Ok(Way::Serve(denial)) => {
            let inside = Inside::new(passage, &opening, denial);
            return Box::pin(inside.serve(worker, peer, *relay, first_bytes.into_bytes()))
                .await
                .map_or(Begun::Over, Begun::Switched);
        }
        Err(refusal) => refusal,
    };
    // A client that left without a word is no error.
    if !matches!((&opening, &refusal), (Opening::Abandoned, Refusal::Failed(_))) {
        case.record("CONNECT", passage.targets.last(), 0, Some(&refusal));
    }
    let (mut client, _) = relay.into_streams();
    if matches!(opening, Opening::Tls(_))
        && tokio::time::timeout(Duration::from_secs(1), client.write_all(&ACCESS_DENIED)).await.is_ok()
    {
        Box::pin(linger(&mut client)).await;
    }
    Begun::Over
}

enum Way {
    Relay,
    /// Read the requests inside. With a denial, only to answer them with it.
    Serve(Option<Denial>),
}

/// Judges what the first bytes name. Both that and the CONNECT target must pass.
async fn choose(
    case: &mut Case,
    passage: &mut Passage,
    opening: &Opening,
    mut denial: Option<Denial>,
) -> Result<Way, Refusal> {
    let port = passage.targets[0].port;
    let named = match opening {
        Opening::Tls(name) => {
            name.clone().filter(|name| *name != passage.targets[0].host).map(|name| Target::tunnel(name, port))
        }
        Opening::Http(request) => request.as_ref().map(|(host, resource)| {
            let host = host.as_ref().unwrap_or(&passage.targets[0].host);
            Target::request(crate::canonical::Scheme::Http, host.clone(), Some(port), resource).into_owned()
        }),
        Opening::Other => return denial.map_or(Ok(Way::Relay), |denial| Err(Refusal::Denied(denial))),
        Opening::Abandoned | Opening::Unfit(_) => {
            let cause = if let Opening::Unfit(cause) = opening { cause } else { "the client left" };
            return Err(denial.map_or_else(|| Failure::bad_request(cause).into(), Refusal::Denied));
        }
    };
    if let Some(target) = named {
        let verdict = case.judge(&target).await;
        if target.host != passage.targets[0].host {
            if verdict.is_ok() && case.has_waiver() {
                case.record("CONNECT", Some(&target), 0, None);
            }
            passage.targets.reserve_exact(1);
            passage.targets.push(Target::tunnel(target.host, port));
        }
        match verdict {
            Err(Refusal::Denied(found)) => denial = denial.or(Some(found)),
            Err(failure) => return Err(failure),
            Ok(_) => {}
        }
    }
    let is_tls = matches!(opening, Opening::Tls(_));
    if passage.has_path_rules(case, is_tls).await? {
        passage.sight = Sight::Requests { is_tls, is_host_denied: denial.is_some() };
        return Ok(Way::Serve(None));
    }
    passage.sight = Sight::Hosts { is_tls };
    let may_inspect = |target| case.worker.live.snapshot().policy.may_inspect(target);
    match denial {
        None => Ok(Way::Relay),
        Some(denial) if !is_tls || passage.targets.last().is_some_and(may_inspect) => Ok(Way::Serve(Some(denial))),
        Some(denial) => Err(Refusal::Denied(denial)),
    }
}
