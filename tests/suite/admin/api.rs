use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn the_api_needs_the_token_our_own_name_and_our_own_site() {
    let proxy = Sandbox::new("[admin]\nhosts = 'gate.test'", "ads.test").start();
    let (token, ask) = (proxy.token(), |line: &str, headers: String| {
        Wire::to(proxy.admin).send(format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n")).message().unwrap().status()
    });
    for line in [
        "GET /api/log",
        "GET /api/overview",
        "GET /api/lists",
        "GET /api/why?url=a",
        "GET /api/rules",
        "POST /api/rules",
        "POST /api/pause",
        "POST /api/reload",
    ] {
        assert_eq!(ask(line, "Host: localhost".into()), 401, "{line}");
        assert_eq!(
            ask(line, format!("Host: localhost\r\nAuthorization: Bearer {}\r\nCookie: token={token}", &token[1..])),
            401,
            "{line}"
        );
    }
    for (headers, status) in [
        ("Host: gate.test:81\r\nOrigin: http://gate.test:81", 200),
        ("Host: rebound.test", 403),
        ("Host: localhost\r\nOrigin: http://localhost:8000", 403),
        ("Host: localhost\r\nOrigin: null", 403),
        ("Host: localhost\r\nSec-Fetch-Site: same-site", 403),
    ] {
        assert_eq!(ask("GET /api/log", format!("{headers}\r\nAuthorization: Bearer {token}")), status, "{headers}");
    }
    assert_has(
        proxy.admin_get("/").header("content-security-policy").unwrap(),
        &["default-src 'none'", "frame-ancestors 'none'"],
    );
    assert_eq!(proxy.sandbox.path("state/admin-token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(proxy.command("dashboard").success(), format!("http://{}/#token={token}\n", proxy.admin));
    assert!(!proxy.messages().contains(&token) && !proxy.get("http://ads.test/").text().contains(&token));
}

#[test]
fn own_rules_act_at_once_count_for_check_and_outlast_a_restart() {
    let (proxy, origin) = (Sandbox::new("", "=localhost").start(), Origin::hello());
    let statuses =
        |proxy: &Running| [format!("http://{}/", origin.named()), origin.url("/")].map(|url| proxy.status(&url));
    assert_eq!(statuses(&proxy), [403, 200]);
    proxy.command("allow localhost").success();
    proxy.command("block http://me:secret@127.0.0.1/").success();
    assert_eq!(statuses(&proxy), [200, 403]);
    assert_eq!(proxy.metric("list_hits_total{list=\"my-allow\",verdict=\"allow\"}"), 1.0);
    assert_eq!(proxy.api("GET", "rules", "").1, json!({ "allow": ["=localhost"], "block": ["127.0.0.1"] }));
    proxy.sandbox.assert_verdicts("", &["127.0.0.1"], &["localhost"]);

    let proxy = proxy.into_sandbox().start();
    assert_eq!(statuses(&proxy), [200, 403]);
    proxy.command("allow --remove localhost").success();
    proxy.command("allow 127.0.0.1").success();
    assert_eq!(statuses(&proxy), [403, 200]);
    proxy.command("block --remove 127.0.0.1").fails_with(&["has no rule"]);
    for rule in ["a.test\\nb.test", "not a rule", "", "##.banner"] {
        assert_eq!(proxy.api("POST", "rules", &format!(r#"{{"action":"allow","rule":"{rule}"}}"#)).0, 400, "{rule}");
    }
}

#[test]
fn rules_added_side_by_side_with_no_proxy_are_all_kept() {
    let sandbox = Sandbox::new("", "");
    sandbox.write("state/my-block.txt", "\u{feff}# mine\r\nold.test");
    std::thread::scope(|scope| {
        (0..8).for_each(|n| {
            drop(scope.spawn({
                let sandbox = &sandbox;
                move || sandbox.run(&format!("block host{n}.test")).success()
            }))
        })
    });
    assert!(sandbox.read("state/my-block.txt").starts_with("# mine\nold.test\n"));
    assert_eq!(sandbox.read("state/my-block.txt").lines().count(), 10);
}

#[test]
fn a_pause_spares_force_block_lists_and_the_guard_and_ends_by_itself() {
    let sandbox = Sandbox::new("[[list]]\npath = 'malware.txt'\naction = 'force-block'", "=localhost");
    sandbox.write("malware.txt", "malware.test");
    let (proxy, origin) = (sandbox.start(), Origin::echo());
    proxy.command("pause 5m --client 10.0.0.9").success();
    assert_eq!(proxy.connect(origin.named()).1.status(), 403);
    assert_has(&proxy.command("allow malware.test").err, &["malware still blocks it"]);

    proxy.command("pause 3s").success();
    let mut tunnel = proxy.tunnel(origin.named());
    assert_eq!([proxy.status("http://malware.test/"), proxy.connect(proxy.admin).1.status()], [403, 403]);
    tunnel.assert_ended();
    assert_eq!(proxy.connect(origin.named()).1.status(), 403);
    proxy.command("pause 0").success();
    assert_eq!(proxy.api("GET", "overview", "").1["pauses"], json!([]));
}

#[test]
fn history_is_bounded_searchable_and_can_be_turned_off() {
    let (proxy, origin) = (Sandbox::new("workers = 1\n[admin]\nhistory = 5", "ads.test").start(), Origin::hello());
    proxy.get("http://one.ads.test/?secret");
    (0..20).for_each(|n| drop(proxy.get(&origin.url(&format!("/{n}")))));
    assert_eq!(proxy.api("GET", "log", "").1.as_array().unwrap().len(), 6);
    assert_eq!(proxy.api("GET", "log?q=/19", "").1[0]["url"], origin.url("/19"));
    assert!(proxy.command("recent").success().ends_with("GET http://one.ads.test/  list: ads  rule: ads.test\n"));
    let overview = proxy.api("GET", "overview", "").1;
    assert_eq!(
        overview["top"],
        json!({ "hosts": [["one.ads.test", 1]], "lists": [["ads", 1]], "clients": [["127.0.0.1", 1]] })
    );
    assert_eq!((&overview["requests"], &proxy.api("GET", "lists", "").1[0]["hits"]), (&json!(21), &json!(1)));
    assert_eq!(proxy.api("GET", "why?url=x.ads.test", "").1["matches"][0]["places"][0]["line"], 1);

    proxy.sandbox.configure("workers = 1\n[admin]\nhistory = 0");
    assert_eq!(proxy.api("POST", "reload", "").0, 200);
    proxy.get("http://two.ads.test/");
    assert_eq!(
        (proxy.api("GET", "log", "").1, &proxy.api("GET", "overview", "").1["top"]["hosts"]),
        (json!([]), &json!([]))
    );
}
