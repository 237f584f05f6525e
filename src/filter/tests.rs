use super::balanced::{Balanced, Scheme, model};
use super::*;

const KINDS: [Kind; 3] = [Kind::Blocked, Kind::Balanced, Kind::Classic];

fn present(count: u64) -> Vec<u64> {
    (0..count).map(|n| remix(n, 7)).collect()
}

fn absent(count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(|n| remix(!n, 7))
}

fn build(layout: Layout, keys: &[u64]) -> Filter {
    let Ok(filter) = Filter::build(layout, &mut &*keys);
    assert!(keys.iter().all(|&key| filter.may_contain(key)), "false negative in {:?}", filter.layout());
    filter
}

/// Allows four standard deviations of counting noise, and 8% for the luck of one filter.
fn assert_rate_as_predicted(filter: &Filter, queries: u64) {
    let found = absent(queries).filter(|&key| filter.may_contain(key)).count() as f64;
    let expected = filter.layout().predicted_rate() * queries as f64;
    assert!((found - expected).abs() < 4.0 * expected.sqrt() + 0.08 * expected, "{found} against {expected}");
}

#[test]
fn each_kind_measures_the_rate_that_it_predicts() {
    let keys = present(50_000);
    for kind in KINDS {
        for (rate, queries) in [(1e-2, 200_000), (1e-3, 500_000), (1e-4, 2_000_000), (1e-6, 3_000_000)] {
            let filter = build(Layout::for_rate(kind, 50_000, rate), &keys);
            assert!((0.97 * rate..=rate).contains(&filter.layout().predicted_rate()));
            assert_rate_as_predicted(&filter, queries);
        }
    }
}

#[test]
fn no_false_negatives_when_empty_tiny_overfull_or_repetitive() {
    for kind in KINDS {
        assert!(!build(Layout::for_rate(kind, 0, 1e-3), &[]).may_contain(1));
        build(Layout::for_rate(kind, 1, 1e-3), &present(1));
        build(Layout::for_rate(kind, 10, 0.1), &present(5000));
        build(Layout::for_rate(kind, 1000, 1e-9), &[42; 1000]);
    }
}

#[test]
fn a_batch_gives_the_same_answers_in_order() {
    let keys = present(1000);
    let filter =
        build(Layout::for_rate(Kind::Blocked, 500, 1e-3), &keys.iter().copied().step_by(2).collect::<Vec<_>>());
    for count in [0, 3, 16, 1000] {
        let mut answers = Vec::new();
        filter.probe_batch(keys[..count].iter().copied(), |answer| answers.push(answer));
        assert_eq!(answers, keys[..count].iter().map(|&key| filter.may_contain(key)).collect::<Vec<_>>());
    }
}

#[test]
fn each_balancing_scheme_follows_its_model() {
    let keys = present(100_000);
    for scheme in [Scheme::Simple, Scheme::Sequential, Scheme::MultiLevel, Scheme::Threshold] {
        let filter = build(Layout::Balanced(Balanced::new(scheme, 256, 100_000, 16.0)), &keys);
        assert_rate_as_predicted(&filter, 500_000);
        let Layout::Balanced(layout) = filter.layout() else { unreachable!() };
        let reads = |keys: &mut dyn Iterator<Item = u64>| {
            keys.map(|key| f64::from(layout.probe(filter.bits(), key).reads)).sum::<f64>() / 1e5
        };
        assert!((reads(&mut keys.iter().copied()) - layout.prediction.reads_when_present).abs() < 0.02, "{scheme:?}");
        assert!((reads(&mut absent(100_000)) - layout.prediction.reads_when_absent).abs() < 0.04, "{scheme:?}");
        assert!((300..700).contains(&layout.overflow_len()), "{scheme:?}: {}", layout.overflow_len());
        assert!(layout.prediction.rate > model::lower_bound(256, 16.0));
    }
}
