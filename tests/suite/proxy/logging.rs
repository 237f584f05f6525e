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
