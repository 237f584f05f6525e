//! The state folder's `index/`: segments named by what they were built from, shared by all processes.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::Config;
use crate::index::Segment;
use crate::os::files::{Draft, Readers, lock, remove_unless_locked};

/// How many setups keep their segments while nothing is using them.
const SETUPS_KEPT: usize = 8;
const STAMP_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Cache {
    pub folder: PathBuf,
    /// Another index, which is only read.
    baked: Option<PathBuf>,
}

/// A segment, under the hash of all that it was built from.
pub(super) struct NamedSegment {
    pub name: u128,
    pub segment: Arc<Segment>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the index in {}", folder.display())]
pub(super) struct Unwritable {
    folder: PathBuf,
    source: std::io::Error,
}

impl Unwritable {
    pub fn in_folder(folder: &Path) -> impl Fn(std::io::Error) -> Self {
        move |source| Self { folder: folder.into(), source }
    }
}

impl NamedSegment {
    fn open(name: u128, file: File) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { name, segment: Arc::new(Segment::open(file, name as u64)?) }))
    }
}

impl Cache {
    pub fn of(config: &Config) -> Self {
        let baked = config.settings.baked_dir.as_ref().map(|folder| folder.join("index"));
        Self { folder: config.settings.state_dir.join("index"), baked }
    }

    fn path(&self, name: u128) -> PathBuf {
        self.folder.join(file_name(name))
    }

    /// Its own comes first, since that is where a damaged baked segment is rebuilt.
    fn places(&self, name: u128) -> impl Iterator<Item = PathBuf> {
        [&self.folder].into_iter().chain(&self.baked).map(move |folder| folder.join(file_name(name)))
    }

    /// The shared lock lasts as long as the segment, and keeps other processes from sweeping it away.
    pub fn open(&self, name: u128) -> Option<Arc<NamedSegment>> {
        let file = self.places(name).find_map(|path| File::open(path).ok())?;
        let _ = file.lock_shared();
        NamedSegment::open(name, file).inspect_err(|error| tracing::warn!("{error}; rebuilding it")).ok()
    }

    /// Whether the next start will find the segment here.
    pub fn holds(&self, named: &NamedSegment) -> bool {
        let found = self.places(named.name).find_map(|path| path.metadata().ok());
        found.is_some_and(|file| file.len() == named.segment.size_on_disk())
    }

    /// `write` is given the file and a folder for scratch files. It is called again if that place is full.
    pub fn create(&self, name: u128, write: impl Fn(&File, &Path) -> Result<()>) -> Result<Arc<NamedSegment>> {
        let error = match self.store(name, |file| write(file, &self.folder)) {
            Err(error) if error.is::<Unwritable>() => error,
            outcome => return outcome,
        };
        // A state folder that is full or read-only costs only the quick start.
        for folder in [std::env::temp_dir(), "/dev/shm".into()] {
            let Ok(file) = tempfile::tempfile_in(&folder) else { continue };
            match write(&file, &folder) {
                Err(error) if error.is::<Unwritable>() => {}
                written => {
                    written?;
                    tracing::warn!("{error:#}; this index will not outlast the process");
                    return NamedSegment::open(name, file);
                }
            }
        }
        Err(error)
    }

    /// Stores a segment that is open, but whose file is gone or was never here.
    pub fn restore(&self, named: &NamedSegment) -> Result<Arc<NamedSegment>> {
        self.store(named.name, |mut file| {
            // Lookups read by position, so they do not mind where the cursor is.
            let mut source = named.segment.file();
            source.rewind()?;
            std::io::copy(&mut source, &mut file).map_err(Unwritable::in_folder(&self.folder))?;
            Ok(())
        })
    }

    fn store(&self, name: u128, write: impl FnOnce(&File) -> Result<()>) -> Result<Arc<NamedSegment>> {
        let path = self.path(name);
        let draft = Draft::beside(&path, Readers::Anyone).map_err(Unwritable::in_folder(&self.folder))?;
        write(draft.file())?;
        NamedSegment::open(name, draft.publish(&path).map_err(Unwritable::in_folder(&self.folder))?)
    }

    /// Notes which segments this setup uses, and removes those that no recent setup or running process does.
    pub fn retain(&self, config: &Config, names: impl Iterator<Item = u128>) {
        let Ok(_lock) = lock(&self.folder) else { return };
        Draft::sweep(&self.folder);
        let file = config.origin.absolute();
        let sources: Vec<_> = config.lists.iter().map(|list| list.source.to_string()).collect();
        let setup = xxh3_64(format!("{file:?} {sources:?}").as_bytes());
        let used: String = names.map(|name| file_name(name) + "\n").collect();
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

fn file_name(name: u128) -> String {
    format!("{name:032x}.segment")
}
