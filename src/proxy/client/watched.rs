use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Session;
use super::activity::HangUp;
use crate::proxy::stream::{Stream, abort};

/// A client's stream, which reports its traffic to the session.
pub struct Watched {
    pub stream: Stream,
    /// Bytes that were taken from the stream early, and are read first.
    pub unread: Bytes,
    pub session: Arc<Session>,
}

impl Watched {
    #[inline]
    fn note_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(written)) = outcome {
            self.session.worker.recorder.bytes_to_clients.fetch_add(written as u64, Relaxed);
        }
        self.session.activity.lock().note_write(outcome.is_pending());
        outcome
    }

    /// Looks for the end of the stream without taking a byte from it.
    #[cold]
    fn look_for_hang_up(&self) -> io::Result<()> {
        let mut readiness = std::pin::pin!(self.stream.socket().ready(tokio::io::Interest::READABLE));
        let readiness = readiness.as_mut().poll(&mut Context::from_waker(std::task::Waker::noop()));
        let has_left = matches!(readiness, Poll::Ready(Ok(ready)) if ready.is_read_closed());
        self.session.activity.lock().hang_up = if has_left { HangUp::Certain } else { HangUp::Unknown };
        self.stream.socket().take_error()?.map_or(Ok(()), Err)
    }

    pub fn abort(&self) {
        abort(self.stream.socket());
    }
}

impl AsyncRead for Watched {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            self.session.worker.recorder.bytes_from_clients.fetch_add((buffer.filled().len() - start) as u64, Relaxed);
        } else {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
        }
        self.session.activity.lock().note_read(&buffer.filled()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(outcome)
    }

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
        let mut activity = self.session.activity.lock();
        activity.is_write_blocked = outcome.is_pending();
        if activity.hang_up == HangUp::Suspected {
            drop(activity);
            self.look_for_hang_up()?;
        }
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
