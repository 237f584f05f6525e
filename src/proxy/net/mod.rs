//! Sockets and streams, with no knowledge of what they carry.

mod backpressure;
mod own_sockets;
mod read_ahead;
mod shortfall;
mod socket;
mod stream;

pub use backpressure::{Backpressure, MAX_WINDOW_BYTES};
pub use own_sockets::OwnSockets;
pub use read_ahead::{MAX_PIECE_BYTES, ReadAhead};
pub use socket::{abort, adopt, bind, tune};
pub use stream::Stream;
