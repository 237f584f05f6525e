//! The state folder's `index/`: segments named by what they were built from, shared by all processes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Config, Origin};
use crate::index::Segment;
use crate::os::files::{Draft, Readers, lock, remove_unless_locked};

/// How many setups keep their segments while nothing is using them.
const SETUPS_KEPT: usize = 8;
const STAMP_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    pub fn of(config: &Config) -> Self {
        Self { folder: config.settings.state_dir.join("index") }
    }

    fn path(&self, name: u128) -> PathBuf {
        self.folder.join(format!("{name:032x}.segment"))
    }

    /// The shared lock lasts as long as the segment, and keeps other processes from sweeping it away.
    pub fn open(&self, name: u128) -> Option<Segment> {
        let file = File::open(self.path(name)).ok()?;
        let _ = file.lock_shared();
        Segment::open(file, name as u64).inspect_err(|error| tracing::warn!("{error}; rebuilding it")).ok()
    }

    pub fn holds(&self, name: u128, segment: &Segment) -> bool {
        self.path(name).metadata().is_ok_and(|file| file.len() == segment.size_on_disk())
    }

    /// `write` is given the file and a folder for scratch files.
    pub fn create(&self, name: u128, write: impl FnOnce(&File, &Path) -> Result<()>) -> Result<Segment> {
        let path = self.path(name);
        let file = match Draft::beside(&path, Readers::Anyone) {
            Ok(draft) => {
                write(draft.file(), &self.folder)?;
                draft.publish(&path).with_context(|| format!("cannot write {}", path.display()))?
            }
            // A read-only state folder costs only the quick start.
            Err(error) => {
                let fault = format!("cannot write to {}: {error}", self.folder.display());
                let nameless = |folder: PathBuf| Some((tempfile::tempfile_in(&folder).ok()?, folder));
                let (file, folder) =
                    [std::env::temp_dir(), "/dev/shm".into()].into_iter().find_map(nameless).context(fault.clone())?;
                tracing::warn!("{fault}; this index will not outlast the process");
                write(&file, &folder)?;
                file
            }
        };
        Ok(Segment::open(file, name as u64)?)
    }

    /// Notes which segments this setup uses, and removes those that no recent setup or running process does.
    pub fn retain(&self, config: &Config, names: impl Iterator<Item = u128>) {
        let Ok(_lock) = lock(&self.folder) else { return };
        Draft::sweep(&self.folder);
        let file = if let Origin::File(path) = &config.origin { std::path::absolute(path).ok() } else { None };
        let sources: Vec<_> = config.lists.iter().map(|list| list.source.to_string()).collect();
        let setup = xxh3_64(format!("{file:?} {sources:?}").as_bytes());
        let used: String = names.map(|name| format!("{name:032x}.segment\n")).collect();
        let _ = std::fs::write(self.folder.join(format!("{setup:016x}.uses")), used);

        let with_extension = |wanted: &str| {
            let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            paths.filter(|path| path.extension().is_some_and(|extension| extension == wanted)).collect::<Vec<_>>()
        };
        let modified =
            |path: &PathBuf| path.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut setups = with_extension("uses");
        setups.sort_by_cached_key(|path| std::cmp::Reverse(modified(path)));
        let old_stamps = with_extension("stamp")
            .into_iter()
            .filter(|path| modified(path).elapsed().is_ok_and(|age| age > STAMP_LIFE));
        setups
            .split_off(setups.len().min(SETUPS_KEPT))
            .into_iter()
            .chain(old_stamps)
            .for_each(|path| drop(std::fs::remove_file(path)));
        let used: String = setups.iter().filter_map(|path| std::fs::read_to_string(path).ok()).collect();
        for path in with_extension("segment") {
            if !used.contains(&*path.file_name().unwrap_or_default().to_string_lossy()) {
                remove_unless_locked(&path);
            }
        }
    }
}
