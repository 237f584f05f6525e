//! A whole verdict, from a request's text, beside the adblock crate; and what patterns cost at scale.
//!
//! `BLOOMGATE_CORPUS` names a folder with real browser requests and published lists; `docs/development.md` lists them.

#[path = "common/browser.rs"]
mod browser;
mod common;

use std::path::{Path, PathBuf};
use std::time::Instant;

use bloomgate::internals::canonical::Target;
use bloomgate::internals::config::{Config, Request};
use bloomgate::internals::index::{Counts, Wait};
use bloomgate::internals::policy::{Client, Decision, Error, Policy};
use bloomgate::internals::rules::FetchContext;
use browser::BrowserRequest;
use common::{domain, race};

fn policy(folder: &Path, lists: &[PathBuf]) -> Policy {
    let lists = lists.iter().map(|path| path.display().to_string()).collect();
    let mut config = Config::load(&Request { lists, ..Request::default() }).unwrap();
    config.settings.state_dir = folder.into();
    config.lists.retain(|list| !list.name.starts_with("my-"));
    let compiled = bloomgate::internals::lists::compile(&config, None, &|_| {}).unwrap();
    Policy::new(config.into(), compiled, Vec::new(), Default::default())
}

fn list(folder: &Path, name: &str, lines: impl Iterator<Item = String>) -> PathBuf {
    std::fs::write(folder.join(name), lines.map(|line| line + "\n").collect::<String>()).unwrap();
    folder.join(name)
}

#[inline]
fn decide(policy: &Policy, url: &str, fetch: &FetchContext, wait: Wait) -> Result<(bool, Counts), Error> {
    let mut context = policy.context(&Client::new([127, 0, 0, 1].into(), None), wait).with_fetch(fetch);
    let Ok(target) = Target::parse(url) else { return Ok((false, context.counts)) };
    Ok((matches!(policy.decide(&mut context, &target)?, Decision::Deny(_)), context.counts))
}

/// As the proxy does it: whether it is blocked, and how the filter answered. Paths are judged on https too.
#[inline]
fn judge(policy: &Policy, url: &str, fetch: &FetchContext) -> (bool, Counts) {
    decide(policy, url, fetch, Wait::Forbidden).or_else(|_| decide(policy, url, fetch, Wait::Allowed)).unwrap()
}

#[inline]
fn judge_request(policy: &Policy, request: &BrowserRequest) -> (bool, Counts) {
    if policy.compiled.needs_headers {
        judge(policy, &request.url, &request.fetch_context())
    } else {
        judge(policy, &request.url, FetchContext::PLAIN_GET)
    }
}

fn blocked(policy: &Policy, requests: &[BrowserRequest]) -> usize {
    requests.iter().filter(|request| judge_request(policy, request).0).count()
}

fn beside_the_crate(title: &str, policy: &Policy, rules: Vec<String>, requests: &[BrowserRequest]) {
    let mut set = adblock::lists::FilterSet::new(false);
    for list in rules {
        set.add_filter_list(list, Default::default());
    }
    let engine = adblock::Engine::new_with_filter_set(set);
    let is_blocked = |request: &&BrowserRequest| {
        request.for_the_crate().is_some_and(|request| engine.check_network_request(&request).should_block())
    };
    let times = race(
        9,
        requests.len(),
        &mut [&mut || blocked(policy, requests), &mut || requests.iter().filter(is_blocked).count()],
    );
    let ((ours, we_block), (theirs, they_block)) = (times[0], times[1]);
    println!(
        "{title}: {ours:.0} ns ({we_block} blocked), adblock {theirs:.0} ns ({they_block} blocked): {:.1}x",
        theirs / ours
    );
    report_clean(title, policy, requests);
}

fn report_clean(title: &str, policy: &Policy, requests: &[BrowserRequest]) {
    let unread = |request: &&BrowserRequest| judge_request(policy, request).1.maybes == 0;
    let passed: Vec<_> = requests.iter().filter(|request| !judge_request(policy, request).0).collect();
    let share = 100.0 * passed.iter().copied().filter(unread).count() as f64 / passed.len() as f64;
    println!("{title}: {share:.2}% of the {} requests that pass never ask the table", passed.len());
}

