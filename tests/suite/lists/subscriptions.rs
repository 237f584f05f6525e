use std::sync::{Arc, Mutex};

use crate::support::*;

/// A publisher whose answer a test can change.
struct Publisher {
    origin: Origin,
    answer: Arc<Mutex<Vec<u8>>>,
}

impl Publisher {
    fn new(first: impl Into<Vec<u8>>) -> Self {
        let answer = Arc::new(Mutex::new(first.into()));
        let shared = answer.clone();
        Self { origin: Origin::answering(move |_| shared.lock().unwrap().clone()), answer }
    }

    fn set(&self, answer: impl Into<Vec<u8>>) {
        *self.answer.lock().unwrap() = answer.into();
    }

    fn subscriber(&self, settings: &str) -> Sandbox {
        Sandbox::new(&format!("[[list]]\nname = 'feed'\nurl = '{}'\n{settings}", self.origin.url("/list.txt")), "")
    }
}

const DOWN: &str = "HTTP/1.1 503 Down\r\nContent-Length: 10\r\n\r\ndown.test\n";

#[test]
fn a_bad_download_never_replaces_the_last_good_copy_and_the_failure_shows() {
    let (list, closing) = (domains(200), "HTTP/1.1 200 OK\r\nConnection: close\r\n");
    let publisher = Publisher::new(ok(&list));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    for (answer, cause) in [
        (DOWN.into(), "503"),
        (ok("<html><body>Sign in to the Wi-Fi</body></html>"), "HTML"),
        (ok(""), "no rules"),
        (ok("Forbidden\n"), "not a usable list"),
        (ok("# all gone\n"), "no rules"),
        (format!("{closing}Content-Length: {}\r\n\r\n{}", list.len(), &list[..3000]).into(), "cut off"),
        (format!("{closing}Transfer-Encoding: chunked\r\n\r\n7\r\na.test\n\r\n").into(), "cut off"),
        (format!("{closing}\r\n{}", &list[..3005]).into(), "shrank"),
        (format!("{closing}Content-Length: 2000000000\r\n\r\n").into(), "over the limit"),
    ] {
        publisher.set(answer);
        sandbox.run("update").fails_with(&["\"feed\"", cause]);
        sandbox.assert_verdicts("", &["host199.listed.test"], &["down.test"]);
        assert_has(&sandbox.run("lists").success(), &["the last download failed", cause]);
    }
    assert!(sandbox.files("state/downloads", "draft").is_empty());
}

#[test]
fn a_collapse_in_size_counts_once_the_source_repeats_it() {
    let publisher = Publisher::new(ok(domains(200)));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    publisher.set(ok(domains(20)));
    sandbox.run("update").fails_with(&["shrank from 200 rules to 20"]);
    assert_eq!(sandbox.run("update").success(), "feed: 20 rules\n");
}

#[test]
fn a_refresh_is_conditional() {
    let origin = Origin::answering(|request| match request.header("if-none-match") {
        Some("\"v1\"") => b"HTTP/1.1 304 Not Modified\r\n\r\n".into(),
        _ => b"HTTP/1.1 200 OK\r\nETag: \"v1\"\r\nContent-Length: 9\r\n\r\nads.test\n".into(),
    });
    let (sandbox, update) = (Sandbox::empty(), format!("update --list {}", origin.url("/feed.txt")));
    assert_eq!([(); 2].map(|()| sandbox.run(&update).success()), ["feed: 1 rule\n", "feed: unchanged\n"]);
}

#[test]
fn with_no_copy_nothing_is_served_and_with_one_a_start_needs_no_network() {
    let (publisher, origin) = (Publisher::new(DOWN), Origin::hello());
    let proxy = publisher.subscriber("").start();
    proxy.await_message("cannot refresh");
    proxy.get(&origin.url("/")).assert_refusal(503, "has no copy yet: the server answered 503");
    proxy.command("health").fails_with(&["has no copy yet"]);
    publisher.set(ok("ads.test"));
    eventually("a retry succeeds", || proxy.admin_get("/readyz").status() == 200);

    publisher.set("");
    let proxy = proxy.into_sandbox().start();
    assert_eq!([proxy.status("http://ads.test/"), proxy.status(&origin.url("/"))], [403, 200]);
}

