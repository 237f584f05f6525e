//! A tunnel's life: open, sniff, choose, and then relay or serve. Each stage is boxed, so that an idle tunnel
//! holds only the state of its relay.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::inspect;
use super::open::{Opened, Way, open};
use super::relay::Relay;
use super::sniff::{FirstBytes, Sniffed};
use crate::canonical::Target;
use crate::observe::Traffic;
use crate::policy::{Decision, Denial, TunnelAction};
use crate::proxy::error::{FailureKind, Refusal};
use crate::proxy::inbound::{Handshake, Inbound, Upgraded};
use crate::proxy::judge::{PolicyWatch, Transaction};
use crate::proxy::worker::Downstream;
use crate::tls::hello::ACCESS_DENIED;

const ALERT_TIMEOUT: Duration = Duration::from_secs(1);

/// Counts a tunnel as open, and records its end however that comes.
struct OpenTunnel<'d> {
    downstream: &'d Downstream,
    watch: Box<PolicyWatch>,
}

impl<'d> OpenTunnel<'d> {
    /// `unread` is how many of its bytes came with the handshake.
    fn new(downstream: &'d Downstream, watch: Box<PolicyWatch>, unread: usize) -> Self {
        downstream.worker.recorder.tunnels.fetch_add(1, Relaxed);
        downstream.activity.bytes_up.set(unread as u64);
        downstream.activity.bytes_down.set(0);
        Self { downstream, watch }
    }
}

impl Drop for OpenTunnel<'_> {
    fn drop(&mut self) {
        let activity = &self.downstream.activity;
        self.watch.record_close(Traffic { up: activity.bytes_up.get(), down: activity.bytes_down.get() });
        self.downstream.worker.recorder.tunnels.fetch_sub(1, Relaxed);
    }
}

pub async fn run(downstream: &Downstream, inbound: Box<Inbound>, handshake: impl Handshake) {
    let Some((opened, watch)) = Box::pin(open(downstream, inbound, handshake)).await else { return };
    let mut tunnel = OpenTunnel::new(downstream, watch, opened.unread.len());
    let next = Box::pin(begin(downstream, opened, &mut tunnel.watch)).await;
    match next {
        Next::Relay(mut relay) => relay.run_until(tunnel.watch.until_denied()).await,
        Next::Upgraded(upgraded) => {
            if let Some((mut relay, mut watch)) = relay_of(downstream, upgraded) {
                let denied = async {
                    tokio::select! {
                        biased;
                        () = watch.until_denied() => {}
                        () = tunnel.watch.until_denied() => {}
                    }
                };
                Box::pin(relay.run_until(denied)).await;
            }
        }
        Next::Nothing => {}
    }
}

/// For a request that has switched protocols outside any tunnel.
pub async fn run_upgraded(downstream: &Downstream, upgraded: Box<Upgraded>) {
    let unread = upgraded.unread.len();
    let Some((mut relay, watch)) = relay_of(downstream, upgraded) else { return };
    let mut tunnel = OpenTunnel::new(downstream, watch, unread);
    relay.run_until(tunnel.watch.until_denied()).await;
}

fn relay_of(downstream: &Downstream, upgraded: Box<Upgraded>) -> Option<(Box<Relay>, Box<PolicyWatch>)> {
    let Upgraded { stream, unread, origin, watch } = *upgraded;
    let (origin, from_origin) = origin.into_stream()?;
    let mut relay = Relay::new(downstream.clone(), stream);
    relay.attach(origin, &from_origin);
    relay.send(&unread);
    Some((relay, Box::new(watch)))
}

enum Next {
    Relay(Box<Relay>),
    /// A request inside the tunnel has switched protocols.
    Upgraded(Box<Upgraded>),
    Nothing,
}

