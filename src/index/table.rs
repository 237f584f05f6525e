//! Sorted records in small, front-coded, checksummed blocks. Finding a key costs one positioned read.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::key_cache::{KeyCache, Values};
use super::{Error, Wait, head, shared_prefix};
use crate::os::files::read_cached;

const BLOCK_BYTES: usize = 480;
/// The directory stays in memory, with an entry for each block. From this many records, blocks are twice as long.
const MANY_RECORDS: u64 = 4_000_000;
/// A block holds all of a key's values, so one may be far longer. An event loop does not read those.
const MAX_QUICK_BLOCK_BYTES: usize = 256 << 10;
const BLOCKS_PER_SIGNPOST: usize = 8;
const MALFORMED: Error = Error::Damaged("a block is malformed");

thread_local! {
    /// Kept, so that a read allocates nothing.
    static BLOCK: RefCell<Vec<u8>> = RefCell::default();
}

/// Takes each value of a key, and gives `None` for one that is malformed.
pub type Visit<'v> = &'v mut dyn FnMut(&[u8]) -> Option<()>;

/// Seeding with the file's identity and the offset also catches a block that is whole but misplaced.
fn checksum(block: &[u8], salt: u64, offset: u64) -> [u8; 4] {
    (xxh3_64_with_seed(block, salt ^ offset) as u32).to_le_bytes()
}

pub struct TableWriter<W> {
    out: W,
    salt: u64,
    written: u64,
    block_bytes: usize,
    block: Vec<u8>,
    last_key: Vec<u8>,
    last_value: Vec<u8>,
    /// For each block: the shortest key that sorts after every earlier block, then the block's size.
    directory: Vec<u8>,
}

impl<W: Write> TableWriter<W> {
    pub fn new(out: W, salt: u64, records: u64) -> Self {
        let block_bytes = if records < MANY_RECORDS { BLOCK_BYTES } else { 2 * BLOCK_BYTES };
        let [block, last_key, last_value] = Default::default();
        Self { out, salt, written: 0, block_bytes, block, last_key, last_value, directory: vec![0] }
    }

    /// Records come in order, and a key may have several values. Returns how many bytes the key
    /// shares with the one before, or `None` for a repeated record, which is left out.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: &[u8]) -> io::Result<Option<usize>> {
        let shared = shared_prefix(key, &self.last_key);
        let is_same_key = shared == key.len() && shared == self.last_key.len();
        let is_same_value = value == self.last_value;
        if is_same_key && is_same_value {
            return Ok(None);
        }
        if key.get(shared) < self.last_key.get(shared) {
            return Err(io::Error::other("index records came out of order"));
        }
        if self.block.len() >= self.block_bytes && !is_same_key {
            self.end_block()?;
            put_bytes(&mut self.directory, &key[..=shared]);
        }
        let (elided, has_value) = if self.block.is_empty() { (0, true) } else { (shared, !is_same_value) };
        put_number(&mut self.block, elided);
        put_number(&mut self.block, (key.len() - elided) << 1 | usize::from(has_value));
        self.block.extend_from_slice(&key[elided..]);
        if has_value {
            put_bytes(&mut self.block, value);
            value.clone_into(&mut self.last_value);
        }
        key.clone_into(&mut self.last_key);
        Ok(Some(shared))
    }

    /// Returns the bytes written and the directory.
    pub fn finish(mut self) -> io::Result<(u64, Vec<u8>)> {
        self.end_block()?;
        Ok((self.written, self.directory))
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.block.extend(checksum(&self.block, self.salt, self.written));
        self.out.write_all(&self.block)?;
        put_number(&mut self.directory, self.block.len());
        self.written += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }
}

/// Where to start reading the directory.
struct FencePointer {
    entry: usize,
    offset: u64,
}

pub struct Table {
    file: File,
    salt: u64,
    directory: Vec<u8>,
    fence_pointers: Vec<FencePointer>,
    /// The start of each fence pointer's key, kept apart so that a search touches few cache lines.
    heads: Vec<u128>,
    /// Made when an event loop first asks. A pass through a file of URLs would gain nothing from it.
    cache: OnceLock<KeyCache>,
    size: u64,
    preloaded: OnceLock<Vec<u8>>,
}

