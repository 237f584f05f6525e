//! TLS: the name in a ClientHello, a listener's certificates, and what inspection needs on each side of a connection.

mod alpn;
mod authority;
pub mod hello;
mod inspector;
mod listener;
mod verifier;

pub use authority::create_authority;
pub use inspector::Inspector;
pub use listener::{certified_name, server_config};
pub use verifier::Verifier;
