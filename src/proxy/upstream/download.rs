//! A response's body on its way from the origin.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::affinity::Affinity;
use super::connection::UpstreamConnection;
use super::poll::without_waking;

type Polled = Poll<Option<hyper::Result<Frame<Bytes>>>>;

pub enum Download {
    /// It came with the head, as most do.
    Whole(Bytes),
    Streaming(Box<Streaming>),
}

pub struct Streaming {
    /// Taken while looking for a whole body.
    first: Option<hyper::Result<Frame<Bytes>>>,
    body: Incoming,
    /// The HTTP/1 connection that must be driven to get the rest.
    connection: Option<Box<UpstreamConnection>>,
    affinity: Rc<Affinity>,
}

impl Download {
    #[inline]
    pub(super) fn new(
        mut body: Incoming,
        connection: Option<Box<UpstreamConnection>>,
        affinity: &Rc<Affinity>,
    ) -> Self {
        let mut first = None;
        if !body.is_end_stream()
            && connection.is_some()
            && let Poll::Ready(frame) = without_waking(|cx| Pin::new(&mut body).poll_frame(cx))
        {
            first = frame;
        }
        let has_data_only = first.as_ref().is_none_or(|first| first.as_ref().is_ok_and(Frame::is_data));
        if !body.is_end_stream() || !has_data_only {
            return Self::Streaming(Box::new(Streaming { first, body, connection, affinity: affinity.clone() }));
        }
        if let Some(connection) = connection {
            affinity.release(connection);
        }
        Self::Whole(first.and_then(|first| first.ok()?.into_data().ok()).unwrap_or_default())
    }
}

impl Streaming {
    /// `room` is how much the client could take now.
    pub fn poll_frame(&mut self, cx: &mut Context, room: Option<usize>) -> Polled {
        let polled = match (self.first.take(), &mut self.connection) {
            (Some(first), _) => Poll::Ready(Some(first)),
            (None, None) => Pin::new(&mut self.body).poll_frame(cx),
            (None, Some(connection)) => match without_waking(|quiet| Pin::new(&mut self.body).poll_frame(quiet)) {
                Poll::Pending => {
                    connection.drive_reading(cx, room);
                    without_waking(|quiet| Pin::new(&mut self.body).poll_frame(quiet))
                }
                ready => ready,
            },
        };
        let is_finished = match &polled {
            Poll::Ready(None) => true,
            Poll::Ready(Some(Ok(frame))) => frame.is_trailers() || self.body.is_end_stream(),
            _ => false,
        };
        if is_finished && let Some(mut connection) = self.connection.take() {
            connection.last_used = Instant::now();
            self.affinity.release(connection);
        }
        polled
    }

    pub fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.is_end_stream()
    }

    pub fn size_hint(&self) -> SizeHint {
        let first = self.first.as_ref().and_then(|first| first.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        self.body.size_hint().exact().map(|rest| SizeHint::with_exact(rest + first as u64)).unwrap_or_default()
    }
}
