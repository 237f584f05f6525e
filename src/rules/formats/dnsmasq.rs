//! `address=/one.test/two.test/0.0.0.0`, `local=/one.test/`, `server=/one.test/`

use super::{dns_name, is_sinkhole, parse_address, plain};
use crate::rules::{Effect, Emit, Reach, Skip};

fn split(line: &str) -> Option<(String, &str)> {
    let (option, value) = line.split_once('=')?;
    let option = option.trim().to_ascii_lowercase();
    matches!(&*option, "address" | "server" | "local").then_some((option, value.trim_start().strip_prefix('/')?))
}

pub fn is_entry(line: &str) -> bool {
    split(line).is_some()
}

pub fn parse(line: &str, emit: Emit) {
    let Some((option, value)) = split(line) else { return emit(Err(Skip::NotABlock)) };
    let value = value.split_whitespace().next().unwrap_or_default();
    let Some((names, answer)) = value.rsplit_once('/') else { return emit(Err(Skip::Malformed)) };
    // `#` alone is an answer, and after one it starts a port or a comment.
    let answer = answer.split_once('#').filter(|(before, _)| !before.is_empty()).map_or(answer, |(before, _)| before);
    if option == "address" && !matches!(answer, "" | "#") && parse_address(answer).is_none() {
        return emit(Err(Skip::Malformed));
    }
    let blocks =
        answer.is_empty() || (option == "address" && (answer == "#" || parse_address(answer).is_some_and(is_sinkhole)));
    // Forwarding a name or answering for it overrides a block on its parent.
    let effect = if blocks { Effect::Plain } else { Effect::Carve };
    for name in names.split('/') {
        // `*ads.test` is any name that ends so, even within a label.
        let is_open = name.strip_prefix('*').is_some_and(|rest| !rest.is_empty() && !rest.starts_with('.'));
        let rule = if is_open { plain::host_glob(name) } else { dns_name(name, Reach::Subtree) };
        emit(rule.map(|rule| rule.with_effect(effect)));
    }
}
