//! One request's phases: read its target, identify its client, carry it out, and answer a refusal.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};

use super::answer::{self, auto_config};
use super::body::{Content, ResponseBody};
use super::forward::Forward;
use super::headers::{Survey, check_framing, has_token};
use super::session::{Sequel, Session};
use super::target::{is_absolute, target_of};
use crate::canonical::{Target, split_authority};
use crate::policy::Denial;
use crate::proxy::error::{FailureKind, Refusal};
use crate::proxy::inbound::TunnelRequest;
use crate::proxy::judge::{Transaction, identify};
use crate::proxy::limits::Shortage;
use crate::proxy::worker::Activity;

/// `activity` is the connection's or, in HTTP/2, the stream's. `admitted` says whether there is room for it.
/// The request counts as in progress from this call, and not from the future's first poll.
///
/// An error resets an HTTP/2 stream.
#[inline]
pub fn respond(
    session: Rc<Session>,
    activity: Rc<Activity>,
    request: Request<Incoming>,
    admitted: Result<(), Shortage>,
) -> impl Future<Output = Result<Response<ResponseBody>, h2::Error>> {
    let in_flight = activity.begin_request();
    let (head, has_body) = (session.head.take(), !request.body().is_end_stream());
    session.expects_body.set(has_body);
    async move {
        let mut transaction = session.transaction();
        let (method, version) = (request.method().clone(), request.version());
        let (uri, host) = uri_and_host(&request, has_body);
        let survey = Survey::of(request.headers());
        let target = match check_framing(&request, survey, head.has_length) {
            Ok(()) => target_of(session.tunnel.as_deref(), &method, &uri, host.as_ref()),
            Err(cause) => Err(FailureKind::BadRequest.because(cause)),
        };
        let is_served = transaction.snapshot().policy.serves(transaction.client.address);

        let outcome = match &target {
            _ if !is_served => Err(Refusal::Denied(Denial::of_stranger())),
            Err(failure) => match auto_config_for(&session, &uri, host.as_ref()).filter(|_| !has_body) {
                Some(script) => Ok(script.map(Content::Whole)),
                None => Err(failure.clone().into()),
            },
            Ok(target) => match admit(&session, &mut transaction, &request, survey, admitted).await {
                Err(refusal) => Err(refusal),
                Ok(()) if method == Method::CONNECT => {
                    ask_for_tunnel(&session, transaction, target, &request);
                    // The connection's driver takes it from here, and drops this.
                    return std::future::pending().await;
                }
                Ok(()) => {
                    let forward = Forward { session: &session, activity: &activity, target, survey, head };
                    forward.run(&mut transaction, request).await
                }
            },
        };
        let response = match outcome {
            Ok(response) => response,
            Err(refusal) => {
                let target = target.as_ref().ok();
                let mut response = answer::refusal(&refusal, &transaction, target, session.why_link());
                transaction.traffic.down = response.body().len() as u64;
                transaction.record(method.as_str(), target, response.status().as_u16(), Some(&refusal));
                let kind = if let Refusal::Failed(failure) = &refusal { Some(failure.kind) } else { None };
                match kind {
                    Some(FailureKind::StreamRefused) => return Err(h2::Reason::REFUSED_STREAM.into()),
                    Some(FailureKind::Http1Required) => return Err(h2::Reason::HTTP_1_1_REQUIRED.into()),
                    _ => {}
                }
                // What follows a refused CONNECT or a bad request must never be read as another request.
                // An unread body ends the connection too, and the client must be told.
                let must_close = method == Method::CONNECT
                    || has_body
                    || !is_served
                    || response.status() == StatusCode::BAD_REQUEST
                    || kind == Some(FailureKind::Overloaded)
                    || session.tunnel.as_ref().is_some_and(|tunnel| tunnel.denial.is_some());
                if must_close && version != Version::HTTP_2 {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                response.map(Content::Whole)
            }
        };
        Ok(response.map(|content| ResponseBody { content, in_flight, is_http2: version == Version::HTTP_2 }))
    }
}

/// The Host header is wanted only if the URL names no host.
#[inline]
fn uri_and_host(request: &Request<Incoming>, has_body: bool) -> (Uri, Option<HeaderValue>) {
    let uri = request.uri();
    let host = if uri.authority().is_none() { request.headers().get(header::HOST) } else { None };
    // A clone would keep hyper's first buffer alive for as long as an upload lasts.
    if has_body && let Ok(copy) = uri.to_string().try_into() {
        return (copy, host.and_then(|host| HeaderValue::from_bytes(host.as_bytes()).ok()));
    }
    (uri.clone(), host.cloned())
}

fn auto_config_for(session: &Session, uri: &Uri, host: Option<&HeaderValue>) -> Option<Response<Bytes>> {
    if uri.path() != "/proxy.pac" || session.tunnel.is_some() {
        return None;
    }
    let (host, port) = split_authority(host?.to_str().ok()?).ok()?;
    let addresses = &session.downstream.worker.live.addresses;
    // The file names a plain port, which a client that came by TLS or through a load balancer may not reach.
    let has_come_plainly = addresses.other.is_empty() || addresses.proxy.iter().any(|own| Some(own.port()) == port);
    has_come_plainly.then(|| auto_config(addresses, &host))
}

/// The checks that come before a verdict. A tunnel's client has passed the last two already.
#[inline]
async fn admit(
    session: &Session,
    transaction: &mut Transaction,
    request: &Request<Incoming>,
    survey: Survey,
    mut admitted: Result<(), Shortage>,
) -> Result<(), Refusal> {
    let (shared, headers) = (transaction.worker.shared, request.headers());
    if shared.memory.sheds(transaction.client.address) {
        admitted = Err(Shortage::Memory);
    }
    if let Err(shortage) = admitted {
        shared.report_shortage(format_args!("a request from {}: {shortage}", transaction.client.address));
        return Err(FailureKind::Overloaded.because(shortage.to_string()).into());
    }
    if session.tunnel.is_some() {
        return Ok(());
    }
    if survey.via && has_token(headers, header::VIA, shared.via.as_bytes()) {
        return Err(FailureKind::Loop.because("the request has come back to this proxy").into());
    }
    let credentials = || basic_credentials(headers.get(header::PROXY_AUTHORIZATION)?);
    Ok(identify(transaction, survey.proxy_authorization.then_some(credentials)).await?)
}

fn basic_credentials(header: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = memchr::memchr(b':', &decoded)?;
    Some((str::from_utf8(&decoded[..colon]).ok()?.into(), decoded[colon + 1..].into()))
}

fn ask_for_tunnel(session: &Session, transaction: Transaction, target: &Target, request: &Request<Incoming>) {
    // Copies, since a header's value would keep hyper's whole buffer alive.
    let hops = request.headers().get_all(header::VIA).iter();
    let via = hops.flat_map(|hop| HeaderValue::from_bytes(hop.as_bytes())).collect();
    let destination = target.clone().into_owned();
    let request = TunnelRequest { via, ..TunnelRequest::new(transaction, destination, is_absolute(request.uri())) };
    session.sequel.replace(Some(Box::new(Sequel::Tunnel(request))));
}
