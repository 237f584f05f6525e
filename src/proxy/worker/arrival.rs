use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;

use super::activity::Peer;

/// What is known of a connection when it is given to a worker.
pub struct Arrival {
    pub peer: Peer,
    pub front_end: FrontEnd,
    /// What came on the heels of a PROXY header.
    pub unread: Vec<u8>,
}

pub enum FrontEnd {
    /// HTTP or SOCKS5.
    Proxy,
    /// The same, within TLS.
    Tls(Arc<ServerConfig>),
    Transparent(Redirect),
}

/// The ends of a connection as its client sees them.
#[derive(Clone, Copy)]
pub struct Redirect {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}
