use crate::support::*;

fn proxy() -> Running {
    Sandbox::new("", "ads.test\n=localhost/secret\n").start()
}

#[test]
fn a_denial_names_its_list_and_rule_and_shows_the_url_as_text() {
    let answer = proxy().get("http://x.Ads.Test/\"?q='&");
    assert!(answer.head.starts_with("HTTP/1.1 403 Blocked"));
    answer.assert_refusal(403, "bloomgate; error=http_request_denied; details=\"ads: ads.test\"");
    assert_eq!(answer.header("cache-control"), Some("no-store"));
    assert_has(
        &answer.text(),
        &["<b>ads</b>", "<b>ads.test</b>", "/&quot;?q=&#39;&amp;", "/#why=http://x.ads.test/%22%3Fq%3D%27%26"],
    );
}

#[test]
fn the_operator_can_replace_the_block_page() {
    let sandbox = Sandbox::new("block_page = 'page.html'", "ads.test");
    sandbox.write("page.html", "<style>@media print{p{x:y}}</style>No {{ url }}, says {{list}}");
    assert_eq!(
        sandbox.start().get("http://ads.test/a&b").text(),
        "<style>@media print{p{x:y}}</style>No http://ads.test/a&amp;b, says ads"
    );
}

#[test]
fn the_origin_gets_the_judged_host_the_path_as_sent_and_no_hop_by_hop_header() {
    let origin = Origin::answering(|_| {
        b"HTTP/1.1 200 Fine\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nx-oDD: 1\r\nContent-Length: 0\r\n\r\n".into()
    });
    let (proxy, path) = (proxy(), "/A//b/../%7e?Q=%2F");
    let headers = "Host: ads.test\r\nProxy-Connection: keep-alive\r\nProxy-Authorization: Basic eDp5\r\nConnection: X-Mine\r\nX-Mine: 1\r\nx-CaSe: 1";
    let answer = proxy
        .wire()
        .send(format!("GET http://me:pw@{}{path} HTTP/1.1\r\n{headers}\r\n\r\n", origin.named()))
        .message()
        .unwrap();
    let request = &origin.requests()[0];
    let mut lines: Vec<_> = request.head.lines().collect();
    lines.sort();
    assert_eq!(
        lines,
        [&format!("GET {path} HTTP/1.1"), &format!("Host: {}", origin.named()), "Via: 1.1 bloomgate", "x-CaSe: 1"]
    );
    assert_has(&answer.head, &["200 Fine", "x-oDD: 1"]);
    assert_eq!(["x-hop", "keep-alive"].map(|name| answer.header(name)), [None, None]);
}

#[test]
fn a_query_with_no_path_and_a_bare_host_get_a_slash() {
    let (proxy, origin) = (proxy(), Origin::hello());
    assert_eq!(["", "?a=b"].map(|rest| proxy.status(&origin.url(rest))), [200, 200]);
    assert_eq!(origin.targets(), ["/", "/?a=b"]);
}

#[test]
fn pipelined_requests_are_each_judged_and_share_one_origin_connection() {
    let (proxy, origin) = (proxy(), Origin::answering(|request| ok(request.target())));
    let (mut wire, paths) = (proxy.wire(), ["/1", "/secret", "/2", "/x/../SECRET/y", "/secrets"]);
    wire.send(paths.map(|path| format!("GET http://{}{path} HTTP/1.1\r\nHost: x\r\n\r\n", origin.named())).concat());
    assert_eq!(paths.map(|_| wire.message().unwrap().status()), [200, 403, 200, 403, 200]);
    assert_eq!((origin.targets(), origin.connections()), (vec!["/1".into(), "/2".into(), "/secrets".into()], 1));
}

#[test]
fn answers_with_no_body_keep_both_connections() {
    let origin = Origin::answering(|request| {
        format!("HTTP/1.1 {} X\r\nContent-Length: 9\r\n\r\n", &request.target()[1..]).into()
    });
    let proxy = proxy();
    let mut wire = proxy.wire();
    for (method, status) in [("HEAD", 200), ("GET", 304), ("GET", 204), ("HEAD", 404)] {
        let answer = wire.send(format!("{method} {}{status} HTTP/1.1\r\n\r\n", origin.url("/"))).head().unwrap();
        assert_eq!(answer.status(), status);
        assert!(method != "HEAD" || answer.header("content-length") == Some("9"));
    }
    assert_eq!(origin.connections(), 1);
}

#[test]
fn large_bodies_arrive_whole_in_both_directions() {
    let (proxy, origin, body) = (proxy(), Origin::answering(|request| ok(&request.body)), noise(20 << 20, 1));
    let mut wire = proxy.wire();
    wire.send(format!("PUT {} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", origin.url("/"), body.len())).send(&body);
    assert!(wire.message().unwrap().body == body);
}

