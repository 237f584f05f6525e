//! A whole verdict, from a URL's text, beside the adblock crate.
//!
//! `BLOOMGATE_CORPUS` names a folder with real browser URLs and published lists; `docs/development.md` lists them.

mod common;

use std::path::{Path, PathBuf};

use bloomgate::internals::canonical::Target;
use bloomgate::internals::config::{Config, Request};
use bloomgate::internals::index::{Counts, Wait};
use bloomgate::internals::policy::{Client, Decision, Policy};
use common::{domain, race};

fn policy(folder: &Path, lists: &[PathBuf]) -> Policy {
    let lists = lists.iter().map(|path| path.display().to_string()).collect();
    let mut config = Config::load(&Request { lists, ..Request::default() }).unwrap();
    config.settings.state_dir = folder.into();
    config.lists.retain(|list| !list.name.starts_with("my-"));
    let compiled = bloomgate::internals::lists::compile(&config, None, &|_| {}).unwrap();
    Policy::new(config.into(), compiled, Vec::new(), Default::default())
}

/// Whether it is blocked, and how the filter answered. Paths are judged on https too, as the crate's are.
#[inline]
fn judge(policy: &Policy, url: &str) -> (bool, Counts) {
    let mut context = policy.context(&Client::new([127, 0, 0, 1].into(), None), Wait::Allowed);
    let is_blocked = Target::parse(url)
        .is_ok_and(|target| matches!(policy.decide(&mut context, &target).unwrap(), Decision::Deny(_)));
    (is_blocked, context.counts)
}

fn blocked(policy: &Policy, urls: &[&str]) -> usize {
    urls.iter().filter(|url| judge(policy, url).0).count()
}

fn beside_the_crate(title: &str, policy: &Policy, rules: Vec<String>, urls: &[&str]) {
    let mut set = adblock::lists::FilterSet::new(false);
    for list in rules {
        set.add_filter_list(list, Default::default());
    }
    let engine = adblock::Engine::new_with_filter_set(set);
    let is_blocked = |url: &&&str| {
        adblock::request::Request::new(url, "", "other", "GET")
            .is_ok_and(|request| engine.check_network_request(&request).should_block())
    };
    let [(ours, we_block), (theirs, they_block)] =
        race(9, urls.len(), &mut [&mut || blocked(policy, urls), &mut || urls.iter().filter(is_blocked).count()])[..]
    else {
        return;
    };
    println!(
        "{title}: {ours:.0} ns ({we_block} blocked), adblock {theirs:.0} ns ({they_block} blocked): {:.1}x",
        theirs / ours
    );
}

fn report_reads(title: &str, policy: &Policy, urls: &[&str]) {
    // Clean means that no rule has a say, so an exception that lets it through makes it not clean.
    let is_clean = |(is_blocked, counts): &(bool, Counts)| !is_blocked && counts.maybes == counts.false_positives;
    let clean: Vec<_> = urls.iter().map(|url| judge(policy, url)).filter(is_clean).collect();
    let unread = clean.iter().filter(|(_, counts)| counts.maybes == 0).count();
    println!(
        "{title}: {:.2}% of {} clean requests never read the index",
        100.0 * unread as f64 / clean.len() as f64,
        clean.len()
    );
}

fn main() {
    let corpus = PathBuf::from(std::env::var("BLOOMGATE_CORPUS").expect("BLOOMGATE_CORPUS names the folder"));
    let (scratch, read) = (tempfile::tempdir().unwrap(), |path: &PathBuf| std::fs::read_to_string(path).unwrap());
    let (folder, requests) = (scratch.path(), read(&corpus.join("benign/browser-requests.txt")));
    let urls: Vec<_> = requests.lines().collect();
    let write = |name: String, numbers: &mut dyn Iterator<Item = u64>| {
        std::fs::write(folder.join(&name), numbers.map(|number| domain(number) + "\n").collect::<String>()).unwrap();
        folder.join(name)
    };

    let million = policy(folder, &[write("million".into(), &mut (0..1_000_000))]);
    beside_the_crate(
        "1 million domains",
        &million,
        vec![(0..1_000_000).map(|number| format!("||{}^\n", domain(number))).collect()],
        &urls,
    );
    report_reads("1 million domains", &million, &urls);

    let lists =
        ["adblock-browser/easylist.txt", "adblock-browser/easyprivacy.txt", "adblock-dns/adguard-dns-filter.txt"]
            .map(|name| corpus.join(name));
    let published = policy(folder, &lists);
    beside_the_crate(
        "EasyList, EasyPrivacy and the AdGuard DNS filter",
        &published,
        lists.iter().map(read).collect(),
        &urls,
    );
    report_reads("The same lists", &published, &urls);

    // One large list, nine of medium size and twenty small ones: a million rules again.
    let sizes = [800_000].into_iter().chain([20_000; 9]).chain([1_000; 20]);
    let lists: Vec<_> = sizes
        .scan(0, |start, size| Some(std::mem::replace(start, *start + size)..*start))
        .map(|mut numbers| write(numbers.start.to_string(), &mut numbers))
        .collect();
    let thirty = policy(folder, &lists);
    let times = race(15, urls.len(), &mut [&mut || blocked(&million, &urls), &mut || blocked(&thirty, &urls)]);
    println!(
        "30 lists in {} segments: {:.0} ns, {:.2}x one list",
        thirty.compiled.index.segments().len(),
        times[1].0,
        times[1].0 / times[0].0
    );

    let feed = corpus.join("urls/urlhaus-2025.csv");
    let listed = read(&feed).matches("https://github.com/").count();
    let on_one_host: Vec<_> = urls
        .iter()
        .map(|url| format!("https://github.com/{}", url.splitn(4, '/').last().unwrap_or_default()))
        .collect();
    report_reads(
        &format!("A host with {listed} path rules"),
        &policy(folder, &[feed]),
        &on_one_host.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}
