//! What is different when a parent proxy stands between us and the origin.

use http_body_util::Empty;
use hyper::header::{self, HeaderMap};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::Dialled;
use crate::canonical::Target;
use crate::proxy::Worker;
use crate::proxy::answer::Failure;

pub(super) fn introduce(worker: &Worker, headers: &mut HeaderMap) {
    let credentials =
        worker.live.snapshot().settings().upstream.parent.as_ref().and_then(|parent| parent.authorization.clone());
    headers.extend(credentials.map(|value| (header::PROXY_AUTHORIZATION, value)));
    headers.append(header::VIA, worker.proxy.via.clone());
}

/// A 407 is ours to deal with. Passed on, it would make the client ask for the parent's password.
pub(super) fn refusal(status: StatusCode) -> Failure {
    let cause = format!("the parent proxy answered {status}");
    match status {
        StatusCode::FORBIDDEN => Failure::new(status, "http_request_denied", cause),
        StatusCode::LOOP_DETECTED => Failure::new(status, "proxy_loop_detected", cause),
        StatusCode::GATEWAY_TIMEOUT => Failure::new(status, "connection_timeout", cause),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            let cause = format!("it answered {status}; check the credentials in upstream.proxy");
            Failure::bad_gateway("proxy_configuration_error", cause).at_parent()
        }
        _ => Failure::bad_gateway("destination_unavailable", cause),
    }
}

pub(super) async fn tunnel(
    worker: &Worker,
    socket: TcpStream,
    target: &Target<'_>,
    headers: &HeaderMap,
) -> Result<Dialled, Failure> {
    let broken = |error: &dyn std::error::Error| {
        Failure::bad_gateway("connection_terminated", format!("it gave no answer: {error}")).at_parent()
    };
    let authority = target.host_only().to_string();
    let request = Request::connect(&authority).header(header::HOST, &authority).body(Empty::<bytes::Bytes>::new());
    let mut request = request.map_err(|error| broken(&error))?;
    request.headers_mut().extend(headers.get_all(header::VIA).iter().map(|hop| (header::VIA, hop.clone())));
    introduce(worker, request.headers_mut());
    let handshake = hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.map_err(|error| broken(&error))?;
    let accepted = async {
        let status = sender.send_request(request).await.map_err(|error| broken(&error))?.status();
        if status.is_success() { Ok(()) } else { Err(refusal(status)) }
    };
    let ((), parts) = tokio::try_join!(biased; accepted, async { Ok(connection.without_shutdown().await) })?;
    let parts = parts.map_err(|error| broken(&error))?;
    Ok(Dialled { socket: parts.io.into_inner(), address: None, unread: parts.read_buf.to_vec().into() })
}
