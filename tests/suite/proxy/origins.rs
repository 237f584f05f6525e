//! Origins that misbehave.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

fn proxy() -> Running {
    Sandbox::new("workers = 1\n[timeouts]\nstall = '600ms'", "ads.test").start()
}

#[test]
fn each_failure_has_its_status_and_cause() {
    let (proxy, (closed, _socket)) = (proxy(), closed_port());
    proxy.get(&format!("http://{closed}/")).assert_refusal(502, "connection_refused");
    proxy.connect(closed).1.assert_refusal(502, "connection_refused");
    for (answer, cause) in [
        ("", "connection_terminated"),
        ("SSH-2.0-server\r\n\r\n", "http_protocol_error"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "http_protocol_error"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "transfer_coding"),
        ("HTTP/1.1 407 Give Me Your Password\r\nContent-Length: 0\r\n\r\n", "proxy password"),
    ] {
        let origin = Origin::raw(move |mut wire| wire.head().map(|_| _ = wire.send(answer)));
        proxy.get(&origin.url("/")).assert_refusal(502, cause);
    }
    let silent = Origin::raw(|mut wire| wire.rest().map(drop));
    proxy.get(&silent.url("/")).assert_refusal(504, "http_response_timeout");
}

#[test]
fn a_cut_off_body_never_looks_complete() {
    let proxy = proxy();
    for (start, ending) in [
        ("Content-Length: 99\r\n\r\npart", "close"),
        ("Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", "close"),
        ("Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", "stall"),
        ("\r\npart", "reset"),
        ("\r\npart", "stall"),
    ] {
        let origin = Origin::raw(move |mut wire| {
            wire.head()?;
            wire.send(format!("HTTP/1.1 200 OK\r\n{start}"));
            match ending {
                "reset" => wire.reset_on_close(),
                "stall" => drop(wire.rest()),
                _ => {}
            }
            Ok(())
        });
        for version in ["1.0", "1.1"] {
            let answer = proxy.wire().send(format!("GET {} HTTP/{version}\r\n\r\n", origin.url("/"))).message();
            let is_evident = answer
                .as_ref()
                .map_or_else(|error| error.kind() != std::io::ErrorKind::WouldBlock, |answer| answer.status() == 502);
            assert!(is_evident, "{start:?}, then {ending}, to HTTP/{version}: {answer:?}");
        }
    }
}

#[test]
fn an_early_refusal_of_an_upload_reaches_the_client() {
    // The origin resets straight after its answer, so it would never send that again.
    let _turn = SOCKET_MEMORY.lock();
    let origin =
        Origin::raw(|mut wire| wire.head().map(|_| _ = wire.send("HTTP/1.1 413 Too Big\r\nContent-Length: 0\r\n\r\n")));
    let proxy = proxy();
    for _ in 0..20 {
        let mut wire = proxy.wire();
        wire.send(format!("PUT {} HTTP/1.1\r\nContent-Length: 4000000\r\n\r\n", origin.url("/")))
            .send(vec![0; 4_000_000]);
        assert_eq!(wire.head().unwrap().status(), 413);
    }
}

#[test]
fn an_upload_goes_on_while_the_client_is_not_yet_reading() {
    let origin = Origin::raw(|mut wire| {
        let head = wire.head()?;
        let mut writer = Wire::on(wire.socket().try_clone()?);
        let writing = std::thread::spawn(move || _ = writer.send(ok(vec![0; 20 << 20])));
        wire.body(head).map(|_| writing.join().unwrap())
    });
    let proxy = Sandbox::new("", "").start();
    let mut wire = proxy.wire();
    wire.send(format!("PUT {} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", origin.url("/"), 20 << 20));
    std::io::Write::write_all(wire.0.get_mut(), &vec![0; 20 << 20]).unwrap();
    assert_eq!(wire.message().unwrap().body.len(), 20 << 20);
}

