//! The admin listener: health, metrics, the dashboard and its API.

mod access;
mod api;
mod metrics;
mod overview;
mod rules;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use access::Token;
pub use api::{NeedsConfirmation, Paused};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use overview::ProxyStatus;
pub use rules::{RuleChange, RuleDetails};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::live::Live;
use crate::proxy::{auto_config, own_response};

const MOST_CONNECTIONS: usize = 128;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const SAFETY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
];

struct Admin {
    live: &'static Live,
    token: Token,
}

pub async fn serve(live: &'static Live, listener: TcpListener, token: Token) {
    let (admin, mut open) = (Arc::new(Admin { live, token }), VecDeque::<JoinHandle<()>>::new());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        // The oldest makes way, so that idle connections cannot starve a health check.
        open.retain(|task| !task.is_finished());
        (open.len() >= MOST_CONNECTIONS).then(|| open.pop_front()).flatten().inspect(JoinHandle::abort);
        let admin = admin.clone();
        open.push_back(tokio::spawn(async move {
            let service = hyper::service::service_fn(async |request| {
                let mut response = admin.route(request).await.map(Full::new);
                for (name, value) in SAFETY_HEADERS {
                    response.headers_mut().insert(name, HeaderValue::from_static(value));
                }
                Ok::<_, Infallible>(response)
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_header_size(64 << 10)
                .title_case_headers(true);
            let _ = server.serve_connection(TokioIo::new(socket), service).await;
        }));
    }
}

impl Admin {
    async fn route(&self, request: Request<Incoming>) -> Response<Bytes> {
        let (path, ok) = (request.uri().path(), StatusCode::OK);
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        // Probes and scrapers come under any name. What they get says nothing about anyone's browsing.
        match (path, access::host_of(&request)) {
            ("/healthz", _) if is_read => own_response(ok, TEXT, "ok\n"),
            ("/readyz", _) if is_read => match self.live.why_not_ready() {
                Some(cause) => own_response(StatusCode::SERVICE_UNAVAILABLE, TEXT, cause + "\n"),
                None => own_response(ok, TEXT, "ready\n"),
            },
            ("/metrics", _) if is_read => {
                own_response(ok, crate::observe::metrics::CONTENT_TYPE, metrics::render(self.live))
            }
            ("/proxy.pac", Some((host, _))) if is_read => auto_config(&self.live.addresses, &host),
            (_, None) => own_response(StatusCode::BAD_REQUEST, TEXT, "the request has no valid Host\n"),
            (_, Some((host, port))) if !access::is_own_name(self.live, &host, port) => own_response(
                StatusCode::FORBIDDEN,
                TEXT,
                "to reach the dashboard by this name, add it to `hosts` in [admin]\n",
            ),
            (_, Some((host, _))) if path.starts_with("/api/") => api::respond(self, host, request).await,
            _ if !is_read => own_response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "method not allowed\n"),
            ("/", _) => own_response(ok, "text/html; charset=utf-8", include_str!("dashboard/index.html")),
            ("/dashboard.css", _) => own_response(ok, "text/css", include_str!("dashboard/dashboard.css")),
            ("/dashboard.js", _) => own_response(ok, "text/javascript", include_str!("dashboard/dashboard.js")),
            ("/parts.js", _) => own_response(ok, "text/javascript", include_str!("dashboard/parts.js")),
            ("/views.js", _) => own_response(ok, "text/javascript", include_str!("dashboard/views.js")),
            ("/icon.svg", _) => own_response(ok, "image/svg+xml", include_str!("dashboard/icon.svg")),
            _ => own_response(StatusCode::NOT_FOUND, TEXT, "not found\n"),
        }
    }
}
