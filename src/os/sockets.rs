//! What only the kernel knows about a socket.
#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::{AsFd, RawFd};

use socket2::{SockAddr, SockRef};

/// Where a connection was going before the firewall redirected it.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn original_destination(socket: SockRef, is_ipv4: bool) -> Option<SocketAddr> {
    #[cfg(target_os = "linux")]
    return if is_ipv4 { socket.original_dst_v4() } else { socket.original_dst_v6() }.ok()?.as_socket();
    #[cfg(not(target_os = "linux"))]
    None
}

/// The two ends, its own first, of whatever socket has this number now.
pub fn ends_of(descriptor: RawFd) -> Option<[SocketAddr; 2]> {
    let end = |call: unsafe extern "C" fn(RawFd, *mut libc::sockaddr, *mut libc::socklen_t) -> libc::c_int| {
        // SAFETY: the call writes at most `length` bytes of address, and sets `length`. It changes nothing in the
        // descriptor, so one that has been closed or used again gives only an error or another address.
        let found = unsafe {
            SockAddr::try_init(|address, length| match call(descriptor, address.cast(), length) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        found.ok()?.1.as_socket()
    };
    Some([end(libc::getsockname)?, end(libc::getpeername)?])
}

/// How much could be written now without waiting. `None` where the system does not say.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn send_room(socket: impl AsFd) -> Option<usize> {
    #[cfg(target_os = "linux")]
    if super::use_linux_calls() {
        use std::os::fd::AsRawFd;
        let mut counters = [0u32; libc::SK_MEMINFO_WMEM_QUEUED as usize + 1];
        let mut length = size_of_val(&counters) as libc::socklen_t;
        let (socket, out) = (socket.as_fd().as_raw_fd(), counters.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `length` bytes, which is the size of `counters`.
        if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, out, &mut length) } == 0 {
            let [capacity, queued] =
                [libc::SK_MEMINFO_SNDBUF, libc::SK_MEMINFO_WMEM_QUEUED].map(|at| counters[at as usize]);
            // The kernel counts its own bookkeeping too, which can take as much again.
            return Some(capacity.saturating_sub(queued) as usize / 2);
        }
    }
    None
}
