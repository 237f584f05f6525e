//! Bodies on their way through, in each direction.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::{Request, header};
use tokio::time::Sleep;

use super::Link;
use super::link::Protocol;
use crate::proxy::client::Busy;
use crate::proxy::headers::has_token;

/// How long an origin has to answer `Expect: 100-continue`. Some never do.
const CONTINUE_WAIT: Duration = Duration::from_millis(500);

type Polled = Poll<Option<Result<Frame<Bytes>, hyper::Error>>>;

/// Polls something that only this task's own work can make ready. Giving it the task's waker
/// would cost a second run of the task for each request.
#[inline]
pub(super) fn without_waking<T>(poll: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
    // tokio's budget would otherwise answer "pending" and wake nobody.
    pin!(tokio::task::coop::unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

/// A request's body.
#[derive(Default)]
pub struct Upload {
    body: Option<Incoming>,
    /// Lasts until hyper has taken the whole body.
    alive: Option<Arc<()>>,
    /// Reading the body tells the client to continue, so that waits for the origin's word.
    go_ahead: Option<(Arc<AtomicBool>, Pin<Box<Sleep>>)>,
}

impl Upload {
    pub(super) fn watch(&self) -> Weak<()> {
        self.alive.as_ref().map_or_else(Weak::new, Arc::downgrade)
    }

    pub(super) fn of(request: Request<Incoming>) -> Request<Self> {
        let mut request = request.map(|body| match body.is_end_stream() {
            true => Self::default(),
            false => Self { body: Some(body), alive: Some(Arc::default()), go_ahead: None },
        });
        if request.body().body.is_some() && has_token(request.headers(), header::EXPECT, "100-continue") {
            let is_given = Arc::new(AtomicBool::new(false));
            request.body_mut().go_ahead = Some((is_given.clone(), Box::pin(tokio::time::sleep(CONTINUE_WAIT))));
            hyper::ext::on_informational(&mut request, move |response| {
                _ = is_given.fetch_or(response.status() == 100, Relaxed)
            });
        }
        request
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled {
        if self
            .go_ahead
            .as_mut()
            .is_some_and(|(is_given, timer)| !is_given.load(Relaxed) && timer.as_mut().poll(cx).is_pending())
        {
            return Poll::Pending;
        }
        self.go_ahead = None;
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

/// A response's body, which keeps its request counted as in progress.
pub struct Reply {
    content: Content,
    is_finished: bool,
    busy: Busy,
}

pub enum Content {
    Own(Bytes),
    /// With the HTTP/1 link that must be driven to get it.
    Origin(Incoming, Option<Box<Link>>),
}

impl Reply {
    pub fn new(content: Content, busy: Busy) -> Self {
        Self { content, is_finished: false, busy }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled {
        let polled = match &mut self.content {
            Content::Own(bytes) => Poll::Ready(
                Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()).map(|bytes| Ok(Frame::data(bytes))),
            ),
            Content::Origin(body, None) => Pin::new(body).poll_frame(cx),
            Content::Origin(body, Some(link)) => match without_waking(|quiet| Pin::new(&mut *body).poll_frame(quiet)) {
                Poll::Pending => {
                    link.drive(cx);
                    without_waking(|quiet| Pin::new(&mut *body).poll_frame(quiet))
                }
                ready => ready,
            },
        };
        self.is_finished = matches!(&polled, Poll::Ready(None))
            || matches!(&polled, Poll::Ready(Some(Ok(frame))) if frame.is_trailers());
        polled
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Own(bytes) => bytes.is_empty(),
            Content::Origin(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Own(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Origin(body, _) => body.size_hint(),
        }
    }
}

impl Drop for Reply {
    /// A link is used again only if its response was read to the end.
    fn drop(&mut self) {
        let is_finished = self.is_finished || self.is_end_stream();
        let Content::Origin(_, link) = &mut self.content else { return };
        match link.take_if(|link| is_finished && link.is_idle()) {
            Some(link) if link.is_private => *self.busy.0.pinned.lock() = Some(link),
            Some(link) => self.busy.0.worker.pool.put(link),
            None => {}
        }
    }
}

/// An origin may answer before it has the whole request. The link then gets a task of its own, so
/// that the upload goes on whether or not the client is reading the answer.
pub(super) async fn finish_upload(mut link: Box<Link>, busy: Busy) {
    const PERIOD: Duration = Duration::from_secs(5);
    let mut drive = async |until_ready: bool| {
        let is_ready =
            |link: &Link| until_ready && matches!(&link.protocol, Protocol::Http1(sender, _) if sender.is_ready());
        tokio::time::timeout(
            PERIOD,
            poll_fn(|cx| if !link.drive(cx) || is_ready(&link) { Poll::Ready(()) } else { Poll::Pending }),
        )
        .await
    };
    while drive(true).await.is_err() {
        let has_client_left = Arc::strong_count(&busy.0) == 1;
        if has_client_left {
            return;
        }
    }
    drop(busy);
    // hyper is ready for another request while the last bytes may still be in its buffer.
    let _ = drive(false).await;
}
