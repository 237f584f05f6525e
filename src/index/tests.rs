use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::*;
use crate::canonical::{Host, Scheme, Target};
use crate::filter::Kind;
use crate::rules::{Matcher, Options, Parser, Rule, Subject, Syntax, UrlText, compile_regex, glob};

fn build(lines: impl Iterator<Item = String>) -> File {
    let mut builder = Builder::new(&std::env::temp_dir());
    let mut parser = Parser::new("", true, Options::default()).unwrap();
    for line in lines {
        parser.line(&line, &mut |rule| builder.add(0, rule.unwrap()).unwrap()).unwrap();
    }
    let file = tempfile::tempfile().unwrap();
    builder.finish(&file, 7, (Kind::Blocked, 0.001), (1, Vec::new()), &|_| {}).unwrap();
    file
}

fn open(file: &File) -> Result<Index, Error> {
    Ok(Index::new(vec![Arc::new(Segment::open(file.try_clone()?, 7)?)]))
}

fn look_up(index: &Index, url: &str) -> Result<(usize, Counts), Error> {
    look_up_with(index, url, Wait::Allowed)
}

fn look_up_with(index: &Index, url: &str, wait: Wait) -> Result<(usize, Counts), Error> {
    let (target, mut suffixes, mut search) = (Target::parse(url).unwrap(), Suffixes::default(), Search::new(wait));
    index.prepare(&target.host, &mut suffixes);
    for kind in super::Kind::ALL {
        index.search(&target, &suffixes, kind, &mut search)?;
    }
    Ok((search.matches.len(), search.counts))
}

#[test]
fn no_flipped_byte_or_lost_tail_gives_a_wrong_answer() {
    let others = ["192.0.2.0/24", "||a*.glob.test^", "files.test/a/b"].map(String::from);
    let file = build((0..120).map(|n| format!("host{n}.test")).chain(others));
    let listed = (0..120)
        .map(|n| format!("host{n}.test"))
        .chain(["192.0.2.1", "ab.glob.test", "http://files.test/a/b"].map(String::from));
    let listed: Vec<_> = listed.collect();
    let serving = open(&file).unwrap();
    let is_noticed = |index: Result<&Index, &Error>| {
        let Ok(index) = index else { return true };
        assert!(!matches!(look_up(index, "clean.test"), Ok((1.., _))));
        let answers: Vec<_> = listed.iter().map(|url| look_up(index, url)).collect();
        assert!(answers.iter().flatten().all(|(found, _)| *found == 1));
        answers.iter().any(Result::is_err)
    };
    assert!(!is_noticed(Ok(&serving)));
    let size = file.metadata().unwrap().len();
    for offset in 0..size {
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset).unwrap();
        file.write_all_at(&[byte[0] ^ (1 << (offset % 8))], offset).unwrap();
        assert!(is_noticed(open(&file).as_ref()), "byte {offset} of {size}");
        is_noticed(Ok(&serving));
        file.write_all_at(&byte, offset).unwrap();
    }
    for length in (0..size).rev().step_by(13) {
        file.set_len(length).unwrap();
        assert!(open(&file).is_err());
        is_noticed(Ok(&serving));
    }
    assert!(is_noticed(Ok(&serving)));
}

#[test]
fn another_segment_cannot_pass_for_this_one() {
    assert!(Segment::open(build(["a.test".to_owned()].into_iter()), 8).is_err());
}

#[test]
fn clean_requests_stay_off_the_disk_even_on_a_busy_host() {
    let paths = (0..5000).map(|n| format!("code.test/user{}/repo{n}/raw/main/x.exe", n % 900));
    let index = open(&build(paths.chain((0..5000).map(|n| format!("=site{n}.test"))))).unwrap();
    let clean = |n| {
        [format!("http://code.test/user{n}/repo{n}/raw/main/docs/a.md?x=1&y=2"), format!("http://www.site{n}.test/")]
    };
    let reading = (0..5000).flat_map(clean).filter(|url| look_up(&index, url).unwrap().1.maybes > 0).count();
    assert!(reading < 100, "{reading} of 10,000 read the table");
    assert_eq!(look_up(&index, "http://code.test/user7/repo907/raw/main/x.exe?dl").unwrap().0, 1);
}

#[test]
fn a_segment_built_from_anothers_rules_is_the_same_file() {
    let others = ["192.0.2.0/24", "192.0.2.7:81", "2001:db8::1", "||a*.glob.test^", "files.test/a/b!", "=1.2.3.test"];
    let others = others.into_iter().chain(["||c.test^$3p,domain=d.test", "||c.test/x*y^$image", "/ad/*.gif$script"]);
    let file = build((0..3000).map(|n| format!("host{n}.test")).chain(others.map(String::from)));
    let mut builder = Builder::new(&std::env::temp_dir());
    let add = |part, rule: Rule| builder.add(part, rule).map(ControlFlow::Continue).unwrap();
    open(&file).unwrap().segments()[0].rules(add).unwrap();
    let copy = tempfile::tempfile().unwrap();
    builder.finish(&copy, 7, (Kind::Blocked, 0.001), (1, Vec::new()), &|_| {}).unwrap();
    let [original, copy] = [file, copy].map(|file| {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    });
    assert!(original == copy);
}

