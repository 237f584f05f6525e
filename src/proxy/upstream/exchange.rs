//! Sends a request to its origin, and waits for the head of the response.

use std::rc::Rc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Request, Response, StatusCode, Uri, Version};

use super::affinity::{Affinity, OriginProtocol};
use super::attempt::Attempt;
use super::connection::{Protocol, UpstreamConnection};
use super::download::Download;
use super::route::{Route, Transport};
use super::upload::{Upload, UploadProgress};
use super::{checkout, http1, http2, parent};
use crate::proxy::error::{Failure, FailureKind, Refusal};
use crate::proxy::judge::Transaction;
use crate::proxy::worker::{Activity, Worker};

const MAX_ATTEMPTS: usize = 4;

pub struct Exchanged {
    pub response: Response<Download>,
    /// The connection, if the origin has switched protocols on it.
    pub upgraded: Option<Box<UpstreamConnection>>,
}

/// `request` has a `Host`, and no header that belongs to the client's connection.
/// `is_private` says that it authenticates the connection that carries it.
#[inline]
pub async fn exchange(
    transaction: &mut Transaction,
    activity: &Activity,
    affinity: &Rc<Affinity>,
    route: &Route<'_>,
    mut request: Request<Upload>,
    is_private: bool,
) -> Result<Exchanged, Refusal> {
    let generation = transaction.snapshot().resources.generation;
    address(transaction, route, &mut request)?;
    let upload = request.body().progress();
    let mut without_http2 = None;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let route = match (route.transport, affinity.origin_protocol.get()) {
            (Transport::Tls { name, .. }, OriginProtocol::Http1Required) => {
                let transport =
                    without_http2.insert(Box::new(Transport::Tls { name: name.clone(), offers_http2: false }));
                &Route { transport, pass: route.pass.clone(), ..*route }
            }
            _ => route,
        };
        let reused = checkout::reused(transaction, affinity, route).await?;
        let is_reused = reused.is_some();
        let mut connection = match reused {
            Some(connection) => connection,
            None => Box::pin(checkout::fresh(transaction, affinity, route)).await?,
        };
        // The client of a plain tunnel may count on its being one connection, and its own.
        connection.is_private |= is_private || *route.transport == Transport::Plain;
        transaction.address = connection.identity.address;
        if let Some(upload) = &upload {
            upload.address.set(transaction.address);
        }
        transaction.release_snapshot();
        let outcome = match connection.protocol {
            Protocol::Http2(_) => Box::pin(http2::send(activity, affinity, &connection, request, is_reused)).await,
            _ => http1::send(transaction, activity, route, &mut connection, request, is_reused).await?,
        };
        match outcome {
            Attempt::Answered(response) => {
                if let Some(upload) = &upload {
                    upload.forget_replay();
                }
                let is_unflushed = upload.is_some() && connection.is_blocked();
                let unfinished = upload.filter(|upload| upload.is_being_sent() || is_unflushed);
                return Ok(receive(transaction.worker, response, connection, affinity, unfinished)?);
            }
            // The request is addressed for the old route, and may hold a parent's password.
            Attempt::Retry(again, _)
                if attempts < MAX_ATTEMPTS && transaction.snapshot().resources.generation == generation =>
            {
                request = *again;
            }
            Attempt::Retry(_, failure) | Attempt::Failed(failure) => return Err(failure.into()),
        }
    }
}

/// Writes the target in the form that the next hop expects.
#[inline]
fn address(transaction: &Transaction, route: &Route, request: &mut Request<Upload>) -> Result<(), Failure> {
    *request.version_mut() = Version::HTTP_11;
    let resource = std::mem::take(request.uri_mut()).into_parts().path_and_query;
    let resource = resource.unwrap_or(PathAndQuery::from_static("/"));
    let parent = transaction.snapshot().settings().upstream.parent_for(&route.target.host, route.target.port);
    let Some(parent) = parent.filter(|_| *route.transport == Transport::Forward) else {
        *request.uri_mut() = resource.into();
        return Ok(());
    };
    let host = request.headers().get(header::HOST).map_or(&[][..], HeaderValue::as_bytes);
    let resource = if resource == "*" { PathAndQuery::from_static("/") } else { resource };
    let url = Uri::builder().scheme(Scheme::HTTP).authority(host).path_and_query(resource).build();
    *request.uri_mut() = url.map_err(|error| FailureKind::BadRequest.because(error.to_string()))?;
    parent::introduce(transaction.worker, parent, request.headers_mut());
    Ok(())
}

#[inline]
fn receive(
    worker: &Worker,
    response: Response<Incoming>,
    connection: Box<UpstreamConnection>,
    affinity: &Rc<Affinity>,
    unfinished: Option<Rc<UploadProgress>>,
) -> Result<Exchanged, Failure> {
    let (mut driven, mut upgraded) = (None, None);
    match response.status() {
        StatusCode::PROXY_AUTHENTICATION_REQUIRED if connection.identity.address.is_none() => {
            return Err(parent::refusal(response.status()));
        }
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            return Err(FailureKind::InvalidResponse.because("the origin asked for a proxy password"));
        }
        StatusCode::SWITCHING_PROTOCOLS => upgraded = Some(connection),
        _ if matches!(connection.protocol, Protocol::Http2(_)) => {}
        _ => match unfinished {
            Some(upload) => http1::finish_upload(worker, connection, affinity.clone(), upload),
            None => driven = Some(connection),
        },
    }
    Ok(Exchanged { response: response.map(|body| Download::new(body, driven, affinity)), upgraded })
}
