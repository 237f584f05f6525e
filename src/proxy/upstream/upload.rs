//! A request's body on its way to the origin.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

use super::io::IoControl;
use crate::proxy::error::Refusal;
use crate::proxy::judge::{PolicyWatch, TransferWatch};
use crate::proxy::net::Backpressure;
use crate::proxy::worker::Activity;

/// How long an origin has to answer `Expect: 100-continue`. Some never do.
const CONTINUE_TIMEOUT: Duration = Duration::from_millis(500);
/// So much is kept for an HTTP/2 origin, which may turn a request away after its body has begun.
const MAX_REPLAY_BYTES: usize = 32 << 10;
const MAX_GATHERED_PIECES: usize = 18;

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// One attempt to send the body. The default is no body.
#[derive(Default)]
pub struct Upload(Option<Box<UploadAttempt>>);

struct UploadAttempt {
    progress: Rc<UploadProgress>,
    number: u8,
    /// What earlier attempts took, which goes first.
    replayed: Bytes,
    /// Of the HTTP/1 connection that it is written to.
    control: Option<Rc<IoControl>>,
    /// Pieces of one read from the client, which go to the origin in one write.
    gathered: VecDeque<hyper::Result<Frame<Bytes>>>,
}

/// What outlasts an attempt.
pub struct UploadProgress {
    body: RefCell<Option<Incoming>>,
    activity: Rc<Activity>,
    watch: RefCell<TransferWatch>,
    /// Of the connection that carries it.
    pub(super) address: Cell<Option<IpAddr>>,
    bytes: Cell<u64>,
    is_complete: Cell<bool>,
    attempts: Cell<u8>,
    /// All that has been taken from the body, while that is little.
    taken: RefCell<Option<Vec<u8>>>,
    /// Reading the body tells the client to continue, so that waits for the origin's word.
    go_ahead: RefCell<Option<GoAhead>>,
    is_being_sent: Cell<bool>,
}

struct GoAhead {
    is_given: Arc<AtomicBool>,
    timer: Pin<Box<Sleep>>,
}

impl Upload {
    /// An upload may last as long as any download, so a change of rules must reach it too.
    #[inline]
    pub fn of(
        request: Request<Incoming>,
        activity: &Rc<Activity>,
        expects_continue: bool,
        watch: impl FnOnce() -> PolicyWatch,
    ) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self(None));
        }
        let is_given = Arc::new(AtomicBool::new(false));
        let go_ahead = expects_continue
            .then(|| GoAhead { is_given: is_given.clone(), timer: Box::pin(tokio::time::sleep(CONTINUE_TIMEOUT)) });
        let mut request = request.map(|body| {
            let progress = Rc::new(UploadProgress {
                body: RefCell::new(Some(body)),
                activity: activity.clone(),
                watch: RefCell::new(TransferWatch::new(watch())),
                address: Cell::new(None),
                bytes: Cell::new(0),
                is_complete: Cell::new(false),
                attempts: Cell::new(0),
                taken: RefCell::new(None),
                go_ahead: RefCell::new(go_ahead),
                is_being_sent: Cell::new(true),
            });
            Self(Some(Box::new(UploadAttempt::new(progress, Bytes::new()))))
        });
        if expects_continue {
            hyper::ext::on_informational(&mut request, move |response| {
                is_given.fetch_or(response.status() == 100, Relaxed);
            });
        }
        request
    }

    #[inline]
    pub fn progress(&self) -> Option<Rc<UploadProgress>> {
        self.0.as_ref().map(|attempt| attempt.progress.clone())
    }

    #[inline]
    pub(super) fn write_to(&mut self, control: &Rc<IoControl>) {
        if let Some(attempt) = &mut self.0 {
            attempt.control = Some(control.clone());
        }
    }
}

impl UploadProgress {
    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    /// Whether the client has sent all of it.
    pub fn is_complete(&self) -> bool {
        self.is_complete.get()
    }

    /// Why a change of rules has cut it, if one has. The caller must then record that.
    pub fn take_refusal(&self) -> Option<Refusal> {
        self.watch.borrow_mut().take_refusal()
    }

    /// Until hyper has taken the whole body, or given up on it.
    pub fn is_being_sent(&self) -> bool {
        self.is_being_sent.get()
    }

    pub(super) fn keep_for_replay(&self) {
        if self.bytes() == 0 {
            self.taken.replace(Some(Vec::new()));
        }
    }

