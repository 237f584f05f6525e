//! A key's bits all lie in one cache line: one bit in each of 8 or 16 lanes.

use serde::{Deserialize, Serialize};

use super::bits::{Bits, LINE_BITS, Line, lines_for};
use super::simd::{self, Vectors};
use super::{bits_per_key_for, poisson, remix, scale};

/// An odd multiplier for each lane. The top bits of the product choose the lane's bit.
pub(super) static SALTS: Line = {
    let (mut salts, mut lane) = ([0; 16], 0);
    while lane < 16 {
        salts[lane] = remix(0, lane as u64 + 1) as u32 | 1;
        lane += 1;
    }
    Line(salts)
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Lanes {
    /// Lane `i` is words `i` and `i + 8`, so that one multiplication serves both halves of the line.
    Eight = 8,
    Sixteen = 16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocked {
    pub(super) lines: usize,
    pub(super) predicted_rate: f64,
    lanes: Lanes,
    #[serde(skip)]
    vectors: Option<Vectors>,
}

impl Blocked {
    pub(super) fn for_rate(keys: u64, rate: f64) -> Self {
        let [eight, sixteen] =
            [Lanes::Eight, Lanes::Sixteen].map(|lanes| (lanes, bits_per_key_for(rate, |bits| predict(lanes, bits))));
        let (lanes, bits_per_key) = if eight.1 <= sixteen.1 { eight } else { sixteen };
        let (lines, predicted_rate) = (lines_for(keys, bits_per_key), predict(lanes, bits_per_key));
        Self { lines, predicted_rate, lanes, vectors: None }
    }

    pub(super) fn choose_instructions(&mut self) {
        self.vectors = Vectors::available(self.lanes).next();
    }

    pub(super) fn insert_all(&self, bits: &mut Bits, hashes: &[u64]) {
        for (at, &hash) in hashes.iter().enumerate() {
            simd::prefetch(bits.lines(), scale(hashes.get(at + 16).copied().unwrap_or(hash), self.lines));
            let line = &mut bits.lines_mut()[scale(hash, self.lines)];
            line.0.iter_mut().zip(mask(self.lanes, hash as u32).0).for_each(|(word, wanted)| *word |= wanted);
        }
    }

    #[inline]
    pub(super) fn may_contain(&self, bits: &Bits, hash: u64) -> bool {
        let line = &bits.lines()[scale(hash, bits.lines().len())];
        match self.vectors {
            Some(vectors) => vectors.has_bits(line, hash as u32),
            None => has_bits(line, self.lanes, hash as u32),
        }
    }
}

/// A line's load is Poisson, and each of its keys sets one bit in every lane.
fn predict(lanes: Lanes, bits_per_key: f64) -> f64 {
    let stays_clear = 1.0 - f64::from(lanes as u8) / LINE_BITS as f64;
    let by_load = poisson(LINE_BITS as f64 / bits_per_key).zip(0..);
    by_load.map(|(chance, load)| chance * (1.0 - stays_clear.powi(load)).powi(lanes as i32)).sum()
}

#[inline]
fn mask(lanes: Lanes, hash: u32) -> Line {
    let mut mask = Line::default();
    match lanes {
        Lanes::Eight => (0..8).for_each(|lane| {
            let bit = hash.wrapping_mul(SALTS.0[lane]) >> 26;
            mask.0[lane + 8 * (bit as usize >> 5)] = 1 << (bit & 31);
        }),
        Lanes::Sixteen => mask.0 = SALTS.0.map(|salt| 1 << (hash.wrapping_mul(salt) >> 27)),
    }
    mask
}

/// The portable probe.
#[inline(never)]
fn has_bits(line: &Line, lanes: Lanes, hash: u32) -> bool {
    line.0.iter().zip(mask(lanes, hash).0).fold(0, |missing, (word, wanted)| missing | (wanted & !word)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An index built on one processor must mean the same on another.
    #[test]
    fn vector_and_portable_probes_look_at_the_same_bits() {
        let probes = [Lanes::Eight, Lanes::Sixteen]
            .into_iter()
            .flat_map(|lanes| Vectors::available(lanes).map(move |vectors| (lanes, vectors)));
        for ((lanes, vectors), hash) in probes.flat_map(|probe| (0..100).map(move |n| (probe, remix(n, 1) as u32))) {
            for cleared in 0..LINE_BITS {
                let mut line = Line([u32::MAX; 16]);
                line.0[cleared / 32] ^= 1 << (cleared % 32);
                assert_eq!(vectors.has_bits(&line, hash), has_bits(&line, lanes, hash));
            }
            assert!(vectors.has_bits(&mask(lanes, hash), hash));
        }
    }
}