fn published_lists(corpus: &Path, folder: &Path, requests: &[BrowserRequest]) {
    let lists =
        ["adblock-browser/easylist.txt", "adblock-browser/easyprivacy.txt", "adblock-dns/adguard-dns-filter.txt"]
            .map(|name| corpus.join(name));
    let texts = lists.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    beside_the_crate("EasyList, EasyPrivacy and the AdGuard DNS filter", &policy(folder, &lists), texts, requests);

    // A policy that no event loop has asked has no key cache, so each "maybe" is a read.
    let fresh = policy(folder, &lists);
    let is_blocked =
        |request: &&BrowserRequest| decide(&fresh, &request.url, &request.fetch_context(), Wait::Allowed).unwrap().0;
    let times = race(9, requests.len(), &mut [&mut || requests.iter().filter(is_blocked).count()]);
    println!("The same with no key cache: {:.0} ns", times[0].0);
}

fn domain_lists(folder: &Path, requests: &[BrowserRequest]) {
    let million = policy(folder, &[list(folder, "million", (0..1_000_000).map(domain))]);
    let as_adblock = (0..1_000_000).map(|number| format!("||{}^\n", domain(number))).collect();
    beside_the_crate("1 million domains", &million, vec![as_adblock], requests);

    // One large list, nine of medium size and twenty small ones: a million rules again.
    let sizes = [800_000].into_iter().chain([20_000; 9]).chain([1_000; 20]);
    let lists: Vec<_> = sizes
        .scan(0, |start, size| Some(std::mem::replace(start, *start + size)..*start))
        .map(|numbers| list(folder, &numbers.start.to_string(), numbers.map(domain)))
        .collect();
    let thirty = policy(folder, &lists);
    let times =
        race(15, requests.len(), &mut [&mut || blocked(&million, requests), &mut || blocked(&thirty, requests)]);
    println!("30 lists: {:.0} ns, {:.2}x one list", times[1].0, times[1].0 / times[0].0);

    let lists: Vec<_> =
        (0..500).map(|n| list(folder, &format!("same{n}"), ["ads.test".into(), domain(n)].into_iter())).collect();
    println!("One host in 500 lists: {:.0} ns", cost(&policy(folder, &lists), &vec!["http://ads.test/".into(); 100]));
}

fn cost(policy: &Policy, urls: &[String]) -> f64 {
    let mut pass = || urls.iter().filter(|url| judge(policy, url, FetchContext::PLAIN_GET).0).count();
    race(5, urls.len(), &mut [&mut pass])[0].0
}

/// Real paths and made-up names, all on one host that has more and more patterns.
fn patterns_on_one_host(folder: &Path, requests: &[BrowserRequest]) {
    let word = |number: u64| domain(number).replace(['.', '-'], "");
    let moved = |(number, request): (u64, &BrowserRequest)| {
        format!("http://{}.cdn.test/{}", word(number << 32), request.url.splitn(4, '/').nth(3).unwrap_or_default())
    };
    let urls: Vec<_> = (1..).zip(requests).map(moved).collect();
    let words: String = (0..10_000).map(|number| format!("/{}.js", word(number))).collect();
    let long_urls = [&words[..60_000], &"/word.js".repeat(7_500), &"/a".repeat(30_000), &words[..8_000]];
    for shape in ["||cdn.test/*/WORD.js", "||cdn.test/files/WORD^", "WORD*.cdn.test"] {
        let [few, many] = [1_000, 100_000].map(|count| {
            policy(folder, &[list(folder, "patterns", (0..count).map(|number| shape.replace("WORD", &word(number))))])
        });
        let (few_cost, many_cost) = (cost(&few, &urls), cost(&many, &urls));
        let longest = |wait| {
            let times = long_urls.map(|path| {
                let (url, started) = (format!("http://cdn.test/x{path}"), Instant::now());
                let _ = decide(&many, &url, FetchContext::PLAIN_GET, wait);
                started.elapsed()
            });
            times.into_iter().max().unwrap_or_default()
        };
        println!(
            "{shape}: {few_cost:.0} ns with 1,000 and {many_cost:.0} ns with 100,000 ({:.1}x); \
             the worst of some long URLs holds a worker {:.1?}, and takes {:.1?} in all",
            many_cost / few_cost,
            longest(Wait::Forbidden),
            longest(Wait::Allowed)
        );
    }
}

fn main() {
    let corpus = PathBuf::from(std::env::var("BLOOMGATE_CORPUS").expect("BLOOMGATE_CORPUS names the folder"));
    let (scratch, requests) = (tempfile::tempdir().unwrap(), browser::requests(&corpus));
    let is_wanted = |part: &str| std::env::args().nth(1).is_none_or(|only| only == "--bench" || only == part);
    if is_wanted("published") {
        published_lists(&corpus, scratch.path(), &requests);
    }
    if is_wanted("domains") {
        domain_lists(scratch.path(), &requests);
    }
    if is_wanted("patterns") {
        patterns_on_one_host(scratch.path(), &requests);
    }
}
