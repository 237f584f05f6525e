//! What only the kernel knows about a socket.
#![allow(unsafe_code)]

use std::os::fd::AsFd;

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
