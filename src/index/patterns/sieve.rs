//! Clears nearly every place in a URL with one look at a small table, so that few reach the filter.
//!
//! No place waits on the one before, as it would in an automaton, so the processor works on many at once.

use serde::{Deserialize, Serialize};

/// A gram has one of these lengths. Bit `n` of a slot says that one of the `n`th length may start here.
pub const GRAM_LENGTHS: [usize; 8] = [3, 4, 5, 6, 8, 12, 16, 24];
/// The grams that are sieved by their first three bytes. The others go by their first six.
const SHORT: u8 = 0b111;
const SHORT_WINDOW: usize = 3;
const LONG_WINDOW: usize = 6;
/// A sieve is sparse while it fits in the processor's cache, and dense beyond that.
const SPARSE_SLOTS_PER_GRAM: usize = 64;
const MAX_SPARSE_SLOTS: usize = 256 << 10;
const DENSE_SLOTS_PER_GRAM: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Sieve {
    slots: Vec<u8>,
    /// Every slot's bits together.
    lengths: u8,
}

impl Sieve {
    pub fn new(grams: usize) -> Self {
        let sparse = (grams * SPARSE_SLOTS_PER_GRAM).min(MAX_SPARSE_SLOTS);
        Self { slots: vec![0; sparse.max(grams * DENSE_SLOTS_PER_GRAM).next_power_of_two()], lengths: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lengths == 0
    }

    /// `seed` keeps one host's grams apart from another's.
    pub fn add(&mut self, seed: u64, gram: &[u8]) {
        let Some(bit) = GRAM_LENGTHS.iter().position(|&length| length == gram.len()) else { return };
        let window = if gram.len() < LONG_WINDOW { SHORT_WINDOW } else { LONG_WINDOW };
        let slot = hash(seed, padded_word(gram), window) & (self.slots.len() - 1);
        self.slots[slot] |= 1 << bit;
        self.lengths |= 1 << bit;
    }

    /// Visits where each gram that may have been added starts in `text`, and its length.
    #[inline]
    pub fn scan(&self, seed: u64, text: &[u8], mut visit: impl FnMut(usize, usize)) {
        let Some(mask) = self.slots.len().checked_sub(1).filter(|_| !self.is_empty()) else { return };
        let slots = &self.slots[..=mask];
        let mut look = |at: usize, word: u64| {
            let short = slots[hash(seed, word, SHORT_WINDOW) & mask] & SHORT;
            let mut lengths = short | (slots[hash(seed, word, LONG_WINDOW) & mask] & !SHORT);
            while lengths != 0 {
                let length = GRAM_LENGTHS[lengths.trailing_zeros() as usize];
                if at + length <= text.len() {
                    visit(at, length);
                }
                lengths &= lengths - 1;
            }
        };
        for (at, word) in text.array_windows().enumerate() {
            look(at, u64::from_le_bytes(*word));
        }
        let tail_start = text.len().saturating_sub(size_of::<u64>() - 1);
        let mut word = padded_word(&text[tail_start..]);
        for at in tail_start..text.len().saturating_sub(SHORT_WINDOW - 1) {
            look(at, word);
            word >>= 8;
        }
    }
}

/// Of the first `window` bytes in `word`.
#[inline]
fn hash(seed: u64, word: u64, window: usize) -> usize {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let kept = word & ((1 << (8 * window)) - 1);
    ((kept ^ seed).wrapping_mul(MULTIPLIER) >> 39) as usize
}

#[inline]
fn padded_word(bytes: &[u8]) -> u64 {
    bytes.iter().take(size_of::<u64>()).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_gram_that_was_added_is_missed() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let text: Vec<u8> = (0..random.usize(3..40)).map(|_| random.alphanumeric() as u8).collect();
            let length = random.choice(GRAM_LENGTHS).filter(|&length| length <= text.len()).unwrap_or(3);
            let (start, mut sieve, mut found) = (random.usize(..=text.len() - length), Sieve::new(1), Vec::new());
            sieve.add(7, &text[start..start + length]);
            sieve.scan(7, &text, |at, length| found.push((at, length)));
            assert!(found.contains(&(start, length)) && found.len() < 9, "{text:?} {start} {length}");
        }
    }
}
