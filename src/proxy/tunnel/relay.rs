//! Moves bytes both ways, and decides how a tunnel ends.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use super::flow::{Broken, Flow, Stage};
use crate::proxy::net::{Stream, abort};
use crate::proxy::upstream::Dialled;
use crate::proxy::worker::{Downstream, Phase};

/// Session tickets and HTTP/2's own frames follow a request, and are not its answer.
const MAX_TLS_CHATTER_BYTES: usize = 1024;

pub struct Relay {
    downstream: Downstream,
    client: Stream,
    origin: Option<Stream>,
    /// The origin's address and the generation of its route, if it was dialled for this tunnel.
    dialled: Option<(Option<IpAddr>, u64)>,
    up: Flow,
    down: Flow,
    /// How much the origin has sent since the client last did.
    answered: usize,
    pub is_tls: bool,
}

impl Relay {
    pub fn new(downstream: Downstream, client: Stream) -> Box<Self> {
        let (up, down) = Default::default();
        let (origin, dialled) = (None, None);
        Box::new(Self { downstream, client, origin, dialled, up, down, answered: usize::MAX, is_tls: false })
    }

    /// `unread` has already come from the origin, and goes to the client first.
    pub fn attach(&mut self, origin: Stream, unread: &[u8]) {
        self.origin = Some(origin);
        self.down = Flow { held: Bytes::copy_from_slice(unread), has_carried: !unread.is_empty(), ..Flow::default() };
    }

    pub fn attach_dialled(&mut self, dialled: Dialled) {
        self.attach(dialled.stream, &dialled.unread);
        self.dialled = Some((dialled.address, dialled.generation));
    }

    pub fn has_origin(&self) -> bool {
        self.origin.is_some()
    }

    pub fn has_carried(&self) -> bool {
        self.up.has_carried || self.down.has_carried
    }

    /// Whether it has none, or an unused one from an earlier generation.
    pub fn needs_origin(&self, generation: u64) -> bool {
        self.dialled.is_none_or(|(_, own)| own != generation && !self.has_carried())
    }

    pub fn head_timeout(&self) -> Duration {
        self.downstream.worker.live.snapshot().settings().timeouts.head
    }

    /// Queues bytes for the origin.
    pub fn send(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.up.held = [&self.up.held, bytes].concat().into();
            self.up.has_carried = true;
        }
    }

    /// The client's stream, and the origin's if nothing has passed on it.
    pub fn into_parts(self) -> (Stream, Option<Dialled>) {
        let is_unused = !self.has_carried() && self.down.stage == Stage::Open;
        let spare = match (self.origin, self.dialled) {
            (Some(stream), Some((address, generation))) if is_unused => {
                Some(Dialled { stream, address, unread: Bytes::new(), generation })
            }
            _ => None,
        };
        (self.client, spare)
    }

    /// Reads from the client into `bytes` and not to the origin, while all else flows.
    pub async fn receive(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let read = poll_fn(|cx| {
            if let Some(origin) = &mut self.origin {
                // If the origin has gone, reading from it will show that.
                let _ = self.up.poll_flush(cx, origin, &mut 0);
                self.poll_down(cx)?;
            }
            match self.client.poll_append(cx, bytes) {
                Poll::Pending if self.must_close() => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
                polled => polled,
            }
        })
        .await?;
        self.downstream.count_received(read);
        self.downstream.activity.note_progress();
        self.answered = 0;
        Ok(read)
    }

    /// Relays until both sides have finished, or until `denied` ends.
    pub async fn run_until(&mut self, denied: impl Future<Output = ()>) {
        let mut denied = pin!(denied);
        let mut relay = scopeguard::guard(self, |relay| relay.abort());
        let _: io::Result<()> = poll_fn(|cx| {
            if denied.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            relay.up.is_last = relay.down.stage == Stage::Closed;
            relay.poll_up(cx)?;
            relay.down.is_last = relay.up.stage == Stage::Closed;
            relay.poll_down(cx)?;
            if relay.must_close() {
                relay.up.stage = Stage::Closed;
                relay.down.stage = Stage::Closed;
            }
            let is_over = relay.up.stage == Stage::Closed && relay.down.stage == Stage::Closed;
            if is_over { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await;
    }

    /// Resets each side whose stream has not ended in order, so that it cannot think that it has.
    pub fn abort(&self) {
        if self.down.stage != Stage::Closed {
            abort(self.client.socket());
        }
        if let Some(origin) = &self.origin
            && self.up.stage != Stage::Closed
        {
            abort(origin.socket());
        }
    }

    /// Tells the worker what the relay is waiting for, and hears whether it should stop waiting.
    fn must_close(&self) -> bool {
        let (activity, is_idle) = (&self.downstream.activity, self.up.is_idle() && self.down.is_idle());
        let may_await_answer = self.answered <= if self.is_tls { MAX_TLS_CHATTER_BYTES } else { 0 };
        activity.phase.set(if is_idle { Phase::Relaying { may_await_answer } } else { Phase::RelayBlocked });
        if !self.up.held.is_empty() || !self.down.held.is_empty() {
            self.downstream.worker.note_growth();
        }
        activity.signals.close.take() && is_idle && !activity.has_just_moved()
    }

    fn poll_up(&mut self, cx: &mut Context) -> io::Result<()> {
        let Some(origin) = &mut self.origin else { return Ok(()) };
        let (mut written, queued) = (0, self.up.read);
        let polled = self.up.poll(cx, &mut self.client, origin, &mut written);
        if written > 0 || self.up.read != queued {
            self.downstream.count_received(self.up.read.wrapping_sub(queued));
            self.downstream.activity.note_progress();
            self.answered = 0;
        }
        match polled {
            // An origin may answer and close before it has read everything. Its answer must still arrive.
            Poll::Ready(Err(Broken::Receiver(cause))) => {
                self.up = Flow { stage: Stage::Closed, ..Flow::default() };
                self.down.is_sender_reset = cause == io::ErrorKind::ConnectionReset;
                Ok(())
            }
            Poll::Ready(Err(Broken::Sender)) => Err(io::ErrorKind::ConnectionReset.into()),
            _ => Ok(()),
        }
    }

    fn poll_down(&mut self, cx: &mut Context) -> io::Result<()> {
        let Some(origin) = &mut self.origin else { return Ok(()) };
        let mut written = 0;
        let polled = self.down.poll(cx, origin, &mut self.client, &mut written);
        if written > 0 {
            self.downstream.count_sent(written);
            self.downstream.activity.note_progress();
            self.answered = self.answered.saturating_add(written);
        }
        if matches!(polled, Poll::Ready(Err(_))) { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }
}
