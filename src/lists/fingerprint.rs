//! Tells whether files have changed: quickly by their metadata, and certainly by their content.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::layout::{Files, Member};

/// Below this size, hashing is as quick as looking up a remembered hash.
const WORTH_REMEMBERING: u64 = 1 << 20;

/// Differs whenever any of a list's files is written, replaced, added or removed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp(u64);

impl Files {
    pub fn stamp(&self) -> Stamp {
        let mut hasher = Xxh3::new();
        for member in &self.members {
            hasher.update(member.role.name.as_bytes());
            hasher.update(&stamp(&member.metadata).to_le_bytes());
        }
        Stamp(hasher.digest())
    }

    /// Covers names within a folder, but not the list's own path, so that an index can be moved with its lists.
    pub(super) fn hash_content(&self, cache_folder: &Path, hasher: &mut Xxh3) -> anyhow::Result<()> {
        for member in &self.members {
            let content = content_hash(member, cache_folder)
                .map_err(|error| anyhow::anyhow!("cannot read {}: {error}", member.path.display()))?;
            hasher.update(format!("{:?} {:?} {content}", member.role.name, member.role.format).as_bytes());
        }
        hasher.update(format!("{:?}\n", self.ignored).as_bytes());
        Ok(())
    }
}

fn stamp(file: &Metadata) -> u64 {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(|time| time as u64);
    xxh3_64(bytemuck::bytes_of(&[[file.dev(), file.ino(), file.len(), 0], times]))
}

fn content_hash(member: &Member, cache_folder: &Path) -> io::Result<u128> {
    let note = cache_folder
        .join(format!("{:016x}.stamp", xxh3_64(std::path::absolute(&member.path)?.as_os_str().as_encoded_bytes())));
    let (file, is_large) = (File::open(&member.path)?, member.metadata.len() >= WORTH_REMEMBERING);
    let metadata = file.metadata()?;
    let sealed = |hash: u128| [hash.to_le_bytes(), (hash ^ u128::from(stamp(&metadata))).to_le_bytes()].concat();
    let remembered = is_large.then(|| std::fs::read(&note).ok()).flatten().unwrap_or_default();
    if let Some(hash) =
        remembered.first_chunk().map(|hash| u128::from_le_bytes(*hash)).filter(|&hash| remembered == sealed(hash))
    {
        return Ok(hash);
    }
    // A second write within one tick of the file system's clock would leave the metadata as it is.
    let tick = if metadata.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let is_settled = changed.elapsed().is_ok_and(|age| age > tick);
    let (mut input, mut hasher) = (BufReader::with_capacity(128 << 10, file), Xxh3::new());
    while let chunk @ [_, ..] = input.fill_buf()? {
        let length = chunk.len();
        hasher.update(chunk);
        input.consume(length);
    }
    if is_large && is_settled {
        // Only a shortcut: a note that is torn or missing is ignored.
        let _ = std::fs::create_dir_all(cache_folder).and_then(|()| std::fs::write(note, sealed(hasher.digest128())));
    }
    Ok(hasher.digest128())
}
