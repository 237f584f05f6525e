use std::io::{self, BufReader};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use bloomgate::internals::os::trust::{client_trusting, cryptography};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::{Origin, Wire, ok};

/// An HTTPS server for `localhost` with a self-signed certificate. `/socket` is an echoing WebSocket.
pub struct Site {
    pub origin: Origin,
    pub certificate: String,
    pub targets: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn new() -> Self {
        let (config, certificate) = self_signed();
        let config = Arc::new(config);
        let targets = Arc::new(Mutex::new(Vec::new()));
        let seen = targets.clone();
        let origin = Origin::raw(move |wire| {
            let mut wire = Wire(BufReader::new(StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                wire.0.into_inner(),
            )));
            loop {
                let request = wire.message()?;
                seen.lock().unwrap().push(request.target().into());
                if request.target() == "/socket" {
                    wire.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
                    while let Ok(byte) = wire.bytes(1) {
                        wire.send(byte);
                    }
                }
                wire.send(ok(request.body));
            }
        });
        Self { origin, certificate, targets }
    }
}

/// For `localhost`, with its certificate.
pub(super) fn self_signed() -> (ServerConfig, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()]).unwrap();
    let builder = ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    (builder.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key).unwrap(), made.cert.pem())
}

pub(super) fn client_config(trusted: &str) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten());
    client_trusting(roots).unwrap()
}

fn connection(name: &str, trusted: &str) -> ClientConnection {
    ClientConnection::new(client_config(trusted).into(), name.to_owned().try_into().unwrap()).unwrap()
}

pub fn client_hello(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    connection(name, "").write_tls(&mut bytes).unwrap();
    bytes
}

/// Succeeds only if the other end's certificate leads to `trusted`.
pub fn secure(tunnel: Wire, name: &str, trusted: &str) -> io::Result<Wire<StreamOwned<ClientConnection, TcpStream>>> {
    let mut stream = StreamOwned::new(connection(name, trusted), tunnel.0.into_inner());
    stream.conn.complete_io(&mut stream.sock)?;
    Ok(Wire(BufReader::new(stream)))
}
