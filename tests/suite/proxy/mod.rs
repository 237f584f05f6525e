#[cfg(target_os = "linux")]
mod conditions;
mod fairness;
mod forwarding;
mod framing;
mod groups;
mod guard;
mod http2;
mod inspection;
mod limits;
mod listeners;
mod logging;
#[cfg(target_os = "linux")]
mod memory;
mod origins;
mod parent;
mod semantics;
mod signals;
mod socks;
mod transparent;
mod tunnels;
