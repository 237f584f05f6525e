//! Resolves names as the machine does, so that its hosts file, search domains and split DNS all hold.
//!
//! `getaddrinfo` needs a thread for each lookup. Where it would only ask a DNS server, `stub` asks instead, and
//! leaves to it whatever does not get a plain answer.

mod config;
mod resolver;
mod stub;
mod system;

pub use resolver::{Answer, Resolver};
