//! When the system or the cgroup is short of memory, a socket takes less than it has room for. Each large step would
//! then leave its rest in our memory, just when that can least be spared. So one such step stops them all for a while.

use std::cell::Cell;
use std::time::{Duration, Instant};

const CAUTION: Duration = Duration::from_secs(10);
const CAUTIOUS_ROOM_BYTES: usize = 8 << 10;

thread_local! {
    static LAST_SHORTFALL: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn note_shortfall() {
    LAST_SHORTFALL.set(Some(Instant::now()));
}

/// How much of a socket's room can be counted on.
#[inline]
pub fn trusted(room: usize) -> usize {
    match LAST_SHORTFALL.get() {
        None => room,
        Some(time) if time.elapsed() < CAUTION => room.min(CAUTIOUS_ROOM_BYTES),
        Some(_) => {
            LAST_SHORTFALL.set(None);
            room
        }
    }
}
