//! Judges a request, sends it on, and makes the origin's response the client's.

use std::rc::Rc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use scopeguard::ScopeGuard;

use super::answer::own_response;
use super::body::{Content, PendingRecord, Transfer};
use super::head::HeadScanner;
use super::headers::{self, Survey, has_token};
use super::session::{Sequel, Session};
use super::target::{corrected_host, is_absolute};
use crate::canonical::{Scheme, Target};
use crate::proxy::error::{FailureKind, Refusal};
use crate::proxy::judge::{PolicyWatch, Transaction, TransferWatch};
use crate::proxy::upstream::{self, Download, Exchanged, Route, Transport, Upload};
use crate::proxy::worker::Activity;

/// A request whose client is known.
pub struct Forward<'f> {
    pub session: &'f Session,
    /// Of the connection or, in HTTP/2, of the stream.
    pub activity: &'f Rc<Activity>,
    pub target: &'f Target<'f>,
    pub survey: Survey,
    pub head: HeadScanner,
}

impl Forward<'_> {
    /// A response that comes of it is recorded here. A refusal is left to the caller.
    #[inline]
    pub async fn run(
        &self,
        transaction: &mut Transaction,
        mut request: Request<Incoming>,
    ) -> Result<Response<Content>, Refusal> {
        let (session, target, survey) = (self.session, self.target, self.survey);
        let (method, is_http2) = (request.method().clone(), request.version() == Version::HTTP_2);
        transaction.fetch = headers::fetch_context(&request, transaction.snapshot().policy.compiled.needs_headers);
        let secured;
        let route = match &session.tunnel {
            Some(tunnel) => Box::pin(tunnel.judge(transaction, target)).await?,
            None => {
                let pass = transaction.judge(target).await?;
                let (mut transport, mut via) = (&Transport::Forward, &[][..]);
                if target.scheme == Scheme::Https {
                    let tls = Transport::Tls { name: target.host.clone().into_owned(), offers_http2: false };
                    secured = Box::new((tls, Vec::from_iter(request.headers().get_all(header::VIA).iter().cloned())));
                    (transport, via) = (&secured.0, &secured.1);
                }
                Route { target, pass, transport, is_absolute: is_absolute(request.uri()), via }
            }
        };
        if survey.max_forwards
            && session.tunnel.is_none()
            && let Some(response) = count_down_forwards(&mut request)
        {
            transaction.record(method.as_str(), Some(target), response.status().as_u16(), None);
            return Ok(response.map(Content::Whole));
        }

        let upgrade = if survey.upgrade { headers::wanted_upgrade(&request) } else { None };
        let asks_to_upgrade = upgrade.is_some();
        let is_private = survey.authorization
            && request
                .headers()
                .get(header::AUTHORIZATION)
                .is_some_and(|value| headers::is_connection_scheme(value.as_bytes()));
        let expects_continue = survey.expect && has_token(request.headers(), header::EXPECT, b"100-continue");
        self.prepare(transaction, &route, &mut request, upgrade);
        let request = Upload::of(request, self.activity, expects_continue, || self.watch(transaction, &route, &method));
        let upload = request.body().progress();
        let bytes_up = || upload.as_ref().map_or(0, |upload| upload.bytes());

        // If the client leaves, this future is dropped. The request has gone out all the same.
        let mut unanswered = scopeguard::guard(transaction, |transaction| {
            transaction.traffic.up = bytes_up();
            transaction.record(method.as_str(), Some(target), 0, None);
        });
        let exchanged =
            upstream::exchange(&mut unanswered, self.activity, session.affinity(), &route, request, is_private).await;
        let transaction = ScopeGuard::into_inner(unanswered);
        transaction.traffic.up = bytes_up();
        if let Some(refusal) = upload.as_ref().and_then(|upload| upload.take_refusal()) {
            return Err(refusal);
        }
        let Exchanged { mut response, upgraded } = exchanged?;
        // The rest of the body will not be read, so the client must not send another request after it.
        let must_close = !is_http2
            && upload.as_ref().is_some_and(|upload| !upload.is_complete())
            && has_token(response.headers(), header::CONNECTION, b"close");
        headers::prepare_response(&mut response, session.tunnel.is_some())?;
        if must_close {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(origin) = upgraded {
            if !asks_to_upgrade {
                return Err(FailureKind::UpgradeFailed.because("the origin switched protocols unasked").into());
            }
            session.sequel.replace(Some(Box::new(Sequel::Upgrade(origin, self.watch(transaction, &route, &method)))));
        }

        let status = response.status().as_u16();
        Ok(response.map(|download| match download {
            Download::Whole(bytes) => {
                transaction.traffic.down = bytes.len() as u64;
                transaction.record(method.as_str(), Some(target), status, None);
                Content::Whole(bytes)
            }
            Download::Streaming(download) => {
                let watch = TransferWatch::new(self.watch(transaction, &route, &method));
                let mut record = None;
                if transaction.waived.is_some() {
                    // A finding must not wait for a transfer that may never end.
                    transaction.record(method.as_str(), Some(target), status, None);
                } else {
                    let target = target.clone().into_owned();
                    record = Some(PendingRecord { transaction: transaction.at_head(), method, target, status, upload });
                }
                Content::Transfer(Box::new(Transfer {
                    download,
                    activity: self.activity.clone(),
                    address: transaction.address,
                    watch,
                    record,
                }))
            }
        }))
    }

    /// Makes it the request that the next hop should see.
    #[inline]
    fn prepare(
        &self,
        transaction: &Transaction,
        route: &Route,
        request: &mut Request<Incoming>,
        upgrade: Option<HeaderValue>,
    ) {
        let is_in_tunnel = self.session.tunnel.is_some() && *route.transport != Transport::Forward;
        headers::prepare_request(request, self.survey, upgrade);
        if request.version() == Version::HTTP_2
            && let Some(Ok(authority)) = request.uri().authority().map(|authority| authority.as_str().parse())
        {
            request.headers_mut().insert(header::HOST, authority);
        }
        let sent = request.headers().get(header::HOST).map(HeaderValue::as_bytes);
        if let Some(host) = corrected_host(sent, self.target, is_in_tunnel) {
            request.headers_mut().insert(header::HOST, host);
        }
        if is_in_tunnel {
            return;
        }
        // A parent is given this process's own name instead.
        let parent = transaction.snapshot().settings().upstream.parent_for(&self.target.host, self.target.port);
        if parent.is_none() || *route.transport != Transport::Forward {
            request.headers_mut().append(header::VIA, headers::VIA);
        }
        // RFC 9112, section 3.2.4.
        if request.method() == Method::OPTIONS && self.head.has_empty_path() {
            *request.uri_mut() = Uri::from_static("*");
        }
    }

    /// Under the request's own name, and under the one that was dialled if that is another.
    fn watch(&self, transaction: &Transaction, route: &Route, method: &Method) -> PolicyWatch {
        let mut names = vec![self.target.clone().into_owned()];
        if route.target.host != self.target.host {
            names.insert(0, Target { host: route.target.host.clone().into_owned(), ..names[0].clone() });
        }
        let mut watch = PolicyWatch::of_request(transaction, method.clone(), names);
        watch.is_transparent = self.session.tunnel.as_ref().is_some_and(|tunnel| tunnel.is_transparent);
        watch
    }
}

/// RFC 9110, section 7.6.2. Returns the answer if this hop is to be the last.
#[cold]
fn count_down_forwards(request: &mut Request<Incoming>) -> Option<Response<Bytes>> {
    if request.method() != Method::OPTIONS && request.method() != Method::TRACE {
        return None;
    }
    let left: u64 = request.headers().get(header::MAX_FORWARDS)?.to_str().ok()?.parse().ok()?;
    if left > 0 {
        request.headers_mut().insert(header::MAX_FORWARDS, (left - 1).into());
        return None;
    }
    if request.method() == Method::OPTIONS {
        return Some(own_response(StatusCode::OK, "text/plain", ""));
    }
    let mut echo = format!("TRACE {} {:?}\r\n", request.uri(), request.version()).into_bytes();
    for (name, value) in request.headers() {
        if ![header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE].contains(name) {
            echo.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
    }
    echo.extend(b"\r\n");
    Some(own_response(StatusCode::OK, "message/http", echo))
}
