use std::io::Write;
use std::sync::mpsc::{Receiver, channel};

use crate::support::*;

fn proxy() -> Running {
    Sandbox::new("[timeouts]\nhead = '1500ms'", "ads.test\n=localhost/secret\n").start()
}

/// An origin that reports all that each connection brought.
fn listener() -> (Origin, Receiver<Vec<u8>>) {
    let (report, received) = channel();
    let origin = Origin::raw(move |mut wire| {
        let mut bytes = Vec::new();
        let _ = std::io::Read::read_to_end(&mut wire.0, &mut bytes);
        report.send(bytes).map_err(std::io::Error::other)
    });
    (origin, received)
}

#[test]
fn bulk_data_crosses_both_ways_at_once_and_a_half_close_follows_it() {
    let (proxy, origin) = (proxy(), Origin::echo());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (mut wire, bytes) = (proxy.tunnel(origin.address), [vec![0], noise(24 << 20, seed)].concat());
            let (mut writer, sent) = (wire.socket().try_clone().unwrap(), bytes.clone());
            scope.spawn(move || {
                writer.write_all(&sent).and_then(|()| writer.shutdown(std::net::Shutdown::Write)).unwrap()
            });
            scope.spawn(move || assert!(wire.rest().unwrap() == bytes));
        }
    });
    eventually("no tunnel is left", || proxy.metric("tunnels") == 0.0);
}

#[test]
fn an_old_client_may_send_bytes_with_its_connect() {
    let (proxy, origin) = (proxy(), Origin::echo());
    let mut wire = proxy.wire();
    assert_eq!(wire.send(format!("CONNECT {} HTTP/1.0\r\n\r\nearly", origin.address)).head().unwrap().status(), 200);
    assert_eq!(wire.bytes(5).unwrap(), b"early");
}

#[test]
fn other_protocols_pass_whoever_speaks_first() {
    let (proxy, echo) = (proxy(), Origin::echo());
    for greeting in [&b"ping"[..], b"P", b"hello world", b"\0\0\0\x08", b"SSH-2.0-x\r\n", b"\r\n"] {
        proxy.tunnel(echo.named()).assert_echoes(greeting);
    }
    let greeter = Origin::raw(|mut wire| wire.send("220 ready\r\n").rest().map(drop));
    assert_eq!(proxy.tunnel(greeter.address).bytes(11).unwrap(), b"220 ready\r\n");
}

