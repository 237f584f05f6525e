//! Sockets and streams, with no knowledge of what they carry.

mod backpressure;
mod read_ahead;
mod shortfall;
mod socket;
mod stream;

pub use backpressure::{Backpressure, MAX_WINDOW_BYTES};
pub use read_ahead::{MAX_PIECE_BYTES, ReadAhead};
pub use socket::{abort, bind, is_silent, tune};
pub use stream::Stream;
