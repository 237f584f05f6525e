//! systemd's two conventions for a service: it is told how things stand, and it hands over sockets.
//! See sd_notify(3) and sd_listen_fds(3).

use std::io;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Does nothing unless a service manager is listening.
pub fn notify(state: &str) {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match path.as_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&path),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)) {
        tracing::warn!("cannot write to NOTIFY_SOCKET: {error}");
    }
}

/// Call it once, before any thread starts.
pub fn inherited_listeners() -> io::Result<Vec<TcpListener>> {
    let mut inherited = listenfd::ListenFd::from_env();
    (0..inherited.len()).filter_map(|at| inherited.take_tcp_listener(at).transpose()).collect()
}
