//! Leaves programs no way out but the proxy: by firewall rules, or in a network namespace. Linux only.

mod firewall;
pub mod namespace;
mod netlink;
mod nftables;
pub mod signals;

pub use firewall::{Capture, Traffic};
