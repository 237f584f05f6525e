use serde_json::json;

use super::grants::school;
use crate::support::*;

#[test]
fn a_rule_for_one_group_holds_for_it_alone_even_against_a_general_allow() {
    let proxy = school("").start();
    let blocks = |host: &str| ["10.0.1.1", "10.0.3.1"].map(|client| proxy.blocks(&format!("{host}&client={client}")));
    proxy.command("allow games.test").success();
    assert_has(&proxy.command("block --group pupils games.test").success(), &["for group \"pupils\""]);
    assert_eq!(blocks("games.test"), [false, true]);
    proxy.command("block --remove games.test").fails_with(&["it has one for group \"pupils\""]);
    proxy.command("block --remove --group pupils games.test").success();
    assert_eq!(blocks("games.test"), [false, false]);
    proxy.command("block --group pupil games.test").fails_with(&["no group \"pupil\""]);

    proxy.sandbox.write("state/my-allow.txt", "{ grop = \"staff\" } quiz.test\n");
    proxy.command("reload").success();
    assert_eq!(blocks("quiz.test"), [true, true]);
    proxy.sandbox.run("validate --strict").fails_with(&["the braces before a rule"]);
}

#[test]
fn a_rule_expires_closes_its_tunnels_and_leaves_the_lasting_rule_that_it_stood_in_for() {
    let (proxy, origin) = (Sandbox::new("", "").start(), Origin::echo());
    proxy.command("block localhost").success();
    proxy.command("allow --for 3s localhost").success();
    let mut tunnel = proxy.tunnel(origin.named());
    tunnel.assert_echoes(b"\0");
    tunnel.assert_ended();
    assert_eq!(proxy.connect(origin.named()).1.status(), 403);
    proxy.await_message("the own rule to allow =localhost has expired");
    assert_eq!(proxy.sandbox.read("state/my-allow.txt"), "");

    proxy.command("allow a.test").success();
    proxy.command("block --for 2h a.test").success();
    let later = jiff::Timestamp::now() + std::time::Duration::from_secs(3 * 3600);
    proxy.sandbox.assert_verdicts("", &["a.test"], &[]);
    proxy.sandbox.assert_verdicts(&format!("--at {later}"), &[], &["a.test"]);
}

