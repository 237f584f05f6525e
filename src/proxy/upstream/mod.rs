//! The origin's side: dial, keep connections for reuse, and exchange messages on them.

mod affinity;
mod attempt;
mod checkout;
mod connection;
mod dial;
mod download;
mod exchange;
mod http1;
mod http2;
mod io;
mod parent;
mod poll;
pub mod pool;
mod race;
mod route;
mod tls;
mod upload;

pub use affinity::Affinity;
pub use connection::UpstreamConnection;
pub use dial::dial;
pub use download::{Download, Streaming};
pub use exchange::{Exchanged, exchange};
pub use route::{Dialled, Route, Transport};
pub use upload::{BodyError, Upload, UploadProgress};
