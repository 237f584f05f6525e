//! A client's stream as hyper should see it.

use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use super::session::Session;
use crate::proxy::net::{ReadAhead, Stream};

/// hyper keeps its first buffer for these, which leaves a stalled upload less to hold.
const PIECE_BYTES: usize = (8 << 10) - 1;

pub struct ClientIo {
    pub session: Rc<Session>,
    pub stream: Stream,
    pub unread: ReadAhead<PIECE_BYTES>,
    /// What the head scanner has rewritten, which comes before even that.
    rescanned: ReadAhead<PIECE_BYTES>,
    is_http2: bool,
}

impl ClientIo {
    pub fn new(session: Rc<Session>, stream: Stream, unread: Bytes) -> Self {
        Self {
            session,
            is_http2: stream.speaks_http2(),
            stream,
            unread: ReadAhead(unread),
            rescanned: ReadAhead::default(),
        }
    }

    /// Takes back what hyper has read and not used.
    pub fn put_back(&mut self, bytes: &[u8]) {
        // A copy, since a slice would keep hyper's whole buffer alive.
        self.unread.0 = [bytes, &std::mem::take(&mut self.rescanned.0), &self.unread.0].concat().into();
    }

    #[inline]
    fn note_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let downstream = &self.session.downstream;
        downstream.activity.backpressure.note_write(outcome.is_pending());
        if let Poll::Ready(Ok(written)) = outcome {
            downstream.count_sent(written);
            if !self.is_http2 || downstream.activity.has_requests() {
                downstream.activity.note_progress();
            }
        } else {
            downstream.worker.note_growth();
        }
        outcome
    }

    /// Looks for the end of the stream without taking a byte from it.
    #[cold]
    fn look_for_hang_up(&self) -> io::Result<()> {
        let socket = self.stream.socket();
        let readiness = pin!(socket.ready(Interest::READABLE)).poll(&mut Context::from_waker(Waker::noop()));
        let has_hung_up = matches!(readiness, Poll::Ready(Ok(ready)) if ready.is_read_closed());
        self.session.downstream.activity.has_hung_up.set(has_hung_up);
        socket.take_error()?.map_or(Ok(()), Err)
    }
}

impl AsyncRead for ClientIo {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), buffer.filled().len());
        let downstream = &this.session.downstream;
        if !this.rescanned.0.is_empty() {
            this.rescanned.copy_to(buffer);
            return Poll::Ready(Ok(()));
        }
        let activity = &downstream.activity;
        let taken = ready!(this.unread.poll_read(&mut this.stream, cx, buffer, activity.read_room.get()))?;
        // hyper reads on before the origin has taken this, so the next read is small unless told otherwise.
        activity.read_room.set(activity.read_room.get().and(Some(0)));
        activity.has_read_ahead.set(!this.unread.0.is_empty());
        downstream.count_received(taken);
        // Part of a head is no progress, so a client cannot dribble one for ever.
        if activity.has_requests() {
            activity.note_progress();
        } else if !this.is_http2 {
            let mut head = this.session.head.get();
            if head.has_begun() {
                downstream.worker.note_growth();
            }
            if let Some(escaped) = head.scan(&buffer.filled()[start..]) {
                this.rescanned.0 = escaped.into();
                buffer.set_filled(start);
                this.rescanned.copy_to(buffer);
            }
            this.session.head.set(head);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientIo {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(outcome)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this each time it is polled.
    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        let activity = &self.session.downstream.activity;
        activity.backpressure.note_flush(cx, &self.stream, outcome.is_pending());
        if activity.signals.check_hang_up.take() {
            self.look_for_hang_up()?;
        }
        outcome
    }

    /// An HTTP/1 connection may carry on as a tunnel, so how it ends is not left to hyper.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.is_http2 { Pin::new(&mut self.stream).poll_shutdown(cx) } else { Poll::Ready(Ok(())) }
    }
}
