//! Clears nearly every place in a URL with a look at two small tables, so that few reach the filter.
//! The first goes by how grams begin. The second says how long those at the remaining places are.

use serde::{Deserialize, Serialize};

use super::heads::{HEAD_BITS, Heads};
use crate::rules::Stretch;

/// A gram has one of these lengths. Bit `n` of a slot says that one of the `n`th length may start here.
pub const GRAM_LENGTHS: [usize; 8] = [3, 4, 5, 6, 8, 12, 16, 24];
/// For each bit of a slot, how many bytes choose the slot: as many as the gram has, up to eight.
const WINDOWS: [(u8, u32); 4] = [(0b1, 3), (0b110, 4), (0b1000, 6), (0b1111_0000, 8)];
/// Stands for an empty gram among the heads. No URL has these bytes.
const NO_GRAM: u32 = 0x0102_0304;
const SLOTS_PER_GRAM: usize = 2;
/// Up to this size there are more, since each one that is shared costs a probe of the filter.
const MAX_SPARSE_SLOTS: usize = 128 << 10;
const SPARSE_SLOTS_PER_GRAM: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Sieve {
    heads: Heads,
    slots: Vec<u8>,
    is_empty: bool,
}

impl Sieve {
    pub fn new(grams: usize) -> Self {
        let slots = (grams * SPARSE_SLOTS_PER_GRAM).clamp(64, MAX_SPARSE_SLOTS).max(grams * SLOTS_PER_GRAM);
        Self { heads: Heads::new(grams), slots: vec![0; slots.next_power_of_two()], is_empty: true }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// `seed` keeps one host's grams apart from another's. A pattern with no literal has an empty gram.
    pub fn add(&mut self, seed: u64, gram: &[u8]) {
        self.is_empty = false;
        let Some(bit) = GRAM_LENGTHS.iter().position(|&length| length == gram.len()) else {
            return self.heads.add(seed, NO_GRAM);
        };
        let word = gram.iter().take(size_of::<u64>()).rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let known_bits = HEAD_BITS.min(8 * gram.len() as u32);
        for unknown in 0..1 << (HEAD_BITS - known_bits) {
            self.heads.add(seed, word as u32 | unknown << known_bits);
        }
        for (_, window) in WINDOWS.into_iter().filter(|(bits, _)| bits >> bit & 1 == 1) {
            let slot = self.slot(seed, word, window);
            self.slots[slot] |= 1 << bit;
        }
    }

    /// Visits each gram of `text` that may have been added.
    #[inline]
    pub fn scan(&self, seed: u64, text: Stretch, mut visit: impl FnMut(&[u8])) {
        if self.is_empty || self.slots.is_empty() {
            return;
        }
        if self.heads.contains(seed, NO_GRAM) {
            visit(&[]);
        }
        let (padded, text) = (text.padded(), text.bytes());
        // No gram begins in the last two bytes.
        self.heads.sift(seed, padded, text.len().saturating_sub(2), |at| {
            let word = padded[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            let in_slot = |&(bits, window): &(u8, u32)| self.slots[self.slot(seed, word, window)] & bits;
            let mut lengths = WINDOWS.iter().map(in_slot).fold(0, |all, bits| all | bits);
            while lengths != 0 {
                if let Some(gram) = text.get(at..at + GRAM_LENGTHS[lengths.trailing_zeros() as usize]) {
                    visit(gram);
                }
                lengths &= lengths - 1;
            }
        });
    }

    /// For the first `window` bytes of `word`.
    #[inline]
    fn slot(&self, seed: u64, word: u64, window: u32) -> usize {
        let hash = (word << (u64::BITS - 8 * window)).wrapping_mul(seed | 1);
        hash.rotate_left(self.slots.len().ilog2()) as usize & (self.slots.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical::Scheme;
    use crate::rules::UrlText;

    #[test]
    fn no_gram_that_was_added_is_missed() {
        let (mut random, mut url) = (fastrand::Rng::with_seed(6), UrlText::default());
        for _ in 0..2000 {
            let text: String = (0..random.usize(3..200)).map(|_| random.alphanumeric()).collect();
            let length = random.choice(GRAM_LENGTHS).filter(|&length| length <= text.len()).unwrap_or(3);
            let gram = &text.as_bytes()[random.usize(..=text.len() - length)..][..length];
            let (seed, mut sieve, mut found) = (random.u64(..), Sieve::new(1), Vec::new());
            sieve.add(seed, gram);
            url.set(Scheme::Http, "a.test", None, &text, true);
            sieve.scan(seed, url.after_host(), |gram| found.push(gram.to_vec()));
            assert!(found.contains(&gram.to_vec()) && found.len() < 9, "{text} {gram:?}");
        }
    }
}
