//! One request on an HTTP/1 connection.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::Request;
use hyper::body::Body;
use hyper::header::{self, HeaderValue};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::attempt::{Attempt, failure_of};
use super::connection::{Identity, Protocol, UpstreamConnection, secure};
use super::dial::dial;
use super::io::{IoControl, Replay};
use super::poll::without_waking;
use super::route::{Route, Transport};
use super::upload::Upload;
use crate::proxy::error::{Failure, FailureKind, Refusal};
use crate::proxy::judge::Transaction;
use crate::proxy::worker::Activity;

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
    let mut stream = secure(transaction, &transport, dialled.socket).await?;
    transaction.release_snapshot();
    let head = control.written.take();
    stream.write_all(&head).await.map_err(|_| closed())?;
    stream.flush().await.map_err(|_| closed())?;
    control.replacement.set(Some(stream));
    Ok(())
}

/// An origin may answer before it has the whole request. The connection then gets a task of its own, so
/// that the upload goes on whether or not the client is reading the answer.
pub fn finish_upload(mut connection: Box<UpstreamConnection>, client: &Rc<Activity>) {
    let (in_flight, client) = (client.begin_request(), client.clone());
    tokio::task::spawn_local(async move {
        loop {
            let finished =
                poll_fn(
                    |cx| {
                        if connection.drive(cx) && !connection.is_ready() { Poll::Pending } else { Poll::Ready(()) }
                    },
                );
            match timeout(CLIENT_CHECK_INTERVAL, finished).await {
                Ok(()) => break,
                Err(_) if client.signals.abort.get() => return,
                Err(_) => {}
            }
        }
        drop(in_flight);
        // hyper is ready for another request while the last bytes may still be in its buffer.
        let closed = poll_fn(|cx| if connection.drive(cx) { Poll::Pending } else { Poll::Ready(()) });
        let _ = timeout(CLIENT_CHECK_INTERVAL * 2, closed).await;
    });
}
