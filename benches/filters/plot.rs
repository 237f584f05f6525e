//! A line plot with a logarithmic y axis, as SVG.

use std::fmt::Write;

const COLOURS: [&str; 10] =
    ["#777", "#b07aa1", "#e15759", "#f28e2b", "#4e79a7", "#1c6b45", "#59c14f", "#9c755f", "#c9a400", "#17becf"];

/// Each series has a value for each label. Returns the Markdown that shows the plot.
pub fn plot(name: &str, title: &str, labels: &[String], series: &[(&str, Vec<f64>)]) -> std::io::Result<String> {
    let logs = || series.iter().flat_map(|(_, values)| values).filter(|value| **value > 0.0).map(|value| value.log10());
    let (low, high) = (logs().fold(f64::MAX, f64::min).floor(), logs().fold(f64::MIN, f64::max).ceil());
    let x = |at: usize| 70.0 + 440.0 * at as f64 / (labels.len() - 1) as f64;
    let y = |log: f64| 330.0 - 290.0 * (log - low) / (high - low);
    let mut svg = String::from(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 365" font-family="sans-serif" font-size="12">"#,
    );
    let _ = writeln!(
        svg,
        r#"<rect width="720" height="365" fill="white"/><text x="70" y="22" font-size="14">{title}</text>"#
    );
    for power in low as i32..=high as i32 {
        let y = y(power.into());
        let _ = writeln!(
            svg,
            r##"<path d="M70 {y:.0}H510" stroke="#ddd"/><text x="62" y="{y:.0}" dy="4" text-anchor="end">1e{power}</text>"##
        );
    }
    for (at, label) in labels.iter().enumerate() {
        let _ = writeln!(svg, r#"<text x="{:.0}" y="350" text-anchor="middle">{label}</text>"#, x(at));
    }
    for (row, ((name, values), colour)) in series.iter().zip(COLOURS).enumerate() {
        let drawn = values.iter().enumerate().filter(|(_, value)| **value > 0.0);
        let points: Vec<_> = drawn.map(|(at, value)| format!("{:.0},{:.1}", x(at), y(value.log10()))).collect();
        let _ = writeln!(
            svg,
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
            points.join(" ")
        );
        let _ = writeln!(
            svg,
            r#"<path d="M530 {0}h16" stroke="{colour}" stroke-width="3"/><text x="552" y="{0}" dy="4">{name}</text>"#,
            50 + 20 * row
        );
    }
    std::fs::create_dir_all("docs/images")?;
    std::fs::write(format!("docs/images/{name}.svg"), svg + "</svg>\n")?;
    Ok(format!("![{title}](images/{name}.svg)"))
}
