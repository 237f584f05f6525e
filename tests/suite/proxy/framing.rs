use crate::support::*;

#[test]
fn a_doubtful_request_gets_a_4xx_and_nothing_after_it_is_read() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::hello());
    let (url, address) = (origin.url("/"), origin.address);
    let post = |headers: &str| format!("POST {url} HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n");
    let line = |line: &str| format!("{line} HTTP/1.1\r\nHost: {address}\r\n\r\n");
    for request in [
        post("Content-Length: 5\r\nTransfer-Encoding: chunked"),
        post("Transfer-Encoding: chunked\r\ncontent-LENGTH: 50"),
        post("Content-Length: 5\r\nContent-Length: 6"),
        post("Content-Length: +5"),
        post("Content-Length: 5, 5"),
        post("Transfer-Encoding: gzip"),
        post("Transfer-Encoding: gzip, chunked"),
        post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
        post("Transfer-Encoding : chunked"),
        post("Transfer-Encoding:\r\n chunked"),
        post("Content-Length: 5\r\nHost: a\r\nHost: b"),
        post(&format!("Content-Length: 5\r\nBig: {}", "x".repeat(70_000))),
        post(&["A: b"; 500].join("\r\n")),
        format!("POST {url} HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        format!("CONNECT {address} HTTP/1.1\r\nContent-Length: 5\r\n\r\nhello"),
        line(&format!("GET http://127.0.0.1:{}/", u32::from(address.port()) + 65536)),
        line(&format!("CONNECT 127.0.0.1:{}", u32::from(address.port()) + 65536)),
        line("GET http://127.0.0.1:0/"),
        line("GET http://127.0.0.1:80x/"),
        line("GET http://ads.test\\@127.0.0.1/"),
        line("GET http://[::1/"),
        line("GET http://1.2.3.256/"),
        line("GET http:///"),
        line(&format!("GET ftp://{address}/")),
        line(&format!("GET {address}")),
        line("GET /"),
        line("CONNECT localhost"),
        line(&format!("CONNECT {url}")),
        line(&format!("CONNECT ads.test@{address}")),
        line("CONNECT ads.test:443"),
    ] {
        let mut wire = proxy.wire();
        let answer = wire.send(request.clone() + &line(&format!("GET {url}smuggled"))).message().unwrap();
        assert!((400..500).contains(&answer.status()), "{request:.200}\n{}", answer.head);
        assert!(wire.head().is_err(), "{request:.200}");
    }
    assert_eq!(origin.connections(), 0);
}

#[test]
fn the_body_of_a_denied_or_broken_request_is_never_a_request() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::hello());
    let inner = format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/smuggled"));
    let mut wire = proxy.wire();
    wire.send(format!("POST http://ads.test/ HTTP/1.1\r\nContent-Length: {}\r\n\r\n{inner}", inner.len())).half_close();
    assert_eq!(wire.message().unwrap().status(), 403);
    wire.assert_ended();

    let mut wire = proxy.wire();
    wire.send(format!("POST {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n\r\n{inner}", origin.url("/")));
    assert_eq!(wire.message().unwrap().status(), 400);
    wire.assert_ended();

    let named_as_hop = format!("Connection: content-length, host\r\nContent-Length: {}", inner.len());
    assert_eq!(
        proxy
            .wire()
            .send(format!("GET {} HTTP/1.1\r\n{named_as_hop}\r\n\r\n{inner}", origin.url("/outer")))
            .message()
            .unwrap()
            .status(),
        200
    );
    assert_eq!((origin.targets(), origin.requests()[0].text()), (vec!["/outer".into()], inner));
}

#[test]
fn a_url_as_long_as_real_ones_passes() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::hello());
    assert_eq!(
        proxy.wire().get(&origin.url(&"/long".repeat(4000)), &format!("Cookie: {}\r\n", "c".repeat(20_000))).status(),
        200
    );
}
