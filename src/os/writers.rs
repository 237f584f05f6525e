//! Whether another process is in the middle of writing a file.
#![allow(unsafe_code)]

pub use imp::Writers;

#[cfg(target_os = "linux")]
mod imp {
    use std::collections::HashMap;
    use std::fs::File;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    /// A lease gives the answer outright, but only for this user's own files. Others are watched, which tells
    /// whether each write since the first question has been followed by a close.
    #[derive(Default)]
    pub struct Writers {
        inotify: Option<OwnedFd>,
        /// By watch descriptor: whether the file was written and not yet closed.
        is_unclosed: HashMap<i32, bool>,
    }

    impl Writers {
        /// `None` where the system will not say.
        pub fn is_open(&mut self, path: &Path) -> Option<bool> {
            if !crate::os::use_linux_calls() {
                return None;
            }
            if let Some(is_open) = ask_for_lease(path) {
                return Some(is_open);
            }
            let watch = self.watch_descriptor(path)?;
            self.read_events();
            self.is_unclosed.get(&watch).copied()
        }

        fn watch_descriptor(&mut self, path: &Path) -> Option<i32> {
            if self.inotify.is_none() {
                self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            }
            inotify::add_watch(self.inotify.as_ref()?, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok()
        }

        fn read_events(&mut self) {
            let Some(inotify) = &self.inotify else { return };
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = events.next() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    self.is_unclosed.clear();
                } else if event.events().contains(ReadFlags::IGNORED) {
                    self.is_unclosed.remove(&event.wd());
                } else {
                    self.is_unclosed.insert(event.wd(), event.events().contains(ReadFlags::MODIFY));
                }
            }
        }
    }

    /// A read lease is refused while any process has the file open for writing.
    fn ask_for_lease(path: &Path) -> Option<bool> {
        const F_SETSIG: libc::c_int = 10;
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        // SAFETY: integer-only `fcntl` calls on an open descriptor. Closing it ends the lease, and
        // a writer that comes before then raises SIGURG, which is ignored, in place of SIGIO.
        let is_granted = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
        };
        if is_granted {
            return Some(false);
        }
        (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::path::Path;

    #[derive(Default)]
    pub struct Writers {}

    impl Writers {
        pub fn is_open(&mut self, _: &Path) -> Option<bool> {
            None
        }
    }
}
