//! Published lists and public URL test data. They are other people's work and are not in this repository:
//! `BLOOMGATE_CORPUS=<folder> cargo test --release -- --ignored` runs these against a copy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bloomgate::internals::canonical::{Host, Invalid, Target, canonical_resource};
use bloomgate::internals::policy::Client;
use serde_json::Value;

use super::allocations::{decide, policy_of};
use super::browser;
use crate::support::*;

fn path(name: &str) -> PathBuf {
    std::path::absolute(std::env::var("BLOOMGATE_CORPUS").expect("BLOOMGATE_CORPUS names the folder"))
        .unwrap()
        .join(name)
}

fn text(name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path(name)).unwrap()).into()
}

fn cases(name: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(&text(name)).unwrap();
    all.get("cases").unwrap_or(&all).as_array().unwrap().iter().filter(|case| case.is_object()).cloned().collect()
}

/// Fails on a difference that has no reason, and on a reason that explains nothing.
#[derive(Default)]
struct Differences {
    explained: BTreeMap<&'static str, usize>,
    unexplained: Vec<String>,
}

impl Differences {
    fn note(&mut self, what: String, reasons: &[(&'static str, bool)]) {
        for (reason, _) in reasons {
            self.explained.entry(reason).or_default();
        }
        match reasons.iter().find(|(_, applies)| *applies) {
            Some((reason, _)) => *self.explained.entry(reason).or_default() += 1,
            None => self.unexplained.push(what),
        }
    }

    fn assert_all_explained(self) {
        println!("{:#?}", self.explained);
        assert!(
            self.unexplained.is_empty(),
            "{} unexplained:\n{}",
            self.unexplained.len(),
            self.unexplained.join("\n")
        );
        assert!(self.explained.values().all(|&count| count > 0));
    }
}

#[test]
#[ignore = "needs the corpus"]
fn urls_read_as_the_url_standard_reads_them() {
    let (mut differences, mut compared) = (Differences::default(), 0);
    for case in cases("conformance/urltestdata.json") {
        let (input, field) = (case["input"].as_str().unwrap(), |name: &str| case[name].as_str().unwrap_or_default());
        if !["http://", "https://", "ws://", "wss://"].iter().any(|scheme| input.starts_with(scheme)) {
            continue;
        }
        compared += 1;
        let ours = Target::parse(input.trim_end_matches(|c| c <= ' '));
        let agrees = match &ours {
            Ok(ours) => {
                let resource = [
                    field("pathname"),
                    if field("href").split('#').next().unwrap().ends_with('?') { "?" } else { field("search") },
                ]
                .concat();
                ours.host.as_str() == field("hostname")
                    && ours.port == field("port").parse().unwrap_or(ours.scheme.default_port())
                    && canonical_resource(ours.resource.as_deref().unwrap()) == canonical_resource(&resource)
            }
            Err(_) => case["failure"] == true,
        };
        let host = field("hostname");
        let reasons = [
            (
                "tabs and line breaks are not stripped, since none can be in a request",
                input.contains(['\t', '\n', '\r']),
            ),
            ("port 0 is invalid", field("port") == "0"),
            (
                "a name has only letters, digits, '-' and '_'",
                ours == Err(Invalid::Host) && host.contains(|c: char| !c.is_alphanumeric() && !".-_".contains(c)),
            ),
            (
                "empty labels are dropped",
                if host.is_empty() { input.contains("..") } else { host.split('.').any(str::is_empty) },
            ),
        ];
        if !agrees {
            differences.note(format!("{input:?}: {ours:?}, not {}", field("href")), &reasons);
        }
    }
    assert!(compared > 300);
    differences.assert_all_explained();
}

#[test]
#[ignore = "needs the corpus"]
fn international_names_become_the_standards_ascii() {
    let mut differences = Differences::default();
    for case in cases("conformance/toascii.json") {
        let (input, expected) = (case["input"].as_str().unwrap(), case["output"].as_str());
        let ours = Host::parse(input);
        let reasons = [
            ("a name has only letters, digits, '-' and '_'", ours == Err(Invalid::Host) && input.contains('=')),
            ("a name has at most 253 bytes", ours == Err(Invalid::HostTooLong)),
            ("empty labels are dropped", expected.is_some_and(|name| name.split('.').any(str::is_empty))),
        ];
        if ours.as_ref().ok().map(Host::as_str) != expected {
            differences.note(format!("{input:?}: {ours:?}, not {expected:?}"), &reasons);
        }
    }
    differences.assert_all_explained();
}

#[test]
#[ignore = "needs the corpus"]
fn urls_are_canonical_as_safe_browsing_has_them() {
    let mut differences = Differences::default();
    for case in cases("conformance/safebrowsing-canonicalization.json") {
        let (input, expected) = (case["input"].as_str().unwrap().trim(), case["canonical"].as_str().unwrap());
        let url = if input.contains("://") { input.into() } else { format!("http://{input}") };
        let ours = Target::parse(&url).map(|target| target.to_string());
        let reasons = [
            ("the port is kept, since a rule can name one", input.contains(":1234")),
            ("tabs and line breaks are not stripped", input.contains(['\t', '\n', '\r'])),
            (
                "a name has only letters, digits, '-' and '_'",
                ours == Err(Invalid::Host) && expected.split('/').nth(2).unwrap().contains('%'),
            ),
        ];
        if ours.as_deref() != Ok(expected) {
            differences.note(format!("{input:?}: {ours:?}, not {expected}"), &reasons);
        }
    }
    differences.assert_all_explained();
}

/// What a line plainly means to block, found with none of the product's parsers.
fn entries(folder: &str, line: &str) -> Vec<String> {
    let words: Vec<_> = line.split(" #").next().unwrap().split_whitespace().collect();
    let is_name = |text: &&str| {
        text.contains('.') && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    };
    let found = match (folder, &words[..]) {
        (_, []) => vec![],
        _ if line.starts_with(['#', '!', ';']) => vec![],
        ("hosts", ["0.0.0.0" | "127.0.0.1", names @ ..]) => names
            .iter()
            .copied()
            .take_while(is_name)
            .filter(|name| !name.starts_with("localhost") && *name != "0.0.0.0")
            .collect(),
        // A closing dot leaves that end of the name open.
        ("privoxy", [start]) if start.ends_with('.') && is_name(start) => {
            let is_address = !start.contains(char::is_alphabetic);
            return vec![format!("{}{}", start.trim_start_matches('.'), if is_address { "1" } else { "test" })];
        }
        ("domains" | "tinyproxy" | "squid" | "wildcard" | "privoxy", [name]) => {
            Vec::from_iter(Some(name.trim_start_matches(['*', '.'])).filter(is_name))
        }
        ("adblock-dns" | "adblock-browser", [rule]) => {
            Vec::from_iter(rule.strip_prefix("||").and_then(|rest| rest.strip_suffix('^')).filter(is_name))
        }
        ("dnsmasq", [entry]) => Vec::from_iter(entry.split('/').nth(1)),
        ("unbound", ["local-zone:", name, _]) => vec![name.trim_matches('"')],
        ("rpz", [name, "CNAME", "."]) => return vec![name.replace('*', "sub")],
        ("ip", [range, ..]) => {
            return vec![
                range
                    .split('/')
                    .next()
                    .map(|start| if start.contains(':') { format!("[{start}]") } else { start.into() })
                    .unwrap(),
            ];
        }
        ("urls", _) => {
            let url = if line.starts_with('"') { line.split("\",\"").nth(2).unwrap() } else { line };
            return Vec::from_iter((url.starts_with("http") && !url.contains("/#")).then(|| url.replace("&amp;", "&")));
        }
        _ => vec![],
    };
    found.into_iter().map(String::from).collect()
}

/// A sandbox in which https paths are judged too.
fn seeing_everything(lists: &[PathBuf]) -> Sandbox {
    let sandbox = Sandbox::empty();
    let lists: String = lists.iter().map(|path| format!("[[list]]\npath = {path:?}\n")).collect();
    let every_port = Vec::from_iter(1..=10080);
    sandbox
        .write("bloomgate.toml", format!("[guard]\nallow_ports = {every_port:?}\n[inspect]\nmode = 'listed'\n{lists}"));
    sandbox
}

#[test]
#[ignore = "needs the corpus"]
fn every_published_list_blocks_its_own_entries_and_little_else() {
    let popular: String = text("benign/tranco-top-50k.csv")
        .lines()
        .take(1000)
        .map(|line| format!("{}\n", line.split(',').nth(1).unwrap()))
        .collect();
    let folders =
        "adblock-browser adblock-dns dnsmasq domains hosts ip privoxy rpz squid tinyproxy unbound urls wildcard";
    for (folder, file) in folders
        .split(' ')
        .flat_map(|folder| path(folder).read_dir().unwrap().map(move |entry| (folder, entry.unwrap().path())))
    {
        let (sandbox, content) = (seeing_everything(std::slice::from_ref(&file)), text(file.to_str().unwrap()));
        let summary: Value = serde_json::from_str(&sandbox.run("lists --json").success()).unwrap();
        let own: Vec<_> = content.lines().flat_map(|line| entries(folder, line.trim())).collect();
        let verdicts = sandbox.feed("check", own.join("\n")).out;
        assert_eq!(verdicts.lines().count(), own.len());
        // A list's own exceptions lift a few of its entries, and it must say so.
        let passed: Vec<_> = verdicts
            .lines()
            .filter(|line| !line.starts_with("block"))
            .map(|line| line.split('\t').nth(1).unwrap())
            .collect();
        let reasons = sandbox.feed("check --why --json", passed.join("\n")).out;
        let is_lifted = |why: &str| why.contains("lifted by") || why.contains("lifts rules");
        assert!(
            passed.len() <= 50 && reasons.lines().all(is_lifted),
            "{file:?}: {} of {} pass: {reasons}",
            passed.len(),
            own.len()
        );
        let wrongly = sandbox.feed("check", &popular).out.lines().filter(|line| line.starts_with("block")).count();
        assert!(wrongly < 150, "{file:?} blocks {wrongly} of the 1,000 most popular domains");
        println!(
            "{file:?}: {} rules, {} entries tried, {} lifted, {wrongly} popular domains blocked",
            summary[0]["rules"],
            own.len(),
            passed.len()
        );
    }
    let source = path("squidguard/blacklists#games+publicite");
    let listed = text("squidguard/blacklists/games/domains");
    Sandbox::empty().assert_verdicts(
        &format!("--list {}", source.display()),
        &listed.lines().collect::<Vec<_>>(),
        &["fine.test"],
    );
}

#[test]
#[ignore = "needs the corpus"]
fn the_adblock_crate_agrees_on_what_a_browser_asks_for() {
    let requests = browser::requests(&path(""));
    let mut differences = Differences::default();
    for name in
        ["adblock-browser/easylist.txt", "adblock-browser/easyprivacy.txt", "adblock-dns/adguard-dns-filter.txt"]
    {
        let mut rules = adblock::lists::FilterSet::new(true);
        rules.add_filter_list(text(name), Default::default());
        let oracle = adblock::Engine::new_with_filter_set(rules);
        let sandbox = Sandbox::empty();
        let policy = policy_of(&sandbox, &path(name));
        let (mut blocked, mut differing) = (0, 0);
        for request in &requests {
            let (target, fetch) = (Target::parse(&request.url).unwrap(), request.fetch_context());
            let client = Client::new([127, 0, 0, 1].into(), None);
            let decision = decide(&policy, &request.url, &fetch);
            let theirs = oracle.check_network_request(&request.for_the_crate().unwrap());
            blocked += usize::from(theirs.should_block());
            if theirs.should_block() == decision.is_denial() {
                continue;
            }
            differing += 1;
            let ours = decision.objection().map_or("", |denial| &denial.rule);
            let their_rule = format!("{:?} unless {:?}", theirs.filter, theirs.exception);
            let is_dns = name.contains("-dns");
            let is_lifted_at_host_end = || {
                let why = policy.explain(&client, None, &fetch, &target).unwrap();
                why.matches.iter().any(|found| found.rule.contains("^|"))
            };
            differences.note(
                format!(
                    "{name} {} {} {:.150}: ours {ours:?}, theirs {their_rule:.300}",
                    request.kind, request.page, request.url
                ),
                &[
                    (
                        "to a DNS filter, a leading | is the start of the host",
                        is_dns && ours.starts_with('|') && !ours.starts_with("||"),
                    ),
                    ("to a DNS filter, a closing ^| is the end of the host", is_dns && is_lifted_at_host_end()),
                    (
                        "over plain HTTP, the headers leave the type or the page unknown",
                        request.url.starts_with("http:") && their_rule.contains('$'),
                    ),
                    (
                        "a prefetch and a script's own no-cors request have the same headers",
                        request.kind == "other" && their_rule.contains("other"),
                    ),
                    (
                        "a pattern with no conditions blocks a page that is opened too",
                        request.kind == "document"
                            && !ours.is_empty()
                            && !ours.contains('$')
                            && theirs.filter.is_none(),
                    ),
                    (
                        "an exception for frames does not hold for a page that is opened",
                        request.kind == "document" && theirs.exception.is_some() && their_rule.contains("$subdocument"),
                    ),
                ],
            );
        }
        println!("{name}: the crate blocks {blocked} of {}, and we differ on {differing}", requests.len());
        assert!(blocked > 500 && differing * 200 <= requests.len(), "{name}");
    }
    differences.assert_all_explained();
}
