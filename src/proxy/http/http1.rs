//! Runs hyper's HTTP/1 server on a client's connection, and ends the connection in the right way.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use scopeguard::ScopeGuard;
use tokio::io::ReadBuf;

use super::io::ClientIo;
use super::request::respond;
use super::session::{Sequel, Session};
use crate::proxy::error::FailureKind;
use crate::proxy::inbound::{Inbound, Upgraded};
use crate::proxy::net::{MAX_WINDOW_BYTES, ReadAhead, abort};
use crate::proxy::worker::Phase;

/// A connection that HTTP has finished with, and that carries on as something else.
pub enum Handoff {
    Connect(Box<Inbound>),
    Upgraded(Box<Upgraded>),
}

/// Why hyper stopped, or was stopped.
enum Stop {
    Finished,
    Failed(hyper::Error),
    Connect,
    Park,
    Close,
}

pub async fn serve(mut io: ClientIo) -> Option<Handoff> {
    loop {
        if io.unread.0.is_empty() && io.stream.is_plain() && !wait_for_request(&io).await {
            return None;
        }
        let stop;
        // Boxed, so that a parked connection does not carry hyper's state.
        (io, stop) = Box::pin(run_hyper(io)).await;
        if !matches!(stop, Stop::Park) {
            return Box::pin(finish(io, stop)).await;
        }
        io.session.affinity().park();
    }
}

/// Waits with no buffers. Returns false if the connection should close instead.
async fn wait_for_request(io: &ClientIo) -> bool {
    let downstream = &io.session.downstream;
    downstream.activity.phase.set(Phase::Parked);
    // A new connection's first byte has just been seen, so that needs no peek.
    let is_new = downstream.activity.bytes_up.get() == 0;
    let has_request = poll_fn(|cx| {
        let socket = io.stream.socket();
        let polled = if is_new {
            socket.poll_read_ready(cx).map(|ready| ready.is_ok())
        } else {
            // Mere readiness may be left over from the last request.
            socket.poll_peek(cx, &mut ReadBuf::new(&mut [0])).map(|peeked| peeked.is_ok_and(|length| length > 0))
        };
        let must_close = downstream.activity.signals.close.get() || downstream.worker.shared.is_draining();
        if polled.is_pending() && must_close { Poll::Ready(false) } else { polled }
    })
    .await;
    downstream.activity.phase.set(Phase::Http);
    has_request
}

async fn run_hyper(io: ClientIo) -> (ClientIo, Stop) {
    let (session, may_park) = (io.session.clone(), io.stream.is_plain());
    let (worker, activity) = (session.downstream.worker, &session.downstream.activity);
    let head_bytes = worker.live.snapshot().settings().limits.head_bytes;
    let service = service_fn(|request| respond(session.clone(), activity.clone(), request, Ok(())));
    let connection = http1::Builder::new()
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_header_size(head_bytes)
        .max_buf_size(head_bytes.max(2 * MAX_WINDOW_BYTES))
        .serve_connection(TokioIo::new(io), service);
    // If this task is dropped, as by a change of rules or at the end of a drain, the client is reset.
    let mut connection = scopeguard::guard(connection, |cut| abort(cut.into_parts().io.inner().stream.socket()));
    let mut is_closing = false;
    // In a crowd, most who have had one answer want no other soon. Their buffers can serve the next newcomer.
    let mut parks_after_answer = activity.bytes_down.get() == 0 && worker.is_crowded();
    let stop = poll_fn(|cx| {
        let is_draining = worker.shared.is_draining();
        if is_draining && !is_closing && activity.has_requests() && session.sequel.borrow().is_none() {
            is_closing = true;
            Pin::new(&mut *connection).graceful_shutdown();
        }
        if let Poll::Ready(outcome) = Pin::new(&mut *connection).poll(cx) {
            return Poll::Ready(outcome.map_or_else(Stop::Failed, |()| Stop::Finished));
        }
        let signals = &activity.signals;
        if parks_after_answer && activity.bytes_down.get() > 0 && !activity.has_requests() {
            parks_after_answer = false;
            signals.park.set(true);
        }
        if matches!(session.sequel.borrow().as_deref(), Some(Sequel::Tunnel(_))) && !activity.backpressure.is_blocked()
        {
            Poll::Ready(Stop::Connect)
        } else if (signals.close.get() && activity.is_awaiting_request())
            || (is_draining && session.is_between_requests())
        {
            Poll::Ready(Stop::Close)
        } else if signals.park.take() && may_park && session.is_between_requests() && !session.expects_body.get() {
            Poll::Ready(Stop::Park)
        } else {
            Poll::Pending
        }
    })
    .await;
    let parts = ScopeGuard::into_inner(connection).into_parts();
    let mut io = parts.io.into_inner();
    io.put_back(&parts.read_buf);
    (io, stop)
}

async fn finish(io: ClientIo, stop: Stop) -> Option<Handoff> {
    let ClientIo { session, mut stream, unread: ReadAhead(unread), .. } = io;
    match (stop, session.sequel.take().map(|sequel| *sequel)) {
        (Stop::Connect, Some(Sequel::Tunnel(request))) => {
            return Some(Handoff::Connect(Box::new(Inbound { stream, unread, request })));
        }
        (Stop::Finished, Some(Sequel::Upgrade(origin, watch))) => {
            return Some(Handoff::Upgraded(Box::new(Upgraded { stream, unread, origin, watch })));
        }
        (Stop::Finished, _) if stream.is_plain() && !session.expects_body.get() && unread.is_empty() => {}
        (Stop::Finished, _) => stream.linger().await,
        (Stop::Failed(error), _) if error.is_parse() => {
            record_unparsed(&session, &error);
            stream.linger().await;
        }
        (Stop::Failed(error), _) if error.is_incomplete_message() => stream.linger().await,
        (Stop::Failed(_), _) => abort(stream.socket()),
        (Stop::Connect | Stop::Park | Stop::Close, _) => {}
    }
    None
}

/// hyper has answered this one itself.
fn record_unparsed(session: &Session, error: &hyper::Error) {
    let status = match error {
        _ if error.is_parse_version_h2() => 0,
        _ if error.is_parse_too_large() => 431,
        _ => 400,
    };
    let failure = FailureKind::BadRequest.because(format!("the request is not valid HTTP/1: {error}"));
    let tunnel = session.tunnel.as_ref().map(|tunnel| &tunnel.names[0]);
    session.transaction().record("", tunnel, status, Some(&failure.into()));
}
