//! One request's phases: read its target, identify its client, judge it, carry it out, record it.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};

use super::answer::{Failure, Refusal, auto_config};
use super::case::Case;
use super::client::{Busy, Session};
use super::headers::{self, has_token};
use super::origin::{self, Content, Layer, Reply, Route};
use super::tunnel::{self, Passage};
use crate::canonical::{Invalid, Scheme, Target, split_authority};
use crate::policy::{Client, Denial};

/// Counts the request as in progress from this call, and not from the future's first poll.
pub fn respond(
    session: &Arc<Session>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> + use<> {
    let framing = headers::check_framing(&request, session);
    let has_body = !request.body().is_end_stream();
    let busy = Busy::begin(session, has_body);
    async move {
        let session = &busy.0;
        let client = session
            .inside
            .as_ref()
            .map_or_else(|| Client::new(session.peer.address, None), |inside| inside.passage.client.clone());
        let mut case = Case::new(session.worker, client);
        let (method, uri, version) = (request.method().clone(), request.uri().clone(), request.version());
        let host = uri.authority().is_none().then(|| request.headers().get(header::HOST).cloned()).flatten();
        let is_served = session.worker.live.snapshot().policy.serves(session.peer.address);
        let target =
            framing.map_err(Failure::bad_request).and_then(|()| target_of(session, &method, &uri, host.as_ref()));

        let outcome = match &target {
            _ if !is_served => Err(Refusal::Denied(Denial::of_stranger())),
            Ok(target) => carry_out(session, &mut case, target, request).await,
            Err(failure) => match host.as_ref().and_then(|host| split_authority(host.to_str().ok()?).ok()) {
                Some((host, _)) if uri == "/proxy.pac" && session.inside.is_none() && framing.is_ok() => {
                    return Ok(auto_config(&session.worker.live.addresses, &host)
                        .map(|script| Reply::new(Content::Own(script), busy)));
                }
                _ => Err(failure.clone().into()),
            },
        };
        let target = target.as_ref().ok();
        let response = match outcome {
            Ok(response) => {
                if method != Method::CONNECT {
                    case.record(method.as_str(), target, response.status().as_u16(), None);
                }
                response
            }
            Err(refusal) => {
                let mut response = refusal.response(session, target);
                // What follows a refused CONNECT or a bad request must never be read as another request.
                // An unread body ends the connection too, and the client must be told.
                let must_close = method == Method::CONNECT
                    || has_body
                    || response.status() == StatusCode::BAD_REQUEST
                    || !is_served
                    || session.inside.as_ref().is_some_and(|inside| inside.is_dead_end());
                if must_close && version != Version::HTTP_2 {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                case.record(method.as_str(), target, response.status().as_u16(), Some(&refusal));
                response.map(Content::Own)
            }
        };
        Ok(response.map(|content| Reply::new(content, busy)))
    }
}

/// `host` is the Host header of a request whose target names no host.
fn target_of<'u>(
    session: &Session,
    method: &Method,
    uri: &'u Uri,
    host: Option<&'u HeaderValue>,
) -> Result<Target<'u>, Failure> {
    let invalid = |cause: Invalid| Failure::bad_request(cause.to_string());
    let authority = uri.authority().map(|authority| authority.as_str());
    let resource = uri.path_and_query().map_or("/", |resource| resource.as_str());
    match (&session.inside, authority, uri.scheme_str()) {
        (None, Some(authority), None) if method == Method::CONNECT && !authority.contains('@') => {
            match split_authority(authority).map_err(invalid)? {
                (host, Some(port)) => Ok(Target::tunnel(host, port)),
                (_, None) => Err(Failure::bad_request("CONNECT needs a port")),
            }
        }
        _ if method == Method::CONNECT => {
            Err(Failure::bad_request("CONNECT needs a host and a port, and cannot be nested"))
        }
        (None, Some(authority), Some(scheme)) => {
            let (host, port) = split_authority(authority).map_err(invalid)?;
            Ok(Target::request(Scheme::parse(scheme).map_err(invalid)?, host, port, resource))
        }
        (None, ..) => {
            Err(Failure::bad_request("this is a proxy, not a web server: set it as your client's HTTP proxy"))
        }
        (Some(inside), ..) => inside
            .target_of(authority.map(str::as_bytes).or(host.map(HeaderValue::as_bytes)), resource)
            .map_err(invalid),
    }
}

#[inline]
async fn carry_out(
    session: &Arc<Session>,
    case: &mut Case,
    target: &Target<'_>,
    mut request: Request<Incoming>,
) -> Result<Response<Content>, Refusal> {
    let worker = session.worker;
    if session.inside.is_none() {
        if worker.proxy.via.to_str().is_ok_and(|own| has_token(request.headers(), header::VIA, own)) {
            return Err(Failure::new(
                StatusCode::LOOP_DETECTED,
                "proxy_loop_detected",
                "the request has come back to this proxy",
            )
            .into());
        }
        case.identify(request.headers().get(header::PROXY_AUTHORIZATION)).await?;
    }
    if request.method() == Method::CONNECT {
        return Box::pin(tunnel::open(session, case, target, request.headers())).await;
    }
    let upgrade = headers::wanted_upgrade(&request);
    let changes = upgrade.is_some().then(|| worker.live.changes());
    let route = match &session.inside {
        Some(inside) => inside.judge(case, target).await?,
        None => Route { pass: case.judge(target).await?, target, layer: &Layer::Forward },
    };
    if session.inside.is_none() && target.scheme == Scheme::Https {
        return Err(Failure::bad_request("an https URL needs a CONNECT tunnel").into());
    }
    let version = request.version();
    headers::prepare_request(request.headers_mut(), version, &target.authority(), upgrade);

    // Other streams keep an HTTP/2 connection from looking stalled, so each needs a timer of its own.
    let has_own_timer = version == Version::HTTP_2 && request.body().is_end_stream();
    let timer = has_own_timer.then(|| Box::pin(tokio::time::sleep(worker.live.snapshot().settings().timeouts.stall)));
    let (mut response, switched) = tokio::select! {
        biased;
        exchanged = origin::exchange(session, case, &route, request) => exchanged?,
        Some(()) = async { timer?.await; Some(()) } => return Err(Failure::stalled().into()),
    };
    match (switched, changes) {
        (Some(link), Some(changes)) => {
            let names = [route.target.host.borrowed(), target.host.borrowed()]
                .map(|host| Target { host, ..target.clone() }.into_owned());
            let waiver = case.take_waiver();
            let passage =
                Passage::new(case.client.clone(), names.into(), changes).switched(link.address(), waiver.is_some());
            case.waive(waiver);
            *session.handover.lock() = Some(Box::new(tunnel::Handover::Upgrade(link, passage)));
        }
        (Some(_), None) => {
            return Err(Failure::bad_gateway("http_upgrade_failed", "the origin switched protocols unasked").into());
        }
        (None, _) => {}
    }
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    headers::prepare_response(response.headers_mut(), is_upgrade)?;
    *response.version_mut() = Version::HTTP_11;
    if session.inside.is_none() {
        response.headers_mut().append(header::VIA, headers::VIA);
    }
    Ok(response)
}