/// All that comes between the handshake and plain relaying.
async fn begin(downstream: &Downstream, opened: Box<Opened>, watch: &mut PolicyWatch) -> Next {
    let Opened { client, unread, origin, way } = *opened;
    let mut relay = Relay::new(downstream.clone(), client);
    if let Some(origin) = origin {
        relay.attach_dialled(origin);
    }
    let mut relay = scopeguard::guard(relay, |relay| relay.abort());
    let mut first_bytes = FirstBytes::new(unread.into());
    let (is_denied, is_to_be_read) = (watch.state.is_denied, watch.state.action == TunnelAction::Inspect);
    let sniffed = tokio::select! {
        biased;
        sniffed = first_bytes.sniff(&mut relay, is_to_be_read) => sniffed,
        () = watch.until_denied(), if !is_denied => return Next::Nothing,
    };
    let mut relay = scopeguard::ScopeGuard::into_inner(relay);
    match sniffed {
        // Browsers open tunnels that they never use. One that would have been read has had nothing to judge.
        Sniffed::Nothing if watch.state.action != TunnelAction::ShowBlockPage => return Next::Nothing,
        Sniffed::Abandoned => relay.abort(),
        _ => {}
    }

    let mut transaction = watch.transaction();
    let refusal = match choose(&mut transaction, watch, &sniffed, &mut relay, &way).await {
        Ok(Choice::Relay) => {
            relay.is_tls = matches!(sniffed, Sniffed::Tls(_));
            relay.send(first_bytes.unsent());
            return Next::Relay(relay);
        }
        Ok(Choice::Serve(denial)) => {
            drop(transaction);
            let served = inspect::serve(downstream, watch, way, *relay, sniffed, first_bytes.into_bytes(), denial);
            return Box::pin(served).await.map_or(Next::Nothing, Next::Upgraded);
        }
        Err(refusal) => refusal,
    };
    // A client that left is no error.
    if !matches!((&sniffed, &refusal), (Sniffed::Abandoned | Sniffed::Nothing, Refusal::Failed(_))) {
        transaction.record("CONNECT", watch.names.last(), 0, Some(&refusal));
    }
    drop(transaction);
    let (mut client, _) = relay.into_parts();
    if matches!(sniffed, Sniffed::Tls(_))
        && tokio::time::timeout(ALERT_TIMEOUT, client.write_all(&ACCESS_DENIED)).await.is_ok()
    {
        Box::pin(client.linger()).await;
    }
    Next::Nothing
}

enum Choice {
    Relay,
    /// Read the requests inside. With a denial, only to answer them with it.
    Serve(Option<Denial>),
}

/// Judges what the first bytes name. Both that and the destination must pass.
async fn choose(
    transaction: &mut Transaction,
    watch: &mut PolicyWatch,
    sniffed: &Sniffed,
    relay: &mut Relay,
    way: &Way,
) -> Result<Choice, Refusal> {
    watch.protocol = sniffed.protocol();
    if let Sniffed::Tls(Some(name)) = sniffed {
        watch.sni = Some(name.as_str().into());
        transaction.sni = watch.sni.clone();
        if watch.names.iter().all(|known| known.host != *name) {
            watch.names.reserve_exact(1);
            watch.names.push(Target::tunnel(name.clone(), watch.names[0].port));
        }
    }
    let mut policy = watch.decide(transaction, None).await?;
    watch.adopt(transaction, &policy);
    let denial = policy.denial().map(|(_, denial)| denial.clone());
    match (policy.action, denial, sniffed) {
        (TunnelAction::Inspect, ..) => return Ok(Choice::Serve(None)),
        (TunnelAction::ShowBlockPage, denial, _) => return Ok(Choice::Serve(denial)),
        (_, Some(denial), _) => return Err(Refusal::Denied(denial)),
        (_, _, Sniffed::Abandoned | Sniffed::Nothing) => {
            return Err(FailureKind::BadRequest.because("the client left").into());
        }
        (_, _, Sniffed::Unfit(cause)) => return Err(FailureKind::BadRequest.because(*cause).into()),
        _ => {}
    }
    if policy.needs_second_name {
        watch.keep_second_name();
        policy.verdicts.swap_remove(0);
    }
    // The tunnel was to be read and has no origin, or its route has changed since it was dialled.
    if (policy.needs_second_name || relay.needs_origin(transaction.snapshot().resources.generation))
        && let Decision::Pass(pass) = policy.verdicts.swap_remove(0)
    {
        let dialled = Box::pin(way.dial(transaction, watch, pass)).await?;
        watch.address = dialled.address;
        relay.attach_dialled(dialled);
    }
    Ok(Choice::Relay)
}
