//! Seeded mutation of what parsers read. `FUZZ_ROUNDS` and `FUZZ_SEED` make a longer or another run.

use std::os::unix::fs::FileExt;

use bloomgate::internals::canonical::{Host, Target, canonical_resource};
use bloomgate::internals::filter::Kind;
use bloomgate::internals::index::{self, Builder, Index, Search, Segment, Suffixes, Wait};
use bloomgate::internals::rules::{Format, JsonItem as Item, Options, Parser};
use fastrand::Rng;

const SEEDS: &str = concat!(
    include_str!("../../cases/matching.toml"),
    include_str!("../../cases/formats.toml"),
    include_str!("../../cases/feeds.toml"),
    include_str!("../../cases/conditions.toml")
);
const TOKENS: &str = "| || @@ ^ * $ , ; \" \\ / // . .. % %2 %25 %2e %2f ? & # ## : :: [ ] { } ( ) = - é ﬀ 。 \u{feff} xn-- 0x 999999 :// \t \n";

fn rounds(usual: usize) -> impl Iterator<Item = Rng> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<usize>().unwrap());
    let mut random = Rng::with_seed(number("FUZZ_SEED").unwrap_or(1) as u64);
    (0..number("FUZZ_ROUNDS").unwrap_or(usual)).map(move |_| random.fork())
}

/// Each case's list, then each URL.
fn samples() -> (Vec<String>, Vec<String>) {
    let cases = SEEDS.parse::<toml::Table>().unwrap()["case"].as_array().unwrap().clone();
    let text = |value: &toml::Value| value.as_str().unwrap().to_owned();
    let urls = cases
        .iter()
        .flat_map(|case| [case.get("block"), case.get("allow")])
        .flatten()
        .flat_map(|urls| urls.as_array().unwrap());
    (cases.iter().map(|case| text(&case["list"])).collect(), urls.map(text).collect())
}

fn mutated(samples: &[String], random: &mut Rng) -> String {
    let mut text = random.choice(samples).unwrap().clone();
    for _ in 0..random.usize(..6) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..4) * random.usize(..4));
        let other = random.choice(samples).unwrap();
        let from = other.floor_char_boundary(random.usize(..other.len()));
        let spliced = &other[from..other.floor_char_boundary(from + random.usize(..12))];
        text.replace_range(
            start..end,
            if random.bool() { spliced } else { random.choice(TOKENS.split(' ').collect::<Vec<_>>()).unwrap() },
        );
    }
    text
}

fn segment_file(text: &str, options: Options) -> Option<std::fs::File> {
    let (mut parser, mut builder) = (Parser::new(text, true, options).ok()?, Builder::new(&std::env::temp_dir()));
    let mut lines = Vec::new();
    match parser.json() {
        Some(json) => {
            let keep = &mut |item: Item| {
                lines.push(item.text);
                true
            };
            json.read(text.as_bytes(), keep).ok()?;
        }
        None => lines.extend(text.lines().map(String::from)),
    }
    for line in &lines {
        parser.line(line, &mut |outcome| outcome.into_iter().for_each(|rule| builder.add(0, rule).unwrap())).ok()?;
    }
    let file = tempfile::tempfile().unwrap();
    builder.finish(&file, 1, (Kind::Blocked, 0.01), (1, Vec::new()), &|_| {}).unwrap();
    Some(file)
}

fn matching_rules(index: &Index, url: &str) -> Option<Vec<String>> {
    let (target, mut search) = (Target::parse(url).ok()?, Search::new(Wait::Allowed));
    let mut suffixes = Suffixes::default();
    index.prepare(&target.host, &mut suffixes);
    for kind in index::Kind::ALL {
        index.search(&target, &suffixes, kind, &mut search).ok()?;
    }
    Some(search.matches.iter().map(|found| found.rule.to_string()).collect())
}

#[test]
fn the_canonical_form_is_a_fixed_point() {
    let (_, urls) = samples();
    let mut valid = 0;
    for url in rounds(30_000).map(|mut random| mutated(&urls, &mut random)) {
        let Ok(target) = Target::parse(&url) else { continue };
        valid += 1;
        assert_eq!(Host::parse(target.host.as_str()).as_ref(), Ok(&target.host), "{url:?}");
        let once = canonical_resource(target.resource.as_deref().unwrap_or_default());
        assert_eq!(canonical_resource(&once), once, "{url:?}");
    }
    assert!(valid > 0);
}

#[test]
fn any_text_in_any_format_builds_an_index_that_can_be_searched_or_is_refused() {
    use Format::*;
    let formats = [
        Auto,
        Auto,
        Auto,
        Auto,
        Hosts,
        Urls,
        Tlds,
        Csv,
        Adblock,
        Dnsmasq,
        Unbound,
        Rpz,
        Squid,
        Squidguard,
        Expressions,
        Privoxy,
        Regex,
        Clash,
        V2ray,
    ];
    let ((lists, urls), mut found) = (samples(), 0);
    for mut random in rounds(1500) {
        let (text, options) = (
            mutated(&lists, &mut random),
            Options { format: random.choice(formats).unwrap(), allows: random.bool(), ..Options::default() },
        );
        let Some(file) = segment_file(&text, options) else { continue };
        let index = Index::new(vec![Segment::open(file, 1).unwrap_or_else(|error| panic!("{error}: {text:?}")).into()]);
        found += (0..30).filter_map(|_| matching_rules(&index, &mutated(&urls, &mut random))).flatten().count();
    }
    assert!(found > 0);
}

#[test]
fn no_flipped_byte_of_an_index_changes_an_answer() {
    let list = format!("{}192.0.2.0/24\n||wild*.test^\nfiles.test/bad\n", crate::support::domains(150));
    let urls =
        ["host0.listed.test", "host99.listed.test", "192.0.2.9", "wild1.test", "http://files.test/bad/x", "fine.test"];
    let file = segment_file(&list, Options::default()).unwrap();
    let answers = || {
        let index = Index::new(vec![Segment::open(file.try_clone().unwrap(), 1).ok()?.into()]);
        urls.iter().map(|url| matching_rules(&index, url)).collect::<Option<Vec<_>>>()
    };
    let (right, mut byte, mut random) = (answers().unwrap(), [0], Rng::with_seed(2));
    assert_eq!(right.iter().map(Vec::len).collect::<Vec<_>>(), [1, 1, 1, 1, 1, 0]);
    for at in 0..file.metadata().unwrap().len() {
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ random.u8(1..)], at).unwrap();
        assert!(answers().is_none_or(|found| found == right), "byte {at}");
        file.write_all_at(&byte, at).unwrap();
    }
}
