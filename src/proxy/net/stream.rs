//! A connection to a client or an origin, with or without TLS.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustls::pki_types::CertificateDer;
use rustls::{ServerConfig, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsStream};

use super::socket::is_silent;

const APPEND_BYTES: usize = 8 << 10;
const LINGER: Duration = Duration::from_secs(2);
/// Up to this size, one copy and `send` cost less than `writev`.
const MAX_JOINED_BYTES: usize = 4000;

pub enum Stream {
    Plain(TcpStream),
    /// It may lie within another, as when a client reaches the proxy itself over TLS.
    Tls(Box<TlsStream<Stream>>),
}

impl Stream {
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0.socket(),
        }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain(_))
    }

    pub fn speaks_http2(&self) -> bool {
        matches!(self, Self::Tls(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2"))
    }

    /// Answers a TLS handshake, of which `start` has been read already.
    pub async fn accept_tls(self, config: Arc<ServerConfig>, start: Vec<u8>) -> io::Result<Self> {
        let mut fed = Ok(());
        let handshake = TlsAcceptor::from(config).accept_with(self, |connection| fed = feed(connection, &start));
        fed?;
        drop(start);
        Ok(Self::Tls(Box::new(handshake.await?.into())))
    }

    pub fn peer_certificate(&self) -> Option<&CertificateDer<'static>> {
        let Self::Tls(stream) = self else { return None };
        stream.get_ref().1.peer_certificates()?.first()
    }

    /// Whether an idle connection has been neither closed nor spoken on. If not, it is spoilt.
    pub fn is_silent(&mut self) -> bool {
        match self {
            Self::Plain(socket) => is_silent(socket),
            Self::Tls(stream) => Pin::new(stream)
                .poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0]))
                .is_pending(),
        }
    }

    /// Appends what has arrived to `bytes`, which thus holds no memory while it waits.
    pub fn poll_append(&mut self, cx: &mut Context, bytes: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        let mut space = [MaybeUninit::uninit(); APPEND_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(self).poll_read(cx, &mut buffer))?;
        bytes.extend_from_slice(buffer.filled());
        Poll::Ready(Ok(buffer.filled().len()))
    }

    /// Closing with bytes unread sends a reset, which may destroy our last answer. So read them first.
    pub async fn linger(&mut self) {
        let discard = async {
            self.shutdown().await?;
            tokio::io::copy(self, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(LINGER, discard).await;
    }
}

fn feed(connection: &mut ServerConnection, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        if connection.read_tls(&mut bytes)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        connection.process_new_packets().map_err(io::Error::other)?;
    }
    Ok(())
}

macro_rules! on_either {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Plain(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Tls(inner) => Pin::new(inner).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        on_either!(self, poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_either!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context, slices: &[io::IoSlice]) -> Poll<io::Result<usize>> {
        if let [only] = slices {
            return self.poll_write(cx, only);
        }
        if slices.iter().map(|slice| slice.len()).sum::<usize>() > MAX_JOINED_BYTES {
            return on_either!(self, poll_write_vectored(cx, slices));
        }
        let mut joined = ArrayVec::<u8, MAX_JOINED_BYTES>::new();
        for slice in slices {
            let _ = joined.try_extend_from_slice(slice);
        }
        self.poll_write(cx, &joined)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        on_either!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        on_either!(self, poll_shutdown(cx))
    }
}
