//! Runs hyper's HTTP/2 server in an inspected tunnel. Each stream is timed and counted like a connection.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::io::ClientIo;
use super::request::respond;
use crate::proxy::limits::http2::{CONNECTION_WINDOW_BYTES, MAX_STREAMS, SEND_BUFFER_BYTES, STREAM_WINDOW_BYTES};
use crate::proxy::worker::{Activity, Downstream, StreamPlace};

/// hyper calls the service for a new stream and then, straight away, the executor.
#[derive(Clone, Default)]
struct StreamExecutor(Rc<Cell<Option<Downstream>>>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, work: F) {
        let Some(stream) = self.0.take() else { return drop(tokio::task::spawn_local(work)) };
        let work = Box::pin(work);
        stream.spawn_supervised(|_| work);
    }
}

pub async fn serve(io: ClientIo) {
    let session = io.session.clone();
    let Downstream { worker, activity } = &session.downstream;
    let executor = StreamExecutor::default();
    let service = service_fn(|request| {
        let permit = activity.has_requests().then(|| worker.shared.admit(activity.peer.address)).transpose();
        let admitted = permit.as_ref().map(drop).map_err(|shortage| *shortage);
        let place = StreamPlace { _permit: permit.unwrap_or(None), _on_connection: activity.begin_request() };
        let stream = Activity::new(activity.peer, Some(place));
        executor.0.set(Some(Downstream { worker, activity: stream.clone() }));
        respond(session.clone(), stream, request, admitted)
    });
    let head_bytes = worker.live.snapshot().settings().limits.head_bytes;
    let connection = http2::Builder::new(executor.clone())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(head_bytes as u32)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .serve_connection(TokioIo::new(io), service);
    let mut connection = pin!(connection);
    let mut is_closing = false;
    poll_fn(|cx| {
        if !is_closing && (activity.signals.close.get() || worker.shared.is_draining()) {
            is_closing = true;
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(cx).map(drop)
    })
    .await;
}
