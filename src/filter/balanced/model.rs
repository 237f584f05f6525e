//! Predicts each scheme's loads, reads and false positives, and so chooses its limit and hash count.

use serde::{Deserialize, Serialize};

use super::Scheme;
use crate::filter::{bisect, poisson};

/// The share of arrivals that a table refuses: 1 + q + q² = 1.2 reads.
const REFUSED: f64 = 0.170_82;
const OVERFLOW: f64 = REFUSED * REFUSED * REFUSED;
const MAX_HASHES: usize = 30;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Design {
    pub scheme: Scheme,
    pub block_bits: usize,
    pub tag_bits: usize,
    pub hashes: usize,
    /// How many keys a block takes. The fraction is the chance of one more.
    pub limit: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Prediction {
    pub rate: f64,
    pub overflow: f64,
    pub reads_when_present: f64,
    pub reads_when_absent: f64,
}

impl Scheme {
    pub(super) fn table_shares(self) -> Vec<f64> {
        match self {
            Self::Simple | Self::Sequential => vec![1.0],
            Self::MultiLevel | Self::Threshold => {
                [1.0, REFUSED, REFUSED * REFUSED].map(|arrivals| arrivals / 1.2).into()
            }
        }
    }

    /// The table of each attempt.
    pub(super) fn route(self) -> &'static [usize] {
        match self {
            Self::Simple => &[0],
            Self::Sequential => &[0, 0, 0],
            Self::MultiLevel | Self::Threshold => &[0, 1, 2],
        }
    }
}

/// What filling a filter leads to.
struct Outcome {
    /// For each load, how many blocks of that load an absent key is tested against.
    tested: Vec<f64>,
    overflow: f64,
    reads_when_present: f64,
    reads_when_absent: f64,
}

/// The tightest limit that overflows 0.5% of keys, with the best hash count.
pub(super) fn design(scheme: Scheme, block_bits: usize, bits_per_key: f64) -> (Design, Prediction) {
    let keys_per_block = block_bits as f64 / bits_per_key;
    let fill = |limit| match scheme {
        Scheme::Threshold => fill_by_rank(block_bits / 8, keys_per_block * 1.2, limit),
        _ => fill_by_count(scheme, keys_per_block, limit),
    };
    let limit = bisect(1.0, (2.0 * keys_per_block + 8.0).min(254.0), |limit| fill(limit).overflow <= OVERFLOW);
    let Outcome { tested, overflow, reads_when_present, reads_when_absent } = fill(limit);
    let tag_values = if scheme == Scheme::Threshold { block_bits / 8 } else { limit as usize + 2 };
    let tag_bits = tag_values.next_power_of_two().ilog2() as usize;
    let (hashes, rate) = best_hash_count(block_bits - tag_bits, &tested);
    (
        Design { scheme, block_bits, tag_bits, hashes, limit },
        Prediction { rate, overflow, reads_when_present, reads_when_absent },
    )
}

/// A plain blocked filter whose bits may fall anywhere in the block. `hashes` defaults to the best count.
pub fn unbalanced_rate(block_bits: usize, bits_per_key: f64, hashes: Option<usize>) -> f64 {
    let loads: Vec<_> = poisson(block_bits as f64 / bits_per_key).collect();
    hashes.map_or_else(|| best_hash_count(block_bits, &loads).1, |hashes| rate(block_bits, hashes, &loads))
}

/// The paper's lower bound for 1.2 reads and 0.5% overflow: throw 1.2 keys for each real one, then
/// take the surplus out of the fullest blocks.
pub fn lower_bound(block_bits: usize, bits_per_key: f64) -> f64 {
    let keys_per_block = block_bits as f64 / bits_per_key;
    let pushed_back = |limit: f64| {
        let mut loads = vec![0.0; limit as usize + 2];
        for (load, chance) in poisson(1.2 * keys_per_block).enumerate() {
            loads[load.min(limit as usize)] += chance * (1.0 - limit.fract());
            loads[load.min(limit as usize + 1)] += chance * limit.fract();
        }
        loads
    };
    let limit =
        bisect(0.0, 3.0 * keys_per_block, |limit| mean(&pushed_back(limit)) >= keys_per_block * (1.0 - OVERFLOW));
    best_hash_count(block_bits, &pushed_back(limit)).1
}

