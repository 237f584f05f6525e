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
use relay::Relay;
use tokio::io::AsyncWriteExt;

use super::Worker;
use super::answer::{Failure, Refusal};
use super::case::Case;
use super::client::{Ending, Peer, Session};
use super::origin::{Content, Dialled, Layer, Link, Route, dial};
use super::stream::{Stream, linger};
use crate::canonical::Target;
use crate::policy::{Decision, Denial, SniffedProtocol, TunnelAction};
use crate::tls::hello::ACCESS_DENIED;

/// What a connection becomes after its last HTTP answer.
pub enum Handover {
    Tunnel {
        passage: Passage,
        /// Absent for a denied site, and for an inspected one whose pooled connections will do.
        origin: Option<Dialled>,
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
    let worker = session.worker;
    let mut passage = Passage::new(case.client.clone(), vec![target.clone().into_owned()], worker.live.changes());
    let mut policy = passage.decide(case, None).await?;
    let mut origin = None;
    if let Decision::Pass(pass) = &policy.verdicts[0] {
        case.note_allowed_by(pass);
        case.waive(policy.would_block(0).cloned());
        if policy.action != TunnelAction::Inspect || !worker.pool.has_tls_to(&target.host, target.port) {
            match dial(case, &Route { pass: pass.clone(), target, layer: &Layer::Plain }, headers).await {
                Ok(dialled) => origin = Some(dialled),
                Err(Refusal::Denied(denial)) => {
                    passage.address_denial = Some(Box::new(denial));
                    policy = passage.decide(case, None).await?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }
    match policy.denial() {
        Some((_, denial)) if policy.action == TunnelAction::Reject => return Err(Refusal::Denied(denial.clone())),
        // It is recorded when it is delivered.
        Some(_) => {}
        None => {
            let waiver = case.take_waiver().filter(|_| policy.action == TunnelAction::Relay);
            passage.is_reported[0] = waiver.is_some();
            case.waive(waiver);
            case.record("CONNECT", Some(target), 200, None);
        }
    }
    passage.address = origin.as_ref().and_then(|origin| origin.address);
    passage.state = policy.state();
    *session.handover.lock() = Some(Box::new(Handover::Tunnel { passage, origin }));
    Ok(Response::new(Content::Own(Bytes::new())))
}

pub async fn run(worker: &'static Worker, peer: Peer, ending: Box<Ending>) {
    worker.recorder.tunnels.fetch_add(1, Relaxed);
    let mut next = Some(ending);
    while let Some(ending) = next.take() {
        match Box::pin(begin(worker, peer, ending)).await {
            Begun::Relay(mut relay, mut passage) => relay.run_while(passage.until_denied(worker)).await,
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
    let (mut passage, origin, client) = match (*handover, client) {
        (Handover::Tunnel { passage, origin }, Stream::Plain(client)) => (passage, origin, client),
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
    let is_denied = passage.state.is_denied;
    let opening = tokio::select! {
        biased;
        opening = first_bytes.read(&mut relay) => opening,
        () = passage.until_denied(worker), if !is_denied => return Begun::Over,
    };
    if opening == Opening::Abandoned {
        relay.abort();
    }
    let mut relay = scopeguard::ScopeGuard::into_inner(relay);
    let mut case = Case::new(worker, passage.client.clone());
    let refusal = match Box::pin(choose(&mut case, &mut passage, &opening)).await {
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
async fn choose(case: &mut Case, passage: &mut Passage, opening: &Opening) -> Result<Way, Refusal> {
    let asked_for = &passage.targets[0];
    let (protocol, named) = match opening {
        Opening::Tls(name) => {
            let other_name = name.clone().filter(|name| *name != asked_for.host);
            (SniffedProtocol::Tls, other_name.map(|name| Target::tunnel(name, asked_for.port)))
        }
        Opening::Http(request) => {
            let named = request.as_ref().map(|(host, resource)| {
                let host = host.as_ref().unwrap_or(&asked_for.host);
                Target::request(crate::canonical::Scheme::Http, host.clone(), Some(asked_for.port), resource)
                    .into_owned()
            });
            (SniffedProtocol::Http, named)
        }
        Opening::Other | Opening::Abandoned | Opening::Unfit(_) => (SniffedProtocol::Other, None),
    };
    passage.protocol = protocol;
    passage.targets.reserve_exact(usize::from(named.is_some()));
    passage.targets.extend(named);
    passage.is_reported[1] =
        passage.is_reported[0] && passage.targets.last().is_some_and(|last| last.host == passage.targets[0].host);
    let policy = passage.decide(case, None).await?;
    passage.state = policy.state();
    passage.report_waivers(case, &policy);
    if let [first, second] = &mut passage.targets[..] {
        *second = Target::tunnel(second.host.clone(), second.port);
        if first.host == second.host {
            passage.targets.pop();
        }
    }
    let denial = policy.denial().map(|(_, denial)| denial.clone());
    match (policy.action, denial, opening) {
        (TunnelAction::Inspect, ..) => Ok(Way::Serve(None)),
        (TunnelAction::ShowBlockPage, denial, _) => Ok(Way::Serve(denial)),
        (_, Some(denial), _) => Err(Refusal::Denied(denial)),
        (_, None, Opening::Abandoned) => Err(Failure::bad_request("the client left").into()),
        (_, None, Opening::Unfit(cause)) => Err(Failure::bad_request(*cause).into()),
        (_, None, _) => Ok(Way::Relay),
    }
}
