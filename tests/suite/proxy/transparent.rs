//! A PROXY header stands in for the firewall here. The sealed tests have the real redirect.

use std::net::SocketAddr;

use crate::support::*;

const LISTENER: &str = "[[listener]]\naddress = '127.0.0.1:0'\nkind = 'transparent'\nproxy_protocol = 'loopback'";
const ALLOW_LIST: &str = "default = 'block'\n[[list]]\npath = 'ok.txt'\naction = 'allow'";
/// Nothing listens there, so a connection that works has gone by its name.
const ELSEWHERE: [u8; 4] = [127, 0, 0, 9];

fn start(settings: &str, blocked: &str, allowed: &str) -> Running {
    let sandbox = Sandbox::new(&format!("log.access = 'all'\n{settings}\n{LISTENER}"), blocked);
    sandbox.write("ok.txt", allowed);
    sandbox.start()
}

fn dial(proxy: &Running, to: SocketAddr) -> Wire {
    let mut wire = Wire::to(proxy.listener("(PROXY protocol)"));
    wire.send(format!("PROXY TCP4 127.0.0.1 {} 9 {}\r\n", to.ip(), to.port()));
    wire
}

fn status(wire: &mut Wire, host: &str, path: &str) -> u16 {
    wire.send(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).message().unwrap().status()
}

fn assert_alerted(mut wire: Wire, name: &str) {
    assert_eq!(wire.send(client_hello(name)).rest().unwrap(), [21, 3, 3, 0, 2, 2, 49]);
}

#[test]
fn an_address_that_passes_is_dialled_and_the_name_is_judged_and_logged() {
    let (proxy, echo, origin) = (start("", "ads.test\nshop.test/cart", ""), Origin::echo(), Origin::hello());
    dial(&proxy, echo.address).assert_echoes(&client_hello("unresolvable.invalid"));
    let record = &proxy.log(1)[0];
    assert_eq!(record["url"], format!("unresolvable.invalid:{}", echo.address.port()));
    assert_eq!(record["address"], "127.0.0.1");
    assert_alerted(dial(&proxy, echo.address), "ads.test");
    assert_alerted(dial(&proxy, proxy.admin), "unresolvable.invalid");

    let mut wire = dial(&proxy, origin.address);
    let requests = [("shop.test", "/"), ("ads.test", "/"), ("shop.test", "/cart"), ("other.invalid", "/")];
    assert_eq!(requests.map(|(host, path)| status(&mut wire, host, path)), [200, 403, 403, 200]);
    assert_eq!(origin.connections(), 1);
}

#[test]
fn a_name_earns_a_pass_only_for_its_own_addresses() {
    let (proxy, echo, origin) = (start(ALLOW_LIST, "", "localhost"), Origin::echo(), Origin::hello());
    let mut tunnel = dial(&proxy, (ELSEWHERE, echo.address.port()).into());
    tunnel.assert_echoes(&client_hello("localhost"));
    let mut wire = dial(&proxy, (ELSEWHERE, origin.address.port()).into());
    assert_eq!(["localhost", "other.test", "127.0.0.9"].map(|host| status(&mut wire, host, "/")), [200, 403, 403]);
    dial(&proxy, echo.address).send(b"\0no name").assert_ended();

    proxy.sandbox.write("ok.txt", "localhost\nmore.test");
    proxy.reload();
    tunnel.assert_echoes(b"still open");
    proxy.sandbox.write("ok.txt", "more.test");
    proxy.reload();
    tunnel.assert_ended();
}

#[test]
fn a_trial_run_reports_the_name_and_not_the_address() {
    let (proxy, echo) = (start(&format!("enforce = false\n{ALLOW_LIST}"), "", ""), Origin::echo());
    dial(&proxy, echo.address).assert_echoes(&client_hello("localhost"));
    let log = proxy.log(2);
    assert_eq!((&log[0]["verdict"], &log[0]["url"]), (&"would-block".into(), &echo.named().into()));
    assert_eq!(log[1]["event"], "close");
}

