//! The one spelling that rules and requests are compared in. No I/O.

mod host;
mod path;
mod suffix;
mod target;

pub use host::Host;
pub use path::{
    ReadingBuffers, Readings, canonical_resource, covers, is_its_own_pattern_text, is_unreserved, lossless_resource,
    pattern_resource, pieces, push_decoded,
};
pub use suffix::Registry;
pub use target::{Scheme, Target, UrlParts, split_authority};

/// Why some text is not a URL or host that a proxy can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("no host")]
    NoHost,
    #[error("the host is not a valid name or address")]
    Host,
    #[error("the host name is longer than 253 bytes")]
    HostTooLong,
    #[error("the port is not a number from 1 to 65535")]
    Port,
    #[error("the scheme is not http, https, ws or wss")]
    Scheme,
}
