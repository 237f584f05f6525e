//! Keeps a long URL or a slow pattern from holding an event loop. Such a lookup is done again on another thread.

use std::time::{Duration, Instant};

use crate::index::{Error, Wait};

/// Costs are in nanoseconds at the worst, which is a hundred times what is usual.
const MAX_STEP_COST: usize = 3_000_000;
/// The clock is read only after this much, so most lookups never read it.
const UNTIMED_COST: usize = 1_000_000;
const MAX_TIME: Duration = Duration::from_millis(1);

pub struct Budget {
    wait: Wait,
    untimed: usize,
    started: Option<Instant>,
}

impl Budget {
    #[inline]
    pub fn new(wait: Wait) -> Self {
        Self { wait, untimed: 0, started: None }
    }

    /// Called before a step that cannot be broken off.
    #[inline]
    pub fn spend(&mut self, cost: usize) -> Result<(), Error> {
        self.untimed = self.untimed.saturating_add(cost);
        if self.untimed < UNTIMED_COST || self.wait == Wait::Allowed {
            return Ok(());
        }
        self.untimed = 0;
        if cost > MAX_STEP_COST || self.started.get_or_insert_with(Instant::now).elapsed() > MAX_TIME {
            return Err(Error::WouldWait);
        }
        Ok(())
    }
}
