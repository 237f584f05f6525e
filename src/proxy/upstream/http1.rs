//! One request on an HTTP/1 connection.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use hyper::Request;
use hyper::body::Body;
use hyper::header::{self, HeaderValue};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::affinity::Affinity;
use super::attempt::{Attempt, failure_of};
use super::connection::{Identity, Protocol, UpstreamConnection};
use super::dial::dial;
use super::io::{IoControl, Replay};
use super::poll::without_waking;
use super::route::{Route, Transport};
use super::tls::secure;
use super::upload::{Upload, UploadProgress};
use crate::proxy::error::{Failure, FailureKind, Refusal};
use crate::proxy::judge::Transaction;
use crate::proxy::worker::{Activity, Worker};

/// How often an upload that has had its answer looks whether its client is still there.
const CLIENT_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[inline]
pub async fn send(
    transaction: &mut Transaction,
    activity: &Activity,
    route: &Route<'_>,
    connection: &mut UpstreamConnection,
    mut request: Request<Upload>,
    is_reused: bool,
) -> Result<Attempt, Refusal> {
    let Protocol::Http1(http1) = &mut connection.protocol else {
        return Err(FailureKind::Unready.because("the connection to the origin is not ready").into());
    };
    if request.headers().contains_key(header::TE) {
        request.headers_mut().append(header::CONNECTION, HeaderValue::from_static("TE"));
    }
    request.body_mut().write_to(&http1.control);
    if is_reused && request.method().is_idempotent() && request.body().is_end_stream() {
        http1.control.written.borrow_mut().clear();
        http1.control.replay.set(Replay::Recording);
    }
    let mut response = pin!(http1.sender.try_send_request(request));
    loop {
        let step = poll_fn(|cx| {
            http1.drive(cx);
            match without_waking(|quiet| response.as_mut().poll(quiet)) {
                Poll::Ready(Ok(response)) => Poll::Ready(Some(Attempt::Answered(response))),
                Poll::Ready(Err(mut error)) => Poll::Ready(Some(match error.take_message() {
                    Some(unsent) if is_reused => Attempt::Retry(Box::new(unsent), failure_of(error.error())),
                    _ => Attempt::Failed(failure_of(error.error())),
                })),
                Poll::Pending if activity.signals.stalled.get() => {
                    Poll::Ready(Some(Attempt::Failed(Failure::stalled())))
                }
                Poll::Pending if http1.control.replay.get() == Replay::Needed => Poll::Ready(None),
                Poll::Pending => Poll::Pending,
            }
        });
        match step.await {
            Some(attempt) => return Ok(attempt),
            None => Box::pin(replay(transaction, route, &mut connection.identity, &http1.control)).await?,
        }
    }
}

/// Writes the request again on a new stream, and puts that in the place of the one that closed.
async fn replay(
    transaction: &mut Transaction,
    route: &Route<'_>,
    identity: &mut Identity,
    control: &IoControl,
) -> Result<(), Refusal> {
    let closed = || FailureKind::ConnectionTerminated.because("the origin closed the connection with no answer");
    // The request is addressed for the old route, and may hold a parent's password.
    if transaction.snapshot().resources.generation != identity.generation {
        return Err(closed().into());
    }
    let transport = match route.transport {
        Transport::Tls { name, .. } => Transport::Tls { name: name.clone(), offers_http2: false },
        plain => plain.clone(),
    };
    let dialled = dial(transaction, route).await?;
    identity.address = dialled.address;
    let mut stream = secure(transaction, &transport, dialled.stream).await?;
    transaction.release_snapshot();
    let head = control.written.take();
    stream.write_all(&head).await.map_err(|_| closed())?;
    stream.flush().await.map_err(|_| closed())?;
    control.replacement.set(Some(stream));
    Ok(())
}

/// An origin may answer before it has the whole request. The connection then gets a task of its own, so
/// that the upload goes on whether or not the client is reading the answer.
pub fn finish_upload(
    worker: &Worker,
    mut connection: Box<UpstreamConnection>,
    affinity: Rc<Affinity>,
    upload: Rc<UploadProgress>,
) {
    let (in_flight, stall) = (affinity.activity.begin_request(), worker.live.snapshot().settings().timeouts.stall);
    tokio::task::spawn_local(async move {
        let mut abandoned_at = None;
        loop {
            let finished = poll_fn(|cx| {
                let is_open = connection.drive(cx);
                // hyper is ready for another request while the last bytes may still be in its buffer.
                let is_done = !is_open || (connection.is_ready() && !connection.is_blocked());
                if is_done { Poll::Ready(is_open) } else { Poll::Pending }
            });
            match timeout(CLIENT_CHECK_INTERVAL, finished).await {
                Ok(true) => break,
                Ok(false) => return,
                Err(_) if !affinity.activity.signals.abort.get() => {}
                // The client has gone. What it had finished sending should still arrive.
                Err(_) if upload.is_complete() && abandoned_at.get_or_insert_with(Instant::now).elapsed() < stall => {}
                Err(_) => return,
            }
        }
        affinity.release(connection);
        drop(in_flight);
    });
}
