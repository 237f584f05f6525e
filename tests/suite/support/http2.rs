//! HTTP/2 on both sides of an inspected tunnel.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use h2::RecvStream;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use hyper::{HeaderMap, Request};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::tls::{client_config, self_signed};
use super::{Running, Sandbox, TIMEOUT};

pub type SecureStream = tokio_rustls::server::TlsStream<TcpStream>;

/// An HTTPS server for `localhost` that offers HTTP/2. It lasts as long as the test's runtime.
pub struct Http2Site {
    address: SocketAddr,
    certificate: String,
    connections: Arc<AtomicUsize>,
}

impl Http2Site {
    /// `script` has each connection to itself, and is told its number.
    pub async fn raw<F>(script: impl Fn(usize, SecureStream) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (mut config, certificate) = self_signed();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self { address: listener.local_addr().unwrap(), certificate, connections: Arc::default() };
        let (acceptor, connections, script) =
            (TlsAcceptor::from(Arc::new(config)), site.connections.clone(), Arc::new(script));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (number, handshake, script) =
                    (connections.fetch_add(1, SeqCst), acceptor.accept(socket), script.clone());
                tokio::spawn(async move {
                    if let Ok(stream) = handshake.await {
                        script(number, stream).await;
                    }
                });
            }
        });
        site
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    /// A proxy that inspects this site and trusts it. `=localhost/secret` is blocked.
    pub fn proxy(&self, settings: &str) -> Running {
        let settings = format!("{settings}\n[inspect]\nmode = 'listed'\nextra_roots = 'site.pem'");
        let sandbox = Sandbox::new(&settings, "=localhost/secret");
        sandbox.write("site.pem", &self.certificate);
        sandbox.run("ca init").success();
        sandbox.start()
    }

    pub async fn client(&self, proxy: &Running) -> Http2Client {
        let socket = proxy.tunnel(format!("localhost:{}", self.address.port())).0.into_inner();
        socket.set_nonblocking(true).unwrap();
        let mut config = client_config(&proxy.sandbox.read("state/ca.pem"));
        config.alpn_protocols = vec![b"h2".into()];
        let connector = TlsConnector::from(Arc::new(config));
        let stream = connector.connect("localhost".try_into().unwrap(), TcpStream::from_std(socket).unwrap()).await;
        let handshake = h2::client::Builder::new().initial_connection_window_size(64 << 20).handshake(stream.unwrap());
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Http2Client(sender)
    }
}

/// Answers each stream of a connection in a task of its own.
pub async fn serve_streams<F>(stream: SecureStream, answer: impl Fn(Request<RecvStream>, SendResponse<Bytes>) -> F)
where
    F: Future<Output = Result<(), h2::Error>> + Send + 'static,
{
    let Ok(mut connection) = h2::server::handshake(stream).await else { return };
    while let Some(Ok((request, respond))) = connection.accept().await {
        tokio::spawn(answer(request, respond));
    }
}

pub async fn read_all(body: &mut RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut bytes = Vec::new();
    while let Some(piece) = tokio::time::timeout(TIMEOUT, body.data()).await.unwrap().transpose()? {
        body.flow_control().release_capacity(piece.len())?;
        bytes.extend(piece);
    }
    Ok(bytes)
}

pub struct Http2Client(SendRequest<Bytes>);

#[derive(Debug)]
pub struct Http2Answer {
    pub status: u16,
    pub body: Vec<u8>,
    pub trailers: Option<HeaderMap>,
}

impl Http2Client {
    /// A GET, or a POST if there is a body.
    pub async fn begin(&self, path: &str, body: &[u8]) -> ResponseFuture {
        let request = Request::builder().method(if body.is_empty() { "GET" } else { "POST" });
        let request = request.uri(format!("https://localhost{path}")).header("te", "trailers").body(()).unwrap();
        let (response, mut upload) =
            self.0.clone().ready().await.unwrap().send_request(request, body.is_empty()).unwrap();
        if !body.is_empty() {
            upload.send_data(Bytes::copy_from_slice(body), true).unwrap();
        }
        response
    }

    /// With a body that is left open.
    pub async fn begin_upload(&self, method: &str, path: &str) -> (ResponseFuture, h2::SendStream<Bytes>) {
        let request = Request::builder().method(method).uri(format!("https://localhost{path}")).body(()).unwrap();
        self.0.clone().ready().await.unwrap().send_request(request, false).unwrap()
    }

    pub async fn fetch(&self, path: &str, body: &[u8]) -> Result<Http2Answer, h2::Error> {
        Http2Answer::of(self.begin(path, body).await).await
    }
}

impl Http2Answer {
    pub async fn of(response: ResponseFuture) -> Result<Self, h2::Error> {
        let (head, mut stream) = tokio::time::timeout(TIMEOUT, response).await.unwrap()?.into_parts();
        let body = read_all(&mut stream).await?;
        Ok(Self { status: head.status.as_u16(), body, trailers: stream.trailers().await? })
    }
}