#[test]
fn chunks_stream_both_ways_at_once_with_their_trailers() {
    let origin = Origin::raw(|mut wire| {
        assert_eq!(wire.head()?.header("te"), Some("trailers"));
        wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n");
        std::io::copy(&mut wire.socket().try_clone()?, wire.0.get_mut()).map(drop)
    });
    let proxy = proxy();
    let mut wire = proxy.wire();
    let head = wire
        .send(format!(
            "GET {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTE: trailers\r\nTrailer: Sum\r\n\r\n",
            origin.url("/")
        ))
        .head()
        .unwrap();
    wire.assert_echoes(b"3\r\none\r\n");
    wire.assert_echoes(b"3\r\ntwo\r\n");
    assert_eq!(wire.send("0\r\nSum: 6\r\n\r\n").body(head).unwrap().trailers, "Sum: 6\r\n");
}

#[test]
fn the_origin_decides_whether_an_upload_continues() {
    let origin = Origin::raw(|mut wire| {
        let head = wire.head()?;
        match head.target() {
            "/no" => wire.send("HTTP/1.1 413 Too Big\r\nContent-Length: 0\r\n\r\n"),
            "/yes" => wire.send("HTTP/1.1 100 Continue\r\n\r\n"),
            _ => &mut wire,
        };
        let body = wire.body(head)?.body;
        wire.send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", body.len()));
        Ok(())
    });
    let proxy = proxy();
    for (url, first) in [
        (origin.url("/yes"), 100),
        (origin.url("/silent"), 100),
        (origin.url("/no"), 413),
        ("http://ads.test/".into(), 403),
    ] {
        let mut wire = proxy.wire();
        assert_eq!(
            wire.send(format!("POST {url} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"))
                .head()
                .unwrap()
                .status(),
            first,
            "{url}"
        );
        if first == 100 {
            assert_eq!(wire.send("data").message().unwrap().text(), "4");
        }
    }
}

#[test]
fn an_upload_goes_on_after_an_early_answer() {
    let (report, received) = std::sync::mpsc::channel();
    let origin = Origin::raw(move |mut wire| {
        let head = wire.head()?;
        report.send(wire.send(ok("")).body(head)?.text()).map_err(std::io::Error::other)
    });
    let proxy = proxy();
    let mut wire = proxy.wire();
    assert_eq!(
        wire.send(format!("POST {} HTTP/1.1\r\nContent-Length: 4\r\n\r\nda", origin.url("/")))
            .message()
            .unwrap()
            .status(),
        200
    );
    wire.send("ta");
    assert_eq!(received.recv_timeout(TIMEOUT).unwrap(), "data");
}

#[test]
fn a_denial_reaches_a_client_that_is_still_uploading() {
    let proxy = proxy();
    let mut wire = proxy.wire();
    let answer = wire
        .send("POST http://ads.test/ HTTP/1.1\r\nContent-Length: 8000000\r\n\r\n")
        .send(vec![0; 8_000_000])
        .message()
        .unwrap();
    assert_eq!((answer.status(), answer.header("connection")), (403, Some("close")));
}

#[test]
fn http_1_0_works_on_either_side_and_after_a_half_close() {
    let origin = Origin::answering(|_| b"HTTP/1.0 200 OK\r\nConnection: close\r\n\r\nto the end".into());
    let proxy = proxy();
    for version in ["HTTP/1.0", "HTTP/1.1"] {
        let mut wire = proxy.wire();
        wire.send(format!("GET {} {version}\r\n\r\n", origin.url("/"))).half_close();
        let answer = wire.message().unwrap();
        assert_eq!((&answer.head[..8], &*answer.text()), (version, "to the end"));
    }
}

#[test]
fn a_connection_that_has_rested_serves_again() {
    let (proxy, origin) = (proxy(), Origin::hello());
    let mut wire = proxy.wire();
    assert_eq!(wire.get(&origin.url("/"), "").text(), "hello");
    // Long enough for it to give up its buffers.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(wire.get(&origin.url("/"), "").text(), "hello");
}

#[test]
fn a_websocket_is_relayed_until_a_new_rule_denies_it() {
    let origin = Origin::raw(|mut wire| {
        assert_eq!(wire.head()?.header("upgrade"), Some("websocket"));
        wire.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi");
        std::io::copy(&mut wire.socket().try_clone()?, wire.0.get_mut()).map(drop)
    });
    let proxy = proxy();
    let mut wire = proxy.wire();
    let answer = wire.get(&origin.url("/chat"), "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n");
    assert_eq!(
        (answer.status(), answer.header("upgrade"), wire.bytes(2).unwrap()),
        (101, Some("websocket"), b"hi".into())
    );
    wire.assert_echoes(b"\x81\x02yo");
    proxy.sandbox.write("ads.txt", "127.0.0.1/chat");
    proxy.reload();
    wire.assert_ended();
}

#[test]
fn no_upgrade_can_carry_further_requests_past_the_filter() {
    let (proxy, origin) = (proxy(), Origin::answering(|_| b"HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n".into()));
    proxy
        .wire()
        .get(&origin.url("/"), "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n")
        .assert_refusal(502, "http_upgrade_failed");
    assert_eq!(origin.requests()[0].header("upgrade"), None);
}
