//! Moves bytes between sockets through a kernel pipe, with no copy in this process.

pub use imp::Pipe;

#[cfg(target_os = "linux")]
mod imp {
    use std::cell::{Cell, RefCell};
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

    const CAPACITY: usize = 512 << 10;
    /// For each thread. Past these, stalled receivers would tie up descriptors and kernel memory.
    const MAX_PIPES: usize = 32;
    const MAX_SPARE: usize = 4;

    thread_local! {
        static SPARE: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
        static BORROWED: Cell<usize> = const { Cell::new(0) };
    }

    /// Borrowed while bytes move, and handed back when dropped.
    pub struct Pipe {
        ends: Option<(OwnedFd, OwnedFd)>,
        held: usize,
    }

    impl Pipe {
        /// `None` means that the caller copies instead.
        pub fn borrow() -> Option<Self> {
            if !crate::os::use_linux_calls() || BORROWED.get() >= MAX_PIPES {
                return None;
            }
            let ends = SPARE.with_borrow_mut(Vec::pop).or_else(|| {
                let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
                // The system may refuse, and a small pipe still works.
                let _ = fcntl_setpipe_size(&ends.0, CAPACITY);
                Some(ends)
            })?;
            BORROWED.set(BORROWED.get() + 1);
            Some(Self { ends: Some(ends), held: 0 })
        }

        pub fn is_empty(&self) -> bool {
            self.held == 0
        }

        /// Call this only when empty, so that `WouldBlock` is about the socket.
        pub fn fill(&mut self, from: impl AsFd) -> io::Result<usize> {
            let (_, inlet) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
            self.held = splice(from, None, inlet, None, CAPACITY, SpliceFlags::NONBLOCK)?;
            Ok(self.held)
        }

        pub fn drain(&mut self, to: impl AsFd) -> io::Result<usize> {
            let (outlet, _) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
            let moved = splice(outlet, None, to, None, self.held, SpliceFlags::NONBLOCK)?;
            self.held -= moved;
            Ok(moved)
        }
    }

    impl Drop for Pipe {
        fn drop(&mut self) {
            BORROWED.set(BORROWED.get().saturating_sub(1));
            // One that still holds bytes would leak them into another tunnel.
            if self.held == 0 {
                SPARE.with_borrow_mut(|spare| spare.extend(self.ends.take().filter(|_| spare.len() < MAX_SPARE)));
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::io;
    use std::os::fd::AsFd;

    pub enum Pipe {}

    impl Pipe {
        pub fn borrow() -> Option<Self> {
            None
        }

        pub fn is_empty(&self) -> bool {
            match *self {}
        }

        pub fn fill(&mut self, _: impl AsFd) -> io::Result<usize> {
            match *self {}
        }

        pub fn drain(&mut self, _: impl AsFd) -> io::Result<usize> {
            match *self {}
        }
    }
}
