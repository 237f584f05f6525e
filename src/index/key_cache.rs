//! Remembers what the table said about recent keys, since the same few hosts are blocked all day.
//! A slot holds the whole key, so a remembered answer is as exact as a fresh one.

use arrayvec::ArrayVec;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

const WAYS: usize = 4;
/// At a cache line each, this is 2 MiB.
const MAX_SLOTS: usize = 32 << 10;
const SLOT_BYTES: usize = 61;

pub struct KeyCache(Box<[Mutex<[Slot; WAYS]>]>);

#[derive(Clone, Copy)]
struct Slot {
    /// Zero if the slot is free.
    key_length: u8,
    length: u8,
    bytes: [u8; SLOT_BYTES],
}

/// A key's values, each after its length.
#[derive(Default)]
pub struct Values(ArrayVec<u8, SLOT_BYTES>);

impl Values {
    /// `None` if they no longer fit in a slot.
    pub fn with(mut self, value: &[u8]) -> Option<Self> {
        self.0.try_push(value.len() as u8).ok().and_then(|()| self.0.try_extend_from_slice(value).ok()).map(|()| self)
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
    pub fn new(slots: usize) -> Self {
        let free = Slot { key_length: 0, length: 0, bytes: [0; SLOT_BYTES] };
        Self((0..slots.clamp(WAYS, MAX_SLOTS) / WAYS).map(|_| Mutex::new([free; WAYS])).collect())
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Values> {
        let set = self.set_of(key).try_lock()?;
        let slot = set.iter().find(|slot| slot.bytes[..slot.key_length.into()] == *key)?;
        slot.bytes[key.len()..slot.length.into()].try_into().ok().map(Values)
    }

    /// The oldest of the set makes way.
    pub fn put(&self, key: &[u8], values: &Values) {
        let length = key.len() + values.0.len();
        let Some(mut set) = self.set_of(key).try_lock().filter(|_| length <= SLOT_BYTES) else { return };
        set.rotate_right(1);
        (set[0].key_length, set[0].length) = (key.len() as u8, length as u8);
        set[0].bytes[..key.len()].copy_from_slice(key);
        set[0].bytes[key.len()..length].copy_from_slice(&values.0);
    }

    #[inline]
    fn set_of(&self, key: &[u8]) -> &Mutex<[Slot; WAYS]> {
        &self.0[(((xxh3_64(key) >> 32) * self.0.len() as u64) >> 32) as usize]
    }
}
