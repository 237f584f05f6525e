//! Sends a request on a pooled or a new link, and waits for the head of its response.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Request, Response, StatusCode, Uri, Version, header};

use super::body::{Upload, finish_upload, without_waking};
use super::dial::guard_name_for_parent;
use super::link::Protocol;
use super::{Content, Layer, Link, Route, dial, parent};
use crate::proxy::answer::{Failure, Refusal};
use crate::proxy::case::Case;
use crate::proxy::client::{Busy, Session};
use crate::proxy::headers::{self, authenticates_connection};

/// Also returns the link if the origin has switched protocols on it.
#[inline]
pub async fn exchange(
    session: &Arc<Session>,
    case: &mut Case,
    route: &Route<'_>,
    request: Request<Incoming>,
) -> Result<(Response<Content>, Option<Box<Link>>), Refusal> {
    let mut request = Upload::of(request);
    let upload = request.body().watch();
    let mut reused = reusable_link(session, case, route).await?;
    loop {
        let is_reused = reused.is_some();
        let mut link = match reused.take() {
            Some(link) => link,
            None => Box::pin(new_link(session, case, route, request.headers())).await?,
        };
        link.is_private |= authenticates_connection(request.headers());
        address(session, &link, route, &mut request)?;
        // An origin may close a pooled link just as a request leaves. Only some are safe to send twice.
        let is_repeatable = is_reused && request.method().is_idempotent() && request.body().is_end_stream();
        let (head, body) = request.into_parts();
        let copy = is_repeatable.then(|| head.clone());
        let mut error = match send(session, &mut link, Request::from_parts(head, body)).await? {
            Ok(response) if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                let unasked = || Failure::bad_gateway("http_protocol_error", "the origin asked for a proxy password");
                return Err(
                    if link.address().is_none() { parent::refusal(response.status()) } else { unasked() }.into()
                );
            }
            Ok(response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                return Ok((response.map(|body| Content::Origin(body, None)), Some(link)));
            }
            Ok(response) => {
                let mut driven = matches!(link.protocol, Protocol::Http1(..)).then_some(link);
                if let Some(link) = driven.take_if(|_| upload.strong_count() > 0) {
                    tokio::spawn(finish_upload(link, Busy::begin(session, true)));
                }
                return Ok((response.map(|body| Content::Origin(body, driven)), None));
            }
            Err(error) => error,
        };
        let copy = copy.filter(|_| !error.error().is_parse()).map(|head| Request::from_parts(head, Upload::default()));
        request = error.take_message().filter(|_| is_reused).or(copy).ok_or_else(|| failure(error.error()))?;
        withdraw_hop(route, &mut request);
    }
}

/// A pooled link's address is judged again, since it may have been dialled for another client.
#[inline]
async fn reusable_link(session: &Session, case: &mut Case, route: &Route<'_>) -> Result<Option<Box<Link>>, Refusal> {
    let (worker, generation) = (session.worker, session.worker.live.snapshot().resources.generation);
    let pinned = {
        let mut pinned = session.pinned.lock();
        let is_usable = pinned.as_mut().is_some_and(|link| link.leads_to(route) && link.is_idle());
        is_usable.then(|| pinned.as_ref()?.share().or_else(|| pinned.take())).flatten()
    };
    let Some(link) = pinned.or_else(|| worker.pool.take(route, generation, case.started)) else { return Ok(None) };
    match link.address() {
        Some(address) if !case.may_reuse(route, address).await? => return Ok(None),
        Some(_) => {}
        None => Box::pin(guard_name_for_parent(case, route)).await?,
    }
    Ok(link.wake().await)
}

async fn new_link(
    session: &Session,
    case: &mut Case,
    route: &Route<'_>,
    headers: &hyper::HeaderMap,
) -> Result<Box<Link>, Refusal> {
    let mut dialled = session.inside.as_ref().and_then(|inside| inside.take_spare());
    if let Some(address) = dialled.as_ref().and_then(|spare| spare.address)
        && !case.may_reuse(route, address).await?
    {
        dialled = None;
    }
    let dialled = match dialled {
        Some(spare) => spare,
        None => dial(case, route, headers).await?,
    };
    let link = Link::open(session.worker, route, dialled).await?;
    link.share().into_iter().for_each(|shared| *session.pinned.lock() = Some(shared));
    Ok(link)
}

/// Writes the target in the form that the link's other end expects, and adds this hop.
#[inline]
fn address(session: &Session, link: &Link, route: &Route, request: &mut Request<Upload>) -> Result<(), Failure> {
    let is_http2 = matches!(link.protocol, Protocol::Http2(_));
    let is_to_parent = link.address().is_none() && *route.layer == Layer::Forward;
    let resource = request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    *request.version_mut() = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    *request.uri_mut() = if is_http2 || is_to_parent {
        let host = if is_http2 {
            request.headers_mut().remove(header::HOST)
        } else {
            request.headers().get(header::HOST).cloned()
        };
        let url = Uri::builder().scheme(if is_http2 { Scheme::HTTPS } else { Scheme::HTTP });
        let url = url.authority(host.as_ref().map_or(&[][..], |host| host.as_bytes())).path_and_query(resource).build();
        url.map_err(|error| Failure::bad_request(error.to_string()))?
    } else {
        resource.into()
    };
    if is_to_parent {
        parent::introduce(session.worker, request.headers_mut());
    } else if *route.layer == Layer::Forward {
        request.headers_mut().append(header::VIA, headers::VIA);
    }
    Ok(())
}

/// Undoes [`address`], since the next link may be of another kind.
#[cold]
fn withdraw_hop(route: &Route, request: &mut Request<Upload>) {
    let authority = request.uri().authority().and_then(|authority| authority.as_str().parse().ok());
    let headers = request.headers_mut();
    if let Some(host) = authority {
        headers.insert(header::HOST, host);
    }
    headers.remove(header::PROXY_AUTHORIZATION);
    if let (Layer::Forward, header::Entry::Occupied(via)) = (route.layer, headers.entry(header::VIA)) {
        let mut hops: Vec<_> = via.iter().cloned().collect();
        hops.pop();
        headers.remove(header::VIA);
        headers.extend(hops.into_iter().map(|hop| (header::VIA, hop)));
    }
}

type Sent = Result<Response<Incoming>, Box<TrySendError<Request<Upload>>>>;

#[inline]
async fn send(session: &Session, link: &mut Link, request: Request<Upload>) -> Result<Sent, Failure> {
    let mut response = match &mut link.protocol {
        Protocol::Http2(sender) => return Ok(Box::pin(sender.try_send_request(request)).await.map_err(Box::new)),
        Protocol::Resting(_) => return Err(Failure::unready("the connection to the origin is not ready".into())),
        Protocol::Http1(sender, _) => pin!(sender.try_send_request(request)),
    };
    poll_fn(|cx| {
        link.drive(cx);
        match without_waking(|quiet| response.as_mut().poll(quiet)) {
            Poll::Pending if session.activity.lock().is_stalled => Poll::Ready(Err(Failure::stalled())),
            polled => polled.map(|sent| Ok(sent.map_err(Box::new))),
        }
    })
    .await
}

fn failure(error: &hyper::Error) -> Failure {
    match error {
        _ if error.is_user() => Failure::bad_request("the request's body is malformed or was cut off"),
        _ if error.is_parse() => {
            Failure::bad_gateway("http_protocol_error", format!("the origin's answer is not valid HTTP: {error}"))
        }
        _ => Failure::bad_gateway("connection_terminated", format!("the origin gave no answer: {error}")),
    }
}