#[test]
fn a_reload_that_adds_a_subscription_fails_no_request_while_it_waits() {
    let (publisher, origin, proxy) = (Publisher::new(DOWN), Origin::hello(), Sandbox::new("", "").start());
    proxy.sandbox.configure(&format!("[[list]]\nurl = '{}'", publisher.origin.url("/")));
    proxy.reload();
    proxy.await_message("takes effect once it is downloaded");
    assert_eq!(proxy.status(&origin.url("/")), 200);
    publisher.set(ok("127.0.0.1"));
    eventually("the new list is in force", || proxy.status(&origin.url("/")) == 403);
}

#[test]
fn a_list_that_blocks_its_own_host_refreshes_in_the_background_and_never_through_a_proxy_variable() {
    let (publisher, trap) = (Publisher::new(ok("127.0.0.1\n")), Origin::hello());
    let sandbox = publisher.subscriber("refresh = '1s'");
    let mut command = sandbox.command("run");
    command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, trap.url(""))));
    let proxy = Running::start(sandbox, command);
    eventually("the first copy is in force", || proxy.status(&trap.url("/")) == 403);
    publisher.set(ok("127.0.0.1\nlater.test\n"));
    eventually("the next is in force", || proxy.metric("list_rules{list=\"feed\"}") == 2.0);
    publisher.set(DOWN);
    eventually("the failure shows", || proxy.metric("list_download_failing{list=\"feed\"}") == 1.0);
    assert_eq!((proxy.status("http://later.test/"), trap.connections()), (403, 0));
}

