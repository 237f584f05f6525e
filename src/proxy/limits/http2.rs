//! What one HTTP/2 connection may hold, towards a client and towards an origin alike.

pub const MAX_STREAMS: u32 = 100;
/// With what is queued for the other side, this keeps a stalled stream under 256 KB.
pub const STREAM_WINDOW_BYTES: u32 = 160 << 10;
/// Room for every stream, so that those that are paused hold up no other.
pub const CONNECTION_WINDOW_BYTES: u32 = (MAX_STREAMS + 1) * STREAM_WINDOW_BYTES;
pub const SEND_BUFFER_BYTES: usize = 32 << 10;
