use serde_json::json;

use crate::support::*;

#[test]
fn by_default_only_blocks_are_logged_with_no_userinfo_or_query() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::hello());
    proxy.get(&origin.url("/fine"));
    proxy.get("http://me:secret@ads.test/a\"b?token=secret");
    proxy.connect("ads.test:443");
    let log = proxy.log(2);
    assert_eq!(log.iter().map(|entry| &entry["url"]).collect::<Vec<_>>(), ["http://ads.test/a\"b", "ads.test:443"]);
    assert_has(
        &log[0].to_string(),
        &[
            r#""verdict":"block""#,
            r#""list":"ads""#,
            r#""rule":"ads.test""#,
            r#""client":"127.0.0.1""#,
            r#""status":403"#,
        ],
    );
}

#[test]
fn the_log_file_is_reopened_on_sighup() {
    let (proxy, origin) =
        (Sandbox::new("[log]\naccess = 'all'\nfile = 'access.log'\nqueries = true", "").start(), Origin::hello());
    for path in ["/old?q=1", "/new?q=2"] {
        proxy.get(&origin.url(path));
        eventually(path, || proxy.sandbox.read("access.log").contains(path));
        std::fs::rename(proxy.sandbox.path("access.log"), proxy.sandbox.path("rotated")).unwrap();
        assert_eq!(proxy.sandbox.read("rotated").lines().count(), 1);
        proxy.reload();
    }
}

#[test]
fn a_log_reader_that_has_stopped_holds_nothing_up() {
    let sandbox = Sandbox::new("", "ads.test");
    let (mut command, (_unread, output)) = (sandbox.command("run"), std::io::pipe().unwrap());
    command.stdout(output);
    let mut proxy = Running::start(sandbox, command);
    let (mut wire, url) = (proxy.wire(), format!("http://ads.test/{}", "x".repeat(2000)));
    assert!((0..5000).all(|_| wire.get(&url, "").status() == 403));
    assert!(proxy.metric("log_lines_dropped_total") > 0.0);
    proxy.signal(rustix::process::Signal::TERM);
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_trial_runs_log_becomes_an_allow_list_that_lets_the_same_traffic_out() {
    let (proxy, needed, listed) =
        (Sandbox::new("default = 'block'\nenforce = false", "127.0.0.1").start(), Origin::hello(), Origin::hello());
    let url = format!("http://{}/", needed.named());
    assert_eq!([&url, &url, &listed.url("/")].map(|url| proxy.status(url)), [200; 3]);
    let log: String = proxy.log(3).iter().map(|entry| format!("proxy-1 | {entry}\n")).collect();
    assert_eq!(log.matches("would-block").count(), 3);
    let draft = proxy.sandbox.feed("draft-allow-list", log).success();
    assert_has(&draft, &[&format!("={}  # 2 requests", needed.named())]);

    proxy.sandbox.write("draft.txt", draft);
    proxy.sandbox.configure("default = 'block'\n[[list]]\npath = 'draft.txt'\naction = 'allow'");
    proxy.reload();
    assert_eq!(
        [url, listed.url("/"), format!("http://{}/", listed.named())].map(|url| proxy.status(&url)),
        [200, 403, 403]
    );
}

#[test]
fn a_record_has_the_address_the_bytes_and_the_rule_that_allowed() {
    let sandbox = Sandbox::new("log.access = 'all'\n[[list]]\npath = 'ok.txt'\naction = 'allow'", "");
    sandbox.write("ok.txt", "=localhost");
    let (proxy, origin) = (sandbox.start(), Origin::answering(|request| ok(request.body.repeat(2))));
    for length in [3, 300_000] {
        let head = format!("PUT http://{}/ HTTP/1.1\r\nContent-Length: {length}\r\n\r\n", origin.named());
        proxy.wire().send(head).send(vec![0; length]).message().unwrap();
    }
    let log = proxy.log(2);
    for (entry, length) in log.iter().zip([3, 300_000]) {
        let fields = ["address", "list", "rule", "bytes_up", "bytes_down"].map(|name| &entry[name]);
        assert_eq!(json!(fields), json!(["127.0.0.1", "ok", "=localhost", length, 2 * length]));
    }
    assert_ne!(log[0]["id"], log[1]["id"]);
    assert_has(&proxy.sandbox.feed("draft-allow-list", log[0].to_string()).err, &["nothing that was"]);
}

#[test]
fn a_tunnel_gets_a_second_record_at_its_end() {
    let (proxy, origin) = (Sandbox::new("log.access = 'all'\nenforce = false", "ads.test").start(), Origin::echo());
    let (mut wire, hello) = (proxy.tunnel(origin.address), client_hello("ads.test"));
    wire.assert_echoes(&hello);
    std::thread::sleep(std::time::Duration::from_millis(300));
    wire.assert_echoes(&[0; 50_000]);
    drop(wire);
    let [opened, named, closed] = &proxy.log(3)[..] else { panic!("three records") };
    assert_eq!(json!([opened["verdict"], named["verdict"], named["status"]]), json!(["allow", "would-block", 200]));
    let fields = ["event", "verdict", "id", "sni", "address", "bytes_up", "bytes_down"].map(|name| &closed[name]);
    let bytes = hello.len() + 50_000;
    assert_eq!(json!(fields), json!(["close", null, opened["id"], "ads.test", "127.0.0.1", bytes, bytes]));
    assert!(closed["ms"].as_u64().unwrap() >= 300);
}

#[test]
fn every_400_is_logged() {
    let proxy = Sandbox::new("", "").start();
    for request in ["GET http://a b/ HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\n\r\n"] {
        assert_eq!(proxy.wire().send(request).head().unwrap().status(), 400);
    }
    assert!(proxy.log(2).iter().all(|entry| entry["status"] == 400 && entry["error"].is_string()));
}

#[test]
fn a_request_whose_client_leaves_is_logged_all_the_same() {
    let origin = Origin::raw(|mut wire| wire.rest().map(drop));
    let proxy = Sandbox::new("enforce = false", "127.0.0.1").start();
    let mut wire = proxy.wire();
    wire.send(format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/"))).reset_on_close();
    eventually("it has gone out", || origin.connections() == 1);
    drop(wire);
    let entry = &proxy.log(1)[0];
    assert_eq!(json!([entry["verdict"], entry["status"]]), json!(["would-block", 0]));
}
