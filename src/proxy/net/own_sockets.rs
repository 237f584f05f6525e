//! Tells whether a connection that has come in is one that this process made, as when a redirect has no exception
//! for the proxy's user.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use tokio::net::TcpStream;

use crate::os::sockets::ends_of;

/// For each local port, the descriptor that last dialled from it. Nothing is removed, since the kernel is asked
/// whether an entry still holds.
pub struct OwnSockets(Box<[AtomicI32]>);

impl OwnSockets {
    pub fn new() -> Self {
        Self((0..=u16::MAX).map(|_| AtomicI32::new(-1)).collect())
    }

    pub fn add(&self, socket: &TcpStream) {
        if let Ok(own) = socket.local_addr() {
            self.0[usize::from(own.port())].store(socket.as_raw_fd(), Relaxed);
        }
    }

    pub fn contains(&self, source: SocketAddr, destination: SocketAddr) -> bool {
        let descriptor = self.0[usize::from(source.port())].load(Relaxed);
        descriptor >= 0 && ends_of(descriptor) == Some([source, destination])
    }
}
