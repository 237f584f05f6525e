//! The balanced Bloom filter of Kanizo, Hay and Keslassy, and a variant for sets known in advance.
//!
//! A blocked filter's false positives come mostly from its fullest blocks. Here a full block refuses
//! a key, which tries up to two more blocks and then goes to an exact overflow list. The low bits of
//! a block's first byte are its tag, which tells a query whether to look further.

pub mod model;

use serde::{Deserialize, Serialize};

use super::bits::{Bits, LINE_BITS};
use super::{Keys, bits_per_key_for, remix, scale};
use model::{Design, Prediction};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scheme {
    /// One block, then the overflow list. The tag counts the block's keys.
    Simple,
    /// Up to three blocks of one table.
    Sequential,
    /// Up to three blocks, each in a smaller table than the last.
    MultiLevel,
    /// As `MultiLevel`, but each key has a rank and the tag is the highest rank that the block
    /// accepts. A query therefore knows the one block that could hold its key.
    Threshold,
}

pub struct Probe {
    pub is_maybe: bool,
    /// Blocks read. The overflow list is not counted, as in the paper.
    pub reads: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Table {
    first_block: usize,
    blocks: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Balanced {
    design: Design,
    pub prediction: Prediction,
    /// The table of each attempt.
    route: Vec<Table>,
    overflow: Vec<u64>,
}

/// One key's attempt on one block.
struct Attempt {
    block: std::ops::Range<usize>,
    /// Unrelated to the choice of block. Gives the key's rank, its coin toss and its bits.
    dice: u64,
}

impl Balanced {
    /// The scheme that measures best, on whole cache lines.
    pub(super) fn for_rate(keys: u64, rate: f64) -> Self {
        let predict = |bits| model::design(Scheme::Threshold, LINE_BITS, bits).1.rate;
        Self::new(Scheme::Threshold, LINE_BITS, keys, bits_per_key_for(rate, predict))
    }

    /// `block_bits` is 256 or 512. `bits_per_key` leaves out the overflow list.
    pub fn new(scheme: Scheme, block_bits: usize, keys: u64, bits_per_key: f64) -> Self {
        let (design, prediction) = model::design(scheme, block_bits, bits_per_key);
        let mut next_block = 0;
        let tables = scheme.table_shares().into_iter().map(|share| {
            let blocks = ((keys as f64 * bits_per_key * share / block_bits as f64).ceil() as usize).max(1);
            next_block += blocks;
            Table { first_block: next_block - blocks, blocks }
        });
        let tables: Vec<_> = tables.collect();
        Self {
            design,
            prediction,
            route: scheme.route().iter().map(|&table| tables[table]).collect(),
            overflow: Vec::new(),
        }
    }

    pub(super) fn lines(&self) -> usize {
        let blocks = self.route.last().map_or(0, |table| table.first_block + table.blocks);
        (blocks * self.design.block_bits).div_ceil(LINE_BITS)
    }

    pub fn overflow_len(&self) -> usize {
        self.overflow.len()
    }

    #[inline]
    pub(super) fn first_line(&self, hash: u64) -> usize {
        self.attempts(hash).next().map_or(0, |attempt| attempt.block.start / Bits::BYTES_PER_LINE)
    }

    #[inline]
    pub fn probe(&self, bits: &Bits, hash: u64) -> Probe {
        let mut reads = 0;
        for attempt in self.attempts(hash) {
            reads += 1;
            let block = &bits.as_bytes()[attempt.block.clone()];
            let has_bits = || self.positions(attempt.dice).all(|bit| block[bit / 8] >> (bit % 8) & 1 == 1);
            let is_maybe = match self.design.scheme {
                Scheme::Threshold if self.rank(&attempt) <= self.tag(block) => has_bits(),
                Scheme::Threshold => continue,
                _ if has_bits() => true,
                _ if f64::from(self.tag(block)) < self.design.limit.floor() => false,
                _ => continue,
            };
            return Probe { is_maybe, reads };
        }
        Probe { is_maybe: self.overflow.binary_search(&hash).is_ok(), reads }
    }

    pub(super) fn fill<K: Keys>(&mut self, bits: &mut Bits, keys: &mut K) -> Result<(), K::Error> {
        if self.design.scheme == Scheme::Threshold {
            (0..self.route.len()).try_for_each(|level| self.set_thresholds(level, bits.as_bytes_mut(), keys))?;
        }
        let mut overflow = Vec::new();
        keys.for_each_batch(&mut |batch| {
            overflow.extend(batch.iter().filter(|&&hash| !self.insert(bits.as_bytes_mut(), hash)))
        })?;
        overflow.sort_unstable();
        self.overflow = overflow;
        Ok(())
    }

    fn insert(&self, bytes: &mut [u8], hash: u64) -> bool {
        let is_counted = self.design.scheme != Scheme::Threshold;
        let accepts = |attempt: &Attempt| {
            let tag = self.tag(&bytes[attempt.block.clone()]);
            if is_counted { u32::from(tag) < self.capacity(attempt.dice) } else { self.rank(attempt) <= tag }
        };
        let Some(attempt) = self.attempts(hash).find(accepts) else { return false };
        let block = &mut bytes[attempt.block];
        block[0] += u8::from(is_counted);
        self.positions(attempt.dice).for_each(|bit| block[bit / 8] |= 1 << (bit % 8));
        true
    }

    /// A block has as many ranks as bytes, so it can count its own arrivals and the build needs no more memory.
    fn set_thresholds<K: Keys>(&self, level: usize, bytes: &mut [u8], keys: &mut K) -> Result<(), K::Error> {
        keys.for_each_batch(&mut |batch| {
            for &hash in batch {
                let mut attempts = self.attempts(hash);
                let is_refused =
                    attempts.by_ref().take(level).all(|earlier| self.rank(&earlier) > self.tag(&bytes[earlier.block]));
                if let Some(attempt) = attempts.next().filter(|_| is_refused) {
                    let count = &mut bytes[attempt.block.start + usize::from(self.rank(&attempt))];
                    *count = count.saturating_add(1);
                }
            }
        })?;
        let blocks = bytes.chunks_exact_mut(self.design.block_bits / 8).zip(0..);
        for (block, number) in blocks.skip(self.route[level].first_block).take(self.route[level].blocks) {
            let mut room = Some(self.capacity(remix(number, 1)));
            let ranks_that_fit = block.iter().take_while(|&&count| {
                room = room.and_then(|room| room.checked_sub(count.into()));
                room.is_some()
            });
            let highest_rank = ranks_that_fit.count().saturating_sub(1) as u8;
            block.fill(0);
            block[0] = highest_rank;
        }
        Ok(())
    }

    #[inline]
    fn attempts(&self, hash: u64) -> impl Iterator<Item = Attempt> {
        let size = self.design.block_bits / 8;
        self.route.iter().scan(hash, move |hash, table| {
            let start = (table.first_block + scale(*hash, table.blocks)) * size;
            let attempt = Attempt { block: start..start + size, dice: remix(*hash, 1) };
            *hash = remix(*hash, 2);
            Some(attempt)
        })
    }

    /// The limit, rounded up or down by a toss that is fair to its fraction.
    fn capacity(&self, dice: u64) -> u32 {
        (self.design.limit + f64::from(dice as u16) / 65536.0) as u32
    }

    #[inline]
    fn tag(&self, block: &[u8]) -> u8 {
        block[0] & self.tag_mask()
    }

    #[inline]
    fn rank(&self, attempt: &Attempt) -> u8 {
        attempt.dice as u8 & self.tag_mask()
    }

    #[inline]
    fn tag_mask(&self) -> u8 {
        ((1u32 << self.design.tag_bits) - 1) as u8
    }

    #[inline]
    fn positions(&self, dice: u64) -> impl Iterator<Item = usize> + use<> {
        let Design { block_bits, tag_bits, hashes, .. } = self.design;
        (0..hashes).scan(dice | 1, move |state, _| {
            *state = state.wrapping_mul(0xd134_2543_de82_ef95);
            Some(tag_bits + scale(*state, block_bits - tag_bits))
        })
    }
}
