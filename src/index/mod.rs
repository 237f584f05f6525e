//! Rules become immutable sorted files, each with its filter; a lookup finds every rule that matches.
//! `docs/index-format.md` describes the file.

mod builder;
mod key;
mod key_cache;
mod lookup;
mod nested;
mod patterns;
mod ranges;
mod scan;
mod segment;
mod sorter;
mod table;

use std::io;

pub use builder::Builder;
pub use lookup::{Counts, Index, Kind, Match, Search, Suffixes};
pub use segment::{FORMAT_VERSION, Segment};

/// Whether a lookup may wait for the disk, or take long over patterns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Allowed,
    /// The caller is on an event loop, and will ask again from elsewhere after [`Error::WouldWait`].
    Forbidden,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the lookup would take too long for an event loop")]
    WouldWait,
    #[error("the index is damaged: {0}")]
    Damaged(&'static str),
    #[error("the index cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// The first 16 bytes as a number, which orders most keys without a look at the rest.
#[inline]
fn head(bytes: &[u8]) -> u128 {
    if let Some(head) = bytes.first_chunk() {
        return u128::from_be_bytes(*head);
    }
    let mut head = [0; 16];
    head[..bytes.len()].copy_from_slice(bytes);
    u128::from_be_bytes(head)
}

#[inline]
fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests;
