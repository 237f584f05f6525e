use crate::support::*;

/// Answers a request with its own head. After a CONNECT, that head is the tunnel's first bytes.
fn parent() -> Origin {
    Origin::answering(|request| match request.header("proxy-authorization") {
        Some("Basic bWU6cEBzcw==") if request.head.starts_with("CONNECT") => {
            format!("HTTP/1.1 200 OK\r\n\r\n{}\r\n", request.head).into()
        }
        Some("Basic bWU6cEBzcw==") if request.target().ends_with("list.txt") => ok("far.test\n"),
        Some("Basic bWU6cEBzcw==") => ok(&request.head),
        _ => b"HTTP/1.1 407 Who Are You\r\nContent-Length: 0\r\n\r\n".into(),
    })
}

#[test]
fn requests_tunnels_and_downloads_go_through_the_parent_unless_bypassed() {
    let (parent, near) = (parent(), Origin::hello());
    let settings = format!(
        "[upstream]\nproxy = 'http://me:p%40ss@{}'\nbypass = 'localhost'\n[[list]]\nurl = 'http://lists.test/list.txt'",
        parent.address
    );
    let sandbox = Sandbox::new(&settings, "ads.test");
    sandbox.run("update").success();
    let proxy = sandbox.start();
    assert_has(
        &proxy.get("http://[2001:db8::1]:81/a?b").text(),
        &["GET http://[2001:db8::1]:81/a?b HTTP/1.1", "Host: [2001:db8::1]:81"],
    );
    assert_eq!(proxy.tunnel("[2001:db8::1]:443").head().unwrap().target(), "[2001:db8::1]:443");
    assert_eq!(["http://ads.test/", "http://far.test/"].map(|url| proxy.status(url)), [403, 403]);
    assert_eq!(proxy.get(&format!("http://{}/", near.named())).text(), "hello");
    assert_eq!((parent.requests().len(), near.requests()[0].header("proxy-authorization")), (3, None));
}

#[test]
fn a_parent_that_refuses_or_is_down_is_a_502_that_names_it_and_no_password() {
    let (parent, (closed, _socket)) = (parent(), closed_port());
    for (address, cause) in [(parent.address, "check the credentials"), (closed, "the parent proxy: cannot connect")] {
        let proxy = Sandbox::new(&format!("[upstream]\nproxy = 'http://me:wrong@{address}'"), "").start();
        proxy.get("http://fine.test/").assert_refusal(502, cause);
        proxy.connect("fine.test:443").1.assert_refusal(502, cause);
        assert!(!proxy.messages().contains("wrong"));
    }
}

#[test]
fn two_proxies_that_are_each_others_parent_end_the_loop_at_once() {
    let proxies = [(); 2].map(|()| Sandbox::new("", "").start());
    for (proxy, other) in proxies.iter().zip(proxies.iter().rev()) {
        proxy.sandbox.configure(&format!("[upstream]\nproxy = 'http://{}'", other.address));
        proxy.reload();
    }
    assert_eq!([proxies[0].status("http://fine.test/"), proxies[0].connect("fine.test:443").1.status()], [508, 508]);
}

#[test]
fn nothing_goes_direct_once_a_parent_is_set_even_on_a_tunnel_that_was_already_dialled() {
    let (origin, parent) = (
        Origin::hello(),
        Origin::raw(|mut wire| {
            wire.head()?;
            wire.send("HTTP/1.1 200 OK\r\n\r\n").head().map(|_| _ = wire.send(ok("by the parent")))
        }),
    );
    let proxy = Sandbox::new("workers = 1", "").start();
    let [mut served, mut relayed] = [(); 2].map(|()| proxy.tunnel(origin.address));
    proxy.sandbox.configure(&format!("workers = 1\nupstream.proxy = 'http://{}'", parent.address));
    proxy.reload();
    assert_eq!(served.get("/", "").text(), "by the parent");
    assert_eq!(relayed.send("not http\r\n\r\n").message().unwrap().text(), "by the parent");
    assert_eq!(proxy.tunnel(origin.address).get("/", "").text(), "by the parent");
    assert!(origin.requests().is_empty());
}
