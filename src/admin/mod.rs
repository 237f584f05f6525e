//! The admin listener: health, metrics, the dashboard and its API.

mod access;
mod api;
mod metrics;
mod overview;
mod rules;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::os::fd::AsFd;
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
use parking_lot::Mutex;
pub use rules::{RuleChange, RuleDetails};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::live::Live;
use crate::proxy::{auto_config, own_response};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;
const SPARE_DESCRIPTORS: usize = 4;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);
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
    token: Mutex<Token>,
}

pub async fn serve(live: &'static Live, listener: TcpListener, token: Token) {
    let admin = Arc::new(Admin { live, token: Mutex::new(token) });
    let mut open = VecDeque::<JoinHandle<()>>::new();
    // Given up when descriptors have run out, so that a health check still gets one.
    let mut spares = Vec::new();
    loop {
        while spares.len() < SPARE_DESCRIPTORS
            && let Ok(spare) = listener.as_fd().try_clone_to_owned()
        {
            spares.push(spare);
        }
        let socket = loop {
            match listener.accept().await {
                Ok((socket, _)) => break socket,
                Err(_) if spares.pop().is_some() => {}
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        };
        // The oldest makes way, so that idle connections cannot starve a health check.
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(admin.clone().serve_connection(socket)));
    }
}

impl Admin {
    async fn serve_connection(self: Arc<Self>, socket: TcpStream) {
        let service = hyper::service::service_fn(async |request| {
            let mut response = self.route(request).await.map(Full::new);
            for (name, value) in SAFETY_HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            Ok::<_, Infallible>(response)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(MAX_HEAD_BYTES);
        let _ = server.title_case_headers(true).serve_connection(TokioIo::new(socket), service).await;
    }

    /// The state folder has the last word, since it may have been moved or deleted, or given a new token.
    fn accepts_token_in<B>(&self, request: &Request<B>) -> bool {
        let mut token = self.token.lock();
        if !token.is_in(request)
            && let Ok(stored) = Token::read_or_create(self.live.snapshot().settings())
        {
            *token = stored;
        }
        token.is_in(request)
    }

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
