use std::path::Path;

use bloomgate::internals::canonical::Target;
use bloomgate::internals::config::{Config, Request};
use bloomgate::internals::index::Wait;
use bloomgate::internals::lists::compile;
use bloomgate::internals::policy::{Client, Decision, Policy};
use bloomgate::internals::rules::{FetchContext, Methods};

use crate::support::*;

pub fn policy_of(sandbox: &Sandbox, list: &Path) -> Policy {
    let request = Request {
        lists: vec![list.display().to_string()],
        state_dir: Some(sandbox.path("state")),
        ..Request::default()
    };
    let config = Config::load(&request).unwrap();
    let compiled = compile(&config, None, &|_| {}).unwrap();
    Policy::new(config.into(), compiled, Vec::new(), Default::default())
}

pub fn decide(policy: &Policy, url: &str, fetch: &FetchContext) -> Decision {
    let mut context = policy.context(&Client::new([127, 0, 0, 1].into(), None), Wait::Allowed).with_fetch(fetch);
    policy.decide(&mut context, &Target::parse(url).unwrap()).unwrap()
}

#[test]
fn a_request_that_matches_no_rule_allocates_nothing() {
    let rules = "||cdn.test^$image\n||cdn.test/*/ad.js\ncdn.test/a/b/c\n/banner/*.gif$domain=news.test\n\
        ad*.cdn.test\n/track[0-9]{9}/$script\n$ping,third-party\n$font,domain=news.test\n192.0.2.0/25\n";
    let sandbox = Sandbox::new("", rules);
    let policy = policy_of(&sandbox, &sandbox.path("ads.txt"));
    let header = |name| match name {
        "sec-fetch-dest" => "script",
        "referer" => "https://www.news.test/",
        _ => "",
    };
    let judge_all = || {
        for url in [
            "https://other.test/",
            "https://www.cdn.test:8443/ad.js/banner/x.png?track1=%41%2F",
            "https://cdn.test/A//b/%2e%2e/%2562?q=&amp;",
            "http://192.0.2.200/",
            "cdn.test:443",
        ] {
            assert!(!decide(&policy, url, &FetchContext::of_headers(Methods::GET, header)).is_denial());
        }
    };
    // The first round sizes the thread's buffers.
    judge_all();
    assert_eq!(allocation_counter::measure(judge_all).count_total, 0);
}