#[cfg(target_os = "linux")]
#[test]
fn fifty_refreshes_leave_memory_flat() {
    let (publisher, list) = (Publisher::new(ok("a.test")), domains(4000));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    let proxy = sandbox.start();
    let refresh = |round| {
        publisher.set(ok(format!("{list}round{round}.test")));
        assert_eq!(proxy.api("POST", "refresh", r#"{"list":"feed"}"#).0, 200);
        assert_eq!(proxy.status(&format!("http://round{round}.test/")), 403);
        proxy.heap_kilobytes()
    };
    let heap: Vec<_> = (0..50).map(refresh).collect();
    assert!(heap[40..].iter().min() < heap[5..15].iter().min().map(|early| early + 1500).as_ref(), "{heap:?}");
}

#[test]
fn credentials_reach_the_publisher_and_nothing_else() {
    let elsewhere = Publisher::new(ok("ads.test"));
    let publisher = Publisher::new(format!(
        "HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n",
        elsewhere.origin.url("/")
    ));
    let url = format!("http://me:hunter2@{}/hunter2/list.txt?key=hunter2", publisher.origin.address);
    let sandbox = Sandbox::new(&format!("[[list]]\nurl = '{url}'\nheaders = {{ Auth-Key = 'hunter2' }}"), "");
    sandbox.run("update").success();
    let request = &publisher.origin.requests()[0];
    assert_eq!(
        (request.header("auth-key"), request.header("authorization")),
        (Some("hunter2"), Some("Basic bWU6aHVudGVyMg=="))
    );
    drop(publisher);
    let proxy = sandbox.start();
    let commands =
        ["update", "lists", "lists --json", "check --why ads.test"].map(|command| proxy.sandbox.run(command));
    let pages = [proxy.api("POST", "refresh", ""), proxy.api("GET", "lists", "")];
    let shown = format!(
        "{commands:?} {pages:?} {} {} {:?}",
        proxy.admin_get("/metrics").text(),
        proxy.messages(),
        elsewhere.origin.requests()
    );
    assert!(shown.contains("cannot reach") && !shown.contains("hunter2") && !shown.contains("bWU6"), "{shown}");
}

#[test]
fn lists_that_share_an_archive_share_one_download() {
    let publisher = Publisher::new(ok(super::files::categories_archive()));
    let sandbox = publisher.subscriber(&format!(
        "categories = 'games'\n[[list]]\nurl = '{}'\ncategories = 'news'",
        publisher.origin.url("/list.txt")
    ));
    sandbox.assert_verdicts("", &["games.test", "news.test"], &[]);
    assert_eq!(publisher.origin.requests().len(), 1);
}

#[test]
fn a_kill_during_an_update_leaves_the_whole_old_list_and_no_litter() {
    let publisher = Publisher::new(ok("old.test"));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    publisher.set("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nnew.test\n");
    let mut drafts = Vec::new();
    for _ in 0..3 {
        let mut update = sandbox.command("update").spawn().unwrap();
        eventually("a download is under way", || {
            sandbox.files("state/downloads", "draft").iter().any(|draft| !drafts.contains(draft))
        });
        update.kill().and_then(|()| update.wait()).unwrap();
        drafts = sandbox.files("state/downloads", "draft");
        assert_eq!(drafts.len(), 1);
        sandbox.assert_verdicts("", &["old.test"], &["new.test"]);
    }
}

#[test]
fn a_silent_publisher_times_out() {
    let silent = Origin::raw(|mut wire| wire.rest().map(drop));
    let sandbox = Sandbox::new(&format!("[timeouts]\nstall = '300ms'\n[[list]]\nurl = '{}'", silent.url("/")), "");
    sandbox.run("update").fails_with(&["did not answer in time"]);
}

#[test]
fn a_new_subscription_that_fails_shows_its_cause_and_the_one_that_it_replaces_stays_fresh() {
    let (old, new) =
        (Publisher::new(ok("one.test")), Publisher::new("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"));
    let sandbox = old.subscriber("refresh = '1s'");
    sandbox.run("update").success();
    let proxy = sandbox.start();
    proxy.sandbox.configure(&format!("[[list]]\nname = 'next'\nurl = '{}'", new.origin.url("/")));
    proxy.command("reload").fails_with(&["list \"next\"", "404"]);
    assert_has(&proxy.command("lists").out, &["feed: 1 rule", "next: not downloaded yet", "not in force yet", "404"]);
    assert!(proxy.has_metric("reload_failing") && proxy.has_metric("list_download_failing{list=\"next\"}"));
    old.set(ok("two.test"));
    eventually("the old subscription is refreshed", || proxy.blocks("two.test"));
}

#[test]
fn a_subscription_with_no_copy_stops_only_the_requests_that_it_would_decide() {
    let (publisher, origin) = (Publisher::new(DOWN), Origin::hello());
    for (top, list, status) in
        [("", "", 503), ("enforce = false", "", 200), ("", "enforce = false", 200), ("lists = 'ads'", "", 200)]
    {
        let sandbox = Sandbox::new(&format!("{top}\n[[list]]\nurl = '{}'\n{list}", publisher.origin.url("/")), "");
        let proxy = sandbox.start();
        assert_eq!([proxy.status(&origin.url("/")), proxy.admin_get("/readyz").status()], [status; 2], "{top}{list}");
    }
    let sandbox = publisher.subscriber("[[group]]\nname = 'local'\nclients = 'loopback'\nlists = 'ads'");
    assert_eq!(sandbox.start().status(&origin.url("/")), 200);
}

#[test]
fn sources_that_trickle_fail_and_hold_up_no_other() {
    let slow = Origin::raw(|mut wire| {
        wire.head()?;
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n");
        for _ in 0..300 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            std::io::Write::write_all(wire.0.get_mut(), b"a")?;
        }
        Ok(())
    });
    let good = Publisher::new(ok("ads.test"));
    let urls = (0..6).map(|n| slow.url(&format!("/slow{n}"))).chain([good.origin.url("/good")]);
    let lists: String = urls.map(|url| format!("[[list]]\nurl = '{url}'\n")).collect();
    let proxy = Sandbox::new(&format!("timeouts.stall = '8s'\n{lists}"), "").start();
    eventually("the good list is in force", || proxy.has_metric("list_rules{list=\"good\"}"));
    assert_eq!(proxy.metric("download_failures_total"), 0.0);
    proxy.await_message("less than 1 KB a second");
    eventually("the metrics show it", || proxy.has_metric("list_download_failing{list=\"slow5\"}"));
}

#[test]
fn a_compressed_answer_with_no_last_line_break_may_lose_a_rule_but_not_its_end() {
    let compressed = |list: &str, cut: usize| {
        let body = gzip(list.trim_end().as_bytes());
        [b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: gzip\r\n\r\n", &body[..body.len() - cut]].concat()
    };
    let publisher = Publisher::new(compressed(&domains(200), 0));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    publisher.set(compressed(&domains(199), 0));
    assert_eq!(sandbox.run("update").success(), "feed: 199 rules\n");
    publisher.set(compressed(&domains(199), 20));
    sandbox.run("update").fails_with(&["cut off"]);
    assert_eq!(publisher.origin.requests()[0].header("accept-encoding"), Some("gzip"));
}

#[test]
fn retry_after_is_obeyed_even_across_a_restart_and_so_is_a_lists_own_expiry() {
    let tomorrow = jiff::Timestamp::now() + std::time::Duration::from_secs(80_000);
    for retry_after in ["3600".into(), tomorrow.strftime("%a, %d %b %Y %T GMT").to_string()] {
        let publisher = Publisher::new(format!(
            "HTTP/1.1 429 Slow Down\r\nRetry-After: {retry_after}\r\nContent-Length: 0\r\n\r\n"
        ));
        let proxy = publisher.subscriber("").start();
        proxy.await_message("asked to wait until");
        let proxy = proxy.into_sandbox().start();
        proxy.command("reload").fails_with(&["429"]);
        proxy.sandbox.run("check a.test").fails_with(&["429"]);
        assert_eq!(publisher.origin.requests().len(), 1);
    }

    let publisher = Publisher::new(ok("[Adblock Plus]\n! Expires: 6 hours (update frequency)\n||a.test^\n"));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    let path = sandbox.files("state/downloads", ".json").pop().unwrap();
    let mut status: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    status["confirmed_at"] = (status["confirmed_at"].as_u64().unwrap() - 7 * 3600).into();
    std::fs::write(path, status.to_string()).unwrap();
    let _proxy = sandbox.start();
    eventually("it is fetched after seven hours", || publisher.origin.requests().len() == 2);
}

#[test]
fn refresh_asks_before_it_takes_a_list_that_has_shrunk() {
    let publisher = Publisher::new(ok(domains(500)));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    let proxy = sandbox.start();
    publisher.set(ok(domains(1)));
    for _ in 0..2 {
        let (status, answer) = proxy.api("POST", "refresh", r#"{"list":"feed"}"#);
        assert_has(answer["error"].as_str().unwrap(), &["shrank from 500 rules to 1"]);
        assert!(status == 409 && proxy.blocks("host499.listed.test"));
    }
    assert_eq!(proxy.api("POST", "refresh", r#"{"list":"feed","confirm":true}"#).0, 200);
    assert!(!proxy.blocks("host499.listed.test"));
}

#[test]
fn a_subscribed_allow_list_may_shrink_to_its_comments() {
    let publisher = Publisher::new(ok(domains(200)));
    let sandbox = publisher.subscriber("action = 'allow'");
    for (body, outcome) in
        [(domains(200), "feed: 200 rules\n"), (domains(2), "feed: 2 rules\n"), ("# none\n".into(), "feed: 0 rules\n")]
    {
        publisher.set(ok(body));
        assert_eq!(sandbox.run("update").success(), outcome);
    }
}

#[test]
fn with_the_state_folder_gone_and_the_source_down_every_rule_serves_and_edits_go_on() {
    let publisher = Publisher::new(ok("feed.test"));
    let sandbox = publisher.subscriber("");
    sandbox.run("update").success();
    let proxy = sandbox.start();
    publisher.set(DOWN);
    std::fs::rename(proxy.sandbox.path("state"), proxy.sandbox.path("gone")).unwrap();
    std::fs::remove_dir_all(proxy.sandbox.path("gone")).unwrap();
    proxy.sandbox.write("ads.txt", "new.test");
    eventually("the edit is in force", || proxy.has_metric("list_rules{list=\"ads\"}"));
    assert_eq!(["http://new.test/", "http://feed.test/"].map(|url| proxy.status(url)), [403, 403]);
    assert!(proxy.has_metric("held_back{what=\"list\",list=\"feed\",cause=\"download-failed\"}"));
    eventually("the index is stored again", || proxy.sandbox.files("state/index", ".segment").len() == 1);
}
