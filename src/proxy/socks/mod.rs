//! SOCKS5's CONNECT (RFC 1928), with a name and password (RFC 1929).

mod message;

use std::io;

pub use message::VERSION;
use message::{Parsed, Reply};
use tokio::io::AsyncWriteExt;

use super::error::{Failure, FailureKind, Refusal};
use super::http::status_of;
use super::inbound::{Handshake, Inbound, Opening, TunnelRequest};
use super::judge::{Transaction, identify};
use super::net::Stream;
use super::worker::Downstream;
use crate::canonical::Scheme;
use crate::policy::Denial;

/// Answers a SOCKS5 request.
pub struct Socks5;

impl Handshake for Socks5 {
    async fn accept(&self, stream: &mut Stream) -> io::Result<()> {
        send(stream, &Reply::Succeeded.encode()).await
    }

    async fn refuse(&self, stream: &mut Stream, _: &TunnelRequest, refusal: &Refusal) -> io::Result<()> {
        send(stream, &reply_for(refusal).encode()).await
    }
}

fn reply_for(refusal: &Refusal) -> Reply {
    let Refusal::Failed(failure) = refusal else { return Reply::NotAllowed };
    match failure.kind {
        FailureKind::ParentDenied => Reply::NotAllowed,
        FailureKind::ConnectionRefused => Reply::ConnectionRefused,
        FailureKind::Unroutable => Reply::NetworkUnreachable,
        FailureKind::DnsError | FailureKind::DnsTimeout | FailureKind::ConnectionTimeout => Reply::HostUnreachable,
        _ => Reply::Failed,
    }
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// How a handshake ends early.
enum Stop {
    ClientLeft,
    /// With the last words to the client.
    Refused(Refusal, Vec<u8>),
}

pub async fn handshake(downstream: &Downstream, mut opening: Box<Opening>) -> Option<Box<Inbound>> {
    match negotiate(downstream, &mut opening).await {
        Ok(request) => {
            let Opening { stream, unread, .. } = *opening;
            Some(Box::new(Inbound { stream, unread: unread.to_vec().into(), request }))
        }
        Err(Stop::ClientLeft) => None,
        Err(Stop::Refused(refusal, answer)) => {
            let status = status_of(&refusal).as_u16();
            Transaction::new(downstream.worker, opening.client).record("CONNECT", None, status, Some(&refusal));
            send(&mut opening.stream, &answer).await.ok()?;
            opening.stream.linger().await;
            None
        }
    }
}

async fn negotiate(downstream: &Downstream, opening: &mut Opening) -> Result<TunnelRequest, Stop> {
    let offer = receive(downstream, opening, message::offer).await?;
    let method = choose_method(downstream, opening, &offer)
        .map_err(|refusal| Stop::Refused(refusal, vec![VERSION, message::NO_ACCEPTABLE_METHOD]))?;
    send(&mut opening.stream, &[VERSION, method]).await.map_err(|_| Stop::ClientLeft)?;
    if method == message::PASSWORD {
        let (name, password) = receive(downstream, opening, message::credentials).await?;
        let _in_flight = downstream.activity.begin_request();
        let mut transaction = Transaction::new(downstream.worker, opening.client.clone());
        // Java offers its system user with an empty password when it has been given none.
        let credentials = (!password.is_empty()).then_some(|| Some((String::from_utf8(name).ok()?, password)));
        let identified = identify(&mut transaction, credentials).await;
        identified.map_err(|failure| Stop::Refused(failure.into(), message::PASSWORD_REFUSED.into()))?;
        opening.client = transaction.client;
        send(&mut opening.stream, &message::PASSWORD_ACCEPTED).await.map_err(|_| Stop::ClientLeft)?;
    }
    let (destination, is_absolute) = receive(downstream, opening, message::request).await?;
    let transaction = Transaction::new(downstream.worker, opening.client.clone());
    let wants_block_page = destination.port == Scheme::Https.default_port();
    Ok(TunnelRequest { wants_block_page, ..TunnelRequest::new(transaction, destination, is_absolute) })
}

fn choose_method(downstream: &Downstream, opening: &Opening, offer: &message::Offer) -> Result<u8, Refusal> {
    let snapshot = downstream.worker.live.snapshot();
    if !snapshot.policy.serves(opening.client.address) {
        return Err(Refusal::Denied(Denial::of_stranger()));
    }
    let may_be_anonymous =
        offer.has_anonymous && (opening.client.has_certificate || !snapshot.settings().auth.required);
    // A password may put the client in another group, so it is asked for whenever there is one.
    if offer.has_password && !(may_be_anonymous && snapshot.users.is_empty()) {
        Ok(message::PASSWORD)
    } else if may_be_anonymous {
        Ok(message::ANONYMOUS)
    } else {
        Err(Failure::unauthenticated().into())
    }
}

async fn receive<T>(
    downstream: &Downstream,
    opening: &mut Opening,
    parse: fn(&mut &[u8]) -> Parsed<T>,
) -> Result<T, Stop> {
    loop {
        let mut rest = &opening.unread[..];
        match parse(&mut rest) {
            Ok(message) => {
                opening.unread.drain(..opening.unread.len() - rest.len());
                return Ok(message);
            }
            Err(message::Error::Incomplete) => opening.read_more(downstream).await.ok_or(Stop::ClientLeft)?,
            Err(message::Error::Unfit(cause, reply)) => {
                return Err(Stop::Refused(FailureKind::BadRequest.because(cause).into(), reply.encode().into()));
            }
        }
    }
}
