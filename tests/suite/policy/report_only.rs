use serde_json::json;

use crate::support::*;

#[test]
fn an_inspected_request_that_an_allow_rule_opens_is_no_finding() {
    let site = Site::new();
    let settings = "default = 'block'\nenforce = false\n[inspect]\nmode = 'listed'\nextra_roots = 'site.pem'\n\
        [[list]]\npath = 'ok.txt'\naction = 'allow'";
    let sandbox = Sandbox::new(settings, "");
    sandbox.write("ok.txt", "localhost/acme");
    sandbox.write("site.pem", &site.certificate);
    sandbox.run("ca init").success();
    let (authority, proxy) = (sandbox.read("state/ca.pem"), sandbox.start());
    let mut wire = secure(proxy.tunnel(site.origin.named()), "localhost", &authority).unwrap();
    assert_eq!(["/acme/x", "/other"].map(|path| wire.get(path, "").status()), [200, 200]);
    assert_eq!(proxy.log(1)[0]["url"], format!("https://{}/other", site.origin.named()));
    assert_eq!(proxy.metric("requests_total{verdict=\"would-block\"}"), 1.0);
}

#[test]
fn a_list_on_trial_is_only_logged_and_hides_no_other() {
    let sandbox = Sandbox::new("[[list]]\npath = 'trial.txt'\nenforce = false", "127.0.0.1");
    sandbox.write("trial.txt", "=localhost\n127.0.0.1\n");
    let (proxy, origin) = (sandbox.start(), Origin::hello());
    assert_eq!([format!("http://{}/", origin.named()), origin.url("/")].map(|url| proxy.status(&url)), [200, 403]);
    let log: Vec<_> = proxy.log(2).iter().map(|entry| json!([entry["verdict"], entry["list"]])).collect();
    assert_eq!(log, [json!(["would-block", "trial"]), json!(["block", "ads"])]);
    Sandbox::new("[[list]]\npath = 'ads.txt'\naction = 'allow'\nenforce = false", "")
        .run("validate")
        .fails_with(&["a list that blocks"]);
}

#[test]
fn an_open_tunnel_that_a_new_rule_would_cut_is_logged_once_and_goes_on() {
    let (proxy, origin) = (Sandbox::new("enforce = false", "").start(), Origin::echo());
    let mut tunnel = proxy.tunnel(origin.named());
    tunnel.assert_echoes(b"\0");
    proxy.command("block localhost").success();
    assert_eq!(proxy.log(1)[0]["verdict"], "would-block");
    proxy.reload();
    tunnel.assert_echoes(b"\0");
    assert_eq!(proxy.metric("requests_total{verdict=\"would-block\"}"), 1.0);
}

#[test]
fn a_draft_is_a_list_for_each_group_with_ports_and_two_never_load_as_one() {
    let entry = |(group, url, list, rule): (&str, &str, &str, &str)| {
        json!({ "time": "2027-01-01T00:00:00Z", "verdict": "would-block", "client": "::1", "group": group, "method": "GET",
            "url": url, "list": list, "rule": rule, "status": 200, "ms": 1 })
        .to_string()
    };
    let log = [
        ("web", "api.test:443", "default", ""),
        ("web", "http://hub.test/a", "default", ""),
        ("web", "http://hub.test/payload", "feed", "hub.test/payload"),
        ("web", "bad.test:443", "feed", "bad.test"),
        ("../jobs", "[2001:db8::1]:5432", "default", ""),
    ];
    let (sandbox, log) = (Sandbox::new("default = 'block'", ""), log.map(entry).join("\n"));
    sandbox.feed("draft-allow-list --out drafts", &log).success();
    let rules = |name: &str| {
        let text = sandbox.read(&format!("drafts/{name}"));
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(rules("web.txt"), ["=api.test:443", "=hub.test:80"]);
    assert_eq!(rules("%2E%2E%2Fjobs.txt"), ["[2001:db8::1]:5432"]);
    assert_eq!(sandbox.feed("draft-allow-list --group web", &log).success(), sandbox.read("drafts/web.txt"));
    sandbox.feed("draft-allow-list --out drafts", &log).fails_with(&["already exists"]);

    sandbox.write("both.txt", sandbox.feed("draft-allow-list", &log).success());
    sandbox.configure("[[list]]\npath = 'both.txt'\naction = 'allow'");
    sandbox.run("validate").fails_with(&["drafts for several groups"]);
}
