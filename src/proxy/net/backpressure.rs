//! Keeps a body from being read faster than its receiver takes it.
//!
//! hyper would queue sixteen pieces for a receiver that has stopped reading. This lets it queue only what the
//! receiver's socket has room for, or one piece. So a fast transfer moves in large steps, and a stalled one holds little.

use std::cell::Cell;
use std::task::{Context, Poll};

use super::shortfall::{note_shortfall, trusted};
use super::stream::Stream;
use crate::os::sockets::send_room;

/// So much may be queued whatever the room.
const MIN_WINDOW_BYTES: usize = 4 << 10;
/// A step may pass its window by a piece, so a smaller one that does not fit shows nothing.
const MAX_OVERSHOOT_BYTES: usize = 64 << 10;
pub const MAX_WINDOW_BYTES: usize = 255 << 10;

/// Shared by a stream and the body that is written to it. One task must poll both.
#[derive(Default)]
pub struct Backpressure {
    queued: Cell<usize>,
    /// The socket's room after the last write, once a body has proved to be large.
    window: Cell<Option<usize>>,
    is_blocked: Cell<bool>,
    is_body_waiting: Cell<bool>,
}

impl Backpressure {
    /// Whether the receiver has left bytes unread, so that no more can be written.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.get()
    }

    /// How much may be read from the sender, with no risk of having to hold it.
    #[inline]
    pub fn room(&self) -> Option<usize> {
        self.window.get().map(|window| trusted(window).saturating_sub(self.queued.get()))
    }

    /// Ready when the body may yield another piece.
    #[inline]
    pub fn poll_ready(&self) -> Poll<()> {
        let is_full =
            self.is_blocked.get() || self.queued.get() >= self.window.get().map_or(0, trusted).max(MIN_WINDOW_BYTES);
        self.is_body_waiting.set(is_full);
        if is_full { Poll::Pending } else { Poll::Ready(()) }
    }

    #[inline]
    pub fn note_queued(&self, bytes: usize) {
        self.queued.set(self.queued.get() + bytes);
    }

    #[inline]
    pub fn note_write(&self, is_blocked: bool) {
        self.is_blocked.set(is_blocked);
        if is_blocked && let Some(window) = self.window.get() {
            // A task that has used up its turn is told to wait too, whatever the socket's state.
            if window.min(self.queued.get()) > MAX_OVERSHOOT_BYTES && tokio::task::coop::has_budget_remaining() {
                note_shortfall();
            }
            self.window.set(Some(0));
        }
    }

    /// hyper flushes the stream only once it has written all that it had queued.
    #[inline]
    pub fn note_flush(&self, cx: &Context, stream: &Stream, is_blocked: bool) {
        self.note_write(is_blocked);
        if is_blocked {
            return;
        }
        let queued = self.queued.take();
        let is_large = queued >= MIN_WINDOW_BYTES || (queued > 0 && self.window.get().is_some());
        if is_large && stream.is_plain() {
            self.window.set(send_room(stream.socket()).map(|room| room.min(MAX_WINDOW_BYTES)));
        }
        if self.is_body_waiting.take() {
            cx.waker().wake_by_ref();
        }
    }
}
