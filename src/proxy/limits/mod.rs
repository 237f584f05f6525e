//! What all workers share out among clients, so that one client's behaviour costs only that client.

mod admission;
pub mod http2;
mod memory;
mod shares;
mod turns;

pub use admission::{Admission, ConnectionPermit, Eviction, MIN_HEAVY_PLACES, Reach, Shortage};
pub use memory::{MemoryBudget, Pressure};
pub use shares::{Share, Shares};
pub use turns::Turns;
