//! The state folder's `downloads/`: each subscription's last good copy, as its server sent it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::config::{Config, List, Subscription};
use crate::os::files::{Readers, write_atomically};

pub struct CachedDownload {
    path: PathBuf,
}

/// Kept beside the copy. Losing it costs only one full download.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Unix seconds at which the source last sent or confirmed the copy.
    pub(super) confirmed_at: Option<u64>,
    pub(super) etag: Option<String>,
    pub(super) last_modified: Option<String>,
    /// The size of the copy that `etag` and `last_modified` describe.
    pub(super) bytes: u64,
    /// The rule count of a doubtful download, which the source must repeat, and when it first came.
    pub(super) doubted_rules: Option<u64>,
    pub(super) doubted_at: Option<u64>,
    /// The time that the server's `Retry-After` named.
    pub(super) retry_at: Option<u64>,
    /// The seconds that the list's own `Expires` line names.
    pub(super) expires: Option<u64>,
    pub last_error: Option<String>,
    /// The last error was such a doubt.
    pub is_doubt: bool,
}

/// Asking again sooner would only meet the same fault, and take it for confirmation.
pub(super) const DOUBT: Duration = Duration::from_secs(3600);

pub(super) fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn time_of(unix_seconds: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(unix_seconds))
}

impl Status {
    pub fn confirmed(&self) -> Option<SystemTime> {
        time_of(self.confirmed_at?)
    }

    /// Until when the source has asked to be left alone.
    pub fn retry_after(&self) -> Option<SystemTime> {
        time_of(self.retry_at?)
    }

    /// From when a repeat of a doubtful download confirms it.
    pub fn doubt_ends(&self) -> Option<SystemTime> {
        time_of(self.doubted_at?)?.checked_add(DOUBT)
    }

    pub fn expires(&self) -> Option<Duration> {
        self.expires.map(Duration::from_secs)
    }
}

impl CachedDownload {
    /// Named by a hash, because the URL may hold a key.
    pub fn of(config: &Config, subscription: &Subscription) -> Self {
        Self::within(&config.settings.state_dir, subscription)
    }

    fn within(state_folder: &Path, subscription: &Subscription) -> Self {
        let name = format!("{:032x}.list", xxh3_128(subscription.url.as_str().as_bytes()));
        Self { path: state_folder.join("downloads").join(name) }
    }

    /// Links each subscription that has no copy to its baked one, until a download takes the link's place.
    pub fn adopt_baked(config: &Config) {
        let Some(folder) = &config.settings.baked_dir else { return };
        for subscription in config.lists.iter().filter_map(List::subscription) {
            let (own, baked) = (Self::of(config, subscription), Self::within(folder, subscription));
            if own.exists() || !baked.exists() {
                continue;
            }
            // Saving makes the folder. Any link that is there leads nowhere.
            let linked = own.save(&baked.status()).and_then(|()| {
                let _ = std::fs::remove_file(&own.path);
                std::os::unix::fs::symlink(std::path::absolute(&baked.path)?, &own.path)
            });
            if let Err(error) = linked {
                tracing::warn!("cannot use the baked download {}: {error}", baked.path.display());
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn status(&self) -> Status {
        let stored = std::fs::read(self.path.with_extension("json")).unwrap_or_default();
        serde_json::from_slice(&stored).unwrap_or_default()
    }

    pub(super) fn save(&self, status: &Status) -> io::Result<()> {
        write_atomically(&self.path.with_extension("json"), &serde_json::to_vec(status)?, Readers::Anyone)
    }
}
