//! What hyper alone costs for `compare.py`'s requests: it parses and writes both messages, and nothing is judged,
//! timed or recorded. It refuses whatever is not for one of the rig's `origin` hosts.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

type Origin = Box<(SendRequest<Incoming>, Connection<TokioIo<TcpStream>, Incoming>)>;

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build_local(Default::default())?;
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:3128").await?;
        let pool = Rc::new(RefCell::new(Vec::new()));
        loop {
            let (client, pool) = (TokioIo::new(listener.accept().await?.0), pool.clone());
            let service = service_fn(move |request| respond(pool.clone(), request));
            let mut server = hyper::server::conn::http1::Builder::new();
            tokio::task::spawn_local(server.preserve_header_case(true).serve_connection(client, service));
        }
    })
}

async fn respond(pool: Rc<RefCell<Vec<Origin>>>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    if !request.uri().host().is_some_and(|host| host.starts_with("origin")) {
        return Ok(Response::builder().status(StatusCode::FORBIDDEN).body(Full::default())?);
    }
    let pooled = pool.borrow_mut().pop();
    let mut origin = match pooled {
        Some(origin) => origin,
        None => {
            let socket = TokioIo::new(TcpStream::connect("127.0.0.1:8080").await?);
            Box::new(Builder::new().preserve_header_case(true).handshake(socket).await?)
        }
    };
    let (sender, connection) = &mut *origin;
    let mut exchange = pin!(whole(sender.send_request(request)));
    // As in bloomgate, the origin's connection has no task of its own.
    let response = poll_fn(|cx| {
        let _ = connection.poll_without_shutdown(cx);
        exchange.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    })
    .await?;
    pool.borrow_mut().push(origin);
    Ok(response)
}

async fn whole(response: impl Future<Output = hyper::Result<Response<Incoming>>>) -> Result<Response<Full<Bytes>>> {
    let (head, mut body) = response.await?.into_parts();
    let data = body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
    Ok(Response::from_parts(head, Full::new(data.unwrap_or_default())))
}
