//! What RFC 9110, 9112 and 4559 ask of a proxy, and what real clients send beyond them.

use crate::support::*;

#[test]
fn bytes_that_clients_leave_unescaped_are_judged_and_sent_on() {
    let (proxy, origin) = (Sandbox::new("", "127.0.0.1/a`b").start(), Origin::hello());
    let mut wire = proxy.wire();
    let mut status = |resource: &[u8]| {
        wire.send([b"GET ", origin.url("").as_bytes(), resource, b" HTTP/1.1\r\n\r\n"].concat())
            .message()
            .unwrap()
            .status()
    };
    assert_eq!([&b"/?q=\"<x>\""[..], b"/`?\xff=\xc3\xa9", b"/a`b"].map(&mut status), [200, 200, 403]);
    assert_eq!(origin.targets(), ["/?q=%22%3Cx%3E%22", "/%60?%FF=\u{e9}"]);
}

#[test]
fn an_https_url_with_no_connect_is_judged_by_its_path_and_fetched_over_verified_tls() {
    let (site, stranger) = (Site::new(), Site::new());
    let sandbox = Sandbox::new("", "=localhost/secret");
    sandbox.write("site.pem", &site.certificate);
    let mut command = sandbox.command("run");
    command.env("SSL_CERT_FILE", "site.pem");
    let proxy = Running::start(sandbox, command);
    let mut wire = proxy.wire();
    let mut get = |site: &Site, path: &str| wire.get(&format!("https://{}{path}", site.origin.named()), "");
    assert_eq!(["/a", "/secret", "/b"].map(|path| get(&site, path).status()), [200, 403, 200]);
    get(&stranger, "/").assert_refusal(502, "tls_certificate_error");
    assert_eq!((site.targets.lock().unwrap().len(), site.origin.connections()), (2, 1));
    assert!(stranger.targets.lock().unwrap().is_empty());
}

#[test]
fn max_forwards_is_counted_down_and_options_for_a_host_is_sent_as_an_asterisk() {
    let (proxy, origin) = (Sandbox::new("", "").start(), Origin::hello());
    let ask = |method: &str, path: &str, hops: u8| {
        let head = format!("{method} {} HTTP/1.1\r\nCookie: secret\r\nMax-Forwards: {hops}\r\n\r\n", origin.url(path));
        proxy.wire().send(head).message().unwrap().text()
    };
    assert_eq!(ask("OPTIONS", "/last", 0), "");
    let traced = ask("TRACE", "/last", 0);
    assert!(traced.starts_with("TRACE http://") && !traced.contains("secret"), "{traced}");
    assert_eq!([ask("OPTIONS", "", 3), ask("OPTIONS", "/", 1), ask("GET", "", 0)], ["hello"; 3]);
    let requests = origin.requests();
    let seen: Vec<_> =
        requests.iter().map(|request| (request.target(), request.header("max-forwards").unwrap())).collect();
    assert_eq!(seen, [("*", "2"), ("/", "0"), ("/", "0")]);
}

#[test]
fn a_challenge_that_authenticates_the_connection_says_that_the_proxy_supports_it() {
    let origin = Origin::answering(|request| {
        format!("HTTP/1.1 401 No\r\nWWW-Authenticate: {}\r\nContent-Length: 0\r\n\r\n", &request.target()[1..]).into()
    });
    let proxy = Sandbox::new("", "").start();
    assert_eq!(proxy.get(&origin.url("/NTLM")).header("proxy-support"), Some("Session-Based-Authentication"));
    assert_eq!(proxy.get(&origin.url("/Basic")).header("proxy-support"), None);
}

#[test]
fn early_hints_do_not_disturb_the_answer_and_the_auto_config_file_takes_a_query() {
    let origin = Origin::answering(|_| [b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n".into(), ok("page")].concat());
    let proxy = Sandbox::new("", "").start();
    assert_eq!(proxy.get(&origin.url("/")).text(), "page");
    assert_has(&proxy.get("/proxy.pac?x=1").text(), &["FindProxyForURL"]);
    assert_eq!(proxy.status(&format!("http://localhost.:{}/", origin.address.port())), 200);
}

#[test]
fn a_reload_ends_a_transfer_that_it_denies_in_either_direction() {
    let origin = Origin::raw(|mut wire| {
        if wire.head()?.head.starts_with("GET") {
            wire.send("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf");
        }
        wire.rest().map(drop)
    });
    let proxy = Sandbox::new("", "ads.test").start();
    let [mut download, mut spared, mut upload] = [proxy.wire(), proxy.wire(), proxy.wire()];
    let mut tunnelled = proxy.tunnel(origin.address);
    for (wire, path) in [(&mut download, "/bad"), (&mut tunnelled, "/bad"), (&mut spared, "/fine")] {
        wire.send(format!("GET {} HTTP/1.1\r\n\r\n", origin.url(path))).head().unwrap();
        wire.bytes(4).unwrap();
    }
    upload.send(format!("PUT {} HTTP/1.1\r\nContent-Length: 8\r\n\r\nhalf", origin.url("/bad")));
    eventually("the upload is under way", || origin.connections() == 4);
    proxy.sandbox.write("ads.txt", "127.0.0.1/bad");
    proxy.reload();
    download.assert_ended();
    tunnelled.assert_ended();
    assert_eq!(upload.message().unwrap().status(), 403);
    drop(upload);
    for entry in proxy.log(3) {
        assert_eq!((entry["verdict"].as_str(), entry["address"].as_str()), (Some("block"), Some("127.0.0.1")));
        assert!(entry["bytes_up"] == 4 || entry["bytes_down"] == 4, "{entry}");
    }
    eventually("one is left", || proxy.metric("connections") == 1.0);
}

#[test]
fn an_upload_that_has_had_its_answer_is_still_judged_by_its_address() {
    let (report, received) = std::sync::mpsc::channel();
    let origin = Origin::raw(move |mut wire| {
        wire.head()?;
        wire.bytes(2)?;
        report.send(wire.send(ok("")).rest()?).map_err(std::io::Error::other)
    });
    let proxy = Sandbox::new("", "").start();
    let mut wire = proxy.wire();
    wire.send(format!("PUT http://{}/ HTTP/1.1\r\nContent-Length: 8\r\n\r\nok", origin.named())).message().unwrap();
    proxy.sandbox.configure("guard.private_destinations = 'block'");
    proxy.reload();
    wire.send("secret");
    assert_eq!(received.recv_timeout(TIMEOUT).unwrap(), b"");
    assert_eq!(proxy.log(1)[0]["list"], "guard");
}

#[test]
fn an_early_answer_keeps_an_authenticated_connection_or_says_that_it_closes() {
    let origin = Origin::raw(|mut wire| {
        loop {
            let head = wire.head()?;
            let closing = if head.target() == "/close" { "Connection: close\r\n" } else { "" };
            wire.send(format!("HTTP/1.1 401 No\r\n{closing}Content-Length: 0\r\n\r\n")).body(head)?;
        }
    });
    let proxy = Sandbox::new("", "").start();
    let mut wire = proxy.wire();
    for (path, connection) in [("/", None), ("/close", Some("close"))] {
        let head = format!("PUT {} HTTP/1.1\r\nAuthorization: NTLM a\r\nContent-Length: 4\r\n\r\nda", origin.url(path));
        assert_eq!(wire.send(head).message().unwrap().header("connection"), connection);
        wire.send("ta");
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    assert_eq!(origin.connections(), 1);
}
