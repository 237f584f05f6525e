//! TLS: the name in a ClientHello, and what inspection needs on each side of a connection.

mod alpn;
mod authority;
pub mod hello;
mod inspector;
mod verifier;

pub use authority::create_authority;
pub use inspector::Inspector;
pub use verifier::Verifier;
