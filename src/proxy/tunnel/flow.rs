//! One direction of a relay. A buffer or a pipe is held only while bytes are in it.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::os::splice::Pipe;
use crate::proxy::net::Stream;

/// Below this, a copy is cheaper than a pipe.
const MIN_SPLICE_BYTES: usize = 16 << 10;
/// The most that a stalled flow can hold.
const SCRATCH_BYTES: usize = 48 << 10;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; SCRATCH_BYTES].into());
}

#[derive(Default)]
pub struct Flow {
    pub held: Bytes,
    pub pipe: Option<Pipe>,
    pub is_bulk: bool,
    pub stage: Stage,
    pub has_carried: bool,
    /// The other direction has closed, so closing the socket will tell the receiver of the end.
    pub is_last: bool,
    /// Bytes taken from the sender, with wrapping.
    pub read: usize,
    /// The system reports a reset once. If a write had that report, a read will see only an end.
    pub is_sender_reset: bool,
}

#[derive(Default, PartialEq)]
pub enum Stage {
    #[default]
    Open,
    /// The sender has finished.
    Ended,
    /// And the receiver has been told.
    Closed,
}

pub enum Broken {
    Sender,
    Receiver(io::ErrorKind),
}

fn by_receiver(error: io::Error) -> Broken {
    Broken::Receiver(error.kind())
}

impl Flow {
    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Open && self.held.is_empty() && self.pipe.is_none()
    }

    pub fn poll(
        &mut self,
        cx: &mut Context,
        from: &mut Stream,
        to: &mut Stream,
        moved: &mut usize,
    ) -> Poll<Result<(), Broken>> {
        while self.stage != Stage::Closed {
            ready!(self.poll_flush(cx, to, moved))?;
            if self.stage == Stage::Ended {
                if !(self.is_last && to.is_plain()) {
                    ready!(Pin::new(&mut *to).poll_shutdown(cx)).map_err(by_receiver)?;
                }
                self.stage = Stage::Closed;
                break;
            }
            let pipe = if self.is_bulk && from.is_plain() && to.is_plain() { Pipe::borrow() } else { None };
            let read = match pipe {
                Some(mut pipe) => {
                    let read = ready!(poll_io(cx, from.socket(), Interest::READABLE, || pipe.fill(from.socket())))
                        .map_err(|_| Broken::Sender)?;
                    self.pipe = Some(pipe);
                    read
                }
                None => ready!(self.poll_copy(cx, from, to, moved))?,
            };
            self.is_bulk = read >= MIN_SPLICE_BYTES;
            self.has_carried |= read > 0;
            self.read = self.read.wrapping_add(read);
            match (read, self.is_sender_reset) {
                (0, true) => return Poll::Ready(Err(Broken::Sender)),
                (0, false) => self.stage = Stage::Ended,
                _ => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads into the thread's buffer and writes at once. Only what does not fit is kept.
    fn poll_copy(
        &mut self,
        cx: &mut Context,
        from: &mut Stream,
        to: &mut Stream,
        moved: &mut usize,
    ) -> Poll<Result<usize, Broken>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(&mut scratch[..if self.is_bulk { SCRATCH_BYTES } else { MIN_SPLICE_BYTES }]);
            ready!(Pin::new(from).poll_read(cx, &mut buffer)).map_err(|_| Broken::Sender)?;
            let bytes = buffer.filled();
            if bytes.is_empty() {
                return Poll::Ready(Ok(0));
            }
            let written = match Pin::new(to).poll_write(cx, bytes) {
                Poll::Ready(written) => written.map_err(by_receiver)?,
                Poll::Pending => 0,
            };
            *moved += written;
            self.held = Bytes::copy_from_slice(&bytes[written..]);
            Poll::Ready(Ok(bytes.len()))
        })
    }

    pub fn poll_flush(&mut self, cx: &mut Context, to: &mut Stream, moved: &mut usize) -> Poll<Result<(), Broken>> {
        while !self.held.is_empty() {
            let written = ready!(Pin::new(&mut *to).poll_write(cx, &self.held)).map_err(by_receiver)?;
            if written == 0 {
                return Poll::Ready(Err(Broken::Receiver(io::ErrorKind::WriteZero)));
            }
            self.held.advance(written);
            *moved += written;
        }
        while let Some(pipe) = self.pipe.as_mut().filter(|pipe| !pipe.is_empty()) {
            *moved += ready!(poll_io(cx, to.socket(), Interest::WRITABLE, || pipe.drain(to.socket())))
                .map_err(by_receiver)?;
        }
        self.held = Bytes::new();
        self.pipe = None;
        Pin::new(to).poll_flush(cx).map_err(by_receiver)
    }
}

fn poll_io(
    cx: &mut Context,
    socket: &TcpStream,
    interest: Interest,
    mut call: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(if interest.is_readable() { socket.poll_read_ready(cx) } else { socket.poll_write_ready(cx) })?;
        match socket.try_io(interest, &mut call) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}