impl Table {
    pub fn new(file: File, salt: u64, directory: Vec<u8>, size: u64) -> Result<Self, Error> {
        let (mut fence_pointers, mut heads) = (Vec::new(), Vec::new());
        let (mut rest, mut offset) = (&directory[..], 0u64);
        for block in 0.. {
            let entry = directory.len() - rest.len();
            let Some((first_key, length)) = take_entry(&mut rest) else { break };
            if block % BLOCKS_PER_SIGNPOST == 0 {
                fence_pointers.push(FencePointer { entry, offset });
                heads.push(head(first_key));
            }
            offset = offset.saturating_add(length as u64);
        }
        if offset != size || fence_pointers.is_empty() {
            return Err(Error::Damaged("its directory does not add up"));
        }
        Ok(Self {
            file,
            salt,
            directory,
            fence_pointers,
            heads,
            cache: OnceLock::new(),
            size,
            preloaded: OnceLock::new(),
        })
    }

    /// Visits each value of `key`.
    pub fn get(&self, key: &[u8], wait: Wait, visit: Visit) -> Result<(), Error> {
        let cache = match wait {
            Wait::Forbidden => {
                Some(self.cache.get_or_init(|| KeyCache::for_blocks(self.fence_pointers.len() * BLOCKS_PER_SIGNPOST)))
            }
            Wait::Allowed => self.cache.get(),
        };
        let Some(cache) = cache else { return self.read(key, wait, visit) };
        let (key_hash, mut values) = (xxh3_64(key), Values::default());
        if cache.get(key, key_hash, &mut values) {
            return values.iter().try_for_each(visit).ok_or(MALFORMED);
        }
        let mut fits = true;
        self.read(key, wait, &mut |value| {
            fits = fits && values.push(value);
            visit(value)
        })?;
        if fits {
            cache.put(key, key_hash, &values);
        }
        Ok(())
    }

    /// If that fails, it is still read from the disk, where the fault will show.
    pub fn preload(&self) {
        if self.preloaded.get().is_none() {
            let mut bytes = vec![0; self.size as usize];
            if self.file.read_exact_at(&mut bytes, 0).is_ok() {
                let _ = self.preloaded.set(bytes);
            }
        }
    }

    /// Visits, in order, each record whose key starts with `prefix`.
    pub fn scan(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let (start, _) = self.locate(prefix).ok_or(MALFORMED)?;
        let fence_pointer = &self.fence_pointers
            [self.fence_pointers.partition_point(|fence_pointer| fence_pointer.offset <= start) - 1];
        let (mut entries, mut end) = (&self.directory[fence_pointer.entry..], fence_pointer.offset);
        let (mut block, mut key) = (Vec::new(), Vec::new());
        while let Some((_, length)) = take_entry(&mut entries) {
            let offset = end;
            end += length as u64;
            if offset < start {
                continue;
            }
            block.resize(length, 0);
            self.file.read_exact_at(&mut block, offset)?;
            let (mut records, mut value) = (self.verified(&block, offset)?, &[][..]);
            while !records.is_empty() {
                let (shared, suffix) = take_record(&mut records, &mut value).ok_or(MALFORMED)?;
                key.truncate(shared);
                key.extend_from_slice(suffix);
                if *key >= *prefix && (!key.starts_with(prefix) || visit(&key, value)?.is_break()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    fn read(&self, key: &[u8], wait: Wait, visit: Visit) -> Result<(), Error> {
        let (offset, length) = self.locate(key).ok_or(MALFORMED)?;
        let find_in = |block: &[u8]| find(self.verified(block, offset)?, key, visit).ok_or(MALFORMED);
        if let Some(table) = self.preloaded.get() {
            return find_in(&table[offset as usize..][..length]);
        }
        BLOCK.with_borrow_mut(|block| {
            block.resize(length, 0);
            match wait {
                Wait::Allowed => self.file.read_exact_at(block, offset)?,
                Wait::Forbidden if length <= MAX_QUICK_BLOCK_BYTES && read_cached(&self.file, block, offset)? => {}
                Wait::Forbidden => return Err(Error::WouldWait),
            }
            find_in(block)
        })
    }

    /// A block's records, if they agree with its checksum.
    #[inline]
    fn verified<'b>(&self, block: &'b [u8], offset: u64) -> Result<&'b [u8], Error> {
        match block.split_last_chunk() {
            Some((records, stored)) if *stored == checksum(records, self.salt, offset) => Ok(records),
            _ => Err(Error::Damaged("a block fails its checksum")),
        }
    }

    /// The offset and length of the only block that could hold `key`.
    fn locate(&self, key: &[u8]) -> Option<(u64, usize)> {
        let entries = |fence_pointer: &FencePointer| &self.directory[fence_pointer.entry..];
        let key_head = head(key);
        let mut after = self.heads.partition_point(|&head| head <= key_head);
        if self.heads.get(after.checked_sub(1)?) == Some(&key_head) {
            let is_before = |fence_pointer: &FencePointer| {
                take_entry(&mut entries(fence_pointer)).is_some_and(|(first_key, _)| first_key <= key)
            };
            after = self.fence_pointers[..after].partition_point(is_before);
        }
        let fence_pointer = &self.fence_pointers[after.checked_sub(1)?];
        let (mut rest, mut found) = (entries(fence_pointer), (fence_pointer.offset, 0));
        while let Some((_, length)) = take_entry(&mut rest).filter(|(first_key, _)| *first_key <= key) {
            found = (found.0 + found.1 as u64, length);
        }
        Some(found)
    }
}

/// Never rebuilds a key: it is enough to know how much of `key` the previous record matched.
fn find(mut records: &[u8], key: &[u8], mut visit: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
    let (mut matched, mut value) = (0, &[][..]);
    while !records.is_empty() {
        let (shared, suffix) = take_record(&mut records, &mut value)?;
        match shared.cmp(&matched) {
            Ordering::Greater => continue,
            Ordering::Less => break,
            Ordering::Equal => {}
        }
        let common = shared_prefix(suffix, &key[matched..]);
        matched += common;
        match suffix.get(common).cmp(&key.get(matched)) {
            Ordering::Less => {}
            Ordering::Equal => visit(value)?,
            Ordering::Greater => break,
        }
    }
    Some(())
}

/// How much of the key is as before, and the rest of it. `value` changes only if the record has its own.
#[inline]
fn take_record<'b>(records: &mut &'b [u8], value: &mut &'b [u8]) -> Option<(usize, &'b [u8])> {
    let shared = take_number(records)?;
    let header = take_number(records)?;
    let suffix = records.split_off(..header >> 1)?;
    if header & 1 == 1 {
        *value = take_bytes(records)?;
    }
    Some((shared, suffix))
}

#[inline]
fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline]
fn take_bytes<'b>(bytes: &mut &'b [u8]) -> Option<&'b [u8]> {
    let length = take_number(bytes)?;
    bytes.split_off(..length)
}