#[test]
fn the_rules_under_a_host_are_found_among_its_neighbours() {
    let near = ["hub.test/a", "=www.hub.test", "hub-x.test", "hubx.test", "test"].map(String::from);
    let index = open(&build((0..3000).map(|n| format!("h{n}.test")).chain(near))).unwrap();
    let found = index.rules_under(&Host::parse("hub.test").unwrap(), |_| true, 9).unwrap();
    assert_eq!(found.iter().map(|found| found.rule.to_string()).collect::<Vec<_>>(), ["=www.hub.test", "hub.test/a"]);
}

#[test]
fn every_pattern_that_matches_is_found_however_it_was_filed() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut text = |alphabet: &str, lengths: std::ops::Range<usize>| -> String {
        (0..random.usize(lengths)).map(|_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())])).collect()
    };
    let mut lines = vec!["||ab*/b*a".to_owned(), "@@||b.a*/ab".to_owned(), "@@/abb/".to_owned() + "*"];
    for _ in 0..150 {
        lines.push(format!("||a.test/{}*", text("aaabbb/*^", 1..30)));
        lines.push(format!("|http://b.a.test/{}|", text("aaabbb/*", 1..9)));
        lines.push(format!("ab{}*$important", text("aaabbb/*", 1..14)));
        lines.push(format!("||ab{}*.a.test^", text("ab*", 0..4)));
        lines.push(format!("/(aab{}|b{})$/$important", text("ab", 1..6), text("ab", 2..9)));
    }
    let mut parser = Parser::new("[Adblock]", true, Options::default()).unwrap();
    let mut patterns = Vec::new();
    lines.sort();
    lines.dedup();
    lines.retain(|line| {
        let before = patterns.len();
        let keep = &mut |rule: Result<Rule, _>| {
            if let Ok(Matcher::Pattern(pattern)) = rule.map(|rule| rule.matcher) {
                patterns.push((compile_regex(&pattern.text, false), pattern));
            }
        };
        parser.line(line, keep).is_ok() && patterns.len() > before
    });
    let (index, mut matches, mut url) = (open(&build(lines.into_iter())).unwrap(), 0, UrlText::default());
    for _ in 0..1500 {
        let (host, path) = (format!("{}.a.test", text("ab", 1..6)), format!("/{}", text("aaabbb/", 0..40)));
        if path.contains("//") {
            continue;
        }
        url.set(Scheme::Http, &host, None, &path, false);
        let expected = patterns.iter().filter(|(regex, pattern)| {
            let is_reached = pattern.subject != Subject::Url || pattern.anchor.is_none() || host == "b.a.test";
            is_reached
                && pattern.subject.any(&url, |text| match pattern.syntax {
                    Syntax::Glob => glob::matches(pattern.text.as_bytes(), text),
                    Syntax::Regex => regex.as_ref().unwrap().is_match(text),
                })
        });
        let found = look_up(&index, &format!("http://{host}{path}")).unwrap().0;
        assert_eq!(found, expected.count(), "{host}{path}");
        matches += found;
    }
    assert!(matches > 5000);
}

#[test]
fn a_busy_hosts_patterns_stay_on_the_disk_and_unread() {
    let index = open(&build((0..5000).map(|n| format!("||cdn.test/*/word{n}.js")))).unwrap();
    assert_eq!(index.segments()[0].patterns[0].residents().count(), 0);
    let reads = |url: &str| look_up(&index, url).unwrap().1.maybes;
    assert!((0..1000).map(|n| reads(&format!("http://cdn.test/a/words{n}.js?v=1"))).sum::<u32>() < 50);
    assert_eq!(look_up(&index, "http://cdn.test/a/word4321.js").unwrap().0, 1);
}

#[test]
fn what_could_take_long_is_not_done_on_an_event_loop() {
    let index =
        open(&build(["/track[0-9]+/$important", "||cdn.test/*/word.js"].map(String::from).into_iter())).unwrap();
    let on_event_loop = |url: &str| look_up_with(&index, url, Wait::Forbidden).is_ok();
    let long = format!("http://cdn.test/{}/word.js", "x".repeat(60_000));
    assert!(!on_event_loop("http://a.test/track1") && !on_event_loop(&long));
    assert_eq!(look_up(&index, &long).unwrap().0, 1);
}
