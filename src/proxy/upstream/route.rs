use std::net::IpAddr;

use bytes::Bytes;
use hyper::header::HeaderValue;

use crate::canonical::{Host, Target};
use crate::policy::Pass;
use crate::proxy::net::Stream;

/// Where a request or a tunnel goes, with the proof that it may.
pub struct Route<'r> {
    pub target: &'r Target<'r>,
    pub pass: Pass,
    pub transport: &'r Transport,
    /// The client ended the name with a dot, so search domains do not apply.
    pub is_absolute: bool,
    /// The hops so far, which a parent is told when it is asked for a tunnel.
    pub via: &'r [HeaderValue],
}

/// How requests travel on a connection.
#[derive(Clone, PartialEq)]
pub enum Transport {
    /// As a proxy sends them, which to a parent is with the whole URL.
    Forward,
    /// As the client wrote them inside its tunnel.
    Plain,
    /// Encrypted, to a server that has proved `name`.
    Tls { name: Host<'static>, offers_http2: bool },
}

/// A stream that leads to the origin, with nothing sent on it yet.
pub struct Dialled {
    pub stream: Stream,
    /// `None` through a parent proxy.
    pub address: Option<IpAddr>,
    /// What the origin sent on the heels of a parent's answer.
    pub unread: Bytes,
    /// Of the settings that chose this way. Once they change, it carries nothing new.
    pub generation: u64,
}

impl Transport {
    pub(super) fn offers_http2(&self) -> bool {
        matches!(self, Self::Tls { offers_http2: true, .. })
    }
}
