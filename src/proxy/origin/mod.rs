//! The origin's side: resolve, dial, keep connections for reuse, and exchange messages on them.

mod body;
mod dial;
mod exchange;
mod link;
mod parent;
mod pool;
mod resolve;
mod wire;

pub use body::{Content, Reply};
pub use dial::{Dialled, dial};
pub use exchange::exchange;
pub use link::Link;
pub use pool::Pool;
pub use resolve::Resolver;

use crate::canonical::{Host, Target};
use crate::policy::Pass;

/// Where a request goes, with the proof that it may.
pub struct Route<'r> {
    pub target: &'r Target<'r>,
    pub pass: Pass,
    pub layer: &'r Layer,
}

/// How requests travel on a connection.
#[derive(Clone, PartialEq)]
pub enum Layer {
    /// As a proxy sends them, which to a parent is with the whole URL.
    Forward,
    /// As the client wrote them inside its tunnel.
    Plain,
    /// Encrypted, to a server that has proved `name`.
    Tls { name: Host<'static>, offers_http2: bool },
}
