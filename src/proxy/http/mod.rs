//! Serves HTTP to a client, as a proxy or inside a tunnel. hyper parses all of it.

mod answer;
mod body;
mod connect;
mod forward;
mod head;
mod headers;
mod http1;
mod http2;
mod io;
mod request;
mod scope;
mod session;
mod target;

pub use answer::{auto_config, own_response, serialized_failure, status_of};
use bytes::Bytes;
pub use connect::HttpConnect;
pub use http1::Handoff;
pub use scope::TunnelScope;
pub use session::Session;

use super::net::Stream;

/// Serves requests until the connection closes, or carries on as something else.
pub async fn serve(session: std::rc::Rc<Session>, stream: Stream, unread: Bytes) -> Option<Handoff> {
    let io = io::ClientIo::new(session, stream, unread);
    if io.stream.speaks_http2() {
        Box::pin(http2::serve(io)).await;
        return None;
    }
    http1::serve(io).await
}
