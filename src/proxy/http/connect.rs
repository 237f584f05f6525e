use std::io;

use tokio::io::AsyncWriteExt;

use super::answer;
use crate::proxy::error::Refusal;
use crate::proxy::inbound::{Handshake, TunnelRequest};
use crate::proxy::net::Stream;
use crate::proxy::worker::Peer;

/// Answers CONNECT.
pub struct HttpConnect(pub Peer);

impl Handshake for HttpConnect {
    async fn accept(&self, stream: &mut Stream) -> io::Result<()> {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        stream.flush().await
    }

    async fn refuse(&self, stream: &mut Stream, request: &TunnelRequest, refusal: &Refusal) -> io::Result<()> {
        let why = answer::why_link_start(&request.transaction.worker.live.addresses, self.0);
        let response = answer::refusal(refusal, &request.transaction, Some(&request.destination), &why);
        stream.write_all(&answer::serialized(&response)).await
    }
}
