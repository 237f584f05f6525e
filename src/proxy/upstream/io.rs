//! An origin's stream as hyper should see it.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::proxy::net::{Backpressure, ReadAhead, Stream};

pub struct UpstreamIo {
    pub stream: Stream,
    ahead: ReadAhead,
    control: Rc<IoControl>,
    /// An origin may answer an upload early and close. hyper would report the failed write and lose the
    /// answer, so writes are discarded from then on, and reading tells how things ended.
    write_fault: Option<ErrorKind>,
}

/// The way to the stream while hyper owns it.
///
/// An origin may close a pooled connection just as a request leaves. A request that is safe to repeat is then
/// written to a new stream, which takes the old one's place. hyper never knows, so no request has to be cloned.
#[derive(Default)]
pub struct IoControl {
    pub backpressure: Backpressure,
    /// How much of the response the client could take now.
    pub read_room: Cell<Option<usize>>,
    pub replay: Cell<Replay>,
    /// What has been written since `replay` became [`Replay::Recording`].
    pub written: RefCell<Vec<u8>>,
    pub replacement: Cell<Option<Stream>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Replay {
    #[default]
    Off,
    Recording,
    /// The stream ended before a byte of the answer. Reads wait for the replacement.
    Needed,
}

impl UpstreamIo {
    pub fn new(stream: Stream, control: Rc<IoControl>) -> Self {
        Self { stream, ahead: ReadAhead::default(), control, write_fault: None }
    }

    fn is_forgiven(&mut self, error: &io::Error) -> bool {
        let has_closed = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        if has_closed {
            self.write_fault.get_or_insert(error.kind());
        }
        has_closed
    }
}

impl AsyncRead for UpstreamIo {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.control.replay.get() == Replay::Needed {
            let Some(replacement) = self.control.replacement.take() else { return Poll::Pending };
            self.stream = replacement;
            self.write_fault = None;
            self.control.replay.set(Replay::Off);
        }
        let room = buffer.remaining();
        let Self { stream, ahead, control, .. } = &mut *self;
        let outcome = ready!(ahead.poll_read(stream, cx, buffer, control.read_room.take())).map(drop);
        let has_ended = buffer.remaining() == room;
        let was_recording = self.control.replay.replace(Replay::Off) == Replay::Recording;
        if has_ended && was_recording && !self.control.written.borrow().is_empty() {
            self.control.replay.set(Replay::Needed);
            return Poll::Pending;
        }
        Poll::Ready(match outcome {
            // The system reports a reset once, and the write has had that report.
            _ if has_ended && self.write_fault == Some(ErrorKind::ConnectionReset) => {
                Err(ErrorKind::ConnectionReset.into())
            }
            // Many servers end TLS with a plain close, and browsers accept that.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}

impl AsyncWrite for UpstreamIo {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.control.backpressure.note_write(outcome.is_pending());
        let written = match ready!(outcome) {
            Ok(written) => written,
            Err(error) if self.is_forgiven(&error) => slices.iter().map(|slice| slice.len()).sum(),
            Err(error) => return Poll::Ready(Err(error)),
        };
        if self.control.replay.get() == Replay::Recording {
            // A request with no body is one slice. Only all of it can be replayed.
            match slices {
                [head] if head.len() == written => self.control.written.borrow_mut().extend_from_slice(head),
                _ => self.control.replay.set(Replay::Off),
            }
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.control.backpressure.note_flush(cx, &self.stream, outcome.is_pending());
        match outcome {
            Poll::Ready(Err(error)) if self.is_forgiven(&error) => Poll::Ready(Ok(())),
            outcome => outcome,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