#[test]
fn untidy_answers_that_browsers_accept_pass() {
    let proxy = proxy();
    for headers in [
        "Set-Cookie: a=b\r\n".repeat(150),
        "no colon\r\n".into(),
        "Transfer-Encoding: identity\r\n".into(),
        "Content-Length: 2\r\n".repeat(2),
    ] {
        let origin =
            Origin::answering(move |_| format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\nok").into());
        assert_eq!(proxy.get(&origin.url("/")).text(), "ok");
        assert_eq!(
            proxy.wire().send(format!("HEAD {} HTTP/1.1\r\n\r\n", origin.url("/"))).head().unwrap().status(),
            200
        );
    }
}

#[test]
fn a_slow_download_outlasts_every_time_out() {
    let origin = Origin::raw(|mut wire| {
        wire.head()?;
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 25\r\n\r\n");
        for _ in 0..25 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            wire.send("x");
        }
        Ok(())
    });
    assert_eq!(Sandbox::new("[timeouts]\nstall = '1s'\nhead = '1s'", "").start().get(&origin.url("/")).body.len(), 25);
}

#[test]
fn bytes_past_the_stated_length_reach_no_later_request() {
    let (proxy, origin) = (proxy(), Origin::answering(|request| [ok(request.target()), ok("poison")].concat()));
    assert_eq!(["/1", "/2", "/3"].map(|path| proxy.get(&origin.url(path)).text()), ["/1", "/2", "/3"]);
}

#[test]
fn only_a_safe_request_is_sent_again_when_a_pooled_connection_closes_under_it() {
    static POSTS: AtomicUsize = AtomicUsize::new(0);
    let origin = Origin::raw(|mut wire| {
        let first = wire.message()?;
        let second = wire.send(ok(&first.head)).message()?;
        POSTS.fetch_add([first, second].iter().filter(|request| request.head.starts_with("POST")).count(), SeqCst);
        Ok(())
    });
    let proxy = proxy();
    let mut wire = proxy.wire();
    let [first, retried] = [(); 2].map(|()| wire.get(&origin.url("/"), "x-CaSe: 1\r\nVia: 1.0 other\r\n").text());
    assert_eq!((origin.connections(), &retried), (2, &first));
    wire.send(format!("POST {} HTTP/1.1\r\nContent-Length: 0\r\n\r\n", origin.url("/")))
        .message()
        .unwrap()
        .assert_refusal(502, "connection_terminated");
    assert_eq!((origin.connections(), POSTS.load(SeqCst)), (2, 1));
}

#[test]
fn connections_to_hundreds_of_origins_are_all_used_again() {
    let (proxy, origins) = (proxy(), Vec::from_iter((0..300).map(|_| Origin::hello())));
    let mut wire = proxy.wire();
    origins.iter().cycle().take(900).for_each(|origin| assert_eq!(wire.get(&origin.url("/"), "").text(), "hello"));
    assert!(origins.iter().all(|origin| origin.connections() == 1));
}

#[test]
fn a_connection_that_one_client_has_authenticated_serves_no_other() {
    let (proxy, origin) = (proxy(), Origin::hello());
    let mut owner = proxy.wire();
    owner.get(&origin.url("/"), "Authorization: NTLM abcd\r\n");
    proxy.wire().get(&origin.url("/"), "Connection: close\r\n");
    assert_eq!(origin.connections(), 2);
    owner.get(&origin.url("/"), "");
    assert_eq!(origin.connections(), 2);
}

#[test]
fn a_client_that_leaves_frees_the_origin() {
    let (report, closed) = std::sync::mpsc::channel();
    let origin = Origin::raw(move |mut wire| report.send(wire.rest().is_ok()).map_err(std::io::Error::other));
    let proxy = Sandbox::new("[timeouts]\nhead = '500ms'", "").start();
    proxy.wire().send(format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/")));
    assert_eq!(closed.recv_timeout(TIMEOUT), Ok(true));
}
