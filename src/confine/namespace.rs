//! A network namespace that has only loopback, and a listening socket there that is served from outside.
//!
//! The proxy starts this program again as a helper. That enters the namespace, sends the socket back, waits to be
//! told that it is being served, and becomes the command.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::netlink::{Attributes, Batch, LOOPBACK_INDEX};

const FORBIDDEN: &str = "this system does not let this user make a user and a network namespace, so the command was \
    not run (most container runtimes forbid it; elsewhere, see the sysctls user.max_user_namespaces, \
    kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns)";

/// One end of the line between the proxy and its helper.
pub struct Channel(UnixStream);

impl Channel {
    /// `helper` makes the helper's command line from the number of its end.
    pub fn spawn(helper: impl FnOnce(RawFd) -> Command) -> io::Result<(Self, Child)> {
        let (own, theirs) = UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        Ok((Self(own), helper(theirs.as_raw_fd()).spawn()?))
    }

    /// `None` if the helper has failed, and said why.
    pub fn receive_listener(&self) -> io::Result<Option<TcpListener>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut messages = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut messages, RecvFlags::CMSG_CLOEXEC)?;
        let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = messages.drain().next() else { return Ok(None) };
        Ok(sockets.next().map(TcpListener::from))
    }

    pub fn release_helper(mut self) -> io::Result<()> {
        self.0.write_all(&[0])
    }

    /// For the helper, with the number from its command line.
    pub fn inherited(descriptor: RawFd) -> io::Result<Self> {
        // Its link shows that it is open, and a socket.
        if !std::fs::read_link(format!("/proc/self/fd/{descriptor}"))?.to_string_lossy().starts_with("socket:") {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // SAFETY: it is open, and nothing else in this new process owns it.
        Ok(Self(unsafe { UnixStream::from_raw_fd(descriptor) }))
    }

    /// Moves this process, which must have one thread, into the namespace. Returns the proxy's port there, or `None`
    /// if the proxy has failed and said why.
    pub fn enter_namespace(mut self) -> Result<Option<u16>> {
        enter_namespace().context(FORBIDDEN)?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        let (mut space, sockets) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
        let mut messages = SendAncillaryBuffer::new(&mut space);
        messages.push(SendAncillaryMessage::ScmRights(&sockets));
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&[0])], &mut messages, SendFlags::NOSIGNAL)?;
        let port = listener.local_addr()?.port();
        Ok(self.0.read_exact(&mut [0]).ok().map(|()| port))
    }
}

/// The user keeps its own id. The user namespace also keeps the command from tracing the proxy.
fn enter_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: only unsharing the table of descriptors is unsound, and this does not.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    // An `ifinfomsg`: the family and the type, the interface, its new flags, and which of them to change.
    let link = [0, LOOPBACK_INDEX, libc::IFF_UP as u32, libc::IFF_UP as u32];
    let mut request = Batch::default();
    request.push(libc::RTM_NEWLINK, 0, bytemuck::bytes_of(&link), Attributes::default());
    request.send(None)
}
