//! A bitmap of how grams begin. No place in a text waits on the one before, so eight are looked up at once.
#![allow(unsafe_code)]

use serde::{Deserialize, Serialize};

/// A head is three and a half bytes, so that a gram of three sets only 16 bits.
pub const HEAD_BITS: u32 = 28;
/// A bitmap is sparse while it fits in the processor's nearest cache, and dense beyond that.
const SPARSE_WORDS_PER_GRAM: usize = 16;
const MAX_SPARSE_WORDS: usize = 16 << 10;
const DENSE_GRAMS_PER_WORD: usize = 2;
/// Beyond this, a head's bits would not tell all the places apart.
const MAX_WORDS: usize = 1 << 20;
const MIN_WORDS: usize = 64;

/// Its length is a power of two.
#[derive(Serialize, Deserialize)]
pub struct Heads(Vec<u32>);

impl Heads {
    pub fn new(grams: usize) -> Self {
        let words = (grams * SPARSE_WORDS_PER_GRAM).min(MAX_SPARSE_WORDS).max(grams / DENSE_GRAMS_PER_WORD);
        Self(vec![0; words.next_power_of_two().clamp(MIN_WORDS, MAX_WORDS)])
    }

    pub fn add(&mut self, seed: u64, head: u32) {
        let place = head.wrapping_mul(multiplier(seed)) >> self.shift();
        self.0[place as usize / 32] |= 1 << (place % 32);
    }

    #[inline]
    pub fn contains(&self, seed: u64, head: u32) -> bool {
        let place = head.wrapping_mul(multiplier(seed)) >> self.shift();
        self.0.get(place as usize / 32).is_some_and(|word| word >> (place % 32) & 1 == 1)
    }

    /// Visits each of the first `count` places in `text` at which a gram may begin, and perhaps a few beyond them.
    /// `text` goes on for 16 bytes more.
    #[inline]
    pub fn sift(&self, seed: u64, text: &[u8], count: usize, visit: impl FnMut(usize)) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { self.sift_with_avx2(seed, text, count, visit) };
        }
        self.sift_portably(seed, text, count, visit);
    }

    fn sift_portably(&self, seed: u64, text: &[u8], count: usize, mut visit: impl FnMut(usize)) {
        for (at, head) in text.array_windows().take(count).enumerate() {
            if self.contains(seed, u32::from_le_bytes(*head)) {
                visit(at);
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn sift_with_avx2(&self, seed: u64, text: &[u8], count: usize, mut visit: impl FnMut(usize)) {
        use std::arch::x86_64::*;

        const PLACES_PER_GROUP: usize = 8;
        const PLACES_PER_ROUND: usize = u64::BITS as usize;
        const EACH_HEAD: [u8; 32] =
            [0, 1, 2, 3, 1, 2, 3, 4, 2, 3, 4, 5, 3, 4, 5, 6, 4, 5, 6, 7, 5, 6, 7, 8, 6, 7, 8, 9, 7, 8, 9, 10];
        let Some(last_word) = self.0.len().checked_sub(1) else { return };
        let last_word = _mm256_set1_epi32(last_word.min(MAX_WORDS - 1) as i32);
        let (multiplier, shift) = (_mm256_set1_epi32(multiplier(seed) as i32), _mm256_set1_epi32(self.shift() as i32));
        let sift_group = |bytes: [u8; 16]| {
            let heads =
                _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(bytes)), bytemuck::cast(EACH_HEAD));
            let place = _mm256_srlv_epi32(_mm256_mullo_epi32(heads, multiplier), shift);
            let word = _mm256_and_si256(_mm256_srli_epi32(place, 5), last_word);
            // SAFETY: the mask leaves no index above the last word's.
            let words = unsafe { _mm256_i32gather_epi32(self.0.as_ptr().cast(), word, 4) };
            // This moves each wanted bit to the top of its word.
            let bits = _mm256_sllv_epi32(words, _mm256_andnot_si256(place, _mm256_set1_epi32(31)));
            _mm256_movemask_ps(_mm256_castsi256_ps(bits)) as u64
        };
        let mut next = 0;
        while next < count {
            let (start, end, mut places) = (next, count.min(next + PLACES_PER_ROUND), 0);
            while next < end {
                places |= text[next..].first_chunk().map_or(0, |bytes| sift_group(*bytes)) << (next - start);
                next += PLACES_PER_GROUP;
            }
            while places != 0 {
                visit(start + places.trailing_zeros() as usize);
                places &= places - 1;
            }
        }
    }

    /// Leaves as many of a product's top bits as it takes to number the bitmap's.
    #[inline]
    fn shift(&self) -> u32 {
        u32::BITS - (self.0.len().clamp(MIN_WORDS, MAX_WORDS) * 32).ilog2()
    }
}

/// Its low bits are zero, so a product ignores all but the low [`HEAD_BITS`] of a head.
#[inline]
fn multiplier(seed: u64) -> u32 {
    (seed as u32 | 1) << (u32::BITS - HEAD_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_find_the_same_places_as_plain_code() {
        let mut random = fastrand::Rng::with_seed(7);
        for grams in [1, 300, 5000] {
            let (mut heads, seed) = (Heads::new(grams), random.u64(..));
            for _ in 0..grams * 8 {
                heads.add(seed, random.u32(..));
            }
            let mut found = 0;
            for count in (0..200).map(|groups| groups * 8) {
                let text: Vec<_> = (0..count + 16).map(|_| random.u8(..)).collect();
                let (mut quickly, mut plainly) = (Vec::new(), Vec::new());
                heads.sift(seed, &text, count, |at| quickly.push(at));
                heads.sift_portably(seed, &text, count, |at| plainly.push(at));
                assert_eq!(quickly, plainly);
                found += plainly.len();
            }
            assert!(found > 0);
        }
    }
}
