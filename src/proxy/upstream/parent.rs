//! What is different when a parent proxy stands between us and the origin.

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{self, HeaderMap};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;

use super::route::Route;
use crate::config::Parent;
use crate::proxy::error::{Failure, FailureKind};
use crate::proxy::net::Stream;
use crate::proxy::worker::Worker;

pub fn introduce(worker: &Worker, parent: &Parent, headers: &mut HeaderMap) {
    if let Some(credentials) = &parent.authorization {
        headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    headers.append(header::VIA, worker.shared.via.clone());
}

/// A 407 is ours to deal with. Passed on, it would make the client ask for the parent's password.
pub fn refusal(status: StatusCode) -> Failure {
    let kind = match status {
        StatusCode::FORBIDDEN => FailureKind::ParentDenied,
        StatusCode::LOOP_DETECTED => FailureKind::Loop,
        StatusCode::GATEWAY_TIMEOUT => FailureKind::ConnectionTimeout,
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            let cause = format!("it answered {status}; check the credentials in upstream.proxy");
            return FailureKind::ParentCredentials.because(cause).at_parent();
        }
        _ => FailureKind::ParentFailed,
    };
    kind.because(format!("the parent proxy answered {status}"))
}

/// Also returns what the origin sent on the heels of the parent's answer.
pub async fn open_tunnel(
    worker: &Worker,
    parent: &Parent,
    stream: Stream,
    route: &Route<'_>,
) -> Result<(Stream, Bytes), Failure> {
    let broken = |error: &dyn std::error::Error| {
        FailureKind::ConnectionTerminated.because(format!("it gave no answer: {error}")).at_parent()
    };
    let authority = route.target.host_only().to_string();
    let request = Request::connect(&authority).header(header::HOST, &authority).body(Empty::<Bytes>::new());
    let mut request = request.map_err(|error| broken(&error))?;
    request.headers_mut().extend(route.via.iter().map(|hop| (header::VIA, hop.clone())));
    introduce(worker, parent, request.headers_mut());
    let handshake = hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|error| broken(&error))?;
    let accepted = async {
        let status = sender.send_request(request).await.map_err(|error| broken(&error))?.status();
        if status.is_success() { Ok(()) } else { Err(refusal(status)) }
    };
    let ((), parts) = tokio::try_join!(biased; accepted, async { Ok(connection.without_shutdown().await) })?;
    let parts = parts.map_err(|error| broken(&error))?;
    Ok((parts.io.into_inner(), Bytes::copy_from_slice(&parts.read_buf)))
}
