//! Bloom filters over 64-bit hashes. A "no" is certain; a "maybe" needs confirming. No I/O.

pub mod balanced;
mod bits;
mod blocked;
mod classic;
mod simd;

use serde::{Deserialize, Serialize};

use balanced::Balanced;
pub use bits::Bits;
use blocked::Blocked;
use classic::Classic;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Blocked,
    Balanced,
    Classic,
}

/// The keys of a filter, which a build may go through several times.
pub trait Keys {
    type Error;

    fn count(&self) -> u64;
    fn for_each_batch(&mut self, visit: &mut dyn FnMut(&[u64])) -> Result<(), Self::Error>;
}

impl Keys for &[u64] {
    type Error = std::convert::Infallible;

    fn count(&self) -> u64 {
        self.len() as u64
    }

    fn for_each_batch(&mut self, visit: &mut dyn FnMut(&[u64])) -> Result<(), Self::Error> {
        self.chunks(4096).for_each(visit);
        Ok(())
    }
}

/// Everything about a filter but its bits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    Blocked(Blocked),
    Balanced(Balanced),
    Classic(Classic),
}

impl Layout {
    /// The smallest filter of its kind that is predicted to meet `rate`.
    pub fn for_rate(kind: Kind, keys: u64, rate: f64) -> Self {
        match kind {
            Kind::Blocked => Self::Blocked(Blocked::for_rate(keys, rate)),
            Kind::Balanced => Self::Balanced(Balanced::for_rate(keys, rate)),
            Kind::Classic => Self::Classic(Classic::for_rate(keys, rate)),
        }
    }

    fn lines(&self) -> usize {
        match self {
            Self::Blocked(layout) => layout.lines,
            Self::Balanced(layout) => layout.lines(),
            Self::Classic(layout) => layout.lines,
        }
    }

    pub fn predicted_rate(&self) -> f64 {
        match self {
            Self::Blocked(layout) => layout.predicted_rate,
            Self::Balanced(layout) => layout.prediction.rate,
            Self::Classic(layout) => layout.predicted_rate,
        }
    }
}

pub struct Filter {
    layout: Layout,
    bits: Bits,
}

impl Filter {
    pub fn build<K: Keys>(mut layout: Layout, keys: &mut K) -> Result<Self, K::Error> {
        let mut bits = Bits::zeroed(layout.lines());
        match &mut layout {
            Layout::Blocked(layout) => keys.for_each_batch(&mut |batch| layout.insert_all(&mut bits, batch))?,
            Layout::Classic(layout) => keys.for_each_batch(&mut |batch| layout.insert_all(&mut bits, batch))?,
            Layout::Balanced(layout) => layout.fill(&mut bits, keys)?,
        }
        Ok(Self::new(layout, bits))
    }

    fn new(mut layout: Layout, bits: Bits) -> Self {
        if let Layout::Blocked(layout) = &mut layout {
            layout.choose_instructions();
        }
        Self { layout, bits }
    }

    /// `None` if the bits are not of the layout's size.
    pub fn from_parts(layout: Layout, bits: Bits) -> Option<Self> {
        (layout.lines() == bits.lines().len() && layout.lines() > 0).then(|| Self::new(layout, bits))
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn bits(&self) -> &Bits {
        &self.bits
    }

    pub fn size_in_bytes(&self) -> usize {
        let overflow = if let Layout::Balanced(layout) = &self.layout { layout.overflow_len() * 8 } else { 0 };
        self.bits.as_bytes().len() + overflow
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        match &self.layout {
            Layout::Blocked(layout) => layout.may_contain(&self.bits, hash),
            Layout::Balanced(layout) => out_of_line(|| layout.probe(&self.bits, hash).is_maybe),
            Layout::Classic(layout) => out_of_line(|| layout.may_contain(&self.bits, hash)),
        }
    }

    /// Starts to fetch the first cache line that a probe for `hash` will read.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        let line = match &self.layout {
            Layout::Balanced(layout) => layout.first_line(hash),
            Layout::Blocked(_) | Layout::Classic(_) => scale(hash, self.bits.lines().len()),
        };
        simd::prefetch(self.bits.lines(), line);
    }

    /// Probes many keys, so that their cache misses overlap. Answers come in order.
    #[inline]
    pub fn probe_batch(&self, hashes: impl IntoIterator<Item = u64>, mut answer: impl FnMut(bool)) {
        const AHEAD: usize = 16;
        let (mut waiting, mut count) = ([0; AHEAD], 0);
        for hash in hashes {
            self.prefetch(hash);
            let oldest = std::mem::replace(&mut waiting[count % AHEAD], hash);
            if count >= AHEAD {
                answer(self.may_contain(oldest));
            }
            count += 1;
        }
        (count.saturating_sub(AHEAD)..count).for_each(|turn| answer(self.may_contain(waiting[turn % AHEAD])));
    }
}

/// Keeps a caller's loop short, so that the processor sees more probes ahead and overlaps their misses.
#[inline(never)]
fn out_of_line(probe: impl FnOnce() -> bool) -> bool {
    probe()
}

/// Derives an unrelated hash. This is SplitMix64's step, with `stream` choosing the increment.
#[inline]
pub const fn remix(hash: u64, stream: u64) -> u64 {
    let mut x = hash.wrapping_add(stream.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// Maps a hash onto `0..range` by its high bits.
#[inline]
fn scale(hash: u64, range: usize) -> usize {
    ((u128::from(hash) * range as u128) >> 64) as usize
}

/// The chances of 0, 1, 2... arrivals when `mean` are expected, out to where they vanish.
fn poisson(mean: f64) -> impl Iterator<Item = f64> + Clone {
    let terms = (mean + 12.0 * mean.sqrt() + 12.0) as u32;
    (0..terms).scan((-mean).exp(), move |chance, count| {
        Some(std::mem::replace(chance, *chance * mean / f64::from(count + 1)))
    })
}

/// The least value in a range for which `is_enough` holds, to one part in 65,536 of the range.
fn bisect(mut low: f64, mut high: f64, is_enough: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..16 {
        let middle = (low + high) / 2.0;
        if is_enough(middle) { high = middle } else { low = middle }
    }
    high
}

fn bits_per_key_for(rate: f64, predict: impl Fn(f64) -> f64) -> f64 {
    bisect(3.0, 128.0, |bits| predict(bits) <= rate)
}

#[cfg(test)]
mod tests;
