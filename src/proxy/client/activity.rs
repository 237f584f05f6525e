//! What a client's connection is waiting for, and for how long. Traffic only sets flags here; a
//! periodic tick does the timing, so that no request needs a timer of its own.

use std::time::Duration;

use crate::config::Timeouts;

/// After this, an idle connection gives up its buffers.
const PARK_AFTER: Duration = Duration::from_secs(2);
/// What a head may take while others are being turned away.
const HEAD_WHEN_CROWDED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Activity {
    in_flight: u32,
    has_moved: bool,
    has_answered: bool,
    quiet: Duration,
    pub(super) is_write_blocked: bool,
    /// Bytes of the last request's body may still be on their way.
    pub(super) expects_body: bool,
    /// What has been read since the last request began.
    head: Vec<u8>,
    pub(super) hang_up: HangUp,
    /// Tells the request in progress to give up.
    pub is_stalled: bool,
}

/// hyper does not read while it waits for an answer, so it would never see that the client has left.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum HangUp {
    #[default]
    Unknown,
    Suspected,
    Certain,
}

#[derive(Debug, PartialEq)]
pub(super) enum Due {
    Nothing,
    Park,
    Close,
    Abort,
}

impl Activity {
    pub(super) fn begin_request(&mut self, has_body: bool) {
        self.in_flight += 1;
        (self.expects_body, self.has_moved, self.is_stalled) = (has_body, true, false);
        self.head.clear();
    }

    pub(super) fn end_request(&mut self) {
        self.in_flight -= 1;
        (self.has_moved, self.has_answered, self.quiet) = (true, true, Duration::ZERO);
    }

    /// Part of a head is no progress, so a client cannot dribble one for ever.
    #[inline]
    pub(super) fn note_read(&mut self, bytes: &[u8]) {
        if self.in_flight > 0 {
            self.has_moved = true;
        } else if self.head.len() < 1 << 20 {
            // Some clients send a line break after a body.
            self.head.extend_from_slice(if self.head.is_empty() { bytes.trim_ascii_start() } else { bytes });
        }
    }

    #[inline]
    pub(super) fn note_write(&mut self, is_blocked: bool) {
        self.is_write_blocked = is_blocked;
        self.has_moved |= !is_blocked;
    }

    pub fn quiet(&self) -> Duration {
        self.quiet
    }

    pub(super) fn is_answering(&self) -> bool {
        self.in_flight > 0
    }

    pub(super) fn is_between_requests(&self) -> bool {
        self.in_flight == 0 && !self.is_write_blocked && self.head.is_empty()
    }

    pub(super) fn has_just_answered(&self) -> bool {
        self.has_answered && !self.expects_body && self.is_between_requests()
    }

    pub(super) fn release_buffer(&mut self) {
        (self.head, self.has_answered) = (Vec::new(), false);
    }

    /// hyper drops `Content-Length` from a chunked request before we see it, so only the bytes can tell.
    /// A pipelined head is not among them; hyper then goes by the chunks, and closes afterwards.
    pub fn head_had_length(&self, method: &str) -> bool {
        let is_length =
            |line: &[u8]| line.get(..15).is_some_and(|start| start.eq_ignore_ascii_case(b"content-length:"));
        let head = &self.head;
        head.starts_with(method.as_bytes())
            && head.split(|&byte| byte == b'\n').take_while(|line| line.len() > 1).any(is_length)
    }

    /// Counts `period` as passed, and says what is due.
    pub(super) fn tick(&mut self, period: Duration, timeouts: &Timeouts, is_crowded: impl Fn() -> bool) -> Due {
        self.quiet = if std::mem::take(&mut self.has_moved) { Duration::ZERO } else { self.quiet + period };
        if self.in_flight == 0 && !self.is_write_blocked {
            return match self.quiet {
                quiet if quiet >= timeouts.head || (quiet >= HEAD_WHEN_CROWDED && is_crowded()) => Due::Close,
                quiet if quiet >= PARK_AFTER && self.head.is_empty() && !self.expects_body => Due::Park,
                _ => Due::Nothing,
            };
        }
        let has_left = self.hang_up == HangUp::Certain && !self.is_write_blocked;
        // A client that has only half-closed still wants its answer, so it gets as long as a head does.
        if (has_left && self.quiet >= timeouts.head) || (self.is_stalled && self.quiet > timeouts.stall) {
            return Due::Abort;
        }
        if self.hang_up == HangUp::Unknown && !self.quiet.is_zero() {
            self.hang_up = HangUp::Suspected;
        }
        self.is_stalled = self.quiet >= timeouts.stall;
        Due::Nothing
    }
}
