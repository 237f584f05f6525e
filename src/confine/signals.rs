//! Waits for a child, and passes on the signals that were sent to this process alone.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Pid, Signal, getpid, kill_process};

pub struct HeldSignals(libc::sigset_t);

impl HeldSignals {
    /// Call it before starting the threads that are to run beside the child, so that they hold them too.
    pub fn hold() -> Self {
        // SAFETY: a set of signals may be all zeros, and each call only reads or writes that set. No handler is set.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
                libc::sigaddset(&mut set, signal);
            }
            // If this were inherited as ignored, the child's status would be lost.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            Self(set)
        }
    }

    /// If Ctrl-C ended the child, it ends this process too. A shell stops its script only then.
    pub fn share_interrupt(self, status: ExitStatus) {
        if status.signal() == Some(SIGINT) {
            // SAFETY: a set of signals may be all zeros, and the calls only read or write that set.
            unsafe {
                let mut set = std::mem::zeroed();
                libc::sigemptyset(&mut set);
                libc::sigaddset(&mut set, SIGINT);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
                libc::raise(SIGINT);
            }
        }
    }

    pub fn forward_until_exit(&self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // A thread that was there before the hold may take SIGCHLD, so this wait has an end.
            let limit = libc::timespec { tv_sec: 1, tv_nsec: 0 };
            // SAFETY: a `siginfo_t` may be all zeros, and the call writes only to that.
            let (number, origin) = unsafe {
                let mut details: libc::siginfo_t = std::mem::zeroed();
                (libc::sigtimedwait(&self.0, &mut details, &limit), details.si_code)
            };
            // SAFETY: it takes no pointer. rustix's own cannot give the 0 of a session outside this namespace.
            let session = unsafe { libc::getsid(0) };
            // A terminal signals the whole group, so the child has it already. Only its hang-up goes to the leader alone.
            let is_for_leader = number == SIGHUP && session == getpid().as_raw_pid();
            let has_reached_child = origin == libc::SI_KERNEL && !is_for_leader;
            if let Some(signal) = Signal::from_named_raw(number).filter(|_| number != SIGCHLD && !has_reached_child) {
                let _ = kill_process(Pid::from_child(child), signal);
            }
        }
    }
}
