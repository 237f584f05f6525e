//! What a connection or an HTTP/2 stream is waiting for, and for how long.
//!
//! Traffic only sets flags here. The worker's tick does the timing, so that no request needs a timer of its own.

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use crate::config::Timeouts;
use crate::proxy::limits::{ConnectionPermit, Reach};
use crate::proxy::net::Backpressure;

/// After this, an idle connection gives up its buffers, and gives way if its place is needed.
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// After this, a tunnel or a stalled transfer gives way to its own client's new connections.
const SILENT_AFTER: Duration = Duration::from_secs(10);
/// How long a connection that has been told to close may take over it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// In a drain, a tunnel closes once it has been silent this long.
const DRAIN_SILENCE: Duration = Duration::from_secs(2);
/// Or this long, if the client may be waiting for an answer.
const DRAIN_SILENCE_AFTER_REQUEST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Our own address, as this client reached it.
    pub local: IpAddr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Http,
    /// Between requests, with no buffers.
    Parked,
    /// A tunnel that is open both ways and holds no bytes.
    Relaying { may_await_answer: bool },
    /// A tunnel that is half closed, or whose receiver is not reading.
    RelayBlocked,
}

/// A connection's place in the worker's [`super::intake::Intake`].
#[derive(Clone, Copy, Default)]
pub(super) enum Turn {
    #[default]
    Unasked,
    Queued,
    Granted,
}

pub struct Activity {
    pub peer: Peer,
    pub phase: Cell<Phase>,
    /// On what is written to the client.
    pub backpressure: Backpressure,
    /// How much of the request's body the origin could take now.
    pub read_room: Cell<Option<usize>>,
    /// More of that body has been read, and is about to be passed on.
    pub has_read_ahead: Cell<bool>,
    pub bytes_up: Cell<u64>,
    pub bytes_down: Cell<u64>,
    /// The client has closed its sending side.
    pub has_hung_up: Cell<bool>,
    pub signals: Signals,
    pub(super) turn: Cell<Turn>,
    in_flight: Cell<u32>,
    has_moved: Cell<bool>,
    quiet: Cell<Duration>,
    pub(super) waker: OnceCell<Waker>,
    _stream: Option<StreamPlace>,
}

/// An HTTP/2 stream keeps this for as long as anything of it is left, such as an upload that has had its answer.
pub struct StreamPlace {
    /// A lone stream has its connection's.
    pub _permit: Option<ConnectionPermit>,
    pub _on_connection: InFlightGuard,
}

/// What the worker wants of the task. Each comes with a wake.
#[derive(Default)]
pub struct Signals {
    pub park: Cell<bool>,
    /// hyper does not read while it waits for an answer, so it would never see that the client has left.
    pub check_hang_up: Cell<bool>,
    /// The request in progress should give up.
    pub stalled: Cell<bool>,
    pub close: Cell<bool>,
    /// The task is dropped, or has ended.
    pub abort: Cell<bool>,
}

/// Marks a request as in progress, until its answer has been handed over whole.
pub struct InFlightGuard(Rc<Activity>);

impl Activity {
    pub fn new(peer: Peer, stream: Option<StreamPlace>) -> Rc<Self> {
        Rc::new(Self {
            peer,
            phase: Cell::default(),
            backpressure: Backpressure::default(),
            read_room: Cell::new(None),
            has_read_ahead: Cell::new(false),
            bytes_up: Cell::new(0),
            bytes_down: Cell::new(0),
            has_hung_up: Cell::new(false),
            signals: Signals::default(),
            turn: Cell::default(),
            in_flight: Cell::new(0),
            has_moved: Cell::new(true),
            quiet: Cell::default(),
            waker: OnceCell::new(),
            _stream: stream,
        })
    }

    #[inline]
    pub fn begin_request(self: &Rc<Self>) -> InFlightGuard {
        self.in_flight.set(self.in_flight.get() + 1);
        self.signals.close.set(false);
        self.note_progress();
        InFlightGuard(self.clone())
    }

