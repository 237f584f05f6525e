//! Time to look a URL up, hashing included. Every contender that takes a hash gets xxh3.

use bloomgate::internals::filter::{Filter, Kind, Layout};
use xorf::Filter as _;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::{domain, race};
use crate::plot::plot;
use crate::{Page, build};

fn url(number: u64) -> String {
    format!("http://{}/page/{}", domain(number), number % 977)
}

fn hash(url: &str) -> u64 {
    xxh3_64(url.as_bytes())
}

/// Every other one is listed, in no pattern that a processor could predict.
fn queries(listed: u64, count: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(count);
    let mut numbers: Vec<_> = (0..count).map(|n| if n % 2 == 0 { random.u64(..listed) } else { listed + n }).collect();
    random.shuffle(&mut numbers);
    numbers.into_iter().map(url).collect()
}

struct Contenders {
    sorted: Vec<String>,
    hashes: Vec<u64>,
    set: hashbrown::HashSet<String>,
    fastbloom: fastbloom::BloomFilter,
    sbbf: sbbf_rs_safe::Filter,
    xorf: xorf::BinaryFuse16,
}

impl Contenders {
    fn new(size: u64, sbbf_bits: usize) -> Self {
        let mut sorted: Vec<_> = (0..size).map(url).collect();
        sorted.sort_unstable();
        let hashes: Vec<_> = sorted.iter().map(|url| hash(url)).collect();
        let mut fastbloom = fastbloom::BloomFilter::with_false_pos(1e-6).expected_items(hashes.len());
        let mut sbbf = sbbf_rs_safe::Filter::new(sbbf_bits, hashes.len());
        for &hash in &hashes {
            fastbloom.insert_hash(hash);
            sbbf.insert_hash(hash);
        }
        Self {
            set: sorted.iter().cloned().collect(),
            xorf: xorf::BinaryFuse16::try_from(&hashes).unwrap(),
            sorted,
            hashes,
            fastbloom,
            sbbf,
        }
    }

    fn ours(&self, kind: Kind, rate: f64) -> Filter {
        build(Layout::for_rate(kind, self.hashes.len() as u64, rate), &self.hashes)
    }
}

#[inline]
fn count(queries: &[String], is_listed: impl Fn(&str) -> bool) -> usize {
    queries.iter().filter(|url| is_listed(url)).count()
}

fn count_in_batches(queries: &[String], filter: &Filter) -> usize {
    let mut found = 0;
    filter.probe_batch(queries.iter().map(|url| hash(url)), |is_maybe| found += usize::from(is_maybe));
    found
}

pub fn probes(page: &mut Page) {
    const KEYS: u64 = 10_000_000;
    const QUERIES: u64 = 4_000_000;
    page.say("## Probes at ten million keys\n\nFour million URLs, half of them listed, best of seven rounds. The blocked filter runs at each other crate's\nfalse-positive rate or a better one: 5e-5 for sbbf-rs, 1e-5 for xorf and 1e-6 for fastbloom. Our other kinds run at 1e-6.");
    let (all, queries) = (Contenders::new(KEYS, 29), queries(KEYS, QUERIES));
    let [blocked, balanced, classic] = [Kind::Blocked, Kind::Balanced, Kind::Classic].map(|kind| all.ours(kind, 1e-6));
    let [loose, middling] = [5e-5, 1e-5].map(|rate| all.ours(Kind::Blocked, rate));
    let ours = |filter: &Filter| filter.size_in_bytes();
    let mut runs: [(&str, usize, &mut dyn FnMut() -> usize); 14] = [
        ("blocked 5e-5, in batches", ours(&loose), &mut || count_in_batches(&queries, &loose)),
        ("blocked 5e-5", ours(&loose), &mut || count(&queries, |url| loose.may_contain(hash(url)))),
        ("blocked 1e-5, in batches", ours(&middling), &mut || count_in_batches(&queries, &middling)),
        ("blocked 1e-5", ours(&middling), &mut || count(&queries, |url| middling.may_contain(hash(url)))),
        ("blocked 1e-6, in batches", ours(&blocked), &mut || count_in_batches(&queries, &blocked)),
        ("blocked 1e-6", ours(&blocked), &mut || count(&queries, |url| blocked.may_contain(hash(url)))),
        ("balanced, in batches", ours(&balanced), &mut || count_in_batches(&queries, &balanced)),
        ("balanced", ours(&balanced), &mut || count(&queries, |url| balanced.may_contain(hash(url)))),
        ("classic, in batches", ours(&classic), &mut || count_in_batches(&queries, &classic)),
        ("classic", ours(&classic), &mut || count(&queries, |url| classic.may_contain(hash(url)))),
        ("sbbf-rs", all.sbbf.as_bytes().len(), &mut || count(&queries, |url| all.sbbf.contains_hash(hash(url)))),
        ("xorf BinaryFuse16", all.xorf.len() * 2, &mut || count(&queries, |url| all.xorf.contains(&hash(url)))),
        ("fastbloom", all.fastbloom.num_bits() / 8, &mut || {
            count(&queries, |url| all.fastbloom.contains_hash(hash(url)))
        }),
        ("hashbrown set", all.set.allocation_size() + all.sorted.iter().map(String::len).sum::<usize>(), &mut || {
            count(&queries, |url| all.set.contains(url))
        }),
    ];
    let results =
        race(7, queries.len(), &mut runs.each_mut().map(|(_, _, run)| &mut **run as &mut dyn FnMut() -> usize));
    let row = |((name, bytes, _), (time, found)): (&(&str, usize, _), (f64, usize))| {
        vec![
            name.to_string(),
            format!("{time:.1}"),
            format!("{:.0}", *bytes as f64 * 8.0 / KEYS as f64),
            (found - queries.len() / 2).to_string(),
        ]
    };
    page.table(
        &["", "ns for a URL", "bits for a key", "false positives"],
        &runs.iter().zip(results).map(row).collect::<Vec<_>>(),
    );
}