    pub(super) fn forget_replay(&self) {
        self.taken.take();
    }

    /// Starts again from the first byte, if all that was taken has been kept. The last attempt gets no more.
    pub(super) fn restart(self: &Rc<Self>) -> Option<Upload> {
        let replayed = Bytes::copy_from_slice(self.taken.borrow().as_ref()?);
        self.attempts.set(self.attempts.get() + 1);
        self.is_being_sent.set(true);
        Some(Upload(Some(Box::new(UploadAttempt::new(self.clone(), replayed)))))
    }

    fn poll_frame(&self, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut go_ahead = self.go_ahead.borrow_mut();
        if let Some(GoAhead { is_given, timer }) = &mut *go_ahead
            && !is_given.load(Relaxed)
        {
            ready!(timer.as_mut().poll(cx));
        }
        *go_ahead = None;
        let mut body = self.body.borrow_mut();
        let Some(source) = &mut *body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *source).poll_frame(cx));
        self.is_complete.set(frame.is_none() || source.is_end_stream());
        self.activity.note_progress();
        let mut taken = self.taken.borrow_mut();
        match frame.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref)) {
            None => *body = None,
            Some(None) => *taken = None,
            Some(Some(data)) => {
                self.bytes.set(self.bytes() + data.len() as u64);
                match &mut *taken {
                    Some(taken) if taken.len() + data.len() <= MAX_REPLAY_BYTES => taken.extend_from_slice(data),
                    _ => *taken = None,
                }
            }
        }
        Poll::Ready(frame)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some(attempt) = &mut self.0 else { return Poll::Ready(None) };
        if attempt.number != attempt.progress.attempts.get() {
            return Poll::Ready(Some(Err("the request is being sent again".into())));
        }
        ready!(attempt.progress.watch.borrow_mut().poll_allowed(cx, attempt.progress.address.get()))?;
        if !attempt.replayed.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut attempt.replayed)))));
        }
        let frame = match attempt.control.clone() {
            Some(control) => ready!(attempt.poll_paced(cx, &control.backpressure)),
            None => ready!(attempt.progress.poll_frame(cx)),
        };
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        let Some(attempt) = &self.0 else { return true };
        attempt.replayed.is_empty()
            && attempt.gathered.is_empty()
            && attempt.progress.body.borrow().as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let Some(attempt) = &self.0 else { return SizeHint::with_exact(0) };
        let rest = attempt.progress.body.borrow().as_ref().map_or(Some(0), |body| body.size_hint().exact());
        rest.map(|rest| SizeHint::with_exact(rest + attempt.replayed.len() as u64)).unwrap_or_default()
    }
}

impl UploadAttempt {
    fn new(progress: Rc<UploadProgress>, replayed: Bytes) -> Self {
        Self { number: progress.attempts.get(), progress, replayed, control: None, gathered: VecDeque::new() }
    }

    fn poll_paced(&mut self, cx: &mut Context, origin: &Backpressure) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let client = &self.progress.activity;
        if self.gathered.is_empty() {
            if origin.is_blocked() {
                self.gathered.shrink_to_fit();
            }
            ready!(origin.poll_ready());
        }
        while self.gathered.len() < MAX_GATHERED_PIECES && (self.gathered.is_empty() || origin.room() > Some(0)) {
            match self.progress.poll_frame(cx) {
                Poll::Ready(Some(frame)) => self.gathered.push_back(frame),
                Poll::Ready(None) if self.gathered.is_empty() => return Poll::Ready(None),
                Poll::Pending if self.gathered.is_empty() => {
                    client.read_room.set(origin.room());
                    return Poll::Pending;
                }
                Poll::Pending if client.has_read_ahead.get() => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Poll::Ready(None) | Poll::Pending => break,
            }
        }
        let frame = self.gathered.pop_front();
        origin.note_queued(frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len));
        Poll::Ready(frame)
    }
}

impl Drop for UploadAttempt {
    fn drop(&mut self) {
        let progress = &self.progress;
        if self.number == progress.attempts.get() {
            progress.is_being_sent.set(false);
            progress.activity.read_room.set(None);
            // Dropping the body tells hyper that the rest is not wanted.
            if progress.taken.borrow().is_none() {
                progress.body.take();
            }
        }
    }
}