#[inline]
fn take_entry<'d>(directory: &mut &'d [u8]) -> Option<(&'d [u8], usize)> {
    Some((take_bytes(directory)?, take_number(directory)?))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn finds_exactly_what_was_written() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut key = || {
            let start = if random.bool() { &b"a long shared beginning"[..] } else { b"" };
            start.iter().copied().chain((0..random.usize(1..9)).map(|_| random.u8(1..5))).collect::<Vec<u8>>()
        };
        let records: BTreeSet<_> = (0..30_000).map(|n| (key(), vec![n as u8 % 3; 1 + n % 2])).collect();
        let mut file = tempfile::tempfile().unwrap();
        let mut writer = TableWriter::new(&mut file, 9, records.len() as u64);
        for (key, value) in &records {
            assert!(writer.add(key, value).unwrap().is_some());
        }
        assert!(writer.add(b"\x01", b"x").is_err());
        let (size, directory) = writer.finish().unwrap();
        let table = Table::new(file, 9, directory, size).unwrap();
        for (turn, key) in (0..20_000).map(|turn| (turn, key())) {
            if turn == 10_000 {
                // From here on, answers may be remembered ones.
                let _ = table.get(&key, Wait::Forbidden, &mut |_| Some(()));
            }
            let mut found = Vec::new();
            let mut collect = |value: &[u8]| {
                found.push((key.clone(), value.to_vec()));
                Some(())
            };
            table.get(&key, Wait::Allowed, &mut collect).unwrap();
            assert!(found.iter().eq(records.range((key.clone(), vec![])..(key.clone(), vec![9]))));
        }
    }

    #[test]
    fn arbitrary_blocks_and_directories_never_panic() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut scanned = 0;
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(..24))
                .map(|_| if random.u8(..8) == 0 { random.u8(..) } else { random.u8(..5) })
                .collect();
            scanned += usize::from(find(&bytes, &[1, 2], |_| Some(())).is_some());
        }
        assert!((1..20_000).contains(&scanned));
        assert!(Table::new(tempfile::tempfile().unwrap(), 0, vec![0, 9], 8).is_err());
    }
}
