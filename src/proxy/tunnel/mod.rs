//! A tunnel is judged when it is asked for, by its first bytes, and on each change of rules.
//! It is then relayed, served as HTTP, or rejected.

mod flow;
mod inspect;
mod open;
mod relay;
mod run;
pub mod sniff;

pub use run::{run, run_upgraded};
