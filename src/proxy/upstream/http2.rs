//! One request on an HTTP/2 connection.

use std::error::Error;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use h2::Reason;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Scheme;
use hyper::{Request, Uri, Version};

use super::affinity::{Affinity, OriginProtocol};
use super::attempt::{Attempt, failure_of};
use super::connection::{Protocol, UpstreamConnection};
use super::upload::Upload;
use crate::proxy::error::{Failure, FailureKind};
use crate::proxy::worker::Activity;

pub async fn send(
    activity: &Activity,
    affinity: &Affinity,
    connection: &UpstreamConnection,
    request: Request<Upload>,
    is_reused: bool,
) -> Attempt {
    let Protocol::Http2(sender) = &connection.protocol else {
        return Attempt::Failed(FailureKind::Unready.because("the connection to the origin is not ready"));
    };
    let (head, body) = request.into_parts();
    let upload = body.progress();
    if let Some(upload) = &upload {
        upload.keep_for_replay();
    }
    let converted = match in_http2_form(head.clone()) {
        Ok(converted) => converted,
        Err(error) => return Attempt::Failed(FailureKind::BadRequest.because(error.to_string())),
    };
    let mut response = pin!(sender.clone().send_request(Request::from_parts(converted, body)));
    let answered = poll_fn(|cx| match response.as_mut().poll(cx) {
        Poll::Pending if activity.signals.stalled.get() => Poll::Ready(None),
        polled => polled.map(Some),
    });
    let error = match answered.await {
        Some(Ok(response)) => return Attempt::Answered(response),
        Some(Err(error)) => error,
        None => return Attempt::Failed(Failure::stalled()),
    };

    let cause = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
    let reason = cause.filter(|cause| cause.is_remote()).and_then(h2::Error::reason);
    // RFC 9113, section 8.7: in these cases the origin has not acted on the request.
    let is_unprocessed = error.is_canceled()
        || cause.is_some_and(|cause| cause.is_go_away() && cause.is_remote())
        || matches!(reason, Some(Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED));
    let is_repeatable =
        is_reused && head.method.is_idempotent() && upload.is_none() && cause.is_some_and(h2::Error::is_io);
    if !is_unprocessed && !is_repeatable {
        return Attempt::Failed(failure_of(&error));
    }
    affinity.unpin(connection);
    if reason == Some(Reason::HTTP_1_1_REQUIRED) {
        affinity.origin_protocol.set(OriginProtocol::Http1Required);
    }
    let failure = if reason == Some(Reason::HTTP_1_1_REQUIRED) {
        FailureKind::Http1Required.because("the origin requires HTTP/1.1")
    } else if is_unprocessed {
        FailureKind::StreamRefused.because("the origin turned the request away")
    } else {
        failure_of(&error)
    };
    match upload.map_or(Some(Upload::default()), |upload| upload.restart()) {
        Some(body) => Attempt::Retry(Box::new(Request::from_parts(head, body)), failure),
        None => Attempt::Failed(failure),
    }
}

fn in_http2_form(mut head: Parts) -> Result<Parts, hyper::http::Error> {
    let host = head.headers.remove(header::HOST);
    let url = Uri::builder().scheme(Scheme::HTTPS).authority(host.as_ref().map_or(&[][..], HeaderValue::as_bytes));
    head.uri = url.path_and_query(head.uri.path_and_query().map_or("/", |resource| resource.as_str())).build()?;
    head.version = Version::HTTP_2;
    Ok(head)
}
