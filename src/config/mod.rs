//! Settings: where they come from, what they may say, and what makes them wrong.

mod environment;
mod groups;
mod list;
mod listener;
mod load;
mod notes;
pub mod presets;
mod schedule;
mod secret;
mod settings;
mod values;

pub use list::{Action, List, Source, Subscription};
pub use listener::{Listener, ListenerKind, ListenerTls};
pub use load::{Config, Origin, Request};
pub use schedule::Schedule;
pub use secret::Secrets;
pub use settings::*;
pub use values::{Clients, Destination, ListenAddress, Parent};

/// The commented file that `bloomgate init` starts from.
pub const TEMPLATE: &str = include_str!("../../config/bloomgate.toml");
/// Serves when there is no config at all.
pub const STARTER_LIST: &str = include_str!("../../blocklists/starter.txt");
