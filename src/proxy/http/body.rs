//! A response's body on its way to the client.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::Method;
use hyper::body::{Body, Frame, SizeHint};

use crate::canonical::Target;
use crate::proxy::judge::Transaction;
use crate::proxy::upstream::{BodyError, Streaming, UploadProgress};
use crate::proxy::worker::{Activity, InFlightGuard};

/// It keeps its request counted as in progress.
pub struct ResponseBody {
    pub content: Content,
    pub _in_flight: InFlightGuard,
}

pub enum Content {
    Whole(Bytes),
    Transfer(Box<Transfer>),
}

/// A body that is still coming from the origin.
pub struct Transfer {
    pub download: Box<Streaming>,
    pub activity: Rc<Activity>,
    /// An HTTP/2 stream has flow control instead.
    pub needs_backpressure: bool,
    /// Ends if a change of rules denies the request.
    pub denied: Pin<Box<dyn Future<Output = ()>>>,
    pub record: Option<PendingRecord>,
}

/// A request's record, which is made when its transfer ends and its size is known.
pub struct PendingRecord {
    pub transaction: Transaction,
    pub method: Method,
    pub target: Target<'static>,
    pub status: u16,
    pub upload: Option<Rc<UploadProgress>>,
}

impl Drop for PendingRecord {
    fn drop(&mut self) {
        self.transaction.traffic.up = self.upload.as_ref().map_or(0, |upload| upload.bytes());
        self.transaction.record(self.method.as_str(), Some(&self.target), self.status, None);
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

impl Transfer {
    fn poll_frame(&mut self, cx: &mut Context) -> Polled {
        if self.denied.as_mut().poll(cx).is_ready() {
            self.denied = Box::pin(std::future::ready(()));
            return Poll::Ready(Some(Err("a change of rules has denied the request".into())));
        }
        if self.needs_backpressure {
            ready!(self.activity.backpressure.poll_ready());
        }
        let frame = ready!(self.download.poll_frame(cx, self.activity.backpressure.room()));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.activity.note_progress();
            self.activity.backpressure.note_queued(data.len());
            if let Some(record) = &mut self.record {
                record.transaction.traffic.down += data.len() as u64;
            }
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled {
        match &mut self.content {
            Content::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Content::Transfer(transfer) => transfer.poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Whole(bytes) => bytes.is_empty(),
            Content::Transfer(transfer) => transfer.download.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Transfer(transfer) => transfer.download.size_hint(),
        }
    }
}
