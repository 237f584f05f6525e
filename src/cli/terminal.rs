//! What commands say on standard error.

use std::cell::OnceCell;
use std::fmt::Display;
use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use crate::observe::count;

/// Unlike `eprintln!`, it does not panic when nobody is listening.
pub fn note(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Shows only on a terminal, and goes when dropped.
pub fn bar(message: String, details: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} [{{bar:30}}] {details}"))
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length()
        .with_style(style.progress_chars("=> "))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}

/// Takes the fraction done. The bar appears only if a build is large enough to report.
pub fn build_progress() -> impl Fn(f64) {
    let shown = OnceCell::new();
    move |fraction| {
        let bar = shown.get_or_init(|| bar("building the index".into(), "{percent}%"));
        bar.set_length(1000);
        bar.set_position((fraction * 1000.0) as u64);
    }
}
