//! Remembers what the table said about recent keys, since the same few hosts are blocked all day.
//! A slot holds the whole key, so a remembered answer is as exact as a fresh one.

use std::sync::OnceLock;

use arrayvec::ArrayVec;
use parking_lot::Mutex;

const WAYS: usize = 4;
/// Most keys fit in a cache line with their values, and 2 MiB holds this many.
const SMALL_SLOT_BYTES: usize = 61;
const MAX_SMALL_SLOTS: usize = 32 << 10;
/// For patterns and conditions.
const LARGE_SLOT_BYTES: usize = 253;
const SMALL_SLOTS_PER_LARGE: usize = 8;
const MAX_LARGE_SLOTS: usize = 1 << 10;
/// A small table gets several slots for a block, up to what a day's browsing needs. A large one gets more.
const SLOTS_PER_BLOCK: usize = 8;
const USUAL_SLOTS: usize = 8 << 10;

pub struct KeyCache {
    small: Sets<SMALL_SLOT_BYTES>,
    large: Sets<LARGE_SLOT_BYTES>,
}

struct Sets<const BYTES: usize> {
    count: usize,
    /// Made for the first key of this size, since most tables have keys of only one.
    sets: OnceLock<Box<[Mutex<[Slot<BYTES>; WAYS]>]>>,
}

#[derive(Clone, Copy)]
struct Slot<const BYTES: usize> {
    /// Zero if the slot is free.
    key_length: u8,
    length: u8,
    bytes: [u8; BYTES],
}

/// A key's values, each after its length.
#[derive(Default)]
pub struct Values(ArrayVec<u8, LARGE_SLOT_BYTES>);

impl Values {
    /// Returns false if they no longer fit in a slot.
    pub fn push(&mut self, value: &[u8]) -> bool {
        self.0.try_push(value.len() as u8).is_ok() && self.0.try_extend_from_slice(value).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let length = usize::from(*rest.split_off_first()?);
            rest.split_off(..length)
        })
    }
}

impl KeyCache {
    /// For a table of so many blocks.
    pub fn for_blocks(blocks: usize) -> Self {
        let slots = (blocks * SLOTS_PER_BLOCK).min(USUAL_SLOTS).max(blocks).min(MAX_SMALL_SLOTS);
        Self { small: Sets::new(slots), large: Sets::new((slots / SMALL_SLOTS_PER_LARGE).min(MAX_LARGE_SLOTS)) }
    }

    /// Fills `values`, if the key is remembered.
    #[inline]
    pub fn get(&self, key: &[u8], hash: u64, values: &mut Values) -> bool {
        self.small.get(key, hash, values) || self.large.get(key, hash, values)
    }

    pub fn put(&self, key: &[u8], hash: u64, values: &Values) {
        match key.len() + values.0.len() {
            length if length <= SMALL_SLOT_BYTES => self.small.put(key, hash, values),
            length if length <= LARGE_SLOT_BYTES => self.large.put(key, hash, values),
            _ => {}
        }
    }
}

impl<const BYTES: usize> Sets<BYTES> {
    fn new(slots: usize) -> Self {
        Self { count: slots.max(WAYS) / WAYS, sets: OnceLock::new() }
    }

    #[inline]
    fn get(&self, key: &[u8], hash: u64, values: &mut Values) -> bool {
        let Some(set) = self.sets.get().and_then(|sets| sets[self.place(hash)].try_lock()) else { return false };
        let slot = set.iter().find(|slot| slot.bytes[..slot.key_length.into()] == *key);
        slot.is_some_and(|slot| values.0.try_extend_from_slice(&slot.bytes[key.len()..slot.length.into()]).is_ok())
    }

    /// The oldest of the set makes way.
    fn put(&self, key: &[u8], hash: u64, values: &Values) {
        let free = Slot { key_length: 0, length: 0, bytes: [0; BYTES] };
        let sets = self.sets.get_or_init(|| (0..self.count).map(|_| Mutex::new([free; WAYS])).collect());
        let Some(mut set) = sets[self.place(hash)].try_lock() else { return };
        let length = key.len() + values.0.len();
        set.rotate_right(1);
        set[0].key_length = key.len() as u8;
        set[0].length = length as u8;
        set[0].bytes[..key.len()].copy_from_slice(key);
        set[0].bytes[key.len()..length].copy_from_slice(&values.0);
    }

    #[inline]
    fn place(&self, hash: u64) -> usize {
        (((hash >> 32) * self.count as u64) >> 32) as usize
    }
}
