use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

#[test]
fn a_variable_that_is_a_slip_away_is_an_error_and_injected_ones_are_not() {
    let validate = |name: &str| Output::of(Sandbox::empty().command("validate").env(name, "block"), "");
    for (slip, meant) in [
        ("BLOOMGATE_DEFUALT", "BLOOMGATE_DEFAULT"),
        ("bloomgate_default", "BLOOMGATE_DEFAULT"),
        ("BLOOMGATE_ALLOW_LIST", "BLOOMGATE_ALLOW_LISTS"),
        ("BLOOMGATE_PRIVATE_DESTINATIONS", "BLOOMGATE_GUARD_PRIVATE_DESTINATIONS"),
    ] {
        validate(slip).fails_with(&[slip, &format!("did you mean {meant}?")]);
    }
    for injected in [
        "SERVICE_HOST",
        "SERVICE_PORT_ADMIN",
        "PORT",
        "PORT_3128_TCP_ADDR",
        "ADMIN_PORT",
        "NAME",
        "ENV_PATH",
        "FEED_KEY",
    ] {
        validate(&format!("BLOOMGATE_{injected}")).success();
    }
}

#[test]
fn strict_validation_fails_on_warnings() {
    let sandbox =
        Sandbox::new("[[list]]\npath = 'ok.txt'\naction = 'allow'", "||a.test^\n||b.test^$script\n||c.test/path\n");
    sandbox.write("ok.txt", "a.test\n");
    sandbox.run("validate --strict").success();
    sandbox.write("ok.txt", "a.test\nshop.*\n");
    sandbox.run("validate").success();
    sandbox.run("validate --strict").fails_with(&["allow list \"ok\"", "line 2", "1 warning"]);
}

#[test]
fn a_parents_password_may_hold_any_character() {
    for credentials in ["me:12#word", "CORP\\me:a/b?c@d"] {
        let parent = Origin::hello();
        let proxy = Sandbox::new(&format!("[upstream]\nproxy = 'http://{credentials}@{}'", parent.address), "").start();
        assert_eq!(proxy.status("http://fine.test/"), 200);
        let expected = format!("Basic {}", BASE64_STANDARD.encode(credentials));
        assert_eq!(parent.requests()[0].header("proxy-authorization"), Some(&*expected));
    }
    let refused = Sandbox::new("[[list]]\nurl = 'http://me:12#word@lists.test/a.txt'", "").run("validate");
    refused.fails_with(&["%23"]);
    assert!(!refused.err.contains("12#word"));
}

#[test]
fn private_destinations_are_blocked_through_a_parent_where_the_name_resolves_here() {
    let parent = Origin::hello();
    let settings = format!(
        "workers = 1\n[upstream]\nproxy = '{}'\n[[group]]\nname = 'apps'\nusers = 'app'\nprivate_destinations = 'block'",
        parent.url("")
    );
    let sandbox = Sandbox::new(&settings, "");
    sandbox.feed("user add app", "pw\n").success();
    sandbox.run("validate --strict").fails_with(&["cannot hold for a name that only the parent"]);
    let proxy = sandbox.start();
    assert_has(&proxy.messages(), &["cannot hold"]);
    assert_eq!(proxy.status("http://localhost:81/"), 200);
    let as_app = format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode("app:pw"));
    // The first meets the pooled connection to the parent, and the second does not.
    for url in ["http://localhost:81/", "http://localhost:82/"] {
        proxy.wire().get(url, &as_app).assert_refusal(403, "private or loopback");
    }
    assert_eq!(parent.requests().len(), 1);
}

#[test]
fn secrets_come_from_a_variable_or_a_file_are_never_shown_and_are_followed() {
    let publisher = Origin::answering(|request| match request.header("auth-key") {
        Some("second") => ok("ads.test"),
        _ => b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n".into(),
    });
    let sandbox = Sandbox::new("[[list]]\nurl = { env = 'FEED_URL' }\nheaders = { Auth-Key = { file = 'key' } }", "");
    sandbox.run("run").fails_with(&["FEED_URL is not set"]);
    sandbox.run("block a.test").success();
    sandbox.write("key", "\u{feff}first\r\n");
    let mut command = sandbox.command("run");
    command.env("FEED_URL", publisher.url("/hunter2.txt"));
    let proxy = Running::start(sandbox, command);
    proxy.await_message("cannot refresh list \"feed_url\" (the URL in $FEED_URL)");
    assert_eq!(publisher.requests()[0].header("auth-key"), Some("first"));
    proxy.sandbox.write("key", "second");
    eventually("the new key is used", || proxy.admin_get("/readyz").status() == 200);
    assert!(!format!("{} {:?}", proxy.messages(), proxy.api("GET", "status", "")).contains("hunter2"));

    let parent = Origin::hello();
    let sandbox = Sandbox::new("[upstream]\nproxy = { file = 'parent' }", "");
    sandbox.run("validate").fails_with(&["`upstream.proxy`", "cannot open"]);
    sandbox.write("parent", parent.url("\n"));
    assert_eq!(sandbox.start().get("http://fine.test/").text(), "hello");
}

#[test]
fn pauses_own_rules_wrong_passwords_and_a_dead_parent_are_logged_at_a_bounded_rate() {
    let (closed, _socket) = closed_port();
    let sandbox = Sandbox::new(&format!("[upstream]\nproxy = 'http://{closed}'"), "");
    sandbox.feed("user add ann", "right\n").success();
    let proxy = sandbox.start();
    proxy.command("pause 1h").success();
    proxy.command("allow a.test").success();
    for credentials in ["ann:wrong", "hunter2:x"] {
        proxy
            .wire()
            .get("http://a.test/", &format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(credentials)));
    }
    let started = std::time::Instant::now();
    assert!((0..300).all(|_| proxy.status("http://a.test/") == 502));
    for message in [
        "blocking is paused for everyone for 1h",
        "added the own rule to allow a.test",
        "a wrong password for user \"ann\" came from 127.0.0.1",
        "a wrong password for an unknown user",
        "the parent proxy: cannot connect",
    ] {
        proxy.await_message(message);
    }
    assert!(proxy.messages().matches("the parent proxy").count() as u64 <= 21 + started.elapsed().as_secs());
    assert!(!proxy.messages().contains("hunter2"));
}
