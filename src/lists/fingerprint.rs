//! Tells whether files have changed: quickly by their metadata, and certainly by their content.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::layout::{Files, Member, Role};
use super::lines::MAX_LINE_BYTES;

/// Below this size, hashing is as quick as looking up a remembered hash.
const MIN_REMEMBERED_BYTES: u64 = 1 << 20;

/// Differs whenever any of some files is written, replaced, added or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(pub u64);

/// The start of a file. Bytes that are appended later do not disturb a reading of it.
#[derive(Clone, Copy)]
pub(super) struct Content {
    pub length: u64,
    pub hash: u128,
}

impl Stamp {
    /// A missing file counts too. A pipe never changes, since it cannot be read again.
    pub fn of_paths(paths: &[PathBuf]) -> Self {
        let of_path = |path: &PathBuf| path.metadata().ok().filter(Metadata::is_file).map_or(0, |file| stamp(&file));
        let stamps: Vec<u64> = paths.iter().map(of_path).collect();
        Self(xxh3_64(bytemuck::cast_slice(&stamps)))
    }
}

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
    /// With `whole_lines`, a last line that has no end yet is left out.
    pub(super) fn hash_content(&mut self, cache: &Path, whole_lines: bool, hasher: &mut Xxh3) -> anyhow::Result<()> {
        for member in &mut self.members {
            let content = content_of(member, cache, whole_lines);
            let content = content.with_context(|| format!("cannot read {}", member.path.display()))?;
            let Role { name, format, includes, .. } = &member.role;
            hasher.update(format!("{name:?} {format:?} {includes:?} {}", content.hash).as_bytes());
            member.content = Some(content);
        }
        hasher.update(format!("{:?}\n", self.ignored).as_bytes());
        Ok(())
    }
}

pub(super) fn stamp(file: &Metadata) -> u64 {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(|time| time as u64);
    xxh3_64(bytemuck::bytes_of(&[[file.dev(), file.ino(), file.len(), 0], times]))
}

fn content_of(member: &mut Member, cache: &Path, whole_lines: bool) -> io::Result<Content> {
    let file = File::open(&member.path)?;
    member.metadata = file.metadata()?;
    let metadata = &member.metadata;
    let length = if whole_lines { end_of_last_line(&file, metadata.len())? } else { metadata.len() };
    let is_worth_remembering = length >= MIN_REMEMBERED_BYTES && length == metadata.len();
    let path_hash = xxh3_64(std::path::absolute(&member.path)?.as_os_str().as_encoded_bytes());
    let note = cache.join(format!("{path_hash:016x}.stamp"));
    let sealed = |hash: u128| [hash.to_le_bytes(), (hash ^ u128::from(stamp(metadata))).to_le_bytes()].concat();
    if is_worth_remembering
        && let Ok(remembered) = std::fs::read(&note)
        && let Some(hash) = remembered.first_chunk().copied().map(u128::from_le_bytes)
        && remembered == sealed(hash)
    {
        return Ok(Content { length, hash });
    }
    // A second write within one tick of the file system's clock would leave the metadata as it is.
    let tick = if metadata.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let is_settled = changed.elapsed().is_ok_and(|age| age > tick);
    let (mut input, mut hasher) = (BufReader::with_capacity(128 << 10, file.take(length)), Xxh3::new());
    while let chunk @ [_, ..] = input.fill_buf()? {
        let length = chunk.len();
        hasher.update(chunk);
        input.consume(length);
    }
    let hash = hasher.digest128();
    if is_worth_remembering && is_settled {
        // Only a shortcut: a note that is torn or missing is ignored.
        let _ = std::fs::create_dir_all(cache).and_then(|()| std::fs::write(note, sealed(hash)));
    }
    Ok(Content { length, hash })
}

fn end_of_last_line(file: &File, length: u64) -> io::Result<u64> {
    let start = length.saturating_sub(MAX_LINE_BYTES as u64);
    let mut tail = vec![0; (length - start) as usize];
    file.read_exact_at(&mut tail, start)?;
    Ok(start + memchr::memrchr2(b'\n', b'\r', &tail).map_or(0, |at| at as u64 + 1))
}
