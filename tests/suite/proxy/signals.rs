use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};

use rustix::process::Signal;

use crate::support::*;

#[cfg(target_os = "linux")]
#[test]
fn a_hundred_reloads_under_load_fail_nothing_and_leak_nothing() {
    let (common, origin, echo) = (domains(3000), Origin::hello(), Origin::echo());
    let (proxy, is_done) =
        (Sandbox::new("[log]\naccess = 'off'\n[admin]\nhistory = 10", &common).start(), AtomicBool::new(false));
    let mut tunnel = proxy.tunnel(echo.address);
    let usage = std::thread::scope(|scope| {
        for (url, status) in [(origin.url("/"), 200), ("http://host7.listed.test/".into(), 403)] {
            let (mut wire, is_done) = (proxy.wire(), &is_done);
            scope.spawn(move || {
                (0..1_000_000)
                    .take_while(|_| !is_done.load(SeqCst))
                    .for_each(|_| assert_eq!(wire.get(&url, "").status(), status))
            });
        }
        let round = |round| {
            proxy.sandbox.write("ads.txt", format!("{common}round{round}.test\n"));
            proxy.reload();
            assert_eq!(proxy.status(&format!("http://round{round}.test/")), 403);
            tunnel.assert_echoes(b"\0");
            (proxy.heap_kilobytes(), proxy.descriptors())
        };
        let usage: Vec<_> = (0..100).map(round).collect();
        is_done.store(true, SeqCst);
        usage
    });
    let least = |rounds: &[(usize, usize)]| {
        rounds.iter().fold((usize::MAX, usize::MAX), |least, now| (least.0.min(now.0), least.1.min(now.1)))
    };
    let (early, late) = (least(&usage[10..20]), least(&usage[90..]));
    assert!(late.0 < early.0 + 1500 && late.1 <= early.1 + 2, "{early:?} grew to {late:?}");
    assert!(proxy.sandbox.files("state/index", ".segment").len() <= 3);
}

#[test]
fn a_broken_config_or_list_leaves_the_running_rules_and_settings() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::hello());
    let is_as_before = |cause: &str| {
        proxy.reload();
        proxy.await_message(cause);
        assert_eq!([proxy.status("http://ads.test/"), proxy.status(&origin.url("/"))], [403, 200]);
    };
    proxy.sandbox.configure("default = 'block'\nlisen = 1");
    is_as_before("line 2: unknown field `lisen`");
    proxy.sandbox.configure("default = 'block'");
    proxy.sandbox.write("ads.txt", "<html>Not Found</html>");
    is_as_before("HTML");
    std::fs::remove_file(proxy.sandbox.path("ads.txt")).unwrap();
    is_as_before("cannot open");
    eventually("the metric shows it", || proxy.metric("reload_failing") == 1.0);

    proxy.sandbox.write("ads.txt", "");
    proxy.reload();
    assert_eq!(proxy.status(&origin.url("/")), 403);
}

#[test]
fn sigterm_drops_readiness_serves_through_the_delay_and_finishes_a_download() {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let origin = Origin::raw(move |mut wire| {
        wire.head()?;
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nha");
        released.lock().unwrap().recv().map(|()| _ = wire.send("lf")).map_err(std::io::Error::other)
    });
    let mut proxy = Sandbox::new("[shutdown]\ndelay = '2s'\ndrain = '10m'", "ads.test").start();
    let (mut download, mut idle) = (proxy.wire(), proxy.wire());
    let head = download.send(format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/"))).head().unwrap();
    proxy.signal(Signal::TERM);
    eventually("readiness drops", || proxy.admin_get("/readyz").status() == 503);
    assert_eq!([proxy.admin_get("/healthz").status(), proxy.status("http://ads.test/")], [200, 403]);
    idle.assert_ended();
    eventually("the port closes", || std::net::TcpStream::connect(proxy.address).is_err());
    release.send(()).unwrap();
    assert_eq!(download.body(head).unwrap().text(), "half");
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_drain_ends_at_its_deadline_or_at_a_second_signal_and_what_it_cuts_is_reset() {
    let origin =
        Origin::raw(|mut wire| wire.head().and_then(|_| wire.send("HTTP/1.1 200 OK\r\n\r\npart").rest().map(drop)));
    for drain in ["300ms", "10m"] {
        let mut proxy = Sandbox::new(&format!("[shutdown]\ndrain = '{drain}'"), "").start();
        let mut wires = [proxy.tunnel(origin.address), proxy.wire()];
        let heads =
            wires.each_mut().map(|wire| wire.send(format!("GET {} HTTP/1.0\r\n\r\n", origin.url("/"))).head().unwrap());
        proxy.signal(Signal::INT);
        proxy.await_message("stopping");
        if drain == "10m" {
            proxy.signal(Signal::INT);
        }
        assert_eq!(proxy.exit_code(), Some(0));
        wires.iter_mut().zip(heads).for_each(|(wire, head)| assert!(wire.body(head).is_err()));
    }
}

#[test]
fn idle_tunnels_and_connections_do_not_hold_up_a_drain() {
    let (mut proxy, origin) = (Sandbox::new("shutdown.drain = '10m'", "").start(), Origin::echo());
    let [mut used, _unused] = [(); 2].map(|()| proxy.tunnel(origin.address));
    used.assert_echoes(b"\0");
    proxy.signal(Signal::TERM);
    proxy.await_message("stopping");
    used.assert_echoes(b"still in use");
    assert_eq!(proxy.exit_code(), Some(0));
    assert_eq!(used.rest().unwrap(), b"");
}

#[test]
fn a_drain_waits_for_an_answer_that_only_tls_chatter_has_come_before() {
    let origin = Origin::raw(|mut wire| {
        wire.bytes(1)?;
        wire.send([23; 500]);
        std::thread::sleep(std::time::Duration::from_secs(5));
        wire.send("answer").rest().map(drop)
    });
    let proxy = Sandbox::new("", "").start();
    let mut wire = proxy.tunnel(origin.address);
    wire.send(client_hello("fine.test")).bytes(500).unwrap();
    proxy.signal(Signal::TERM);
    assert_eq!(wire.bytes(6).unwrap(), b"answer");
}
