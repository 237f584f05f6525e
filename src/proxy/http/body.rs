//! A response's body on its way to the client.

use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use hyper::Method;
use hyper::body::{Body, Frame, SizeHint};

use crate::canonical::Target;
use crate::proxy::judge::{Transaction, TransferWatch};
use crate::proxy::upstream::{BodyError, Streaming, UploadProgress};
use crate::proxy::worker::{Activity, InFlightGuard};

/// It keeps its request counted as in progress.
pub struct ResponseBody {
    pub content: Content,
    pub in_flight: InFlightGuard,
    pub is_http2: bool,
}

pub enum Content {
    Whole(Bytes),
    Transfer(Box<Transfer>),
}

/// A body that is still coming from the origin.
pub struct Transfer {
    pub download: Box<Streaming>,
    pub activity: Rc<Activity>,
    pub address: Option<IpAddr>,
    pub watch: TransferWatch,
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

/// HTTP/2's flow control may hold a body's last pieces long after the body has been dropped.
/// They keep their request in progress meanwhile.
pub struct Piece {
    bytes: Bytes,
    _in_flight: Option<InFlightGuard>,
}

impl Buf for Piece {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

impl Transfer {
    /// An HTTP/2 stream has flow control, and needs no backpressure of ours.
    fn poll_frame(&mut self, cx: &mut Context, is_http2: bool) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        ready!(self.watch.poll_allowed(cx, self.address))?;
        if !is_http2 {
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

impl Drop for Transfer {
    fn drop(&mut self) {
        let Some(PendingRecord { mut transaction, method, target, status, upload }) = self.record.take() else {
            return;
        };
        transaction.traffic.up = upload.map_or(0, |upload| upload.bytes());
        let refusal = self.watch.take_refusal();
        let status = if refusal.is_some() { 0 } else { status };
        transaction.record(method.as_str(), Some(&target), status, refusal.as_ref());
    }
}

impl Body for ResponseBody {
    type Data = Piece;
    type Error = BodyError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Piece>, BodyError>>> {
        let this = self.get_mut();
        let frame = match &mut this.content {
            Content::Whole(bytes) if bytes.is_empty() => None,
            Content::Whole(bytes) => Some(Ok(Frame::data(std::mem::take(bytes)))),
            Content::Transfer(transfer) => ready!(transfer.poll_frame(cx, this.is_http2)),
        };
        let piece = |bytes| Piece { bytes, _in_flight: this.is_http2.then(|| this.in_flight.clone()) };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(piece))))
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
