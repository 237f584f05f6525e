//! Keeps the process within its memory budget, and gives back what a flood has left.

use std::time::{Duration, Instant};

use super::limits::Pressure;
use super::worker::{Order, Shared};
use crate::os::memory::release_freed;

const CALM_INTERVAL: Duration = Duration::from_millis(500);
const PRESSED_INTERVAL: Duration = Duration::from_millis(50);
const RELEASE_INTERVAL: Duration = Duration::from_secs(3);

/// For a thread of its own, since a release may take milliseconds.
pub fn run(shared: &Shared) -> ! {
    let mut last_release = Instant::now();
    loop {
        // What has been freed and not released would count as in use.
        if shared.measure_memory() != Pressure::Normal || last_release.elapsed() >= RELEASE_INTERVAL {
            release_freed();
            last_release = Instant::now();
        }
        let pressure = shared.measure_memory();
        if pressure == Pressure::Normal {
            std::thread::sleep(CALM_INTERVAL);
            continue;
        }
        shared.broadcast(|| Order::RelieveMemory);
        if pressure == Pressure::Critical {
            shared.report_shortage("memory is short, so connections are being closed; see `limits.memory`");
            shared.broadcast(|| Order::ClosePool);
        }
        std::thread::sleep(PRESSED_INTERVAL);
    }
}
