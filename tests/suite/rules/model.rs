//! Random lists and URLs, judged by the real thing and by the contract's plain words.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

#[derive(Clone, Debug)]
struct Place {
    labels: Vec<&'static str>,
    port: Option<u16>,
    segments: Vec<&'static str>,
}

/// A place, and whether it is that host alone.
type Rule = (Place, bool);

fn place(deepest: usize) -> impl Strategy<Value = Place> {
    let words = |words: &'static [&'static str], count| prop::collection::vec(prop::sample::select(words), count);
    let port = prop::option::weighted(0.2, prop::sample::select(&[81, 82][..]));
    (words(&["a", "b", "ab", "a-b"], 1..=deepest), port, words(&["x", "y", "xy", "X"], 0..=deepest))
        .prop_map(|(labels, port, segments)| Place { labels, port, segments })
}

impl Place {
    fn text(&self) -> String {
        let port = self.port.map_or(String::new(), |port| format!(":{port}"));
        format!(
            "{}.test{port}{}",
            self.labels.join("."),
            self.segments.iter().map(|segment| format!("/{segment}")).collect::<String>()
        )
    }
}

fn matches((rule, is_exact): &Rule, allows: bool, url: &Place, is_tunnel: bool) -> bool {
    let has_path = !rule.segments.is_empty();
    let is_same = |(a, b): (&&str, &&str)| if allows { a == b } else { a.eq_ignore_ascii_case(b) };
    (if *is_exact || (allows && has_path) { url.labels == rule.labels } else { url.labels.ends_with(&rule.labels) })
        && (rule.port.is_none() || rule.port == url.port)
        && !(has_path && is_tunnel)
        && url.segments.len() >= rule.segments.len()
        && rule.segments.iter().zip(&url.segments).all(is_same)
}

/// Whether the block rule covers all that the allow rule does, given that both match one URL.
fn is_as_narrow((allow, is_allow_exact): &Rule, (block, is_block_exact): &Rule) -> bool {
    let is_one_host = *is_allow_exact || !allow.segments.is_empty();
    (is_one_host || (!is_block_exact && allow.labels.len() >= block.labels.len()))
        && allow.segments.len() >= block.segments.len()
        && (allow.port.is_some() || block.port.is_none())
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn verdicts_agree_with_a_naive_model(
        lists in prop::array::uniform3(prop::collection::vec((place(2), any::<bool>()), 0..12)),
        urls in prop::collection::vec((place(3), any::<bool>()), 300),
        blocks_by_default: bool,
    ) {
        // A poor filter, so that false positives are common.
        let mut settings = format!("default = '{}'\n[filter]\nfalse_positive_rate = 0.1\n", if blocks_by_default { "block" } else { "allow" });
        let actions = ["force-block", "allow", "block"];
        for action in actions { settings += &format!("[[list]]\npath = '{action}.txt'\naction = '{action}'\n"); }
        let sandbox = Sandbox::new(&settings, "");
        for (action, rules) in actions.iter().zip(&lists) {
            sandbox.write(&format!("{action}.txt"), rules.iter().map(|(rule, is_exact)| format!("{}{}\n", if *is_exact { "=" } else { "" }, rule.text())).collect::<String>());
        }
        let input: String = urls.iter().map(|(url, is_tunnel)| format!("{}://{}\n", if *is_tunnel { "https" } else { "http" }, url.text())).collect();
        let output = sandbox.feed("check", input).out;
        prop_assert_eq!(output.lines().count(), urls.len());
        for ((url, is_tunnel), line) in urls.iter().zip(output.lines()) {
            let [forced, allows, blocks] = [0, 1, 2].map(|list| lists[list].iter().filter(|rule| matches(rule, list == 1, url, *is_tunnel)).collect::<Vec<_>>());
            let is_blocked = match (forced.is_empty(), allows.is_empty()) {
                (false, _) => true,
                (true, true) => blocks_by_default || !blocks.is_empty(),
                (true, false) => blocks_by_default && blocks.iter().any(|block| !allows.iter().any(|allow| is_as_narrow(allow, block))),
            };
            prop_assert_eq!(line.starts_with("block"), is_blocked, "{}", line);
        }
    }
}
