//! False positives, counted and set beside their predictions.

use bloomgate::internals::filter::balanced::{Balanced, Scheme, model};
use bloomgate::internals::filter::{Filter, Kind, Layout, remix};

use crate::plot::plot;
use crate::{Page, build};

const KEYS: u64 = 1_000_000;

fn present() -> Vec<u64> {
    (0..KEYS).map(|n| remix(n, 3)).collect()
}

fn absent(count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(|n| remix(!n, 3))
}

/// The rate, and how many false positives it rests on.
fn measure(filter: &Filter) -> (f64, u64) {
    let (queries, mut found) = ((2000.0 / filter.layout().predicted_rate()).clamp(1e7, 4e8) as u64, 0);
    filter.probe_batch(absent(queries), |is_maybe| found += u64::from(is_maybe));
    (found as f64 / queries as f64, found)
}

pub fn rates(page: &mut Page) {
    page.say("## Configured and measured rates\n\nOne million keys. Each cell is the measured rate, the false positives counted, and the bits for a key.");
    let keys = present();
    let cell = |kind, rate| {
        let filter = build(Layout::for_rate(kind, KEYS, rate), &keys);
        let (measured, found) = measure(&filter);
        format!("{measured:.2e} ({found}), {:.1} bits", filter.size_in_bytes() as f64 * 8.0 / KEYS as f64)
    };
    let rows = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6].map(|rate| {
        let predicted = format!("{:.2e}", Layout::for_rate(Kind::Blocked, KEYS, rate).predicted_rate());
        [format!("{rate:e}"), predicted]
            .into_iter()
            .chain([Kind::Blocked, Kind::Balanced, Kind::Classic].map(|kind| cell(kind, rate)))
            .collect()
    });
    page.table(&["configured", "predicted (blocked)", "blocked", "balanced", "classic"], &rows);
}

pub fn poster(page: &mut Page) -> std::io::Result<()> {
    page.say(
        "## Balancing schemes\n\nOne million keys in 256-bit blocks. Bits for a key leave out the overflow list. The gain is the modelled \
         rate of an\nunbalanced filter with the same blocks, at its best hash count, over the measured rate.",
    );
    let (keys, sizes) = (present(), [16.0, 24.0, 32.0, 40.0]);
    let schemes = [
        ("simple", Scheme::Simple),
        ("sequential", Scheme::Sequential),
        ("multi-level", Scheme::MultiLevel),
        ("threshold", Scheme::Threshold),
    ];
    let (mut rows, mut series) = (Vec::new(), Vec::new());
    for (name, scheme) in schemes {
        let mut rates = Vec::new();
        for bits in sizes {
            let filter = build(Layout::Balanced(Balanced::new(scheme, 256, KEYS, bits)), &keys);
            let Layout::Balanced(layout) = filter.layout() else { unreachable!() };
            let reads = |keys: &mut dyn Iterator<Item = u64>| {
                keys.map(|key| f64::from(layout.probe(filter.bits(), key).reads)).sum::<f64>() / KEYS as f64
            };
            let (rate, found) = measure(&filter);
            rates.push(rate);
            rows.push(vec![
                name.into(),
                bits.to_string(),
                format!("{:.1e}", layout.prediction.rate),
                format!("{rate:.1e} ({found})"),
                format!("{:.1}x", model::unbalanced_rate(256, bits, None) / rate),
                format!("{:.2}%", 100.0 * layout.overflow_len() as f64 / KEYS as f64),
                format!("{:.2}", reads(&mut keys.iter().copied())),
                format!("{:.2}", reads(&mut absent(KEYS))),
            ]);
        }
        series.push((name, rates));
    }
    page.table(
        &["scheme", "bits", "predicted", "measured (count)", "gain", "overflow", "reads, present", "reads, absent"],
        &rows,
    );
    let modelled = |rate: fn(f64) -> f64| sizes.map(rate).to_vec();
    let models = [
        ("unbalanced (model)", modelled(|bits| model::unbalanced_rate(256, bits, None))),
        (
            "same, classic hash count",
            modelled(|bits| model::unbalanced_rate(256, bits, Some((bits * 2f64.ln()).round() as usize))),
        ),
        ("lower bound (model)", modelled(|bits| model::lower_bound(256, bits))),
    ];
    let labels = sizes.map(|bits| format!("{bits} bits"));
    let rows = models.each_ref().map(|(name, rates)| {
        [name.to_string()].into_iter().chain(rates.iter().map(|rate| format!("{rate:.1e}"))).collect()
    });
    page.table(&[&["modelled".into()], &labels[..]].concat(), &rows);
    series.extend(models);
    page.say(&plot("balancing", "False-positive rate by bits for a key", &labels, &series)?);
    Ok(())
}