#[test]
fn a_server_may_speak_first_and_a_late_name_is_still_judged() {
    let greeter = Origin::raw(|mut wire| wire.send("220 hello\r\n").rest().map(drop));
    let proxy = start("", "ads.test", "");
    let mut wire = dial(&proxy, greeter.address);
    assert_eq!(wire.bytes(11).unwrap(), b"220 hello\r\n");
    assert_alerted(wire, "ads.test");

    let (closed, echo) = (start(ALLOW_LIST, "", "localhost"), Origin::echo());
    dial(&closed, greeter.address).assert_ended();
    let mut slow = dial(&closed, echo.address);
    std::thread::sleep(std::time::Duration::from_millis(300));
    slow.assert_echoes(&client_hello("localhost"));
}

#[test]
fn inspection_judges_each_request() {
    let site = Site::new();
    let sandbox = Sandbox::new(
        &format!("inspect = {{ mode = 'listed', extra_roots = 'site.pem' }}\n{LISTENER}"),
        "localhost/secret",
    );
    sandbox.write("site.pem", &site.certificate);
    sandbox.run("ca init").success();
    let proxy = sandbox.start();
    let mut wire = secure(dial(&proxy, site.origin.address), "localhost", &proxy.sandbox.read("state/ca.pem")).unwrap();
    assert_eq!(["/open", "/secret"].map(|path| wire.get(path, "").status()), [200, 403]);
}

#[test]
fn a_parent_is_given_the_name_and_the_port_that_was_judged() {
    let parent = Origin::answering(|request| ok(request.target()));
    let proxy = start(&format!("upstream.proxy = 'http://{}'", parent.address), "", "");
    let answer = dial(&proxy, (ELSEWHERE, 8080).into()).send("GET /a HTTP/1.1\r\nHost: shop.test:25\r\n\r\n").message();
    assert_eq!(answer.unwrap().text(), "http://shop.test:8080/a");
}

#[test]
fn a_direct_connection_and_one_that_would_need_a_password_are_refused() {
    let direct = "[[listener]]\naddress = '127.0.0.1:0'\nkind = 'transparent'";
    let (sandbox, origin) = (Sandbox::new(&format!("auth.required = true\n{direct}\n{LISTENER}"), ""), Origin::hello());
    sandbox.feed("user add ann", "right\n").success();
    let proxy = sandbox.start();
    Wire::to(proxy.listener("(transparent)")).assert_ended();
    proxy.await_message("came straight to a transparent listener");
    dial(&proxy, origin.address).send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").assert_ended();
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_name_that_escapes_inspection_or_the_parent_leads_only_to_itself() {
    let (echo, (parent, _socket)) = (Origin::echo(), closed_port());
    let forged = SocketAddr::from((ELSEWHERE, echo.address.port()));
    let upstream = format!("upstream = {{ proxy = 'http://{parent}', bypass = 'localhost' }}");
    dial(&start(&upstream, "", ""), forged).assert_echoes(&client_hello("localhost"));

    let sandbox = Sandbox::new(&format!("inspect = {{ mode = 'all', never = 'localhost' }}\n{LISTENER}"), "");
    sandbox.run("ca init").success();
    let proxy = sandbox.start();
    dial(&proxy, forged).assert_echoes(&client_hello("localhost"));
    let _silent = std::net::TcpListener::bind(forged).unwrap();
    proxy.tunnel(forged).assert_echoes(&client_hello("localhost"));
}

#[test]
fn closing_the_default_logs_no_block_for_a_name_that_is_allowed() {
    let (proxy, echo) = (start("", "", "localhost"), Origin::echo());
    let mut tunnel = dial(&proxy, echo.address);
    tunnel.assert_echoes(&client_hello("localhost"));
    proxy.sandbox.configure(&format!("log.access = 'all'\n{ALLOW_LIST}\n{LISTENER}"));
    tunnel.assert_ended();
    assert_eq!(proxy.log(2)[1]["event"], "close");
}
