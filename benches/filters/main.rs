//! Measures the filters, and writes `docs/filter-figures.md` and its plots.

mod accuracy;
#[path = "../common/mod.rs"]
mod common;
mod plot;
mod speed;

use std::fmt::Write;

use bloomgate::internals::filter::{Filter, Layout};

/// The page as it is being written.
#[derive(Default)]
struct Page(String);

impl Page {
    fn say(&mut self, text: &str) {
        println!("{text}\n");
        let _ = writeln!(self.0, "{text}\n");
    }

    fn table(&mut self, headings: &[impl AsRef<str>], rows: &[Vec<String>]) {
        let line = |cells: Vec<&str>| format!("| {} |", cells.join(" | "));
        let head = [line(headings.iter().map(AsRef::as_ref).collect()), line(vec!["---"; headings.len()])];
        let body = rows.iter().map(|row| line(row.iter().map(String::as_str).collect()));
        self.say(&head.into_iter().chain(body).collect::<Vec<_>>().join("\n"));
    }
}

fn build(layout: Layout, mut hashes: &[u64]) -> Filter {
    let Ok(filter) = Filter::build(layout, &mut hashes);
    assert!(hashes.iter().all(|&hash| filter.may_contain(hash)), "a false negative");
    filter
}

fn main() -> std::io::Result<()> {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = processors
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1))
        .unwrap_or("an unknown processor");
    let mut page = Page::default();
    page.say("# Filter figures");
    page.say(&format!("`cargo bench --bench filters` writes this page. It ran on one core of: {processor}.\n[Filters](filters.md) says what the figures mean."));
    speed::probes(&mut page);
    // `cargo bench --bench filters -- probes` stops here, for tuning.
    if std::env::args().any(|argument| argument == "probes") {
        return Ok(());
    }
    speed::experiment(&mut page)?;
    accuracy::rates(&mut page);
    accuracy::poster(&mut page)?;
    std::fs::write("docs/filter-figures.md", page.0.trim_end().to_owned() + "\n")
}