#[test]
fn a_reset_is_passed_on_as_a_reset() {
    let (proxy, origin) = (proxy(), Origin::raw(|mut wire| wire.bytes(1).map(|_| wire.send("part").reset_on_close())));
    assert_eq!(proxy.tunnel(origin.address).send([0]).rest().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn the_name_in_a_client_hello_is_judged_however_it_is_split() {
    let (proxy, (origin, received)) = (proxy(), listener());
    for (name, is_allowed) in [("x.ads.test", false), ("fine.test", true)] {
        let hello = client_hello(name);
        let record = |part: &[u8]| [&hello[..3], &(part.len() as u16).to_be_bytes(), part].concat();
        for bytes in [hello.clone(), hello[5..].chunks(7).flat_map(record).collect()] {
            let mut wire = proxy.tunnel(origin.address);
            bytes.chunks(100).for_each(|part| _ = wire.send(part));
            wire.half_close();
            assert_eq!(received.recv_timeout(TIMEOUT).unwrap(), if is_allowed { &bytes[..] } else { &[] }, "{name}");
        }
    }
    assert_eq!(proxy.log(2)[0]["url"], format!("x.ads.test:{}", origin.address.port()));
}

#[test]
fn a_first_message_that_stalls_or_is_cut_never_passes() {
    let (proxy, (origin, received)) = (proxy(), listener());
    for start in [&client_hello("fine.test")[..40], &[22], b"GET / HTTP/1.1\r\nAccept: */*\r\n"] {
        for is_cut in [true, false] {
            let mut wire = proxy.tunnel(origin.address);
            wire.send(start);
            if is_cut {
                wire.half_close();
            }
            wire.assert_ended();
            assert_eq!(received.recv_timeout(TIMEOUT).unwrap(), b"");
        }
    }
}

#[test]
fn plain_http_in_a_tunnel_is_judged_by_its_host() {
    let (proxy, origin) = (proxy(), Origin::hello());
    let ask = |head: &str| {
        let mut wire = proxy.tunnel(origin.address);
        head.bytes().for_each(|byte| _ = wire.send([byte]));
        wire.message().unwrap().status()
    };
    assert_eq!(ask("GET /1 HTTP/1.1\r\nHost: ads.test\r\n\r\n"), 403);
    assert_eq!(ask("PURGE /2 HTTP/1.1\r\nhost: ADS.test:1\r\n\r\n"), 403);
    assert_eq!(ask("GET http://ads.test/3 HTTP/1.1\r\n\r\n"), 403);
    assert_eq!(ask("GET /4 HTTP/1.1\r\nHost: fine.test\r\n\r\n"), 200);
    assert_eq!(origin.targets(), ["/4"]);
}

#[test]
fn plain_http_is_judged_request_by_request_where_the_host_has_path_rules() {
    let (proxy, origin) = (proxy(), Origin::hello());
    for authority in [origin.named(), origin.address.to_string()] {
        let mut wire = proxy.tunnel(authority);
        assert_eq!(["/a", "/secret", "/b"].map(|path| wire.get(path, "").status()), [200, 403, 200]);
    }
    let under_another_name = "GET /secret HTTP/1.1\r\nHost: fine.test\r\n\r\n";
    assert_eq!(proxy.tunnel(origin.named()).send(under_another_name).message().unwrap().status(), 403);
    assert_eq!(origin.targets(), ["/a", "/b", "/a", "/b"]);
}

#[test]
fn a_reload_closes_the_tunnels_that_it_denies_and_no_others() {
    let (proxy, origin) = (proxy(), Origin::echo());
    let [mut by_target, mut silent] = [(); 2].map(|()| proxy.tunnel(origin.named()));
    let [mut by_name, mut spared] = [(); 2].map(|()| proxy.tunnel(origin.address));
    by_target.assert_echoes(b"\0");
    by_name.assert_echoes(&client_hello("later.test"));
    spared.assert_echoes(&client_hello("fine.test"));
    proxy.sandbox.write("ads.txt", "=localhost\nlater.test\n");
    proxy.reload();
    for wire in [&mut by_target, &mut by_name, &mut silent] {
        wire.assert_ended();
    }
    spared.assert_echoes(b"still here");
}

#[test]
fn every_plain_request_in_a_tunnel_is_judged_by_the_rules_of_its_moment() {
    let (proxy, origin) = (proxy(), Origin::hello());
    let mut wire = proxy.tunnel(origin.address);
    let mut ask =
        |host: &str| wire.send(format!("GET /bad HTTP/1.1\r\nHost: {host}\r\n\r\n")).message().unwrap().status();
    assert_eq!(["later.test:81", "ads.test", "Fine.Test."].map(&mut ask), [200, 403, 200]);
    proxy.sandbox.write("ads.txt", "later.test/bad");
    proxy.reload();
    assert_eq!(["later.test", "ads.test"].map(&mut ask), [403, 200]);
    let hosts: Vec<_> = origin.requests().iter().map(|request| request.header("host").unwrap().to_owned()).collect();
    assert_eq!(hosts, ["later.test:81", &format!("fine.test:{}", origin.address.port()), "ads.test"]);
    assert_eq!(origin.connections(), 1);
}

#[test]
fn a_new_path_rule_reopens_the_tunnels_that_would_carry_requests_past_it() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::echo());
    let [mut affected, mut spared] = [origin.named(), origin.address.to_string()].map(|name| proxy.tunnel(name));
    affected.assert_echoes(b"PRI * HTTP/2.0\r\n");
    spared.assert_echoes(b"PRI * HTTP/2.0\r\n");
    proxy.sandbox.write("ads.txt", "=localhost/bad");
    proxy.reload();
    affected.assert_ended();
    spared.assert_echoes(b"more");
}

#[test]
fn a_reset_is_passed_on_while_the_client_is_sending() {
    let origin = Origin::raw(|mut wire| {
        wire.bytes(1)?;
        std::thread::sleep(std::time::Duration::from_millis(300));
        Ok(wire.send("part")).map(|wire| wire.reset_on_close())
    });
    let proxy = proxy();
    let mut wire = proxy.tunnel(origin.address);
    let written = wire.0.get_mut().write_all(&vec![0; 64 << 20]).map_err(|error| error.kind());
    assert!(written == Err(std::io::ErrorKind::ConnectionReset) || wire.rest().is_err(), "{written:?}");
}

#[test]
fn a_quiet_tunnel_lasts_until_its_own_limit() {
    let (proxy, origin) =
        (Sandbox::new("[timeouts]\nhead = '300ms'\nstall = '300ms'\ntunnel_idle = '3s'", "").start(), Origin::echo());
    let mut wire = proxy.tunnel(origin.address);
    std::thread::sleep(std::time::Duration::from_secs(1));
    wire.assert_echoes(b"\0");
    wire.assert_ended();
}

#[test]
fn a_plain_tunnel_keeps_its_own_origin_connection_and_closes_it() {
    let (report, ended) = channel();
    let origin = Origin::raw(move |mut wire| {
        let mut paths = Vec::new();
        while let Ok(request) = wire.message() {
            paths.push(request.target().to_owned());
            wire.send(ok(""));
        }
        report.send(paths).map_err(std::io::Error::other)
    });
    let proxy = Sandbox::new("workers = 1", "").start();
    let [mut first, mut second] = [(); 2].map(|()| proxy.tunnel(origin.address));
    first.get("/login", "");
    second.get("/other", "");
    first.get("/me", "");
    drop(first);
    assert_eq!(ended.recv_timeout(TIMEOUT).unwrap(), ["/login", "/me"]);
}

#[test]
fn a_request_with_any_form_of_target_is_judged() {
    let (proxy, origin) = (proxy(), Origin::hello());
    assert_eq!(proxy.tunnel(origin.address).get("ws://localhost/secret", "").status(), 403);
    assert!(origin.requests().is_empty());
}