const METHODS: [&str; 9] =
    ["linear scan", "binary search", "hash set", "classic", "balanced", "blocked", "fastbloom", "sbbf-rs", "xorf"];

/// For each method: nanoseconds for a query, and false positives.
fn compare(all: &Contenders, query_count: u64) -> Vec<(f64, usize)> {
    let queries = queries(all.sorted.len() as u64, query_count);
    let [classic, balanced, blocked] = [Kind::Classic, Kind::Balanced, Kind::Blocked].map(|kind| all.ours(kind, 1e-6));
    let sample = &queries[..100];
    let scan = race(1, sample.len(), &mut [&mut || count(sample, |url| all.sorted.iter().any(|listed| listed == url))]);
    let others = race(
        3,
        queries.len(),
        &mut [
            &mut || count(&queries, |url| all.sorted.binary_search_by(|listed| listed.as_str().cmp(url)).is_ok()),
            &mut || count(&queries, |url| all.set.contains(url)),
            &mut || count(&queries, |url| classic.may_contain(hash(url))),
            &mut || count(&queries, |url| balanced.may_contain(hash(url))),
            &mut || count(&queries, |url| blocked.may_contain(hash(url))),
            &mut || count(&queries, |url| all.fastbloom.contains_hash(hash(url))),
            &mut || count(&queries, |url| all.sbbf.contains_hash(hash(url))),
            &mut || count(&queries, |url| all.xorf.contains(&hash(url))),
        ],
    );
    let wrong_in_scan = scan[0].1 - count(sample, |url| all.set.contains(url));
    [(scan[0].0, wrong_in_scan)]
        .into_iter()
        .chain(others.into_iter().map(|(time, found)| (time, found - queries.len() / 2)))
        .collect()
}

pub fn experiment(page: &mut Page) -> std::io::Result<()> {
    page.say(
        "## Filters against exact searches\n\nNanoseconds for a query, half of them listed, with any false positives in brackets. Filters are \
         sized for 1e-6, apart\nfrom xorf, whose rate is fixed at 1.5e-5. Best of three rounds, so few queries run from the cache. The linear \
         scan is\ntimed on 100 queries.",
    );
    let steps = [1_000, 10_000, 100_000, 1_000_000, 10_000_000];
    let labels = ["1,000", "10,000", "100,000", "1 million", "10 million"].map(String::from);
    let million = Contenders::new(1_000_000, 64);
    for (name, title, columns) in [
        (
            "by-list-size",
            "By list size, with 1 million queries",
            steps.map(|size| compare(&Contenders::new(size, 64), 1_000_000)),
        ),
        ("by-query-count", "By query count, with 1 million listed", steps.map(|count| compare(&million, count))),
    ] {
        let cell = |(time, wrong): (f64, usize)| {
            format!("{time:.0}") + &if wrong > 0 { format!(" ({wrong})") } else { String::new() }
        };
        let row =
            |at: usize| [METHODS[at].into()].into_iter().chain(columns.iter().map(|column| cell(column[at]))).collect();
        page.table(&[&[title.into()], &labels[..]].concat(), &(0..METHODS.len()).map(row).collect::<Vec<_>>());
        let series: Vec<_> = METHODS
            .iter()
            .enumerate()
            .map(|(at, name)| (*name, columns.iter().map(|column| column[at].0).collect()))
            .collect();
        page.say(&plot(name, &format!("{title}: ns for a query"), &labels, &series)?);
    }
    Ok(())
}
