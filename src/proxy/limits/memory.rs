//! How near the process is to its memory budget.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    /// The heaviest client gets nothing new.
    High,
    /// Nobody does, and connections that hold buffers are ended.
    Critical,
}

pub struct MemoryBudget {
    meter: MemoryMeter,
    percent_used: AtomicU64,
}

impl MemoryBudget {
    pub fn new() -> Self {
        Self { meter: MemoryMeter::open(), percent_used: 0.into() }
    }

    /// As last measured.
    #[inline]
    pub fn pressure(&self) -> Pressure {
        match self.percent_used.load(Relaxed) {
            CRITICAL_PERCENT.. => Pressure::Critical,
            HIGH_PERCENT.. => Pressure::High,
            _ => Pressure::Normal,
        }
    }

    pub fn measure(&self, limits: &Limits, connections: usize) -> Pressure {
        let budget = limits.memory.map(|size| size.as_u64()).or(self.meter.limit());
        let percent = match budget {
            Some(budget) if budget > 0 && connections >= MIN_CONNECTIONS_TO_SHED => {
                (self.meter.used() + connections as u64 * KERNEL_BYTES_PER_CONNECTION) * 100 / budget
            }
            _ => 0,
        };
        self.percent_used.store(percent, Relaxed);
        self.pressure()
    }
}