#[test]
fn a_likely_slip_says_what_it_would_match_and_needs_confirming() {
    let proxy = Sandbox::new("", "").start();
    for (command, meaning) in [
        ("block 0.0.0.0/0", "every IPv4 address, and every site"),
        ("block *.exe", "not about files"),
        ("block facebook", "only the host facebook"),
        ("allow co.uk", "Anyone can register"),
        ("allow github.io", "Anyone can register"),
    ] {
        proxy.command(command).fails_with(&[meaning, "--yes"]);
        proxy.sandbox.run(command).fails_with(&[meaning, "--yes"]);
    }
    assert_eq!(proxy.api("GET", "rules", "").1, json!({ "allow": [], "block": [] }));
    let (status, answer) = proxy.api("POST", "rules", r#"{"action":"block","rule":".zip"}"#);
    assert_eq!((status, &answer["needs_confirmation"]), (409, &json!(true)));
    let confirmed = proxy.command("block --yes 0.0.0.0/0");
    assert!(
        confirmed.out.contains("it matches every IPv4 address") && !confirmed.err.contains("path"),
        "{confirmed:?}"
    );
    assert_has(&proxy.command("block =intranet").success(), &["only the host intranet"]);
    assert_has(&proxy.command("block shop.co.uk").success(), &["shop.co.uk and all its subdomains"]);
}

#[test]
fn a_rule_that_another_overrides_is_marked() {
    let sandbox = Sandbox::new("[[list]]\npath = 'ok.txt'\naction = 'allow'", "");
    sandbox.write("ok.txt", "mail.site.test\nwide.test\n");
    let proxy = sandbox.start();
    proxy.command("allow =www.site.test").success();
    let caveats = ["my-allow still lets =www.site.test through", "ok still lets mail.site.test through"];
    assert_has(&proxy.command("block site.test").err, &caveats);
    assert_has(&proxy.command("block a.wide.test").err, &["ok still lets it through: wide.test"]);
    proxy.command("block plain.test").success();
    let details = &proxy.api("GET", "rules", "").1["details"];
    assert_eq!(
        details.as_array().unwrap().iter().map(|rule| &rule["rule"]).collect::<Vec<_>>(),
        ["site.test", "a.wide.test"]
    );
}

#[test]
fn a_command_with_another_state_folder_fails_and_changes_nothing() {
    let (proxy, elsewhere) = (Sandbox::new("", "").start(), Sandbox::new("", ""));
    for command in ["block a.test", "dashboard", "reload", "pause 5m"] {
        Output::of(elsewhere.command(command).env("BLOOMGATE_ADMIN_LISTEN", proxy.admin.to_string()), "")
            .fails_with(&["--config"]);
    }
    assert!(!elsewhere.path("state").exists());
}

#[test]
fn a_file_with_a_heading_can_lose_its_last_rule() {
    let sandbox = Sandbox::new("", "");
    sandbox.write("state/my-block.txt", "My blocked sites\nonly.test\n");
    let proxy = sandbox.start();
    proxy.command("block --remove only.test").success();
    assert!(!proxy.blocks("only.test"));
    assert_eq!(proxy.into_sandbox().start().metric("reload_failing"), 0.0);
}

#[test]
fn whatever_is_in_force_in_a_hand_written_file_is_listed_and_can_be_removed() {
    let sandbox = Sandbox::new("", "");
    sandbox.write("state/my-block.txt", b"# caf\xe9\r\na.test b.test # two\r\n0.0.0.0 c.test d.test\r||e.test^");
    let proxy = sandbox.start();
    assert_eq!(proxy.api("GET", "rules", "").1["block"], json!(["a.test", "b.test", "=c.test", "=d.test", "e.test"]));
    for command in ["block --remove a.test", "allow =c.test", "block --remove e.test"] {
        proxy.command(command).success();
    }
    assert_eq!(
        ["a.test", "b.test", "c.test", "d.test", "e.test"].map(|host| proxy.blocks(host)),
        [false, true, false, true, false]
    );
    assert_eq!(std::fs::read(proxy.sandbox.path("state/my-block.txt")).unwrap(), b"# caf\xe9\nb.test # two\n=d.test\n");
}

#[test]
fn each_of_many_rules_added_at_once_is_in_force_when_it_is_answered() {
    let proxy = Sandbox::new("", "").start();
    std::thread::scope(|scope| {
        for client in 0..8 {
            let proxy = &proxy;
            scope.spawn(move || {
                for host in (0..10).map(|n| format!("host{client}-{n}.test")) {
                    assert_eq!(
                        proxy.api("POST", "rules", &json!({ "action": "block", "rule": host }).to_string()).0,
                        200
                    );
                    assert!(proxy.blocks(&host), "{host}");
                }
            });
        }
    });
}

#[test]
fn a_rule_made_from_a_url_matches_that_url() {
    let pieces = [
        "/", "/", "a", "B", "..", ".", "?", "&", "&amp;", "=", "%20", "%2520", "%2F", "%3F", "%26", "%23", "%2e",
        "%2A", "%", "*", "$", "$image", "^", "|", ",", ";", " ", " !", "\\", "\"", "ü", "24", "#x", "@", ":", "(", "+",
        "~",
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let mut urls = vec![
        "http://a.test/login?next=https%3A%2F%2Fb.test%2F%3Fq%3Da%2520b".to_owned(),
        "http://b.test/u?x=1&amp;y=2".to_owned(),
        "http://192.0.2.7/24".to_owned(),
    ];
    for number in 0..2000 {
        let resource: String = (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let port = ["", "", ":80", ":443", ":8080"][random.usize(..5)];
        urls.push(format!("http://me:pw@Host{number}.test{port}/{}", resource.trim_end()));
    }
    for (action, default) in
        [(bloomgate::internals::config::Action::Allow, "block"), (bloomgate::internals::config::Action::Block, "allow")]
    {
        let made = |url: &String| bloomgate::internals::lists::own::OwnRule::new(action, url, Default::default());
        // A proxy never sees a fragment, so a URL that is no more than a host and one is refused.
        let rules: Vec<_> = urls.iter().filter_map(|url| Some((url.as_str(), made(url).ok()?.text))).collect();
        assert!(urls.iter().all(|url| made(url).is_ok() || url.contains('#')));
        let sandbox = Sandbox::new(&format!("default = '{default}'"), "");
        let file: String = rules.iter().map(|(_, rule)| format!("{rule}\n")).collect();
        assert!(!file.contains("pw@"));
        sandbox.write(&format!("state/my-{}.txt", action.as_str()), file);
        let verdicts = sandbox.feed("check", rules.iter().map(|(url, _)| format!("{url}\n")).collect::<String>()).out;
        assert_eq!(verdicts.lines().count(), rules.len());
        for ((url, rule), verdict) in rules.iter().zip(verdicts.lines()) {
            assert!(verdict.starts_with(action.as_str()), "{rule} misses {url}");
        }
    }
}

#[test]
fn a_short_rule_takes_nothing_from_a_longer_one() {
    let proxy = Sandbox::new("", "listed.test").start();
    for command in ["block lasting.test", "block --for 2h long.test", "allow --for 2h listed.test"] {
        proxy.command(command).success();
    }
    assert_has(&proxy.command("block --for 10m lasting.test").err, &["already there for longer"]);
    proxy.command("allow --for 10m long.test").success();
    proxy.command("block --for 10m listed.test").success();
    let later = jiff::Timestamp::now() + std::time::Duration::from_secs(3600);
    proxy.sandbox.assert_verdicts("", &["lasting.test", "listed.test"], &["long.test"]);
    proxy.sandbox.assert_verdicts(&format!("--at {later}"), &["lasting.test", "long.test"], &["listed.test"]);
}

#[test]
fn a_block_that_does_not_hold_says_so() {
    let proxy = school("").start();
    proxy.command("pause 5m").success();
    assert_has(&proxy.command("block --group pupils a.test").err, &["blocking is paused for everyone"]);
    proxy.sandbox.write("bloomgate.toml", proxy.sandbox.read("bloomgate.toml").replace("pupils", "students"));
    proxy.await_message("some own rules do nothing");
    proxy.sandbox.write("state/my-block.txt", "{ group = staff } q.test\n");
    proxy.sandbox.run("validate --strict").fails_with(&["block list \"my-block\" has 1 line that gave no rule"]);
}
