//! A tunnel whose requests are read: plain HTTP, or HTTPS under inspection.

use std::io;

use super::open::Way;
use super::relay::Relay;
use super::sniff::Sniffed;
use crate::canonical::{Host, Target};
use crate::policy::Denial;
use crate::proxy::error::{FailureKind, Refusal};
use crate::proxy::http::{self, Handoff, Session, TunnelScope};
use crate::proxy::inbound::Upgraded;
use crate::proxy::judge::PolicyWatch;
use crate::proxy::net::Stream;
use crate::proxy::upstream::Transport;
use crate::proxy::worker::{Downstream, Phase, Worker};

/// With a denial, every request gets the block page. Returns the connection if a request switches protocols on it.
pub async fn serve(
    downstream: &Downstream,
    watch: &mut PolicyWatch,
    way: Way,
    relay: Relay,
    sniffed: Sniffed,
    first_bytes: Vec<u8>,
    denial: Option<Denial>,
) -> Option<Box<Upgraded>> {
    downstream.activity.phase.set(Phase::Http);
    downstream.activity.note_progress();
    let (client, spare) = relay.into_parts();
    let spare = spare.filter(|_| denial.is_none());
    let (client, unread, transport) = match (client, sniffed) {
        (client, Sniffed::Tls(name)) => {
            let name = name.unwrap_or_else(|| watch.names[0].host.clone());
            match Box::pin(accept_tls(downstream.worker, client, &name, first_bytes, denial.is_none())).await {
                Ok(client) => {
                    let offers_http2 = client.speaks_http2();
                    (client, Vec::new(), Transport::Tls { name, offers_http2 })
                }
                Err(error) => {
                    report_handshake(watch, denial, &error);
                    return None;
                }
            }
        }
        (client, _) => (client, first_bytes, Transport::Plain),
    };
    let scope = TunnelScope {
        names: watch.names.clone(),
        sni: watch.sni.clone(),
        is_absolute: way.is_absolute,
        via: way.via,
        transport,
        denial,
        is_transparent: false,
    };
    let session = Session::in_tunnel(downstream.clone(), watch.client.clone(), scope, spare);
    tokio::select! {
        biased;
        handoff = http::serve(session, client, unread.into()) => match handoff? {
            Handoff::Upgraded(upgraded) => Some(upgraded),
            Handoff::Connect(_) => None,
        },
        () = watch.until_denied() => None,
    }
}

fn report_handshake(watch: &PolicyWatch, denial: Option<Denial>, error: &io::Error) {
    let target = watch.names.last();
    let refusal = denial.map(Refusal::Denied).unwrap_or_else(|| {
        let cause = format!(
            "the client did not accept our certificate ({error}); trust the CA there, or add the host to `never` in [inspect]"
        );
        let site = target.map(Target::to_string).unwrap_or_default();
        let log = &watch.worker.live.observer.messages.certificates;
        log.warn(format_args!("{site} from {}: {cause}", watch.client.address));
        FailureKind::BadRequest.because(cause).into()
    });
    watch.transaction().record("CONNECT", target, 0, Some(&refusal));
}

async fn accept_tls(
    worker: &Worker,
    client: Stream,
    name: &Host<'static>,
    hello: Vec<u8>,
    offers_http2: bool,
) -> io::Result<Stream> {
    let (inspector, timeout) = {
        let snapshot = worker.live.snapshot();
        (snapshot.resources.inspector.clone().ok_or(io::ErrorKind::Unsupported)?, snapshot.settings().timeouts.head)
    };
    let config = inspector.posing_as(name, offers_http2).await.map_err(io::Error::other)?;
    tokio::time::timeout(timeout, client.accept_tls(config, hello)).await?
}
