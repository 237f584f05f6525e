//! hyper doubles its buffer whenever a read fills it, and keeps it while a transfer is stalled. So it is fed in
//! small pieces, and a large read goes through a buffer that lasts only as long as its bytes.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::shortfall::trusted;
use super::stream::Stream;

/// Just short of a power of two, which holds hyper's buffer at that size.
pub const MAX_PIECE_BYTES: usize = (16 << 10) - 1;
const MIN_PIECE_BYTES: usize = 4 << 10;

/// Bytes that have been taken from a stream, and are to be read before any more of it.
#[derive(Default)]
pub struct ReadAhead<const PIECE_BYTES: usize = MAX_PIECE_BYTES>(pub Bytes);

impl<const PIECE_BYTES: usize> ReadAhead<PIECE_BYTES> {
    /// Reads a piece into `buffer`, and returns how much it took from the stream.
    /// `room` is how much the receiver could take now, if that is known.
    #[inline]
    pub fn poll_read(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context,
        buffer: &mut ReadBuf,
        room: Option<usize>,
    ) -> Poll<io::Result<usize>> {
        let mut taken = 0;
        if self.0.is_empty() {
            let room = room.map_or(MAX_PIECE_BYTES, trusted);
            if room <= MAX_PIECE_BYTES || !stream.is_plain() {
                let before = buffer.filled().len();
                ready!(
                    Pin::new(&mut stream.take(room.clamp(MIN_PIECE_BYTES, PIECE_BYTES) as u64)).poll_read(cx, buffer)
                )?;
                return Poll::Ready(Ok(buffer.filled().len() - before));
            }
            ready!(stream.socket().poll_read_ready(cx))?;
            let mut bytes = Vec::with_capacity(room);
            taken = ready!(pin!(stream.read_buf(&mut bytes)).poll(cx))?;
            self.0 = bytes.into();
        }
        self.copy_to(buffer);
        Poll::Ready(Ok(taken))
    }

    pub fn copy_to(&mut self, buffer: &mut ReadBuf) {
        let length = self.0.len().min(buffer.remaining()).min(PIECE_BYTES);
        buffer.put_slice(&self.0[..length]);
        self.0.advance(length);
        if self.0.is_empty() {
            self.0 = Bytes::new();
        }
    }
}
