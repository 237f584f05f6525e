//! The textbook filter, by double hashing. It is the smallest, and each bit is a cache miss.

use serde::{Deserialize, Serialize};

use super::bits::{Bits, LINE_BITS, lines_for};
use super::{bits_per_key_for, remix, scale};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classic {
    pub(super) lines: usize,
    pub(super) predicted_rate: f64,
    hashes: u32,
}

impl Classic {
    pub(super) fn for_rate(keys: u64, rate: f64) -> Self {
        let hashes = (-rate.log2()).round().max(1.0);
        let predict = |bits_per_key: f64| (1.0 - (-hashes / bits_per_key).exp()).powf(hashes);
        let bits_per_key = bits_per_key_for(rate, predict);
        Self { lines: lines_for(keys, bits_per_key), predicted_rate: predict(bits_per_key), hashes: hashes as u32 }
    }

    /// The step itself grows (Dillinger and Manolios), or a small step would put every bit in one place.
    fn positions(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let (size, growth) = (self.lines * LINE_BITS, remix(hash, 2));
        (0..self.hashes).scan((hash, remix(hash, 1)), move |(at, step), _| {
            let position = scale(*at, size);
            (*at, *step) = (at.wrapping_add(*step), step.wrapping_add(growth));
            Some(position)
        })
    }

    pub(super) fn insert_all(&self, bits: &mut Bits, hashes: &[u64]) {
        let bytes = bits.as_bytes_mut();
        hashes.iter().flat_map(|&hash| self.positions(hash)).for_each(|bit| bytes[bit / 8] |= 1 << (bit % 8));
    }

    #[inline]
    pub(super) fn may_contain(&self, bits: &Bits, hash: u64) -> bool {
        let bytes = bits.as_bytes();
        self.positions(hash).all(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1)
    }
}
