//! Moves bytes both ways, and decides how a tunnel ends.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Sleep, sleep};

use super::flow::{Broken, Flow, Stage, poll_append};
use crate::proxy::Worker;
use crate::proxy::stream::{Stream, abort};

pub struct Relay {
    worker: &'static Worker,
    client: Stream,
    origin: Option<Stream>,
    up: Flow,
    down: Flow,
    /// Ticks now and then, so that traffic only has to set a flag.
    timer: Pin<Box<Sleep>>,
    quiet: Duration,
    has_moved: bool,
}

impl Relay {
    /// `from_origin` has already been read, and goes to the client first.
    pub fn new(worker: &'static Worker, client: Stream, origin: Option<Stream>, from_origin: &[u8]) -> Box<Self> {
        let down =
            Flow { held: Bytes::copy_from_slice(from_origin), has_carried: !from_origin.is_empty(), ..Flow::default() };
        let timer = Box::pin(sleep(period(worker)));
        Box::new(Self {
            worker,
            client,
            origin,
            up: Flow::default(),
            down,
            timer,
            quiet: Duration::ZERO,
            has_moved: false,
        })
    }

    pub fn has_origin(&self) -> bool {
        self.origin.is_some()
    }

    pub fn head_timeout(&self) -> Duration {
        self.worker.live.snapshot().settings().timeouts.head
    }

    /// Queues bytes for the origin.
    pub fn send(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            (self.up.held, self.up.has_carried) = ([&self.up.held, bytes].concat().into(), true);
        }
    }

    /// The client's stream, and the origin's if nothing has passed on it.
    pub fn into_streams(self) -> (Stream, Option<Stream>) {
        (self.client, self.origin.filter(|_| !self.up.has_carried && !self.down.has_carried))
    }

    /// Reads from the client into `bytes` and not to the origin, while all else flows.
    pub async fn receive(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        poll_fn(|cx| {
            if let Some(origin) = &mut self.origin {
                // If the origin has gone, reading from it will show that.
                let _ = self.up.poll_flush(cx, origin, &mut 0);
                self.poll_down(cx)?;
            }
            match poll_append(cx, &mut self.client, bytes)? {
                Poll::Ready(read) => Poll::Ready(Ok(read)),
                Poll::Pending => self.poll_timer(cx).map(Err),
            }
        })
        .await
        .inspect(|&read| _ = self.worker.recorder.bytes_from_clients.fetch_add(read as u64, Relaxed))
    }

    /// Relays until both sides have finished, or until `permission` ends.
    pub async fn run_while(&mut self, permission: impl Future<Output = ()>) {
        let (mut permission, mut relay) = (std::pin::pin!(permission), scopeguard::guard(self, |relay| relay.abort()));
        let _: io::Result<()> = poll_fn(|cx| {
            if permission.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            relay.poll_up(cx)?;
            relay.poll_down(cx)?;
            match (&relay.up.stage, &relay.down.stage) {
                (Stage::Closed, Stage::Closed) => Poll::Ready(Ok(())),
                _ => relay.poll_timer(cx).map(Err),
            }
        })
        .await;
    }

    /// Resets each side whose stream has not ended in order, so that it cannot think that it has.
    pub fn abort(&self) {
        if self.down.stage != Stage::Closed {
            abort(self.client.socket());
        }
        self.origin.iter().filter(|_| self.up.stage != Stage::Closed).for_each(|origin| abort(origin.socket()));
    }

    fn poll_up(&mut self, cx: &mut Context) -> io::Result<()> {
        let (Some(origin), mut moved) = (&mut self.origin, 0) else { return Ok(()) };
        let polled = self.up.poll(cx, &mut self.client, origin, &mut moved);
        self.count(&self.worker.recorder.bytes_from_clients, moved);
        match polled {
            // An origin may answer and close before it has read everything. Its answer must still arrive.
            Poll::Ready(Err(Broken::Receiver(cause))) => {
                self.up = Flow { stage: Stage::Closed, ..Flow::default() };
                self.down.is_sender_reset = cause == io::ErrorKind::ConnectionReset;
            }
            Poll::Ready(Err(Broken::Sender)) => return Err(io::ErrorKind::ConnectionReset.into()),
            _ => {}
        }
        Ok(())
    }

    fn poll_down(&mut self, cx: &mut Context) -> io::Result<()> {
        let (Some(origin), mut moved) = (&mut self.origin, 0) else { return Ok(()) };
        let polled = self.down.poll(cx, origin, &mut self.client, &mut moved);
        self.count(&self.worker.recorder.bytes_to_clients, moved);
        if matches!(polled, Poll::Ready(Err(_))) { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    fn count(&mut self, total: &std::sync::atomic::AtomicU64, moved: usize) {
        if moved > 0 {
            total.fetch_add(moved as u64, Relaxed);
            self.has_moved = true;
        }
    }

    /// Ready once the relay has been quiet for too long. One that is half closed or blocked gets less time.
    fn poll_timer(&mut self, cx: &mut Context) -> Poll<io::Error> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            let (period, snapshot) = (period(self.worker), self.worker.live.snapshot());
            let timeouts = &snapshot.settings().timeouts;
            self.quiet = if std::mem::take(&mut self.has_moved) { Duration::ZERO } else { self.quiet + period };
            let is_idle = [&self.up, &self.down]
                .iter()
                .all(|flow| flow.stage == Stage::Open && flow.held.is_empty() && flow.pipe.is_none());
            if self.quiet >= if is_idle { timeouts.tunnel_idle } else { timeouts.stall.min(timeouts.tunnel_idle) } {
                return Poll::Ready(io::ErrorKind::TimedOut.into());
            }
            self.timer.as_mut().reset(tokio::time::Instant::now() + period);
        }
    }
}

fn period(worker: &Worker) -> Duration {
    let snapshot = worker.live.snapshot();
    snapshot.settings().timeouts.stall.min(snapshot.settings().timeouts.tunnel_idle) / 8
}
