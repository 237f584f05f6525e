//! Files, folders and subscriptions become an up-to-date index.

mod cache;
mod compile;
mod download;
mod fingerprint;
mod layout;
mod lines;
pub mod own;
mod read;
mod report;
mod store;

pub use compile::{Compiled, InList, LoadedList, Part, Progress, compile};
pub use download::{Refreshed, download};
pub use fingerprint::Stamp;
pub use layout::Files;
pub use read::{Place, locate};
pub use report::{Report, Summary};
pub use store::{Copy, Status};

use crate::config::{Config, List, Subscription};

/// Each subscription once, as the first list that has it wrote it.
pub fn subscriptions(config: &Config) -> Vec<(&List, &Subscription)> {
    let mut found: Vec<(&List, &Subscription)> = Vec::new();
    for list in &config.lists {
        if let Some(subscription) = list.subscription() {
            match found.iter_mut().find(|(_, other)| other.url == subscription.url) {
                Some(other) if subscription.refresh < other.1.refresh => *other = (list, subscription),
                Some(_) => {}
                None => found.push((list, subscription)),
            }
        }
    }
    found
}

pub fn without_copy(config: &Config) -> impl Iterator<Item = (&List, &Subscription)> {
    subscriptions(config).into_iter().filter(|(_, subscription)| !Copy::of(config, subscription).exists())
}

/// Whether a list has shrunk enough to suggest a fault at its source.
pub fn has_collapsed(before: u64, after: u64) -> bool {
    (before > 0 && after == 0) || (before > 100 && after * 2 <= before)
}
