use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

const GROUPS: &str = "
[[list]]
path = 'games.txt'
[[list]]
path = 'malware.txt'
action = 'force-block'
[[group]]
name = 'adults'
users = ['parent']
clients = ['10.0.1.0/24']
lists = ['ads']
[[group]]
name = 'kiosk'
clients = ['10.0.0.0/16']
lists = []
default = 'block'
[[group]]
name = 'trial'
clients = ['10.9.0.1']
enforce = false
";

fn sandbox(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new(&format!("{settings}\n{GROUPS}"), "ads.test");
    sandbox.write("games.txt", "games.test\n=localhost\nads.test");
    sandbox.write("malware.txt", "malware.test");
    sandbox
}

fn credentials(text: &str) -> String {
    format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(text))
}

#[test]
fn the_first_group_that_matches_picks_the_lists_and_settings() {
    let sandbox = sandbox("");
    sandbox.assert_verdicts("", &["ads.test", "games.test", "malware.test"], &["fine.test"]);
    sandbox.assert_verdicts("--client 10.0.1.5", &["ads.test", "malware.test"], &["games.test", "fine.test"]);
    sandbox.assert_verdicts("--client 10.0.2.5 --user parent", &["ads.test"], &["games.test"]);
    sandbox.assert_verdicts("--client 10.0.2.5", &["fine.test"], &[]);
    sandbox.assert_verdicts("--client 10.9.0.1", &["malware.test"], &["ads.test"]);
    assert_has(
        &sandbox.run("check --user parent --json ads.test").out,
        &["\"group\":\"adults\"", "\"user\":\"parent\""],
    );
    assert_eq!(sandbox.files("state/index", ".segment").len(), 1);
}

#[test]
fn validate_reports_a_shadowed_group() {
    sandbox("").run("validate").success();
    sandbox("[[group]]\nname = 'all'\nclients = '10.0.0.0/8'")
        .run("validate")
        .fails_with(&["\"kiosk\" is shadowed", "\"all\""]);
}

#[test]
fn a_password_picks_the_users_group_and_shows_in_no_file() {
    let (sandbox, origin) = (sandbox("[auth]\nrequired = true"), Origin::hello());
    sandbox.run("run").fails_with(&["bloomgate user add"]);
    sandbox.feed("user add parent", "open:sesame\n").success();
    sandbox.feed("user add child", "other\r\n").success();
    assert!(
        sandbox.read("state/users").starts_with("parent:$argon2id$") && !sandbox.read("state/users").contains("sesame")
    );
    let (proxy, url) = (sandbox.start(), format!("http://{}/", origin.named()));
    let mut wire = proxy.wire();
    assert!(wire.get(&url, "").header("proxy-authenticate").unwrap().starts_with("Basic"));
    let attempts = [
        "parent:open:sesame",
        "parent:open:sesame",
        "parent:other",
        "nobody:other",
        "nobody:open:sesame",
        "child:other",
    ];
    assert_eq!(attempts.map(|text| wire.get(&url, &credentials(text)).status()), [200, 200, 407, 407, 407, 403]);
    assert_eq!(wire.get("http://ads.test/", &credentials(attempts[0])).status(), 403);
    assert_eq!((&proxy.log(2)[1]["user"], &proxy.log(2)[1]["group"]), (&"parent".into(), &"adults".into()));
    assert_eq!(origin.requests()[0].header("proxy-authorization"), None);

    assert_eq!(
        wire.send(format!("CONNECT {} HTTP/1.1\r\n{}\r\n", origin.named(), credentials(attempts[0])))
            .head()
            .unwrap()
            .status(),
        200
    );
    proxy.sandbox.run("user remove parent").success();
    proxy.reload();
    wire.assert_ended();
}

/// Takes up to a minute, since hours are kept to the minute.
#[test]
fn a_tunnel_closes_when_a_lists_hours_begin() {
    let soon = jiff::Timestamp::now().as_second() + 65;
    let in_tokyo = |hours_later: i64| format!("{:02}:{:02}", (soon / 3600 + 9 + hours_later) % 24, soon / 60 % 60);
    let hours = format!("{}-{}", in_tokyo(0), in_tokyo(1));
    let sandbox =
        Sandbox::new(&format!("[[list]]\npath = 'night.txt'\nhours = '{hours}'\ntime_zone = 'Asia/Tokyo'"), "");
    sandbox.write("night.txt", "=localhost");
    let (proxy, origin) = (
        sandbox.start(),
        Origin::raw(|mut wire| wire.socket().set_read_timeout(None).and_then(|()| wire.rest().map(drop))),
    );
    let mut wire = proxy.tunnel(origin.named());
    wire.socket().set_read_timeout(Some(TIMEOUT * 3)).unwrap();
    wire.assert_ended();
    assert!(jiff::Timestamp::now().as_second() >= soon / 60 * 60);
    assert_eq!(proxy.connect(origin.named()).1.status(), 403);
}
