use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::proxy::stream::Stream;

/// An origin's stream as hyper should see it.
///
/// An origin may answer an upload early and close. hyper would report the failed write and lose the
/// answer, so writes are discarded from then on, and reading tells how things ended.
pub(super) struct Wire {
    pub stream: Stream,
    write_fault: Option<ErrorKind>,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self { stream, write_fault: None }
    }

    #[inline]
    fn forgive<T>(&mut self, outcome: Poll<io::Result<T>>, as_if: impl FnOnce() -> T) -> Poll<io::Result<T>> {
        match outcome {
            Poll::Ready(Err(error)) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                self.write_fault.get_or_insert(error.kind());
                Poll::Ready(Ok(as_if()))
            }
            outcome => outcome,
        }
    }
}

impl AsyncRead for Wire {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        Poll::Ready(match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
            // The system reports a reset once, and the write has had that report.
            _ if buffer.remaining() == room && self.write_fault == Some(ErrorKind::ConnectionReset) => {
                Err(ErrorKind::ConnectionReset.into())
            }
            // Many servers end TLS with a plain close, and browsers accept that.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}

impl AsyncWrite for Wire {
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
        self.forgive(outcome, || slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.forgive(outcome, || ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
