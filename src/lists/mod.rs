//! Files, folders and subscriptions become an up-to-date index.

mod archive;
mod cache;
mod compiled;
mod download;
mod fetch;
mod fingerprint;
mod includes;
mod layout;
mod lines;
mod load;
mod locate;
mod merge;
pub mod own;
mod read;
mod report;
mod store;

pub use compiled::{Compiled, Part, summaries};
pub use download::{Refreshed, Shrinkage, download};
pub use fingerprint::Stamp;
pub use layout::Files;
pub use load::{LoadedList, Progress, Wanted, compile, describe_error, load, load_each};
pub use locate::{Place, locate};
pub use merge::{is_tidy, tidy};
pub use read::DRAFT_HEADING;
pub use report::{Report, Summary};
pub use store::{CachedDownload, Status};

use crate::config::{Config, List, Subscription};

/// Each subscription once, as the list that refreshes it most often wrote it.
pub fn subscriptions(config: &Config) -> Vec<(&List, &Subscription)> {
    let period = |subscription: &Subscription| subscription.refresh.unwrap_or(std::time::Duration::MAX);
    let mut found: Vec<(&List, &Subscription)> = Vec::new();
    for list in &config.lists {
        if let Some(subscription) = list.subscription() {
            match found.iter_mut().find(|(_, other)| other.url == subscription.url) {
                Some(other) if period(subscription) < period(other.1) => *other = (list, subscription),
                Some(_) => {}
                None => found.push((list, subscription)),
            }
        }
    }
    found
}

pub fn without_copy(config: &Config) -> impl Iterator<Item = (&List, &Subscription)> {
    subscriptions(config).into_iter().filter(|(_, subscription)| !CachedDownload::of(config, subscription).exists())
}

/// Whether a block list has shrunk enough to suggest a fault at its source.
pub fn has_collapsed(before: u64, after: u64) -> bool {
    (before > 0 && after == 0) || (before > 100 && after * 2 <= before)
}