    #[inline]
    pub fn note_progress(&self) {
        self.has_moved.set(true);
        self.signals.stalled.set(false);
    }

    /// Since the last tick.
    pub fn has_just_moved(&self) -> bool {
        self.has_moved.get()
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        self.in_flight.get() > 0
    }

    pub fn is_awaiting_request(&self) -> bool {
        matches!(self.phase.get(), Phase::Http | Phase::Parked)
            && !self.has_requests()
            && !self.backpressure.is_blocked()
    }

    pub(super) fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }

    fn raise(&self, signal: &Cell<bool>) {
        signal.set(true);
        self.wake();
    }

    pub(super) fn quiet(&self) -> Duration {
        if self.has_moved.get() { Duration::ZERO } else { self.quiet.get() }
    }

    /// Counts `period` as passed, and raises the signal that is due.
    pub(super) fn tick(&self, period: Duration, timeouts: &Timeouts, is_draining: bool) {
        let quiet = if self.has_moved.take() { Duration::ZERO } else { self.quiet.get() + period };
        let has_just_idled = self.quiet.replace(quiet) < IDLE_AFTER && quiet >= IDLE_AFTER;
        let signals = &self.signals;
        let due = match self.phase.get() {
            Phase::Relaying { .. } if quiet >= timeouts.tunnel_idle => &signals.abort,
            Phase::Relaying { may_await_answer: false } if is_draining && quiet >= DRAIN_SILENCE => &signals.close,
            Phase::Relaying { .. } if is_draining && quiet >= DRAIN_SILENCE_AFTER_REQUEST => &signals.close,
            Phase::RelayBlocked if quiet >= timeouts.stall.min(timeouts.tunnel_idle) => &signals.abort,
            Phase::Relaying { .. } | Phase::RelayBlocked => return,
            _ if self.is_awaiting_request() => match quiet {
                // An HTTP/2 client that is not reading never confirms a GOAWAY.
                _ if is_draining && quiet >= DRAIN_SILENCE => &signals.abort,
                _ if quiet >= timeouts.head + CLOSE_TIMEOUT => &signals.abort,
                _ if quiet >= timeouts.head => &signals.close,
                _ if has_just_idled => &signals.park,
                _ => return,
            },
            _ if signals.stalled.get() => &signals.abort,
            // A client that has only half-closed still wants its answer, so it gets as long as a head does.
            _ if self.has_hung_up.get() && !self.backpressure.is_blocked() && quiet >= timeouts.head => &signals.abort,
            _ if quiet >= timeouts.stall => &signals.stalled,
            _ if quiet.is_zero() => return,
            _ => &signals.check_hang_up,
        };
        self.raise(due);
    }

    pub(super) fn is_within(&self, reach: Reach) -> bool {
        let (phase, is_quiet) = (self.phase.get(), self.quiet() >= IDLE_AFTER);
        let is_waiting_for_origin = self.has_requests() && !self.backpressure.is_blocked();
        match reach {
            _ if self.signals.abort.get() => false,
            Reach::Idle => is_quiet && self.is_awaiting_request(),
            Reach::Quiet => {
                (is_quiet && self.is_awaiting_request()) || (self.quiet() >= SILENT_AFTER && !is_waiting_for_origin)
            }
            Reach::Buffered => matches!(phase, Phase::Http | Phase::RelayBlocked),
            Reach::Any => true,
        }
    }

    /// One that has been asked to close before, and has not, is dropped.
    pub(super) fn evict(&self) {
        let may_close = self.is_awaiting_request() && !self.signals.close.get();
        self.raise(if may_close { &self.signals.close } else { &self.signals.abort });
    }
}

impl Clone for InFlightGuard {
    fn clone(&self) -> Self {
        self.0.begin_request()
    }
}

impl Drop for InFlightGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.in_flight.set(self.0.in_flight.get() - 1);
        self.0.note_progress();
    }
}
