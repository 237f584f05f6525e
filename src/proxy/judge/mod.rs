//! The proxy's dealings with the policy: who a client is, what it may reach, and the record of it.

mod auth;
mod transaction;
mod transfer;
mod watch;

pub use auth::identify;
pub use transaction::Transaction;
pub use transfer::TransferWatch;
pub use watch::PolicyWatch;