fn mean(loads: &[f64]) -> f64 {
    loads.iter().zip(0..).map(|(chance, load)| chance * f64::from(load)).sum()
}

/// Follows the tables' load distributions as keys arrive in small steps.
fn fill_by_count(scheme: Scheme, keys_per_block: f64, limit: f64) -> Outcome {
    const STEPS: u32 = 4000;
    let (shares, full) = (scheme.table_shares(), limit as usize);
    let mut tables = vec![[vec![1.0], vec![0.0; full + 1]].concat(); shares.len()];
    let (mut overflow, mut reads_when_present) = (0.0, 0.0);
    for _ in 0..STEPS {
        let mut arriving = 1.0 / f64::from(STEPS);
        for &table in scheme.route() {
            let (loads, per_block) = (&mut tables[table], arriving * keys_per_block / shares[table]);
            reads_when_present += arriving;
            arriving *= loads[full] * (1.0 - limit.fract()) + loads[full + 1];
            for load in (0..=full).rev() {
                let moved = loads[load] * per_block * if load == full { limit.fract() } else { 1.0 };
                loads[load] -= moved;
                loads[load + 1] += moved;
            }
        }
        overflow += arriving;
    }
    let (mut tested, mut reaching) = (vec![0.0; full + 2], 1.0);
    for loads in scheme.route().iter().map(|&table| &tables[table]) {
        tested.iter_mut().zip(loads).for_each(|(tested, chance)| *tested += reaching * chance);
        reaching *= loads[full] + loads[full + 1];
    }
    Outcome { reads_when_absent: tested.iter().sum(), tested, overflow, reads_when_present }
}

/// A block takes whole ranks, lowest first, while they fit. All three tables see the same `arrivals` a block.
fn fill_by_rank(ranks: usize, arrivals: f64, limit: f64) -> Outcome {
    let mut tested = vec![0.0; limit as usize + 2];
    let mut kept = 0.0;
    let mut more_than: Vec<_> = poisson(arrivals / ranks as f64).collect();
    more_than.iter_mut().rev().fold(0.0, |above, chance| above + std::mem::replace(chance, above));
    for (capacity, weight) in [(limit as usize, 1.0 - limit.fract()), (limit as usize + 1, limit.fract())] {
        for accepted in 1..=ranks {
            let share = accepted as f64 / ranks as f64;
            for (load, chance) in poisson(arrivals * share).enumerate().take(capacity + 1) {
                let stops_here =
                    if accepted == ranks { 1.0 } else { more_than.get(capacity - load).copied().unwrap_or(0.0) };
                tested[load] += weight * chance * stops_here * share;
                kept += weight * chance * stops_here * load as f64;
            }
        }
    }
    let reads = |refused: f64| 1.0 + refused + refused * refused;
    let (refused, reads_when_absent) = (1.0 - kept / arrivals, reads(1.0 - tested.iter().sum::<f64>()));
    for tested in &mut tested {
        *tested *= reads_when_absent;
    }
    Outcome { tested, overflow: refused.powi(3), reads_when_present: reads(refused), reads_when_absent }
}

fn best_hash_count(bits: usize, tested: &[f64]) -> (usize, f64) {
    let rates = (1..=MAX_HASHES).map(|hashes| (hashes, rate(bits, hashes, tested)));
    rates.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((1, 1.0))
}

/// Exact, because the usual formula is a fifth too low in a block this small.
fn rate(bits: usize, hashes: usize, tested: &[f64]) -> f64 {
    let hit = |count: usize| count as f64 / bits as f64;
    // The chance that a query's positions are this many distinct bits.
    let mut distinct = [vec![1.0], vec![0.0; hashes]].concat();
    let mut all_set = distinct.clone();
    for _ in 0..hashes {
        (1..=hashes).rev().for_each(|d| distinct[d] = distinct[d] * hit(d) + distinct[d - 1] * (1.0 - hit(d - 1)));
        distinct[0] = 0.0;
    }
    let by_load = tested.iter().map(|tested| {
        let passes: f64 = distinct.iter().zip(&all_set).map(|(distinct, all_set)| distinct * all_set).sum();
        for _ in 0..hashes {
            (1..=hashes).rev().for_each(|d| all_set[d] += (all_set[d - 1] - all_set[d]) * hit(d));
        }
        tested * passes
    });
    by_load.sum()
}
