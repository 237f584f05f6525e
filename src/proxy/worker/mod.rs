//! A worker is a thread with its own event loop. A client's connection stays on one, so its state needs no locks.

mod activity;
mod arrival;
mod downstream;
mod intake;
mod shared;
mod state;

pub use activity::{Activity, InFlightGuard, Peer, Phase, StreamPlace};
pub use arrival::{Arrival, FrontEnd, Redirect};
pub use downstream::Downstream;
pub use shared::{Order, Shared};
pub use state::Worker;
