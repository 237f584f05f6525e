//! A connection that was meant for somewhere else. Its first bytes stand in for a handshake.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout_at};

use super::error::{FailureKind, Refusal};
use super::http::{self, Handoff, Session, TunnelScope, status_of};
use super::inbound::{Handshake, Inbound, Opening, TunnelRequest};
use super::judge::{Transaction, identify};
use super::net::{Stream, abort};
use super::tunnel;
use super::tunnel::sniff::{self, Incomplete, Sniffed, recognise};
use super::upstream::Transport;
use super::worker::{Downstream, Redirect};
use crate::canonical::Target;
use crate::policy::{SniffedProtocol, TransparentRoute};
use crate::tls::hello::ACCESS_DENIED;

/// A client that is silent this long may be waiting for the server to speak.
const SERVER_FIRST_WAIT: Duration = Duration::from_millis(100);
/// If its address is denied it gets longer, since a slow client may yet show a name that passes.
const NAME_WAIT: Duration = Duration::from_secs(2);
/// No server on these speaks first, and browsers open connections long before they use them.
const WEB_PORTS: [u16; 2] = [80, 443];

enum Next {
    Http(Box<Opening>),
    Tunnel(Box<Inbound>, Unannounced),
}

/// The handshake of a client that knows of no proxy, and so can only be cut off.
struct Unannounced {
    is_tls: bool,
}

impl Handshake for Unannounced {
    async fn accept(&self, _: &mut Stream) -> io::Result<()> {
        Ok(())
    }

    async fn refuse(&self, stream: &mut Stream, _: &TunnelRequest, refusal: &Refusal) -> io::Result<()> {
        if self.is_tls && matches!(refusal, Refusal::Denied(_)) {
            return stream.write_all(&ACCESS_DENIED).await;
        }
        abort(stream.socket());
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

pub async fn serve(downstream: &Downstream, opening: Box<Opening>, redirect: Redirect) {
    match Box::pin(begin(downstream, opening, redirect)).await {
        Some(Next::Tunnel(inbound, handshake)) => tunnel::run(downstream, inbound, handshake).await,
        Some(Next::Http(opening)) => {
            let Opening { stream, unread, client } = { *opening };
            let session = Session::in_tunnel(downstream.clone(), client, scope_of(redirect), None);
            if let Some(Handoff::Upgraded(upgraded)) = http::serve(session, stream, unread.into()).await {
                tunnel::run_upgraded(downstream, upgraded).await;
            }
        }
        None => {}
    }
}

fn dialled_by(redirect: Redirect) -> Target<'static> {
    Target::tunnel(redirect.destination.ip().into(), redirect.destination.port())
}

fn scope_of(redirect: Redirect) -> TunnelScope {
    TunnelScope {
        names: vec![dialled_by(redirect)],
        sni: None,
        is_absolute: false,
        via: Vec::new(),
        transport: Transport::Plain,
        denial: None,
        is_transparent: true,
    }
}

async fn begin(downstream: &Downstream, mut opening: Box<Opening>, redirect: Redirect) -> Option<Next> {
    let sniffed = first_message(downstream, &mut opening, &dialled_by(redirect)).await?;
    let _in_flight = downstream.activity.begin_request();
    let transaction = Transaction::new(downstream.worker, opening.client.clone());
    let mut request = TunnelRequest::new(transaction, dialled_by(redirect), false);
    let handshake = Unannounced { is_tls: matches!(sniffed, Sniffed::Tls(_)) };
    if let Err(refusal) = route(&mut request, &sniffed, redirect).await {
        let status = status_of(&refusal).as_u16();
        request.transaction.record("CONNECT", Some(&request.destination), status, Some(&refusal));
        handshake.refuse(&mut opening.stream, &request, &refusal).await.ok()?;
        drop(request);
        opening.stream.linger().await;
        return None;
    }
    if sniffed == Sniffed::Http {
        return Some(Next::Http(opening));
    }
    let Opening { stream, unread, .. } = *opening;
    Some(Next::Tunnel(Box::new(Inbound { stream, unread: unread.into(), request }), handshake))
}

/// Gives [`Sniffed::Other`] for a client that seems to be waiting for the server. The tunnel goes on watching it.
async fn first_message(downstream: &Downstream, opening: &mut Opening, dialled: &Target<'_>) -> Option<Sniffed> {
    let started = Instant::now();
    let mut wait = if WEB_PORTS.contains(&dialled.port) { NAME_WAIT } else { SERVER_FIRST_WAIT };
    for _ in 0..sniff::MAX_READS {
        let incomplete = match recognise(&opening.unread) {
            Ok(sniffed) => return Some(sniffed),
            Err(_) if opening.unread.len() > sniff::MAX_BYTES => break,
            Err(incomplete) => incomplete,
        };
        if incomplete == Incomplete::Message || (opening.unread.is_empty() && WEB_PORTS.contains(&dialled.port)) {
            downstream.worker.note_growth();
            opening.read_more(downstream).await?;
            continue;
        }
        match timeout_at(started + wait, opening.read_more(downstream)).await {
            Ok(Some(())) => {}
            // It may have only half-closed, and the server may yet speak.
            Ok(None) => return Some(Sniffed::Other),
            Err(_) if wait == NAME_WAIT => return Some(Sniffed::Other),
            Err(_) => match Transaction::new(downstream.worker, opening.client.clone()).judge(dialled).await {
                Ok(_) => return Some(Sniffed::Other),
                Err(_) => wait = NAME_WAIT,
            },
        }
    }
    Some(Sniffed::Unfit("the client's first message is too long"))
}

/// Points the request at the name or at the address. Plain HTTP does that for each of its requests.
async fn route(request: &mut TunnelRequest, sniffed: &Sniffed, redirect: Redirect) -> Result<(), Refusal> {
    let (worker, transaction) = (request.transaction.worker, &mut request.transaction);
    // Only now has our own dial surely been noted.
    if worker.shared.own_sockets.as_ref().is_some_and(|own| own.contains(redirect.source, redirect.destination)) {
        let cause = "the proxy's own connection has come back to it; name its user in `bloomgate capture --except-uid`";
        worker.live.observer.messages.listeners.warn(cause);
        return Err(FailureKind::Loop.because(cause).into());
    }
    identify(transaction, None::<fn() -> _>).await?;
    match sniffed {
        Sniffed::Unfit(cause) => return Err(FailureKind::BadRequest.because(*cause).into()),
        Sniffed::Tls(Some(name)) if *name != request.destination.host => {
            transaction.sni = Some(name.as_str().into());
            let named = Target::tunnel(name.clone(), redirect.destination.port());
            let dialled = std::mem::replace(&mut request.destination, named);
            let route = transaction.route_transparent(&request.destination, redirect.destination.ip()).await?;
            if let TransparentRoute::Address(_) = route {
                request.server_name = Some(Box::new(std::mem::replace(&mut request.destination, dialled)));
            }
        }
        Sniffed::Other => request.protocol = SniffedProtocol::Other,
        _ => {}
    }
    Ok(())
}
