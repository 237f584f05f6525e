//! How near the process is to its memory budget.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::config::Limits;
use crate::os::usage::MemoryMeter;

const HIGH_PERCENT: u64 = 75;
const CRITICAL_PERCENT: u64 = 85;
/// What the kernel keeps for a connection's two sockets, apart from their buffers.
const KERNEL_BYTES_PER_CONNECTION: u64 = 6 << 10;
/// With fewer, the memory has gone to the lists, and turning clients away would free none.
const MIN_CONNECTIONS_TO_SHED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Pressure {
    Normal,
    /// The clients that hold the most get nothing new.
    High,
    /// Nobody does, and connections that hold buffers are ended.
    Critical,
}

pub struct MemoryBudget {
    meter: MemoryMeter,
    percent_used: AtomicU64,
    /// The clients that have been found to hold the most buffers, since the pressure began.
    blamed: Mutex<HashSet<IpAddr>>,
}

impl MemoryBudget {
    pub fn new() -> Self {
        Self { meter: MemoryMeter::open(), percent_used: 0.into(), blamed: Mutex::default() }
    }

    /// As last measured.
    #[inline]
    fn pressure(&self) -> Pressure {
        match self.percent_used.load(Relaxed) {
            CRITICAL_PERCENT.. => Pressure::Critical,
            HIGH_PERCENT.. => Pressure::High,
            _ => Pressure::Normal,
        }
    }

    /// Whether this client is refused new work.
    #[inline]
    pub fn sheds(&self, client: IpAddr) -> bool {
        match self.pressure() {
            Pressure::Normal => false,
            Pressure::High => self.blamed.lock().contains(&client),
            Pressure::Critical => true,
        }
    }

    pub fn blame(&self, client: IpAddr) {
        self.blamed.lock().insert(client);
    }

    pub fn measure(&self, limits: &Limits, connections: usize) -> Pressure {
        let budget = limits.memory.map(|size| size.as_u64()).or(self.meter.limit());
        let percent = match budget {
            Some(budget) if budget > 0 && connections >= MIN_CONNECTIONS_TO_SHED => {
                (self.meter.used() + connections as u64 * KERNEL_BYTES_PER_CONNECTION) * 100 / budget
            }
            _ => 0,
        };
        if self.percent_used.swap(percent, Relaxed) >= HIGH_PERCENT && percent < HIGH_PERCENT {
            self.blamed.lock().clear();
        }
        self.pressure()
    }
}
