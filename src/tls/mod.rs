//! TLS: the name in a ClientHello, and what inspection needs on each side of a connection.

mod authority;
pub mod hello;
mod inspector;

pub use authority::create_authority;
pub use inspector::Inspector;
