//! Timing and made-up lists, for both benchmarks.

use std::time::Instant;

/// Nanoseconds for each of `items`, in the fastest of several rounds. The contenders take turns, so
/// that a noisy moment falls on them all.
pub fn race(rounds: usize, items: usize, contenders: &mut [&mut dyn FnMut() -> usize]) -> Vec<(f64, usize)> {
    let mut best = vec![(f64::MAX, 0); contenders.len()];
    for _ in 0..rounds {
        for (run, best) in contenders.iter_mut().zip(&mut best) {
            let started = Instant::now();
            let found = std::hint::black_box(run());
            *best = (best.0.min(started.elapsed().as_nanos() as f64 / items as f64), found);
        }
    }
    best
}

/// A different plausible domain for each number.
pub fn domain(number: u64) -> String {
    let mut random = fastrand::Rng::with_seed(number);
    let mut pick = |options: &[&'static str]| options[random.usize(..options.len())];
    let sub = pick(&["", "", "", "", "www.", "cdn.", "ads.", "a.b."]);
    let word =
        [(); 3].map(|()| pick(&["ka", "lor", "mi", "nex", "pa", "quo", "ri", "sun", "te", "vol", "wi", "zo"])).concat();
    format!("{sub}{word}{number:x}.{}", pick(&["com", "com", "com", "net", "org", "xyz", "co.uk", "de"]))
}
