//! Runs hyper's server on a client's connection, and ends the connection in the right way.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Instant, Sleep, sleep};

use super::activity::Due;
use super::{Session, Watched};
use crate::proxy::request::respond;
use crate::proxy::stream::{Stream, linger};
use crate::proxy::tunnel::Handover;

/// hyper reads and writes up to this much at a time.
const BUFFER_BYTES: usize = 256 << 10;
/// Past this many on a worker, a connection gives up its buffers after every answer.
const MANY_CONNECTIONS: usize = 256;
const MOST_STREAMS: u32 = 100;

/// A connection that HTTP has finished with, and that carries on as something else.
pub struct Ending {
    pub client: Stream,
    /// What the client sent after its last request.
    pub unread: Bytes,
    pub handover: Box<Handover>,
}

/// Serves requests until the connection closes or is handed over.
pub async fn converse(stream: Stream, unread: Bytes, session: Arc<Session>) -> Option<Box<Ending>> {
    let mut io = Watched { stream, unread, session };
    if io.stream.speaks_http2() {
        Box::pin(serve_http2(io)).await;
        return None;
    }
    loop {
        // Boxed, so that a parked connection or a tunnel does not carry hyper's state.
        match Box::pin(serve_http1(io)).await {
            Stop::Parked(parked) => io = parked,
            Stop::HandedOver(ending) => return Some(ending),
            Stop::Closed => return None,
        }
        if io.unread.is_empty() && !Box::pin(wait_for_request(&io)).await {
            return None;
        }
    }
}

enum Stop {
    Parked(Watched),
    HandedOver(Box<Ending>),
    Closed,
}

async fn serve_http1(io: Watched) -> Stop {
    let (session, may_park) = (io.session.clone(), matches!(io.stream, Stream::Plain(_)));
    let head_bytes = session.worker.live.snapshot().settings().limits.head_bytes;
    let connection = http1::Builder::new()
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_header_size(head_bytes)
        .max_buf_size(BUFFER_BYTES.max(head_bytes))
        .serve_connection(TokioIo::new(io), service_fn(|request| Box::pin(respond(&session, request))));
    // If this task is dropped, by a change of rules or at the end of a drain, the client is reset.
    let mut connection = scopeguard::guard(connection, |cut| cut.into_parts().io.inner().abort());
    let mut watchdog = Watchdog { session: &session, timer: pin!(sleep(Watchdog::period(&session))), is_armed: false };
    let mut has_asked_to_close = false;
    let outcome = poll_fn(|cx| {
        match watchdog.poll(cx) {
            Due::Nothing => {}
            Due::Park if !may_park => {}
            due => return Poll::Ready(Err(due)),
        }
        if session.worker.proxy.is_draining() && !has_asked_to_close && session.handover.lock().is_none() {
            if session.activity.lock().is_between_requests() && watchdog.is_armed {
                return Poll::Ready(Err(Due::Close));
            }
            has_asked_to_close = session.activity.lock().is_answering();
            if has_asked_to_close {
                Pin::new(&mut *connection).graceful_shutdown();
            }
        }
        let polled = connection.poll_without_shutdown(cx).map(Ok);
        if polled.is_pending() {
            let is_one_of_many = session.worker.recorder.connections.load(Relaxed) > MANY_CONNECTIONS;
            if is_one_of_many && may_park && session.activity.lock().has_just_answered() {
                return Poll::Ready(Err(Due::Park));
            }
            watchdog.arm(cx);
        }
        polled
    })
    .await;

    let parts = scopeguard::ScopeGuard::into_inner(connection).into_parts();
    let mut io = parts.io.into_inner();
    // A copy, since a slice would keep hyper's whole buffer alive.
    io.unread = [parts.read_buf, io.unread].concat().into();
    let (handover, expects_body) = (session.handover.lock().take(), session.activity.lock().expects_body);
    match (outcome, handover) {
        (Ok(Ok(())), Some(handover)) => {
            return Stop::HandedOver(Box::new(Ending { client: io.stream, unread: io.unread, handover }));
        }
        (Err(Due::Park), _) => {
            session.activity.lock().release_buffer();
            return Stop::Parked(io);
        }
        (Ok(Ok(())), None) if may_park && !expects_body && io.unread.is_empty() => {}
        (Ok(Err(error)), _) if !error.is_parse() && !error.is_incomplete_message() => io.abort(),
        (Err(Due::Abort), _) => io.abort(),
        (Err(_), _) => {}
        (Ok(_), _) => Box::pin(linger(&mut io.stream)).await,
    }
    Stop::Closed
}

/// Returns false if the connection should close instead.
async fn wait_for_request(io: &Watched) -> bool {
    let (worker, mut byte) = (io.session.worker, [0]);
    let left = worker.live.snapshot().settings().timeouts.head.saturating_sub(io.session.activity.lock().quiet());
    tokio::select! {
        biased;
        // A peek, since mere readiness may be left over from the last request.
        peeked = io.stream.socket().peek(&mut byte) => {
            io.session.activity.lock().note_write(false);
            peeked.is_ok_and(|length| length > 0)
        }
        () = worker.make_room.notified() => false,
        () = sleep(left) => false,
    }
}

async fn serve_http2(io: Watched) {
    let session = io.session.clone();
    let head_bytes = session.worker.live.snapshot().settings().limits.head_bytes;
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MOST_STREAMS)
        .max_header_list_size(head_bytes as u32)
        .serve_connection(TokioIo::new(io), service_fn(|request| respond(&session, request)));
    let mut connection = pin!(connection);
    let mut watchdog = Watchdog { session: &session, timer: pin!(sleep(Watchdog::period(&session))), is_armed: false };
    let mut has_asked_to_close = false;
    poll_fn(|cx| {
        let due = watchdog.poll(cx);
        watchdog.arm(cx);
        if due == Due::Abort || (due == Due::Close && has_asked_to_close) {
            return Poll::Ready(());
        }
        if (due == Due::Close || session.worker.proxy.is_draining())
            && !std::mem::replace(&mut has_asked_to_close, true)
        {
            connection.as_mut().graceful_shutdown();
        }
        session.activity.lock().release_buffer();
        connection.as_mut().poll(cx).map(drop)
    })
    .await;
}

/// Wakes a connection now and then to see what is due.
struct Watchdog<'w> {
    session: &'w Session,
    timer: Pin<&'w mut Sleep>,
    is_armed: bool,
}

impl Watchdog<'_> {
    fn period(session: &Session) -> Duration {
        let snapshot = session.worker.live.snapshot();
        let timeouts = &snapshot.settings().timeouts;
        Duration::from_secs(1).min(timeouts.head.min(timeouts.stall) / 4)
    }

    /// The task never changes, so the timer needs its waker only once for each period.
    #[inline]
    fn arm(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.is_armed, true)
            && pin!(tokio::task::coop::unconstrained(self.timer.as_mut())).poll(cx).is_ready()
        {
            cx.waker().wake_by_ref();
        }
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context) -> Due {
        if !self.is_armed || !self.timer.is_elapsed() {
            return Due::Nothing;
        }
        let (worker, period) = (self.session.worker, Self::period(self.session));
        self.timer.as_mut().reset(Instant::now() + period);
        self.is_armed = false;
        self.arm(cx);
        self.session
            .activity
            .lock()
            .tick(period, &worker.live.snapshot().settings().timeouts, || worker.proxy.is_crowded())
    }
}
