use std::time::Duration;

use crate::support::*;

#[cfg(target_os = "linux")]
#[test]
fn a_client_over_a_connection_limit_gets_503_while_others_carry_on() {
    let (proxy, origin) =
        (Sandbox::new("[limits]\nconnections = 4\nconnections_per_client = 3", "ads.test").start(), Origin::echo());
    let mut held: Vec<_> = (0..3).map(|_| proxy.tunnel(origin.address)).collect();
    proxy.get("http://ads.test/").assert_refusal(503, "connection_limit_reached");
    let mut other = Wire::from([127, 0, 0, 2], proxy.address);
    assert_eq!(other.get("http://ads.test/", "").status(), 403);
    assert_eq!(Wire::from([127, 0, 0, 3], proxy.address).get("http://ads.test/", "").status(), 503);
    held.pop().unwrap().assert_echoes(b"\0");
    eventually("the place is free again", || proxy.status("http://ads.test/") == 403);
}

#[test]
fn clients_that_say_nothing_give_way_when_places_run_out() {
    let proxy = Sandbox::new("[limits]\nconnections = 4", "ads.test").start();
    let mut idle: Vec<_> = (0..4).map(|_| proxy.wire()).collect();
    idle[..2].iter_mut().for_each(|wire| _ = wire.send("GET http://"));
    eventually("a place is made", || proxy.status("http://ads.test/") == 403);
}

#[test]
fn running_out_of_descriptors_is_503_and_passes() {
    let (sandbox, origin) = (Sandbox::new("workers = 2", "ads.test"), Origin::echo());
    let proxy = sandbox.start_with_descriptors(80);
    let (mut open, refused): (Vec<_>, Vec<_>) = (0..60)
        .map(|_| proxy.connect(origin.address))
        .map(|(wire, answer)| (Some(wire).filter(|_| answer.status() == 200), answer))
        .partition(|(wire, _)| wire.is_some());
    assert!(open.len() >= 10 && !refused.is_empty());
    for (_, answer) in &refused {
        answer.assert_refusal(503, "connection_limit_reached");
    }
    open.drain(..).for_each(|(wire, _)| wire.unwrap().assert_echoes(&[0; 100_000]));
    eventually("tunnels open again", || proxy.connect(origin.address).1.status() == 200);
}

#[test]
fn with_many_connections_each_still_gets_every_answer() {
    let (proxy, origin) =
        (Sandbox::new("workers = 1", "ads.test").start(), Origin::answering(|request| ok(request.target())));
    let mut wires: Vec<_> = (0..300).map(|_| proxy.wire()).collect();
    // Each send ends partway through the next request.
    let stream: String = (0..4).map(|n| format!("GET {}{n} HTTP/1.1\r\n\r\n", origin.url("/"))).collect();
    for (n, part) in stream.as_bytes().chunks(stream.len() / 4 + 3).enumerate() {
        for wire in &mut wires {
            assert_eq!(wire.send(part).message().unwrap().text(), format!("/{n}"));
        }
    }
}

#[test]
fn a_head_cannot_be_dribbled_for_ever() {
    let proxy = Sandbox::new("[timeouts]\nhead = '500ms'", "ads.test").start();
    let mut wire = proxy.wire();
    wire.send("GET http://ads.test/ HTTP/1.1\r\nSlow: ");
    eventually("the dribbler is dropped", || {
        std::thread::sleep(Duration::from_millis(50));
        std::io::Write::write_all(wire.0.get_mut(), b"x").is_err()
    });
    proxy.wire().assert_ended();
    assert_eq!(proxy.status("http://ads.test/"), 403);
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_that_never_reads_costs_little_and_is_dropped() {
    let origin = Origin::raw(|mut wire| {
        wire.send("HTTP/1.1 200 OK\r\n\r\n");
        (0..4000).try_for_each(|_| std::io::Write::write_all(wire.0.get_mut(), &[0; 65536]))
    });
    let late = Origin::answering(|_| ok(vec![0; 64 << 20]));
    let proxy = Sandbox::new("[timeouts]\nstall = '3s'", "ads.test").start();
    let before = proxy.heap_kilobytes();
    let mut wires = [proxy.wire(), proxy.tunnel(origin.address), proxy.wire()];
    wires[0].send(format!("GET {} HTTP/1.1\r\n\r\n", late.url("/")));
    wires[2].socket().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    wires[2].send("GET http://ads.test/ HTTP/1.1\r\n\r\n".repeat(50_000));
    eventually("all three are dropped", || {
        assert!(proxy.heap_kilobytes() < before + 10_000);
        proxy.metric("connections") == 0.0
    });
    assert_eq!(proxy.status("http://ads.test/"), 403);
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_tunnel_holds_two_descriptors() {
    let (proxy, origin) = (Sandbox::new("workers = 1", "").start(), Origin::echo());
    let before = proxy.descriptors();
    let mut held: Vec<_> = (0..50).map(|_| proxy.tunnel(origin.address)).collect();
    for wire in &mut held {
        wire.assert_echoes(&[0; 60_000]);
    }
    // A few spare pipes stay with the worker.
    assert!(proxy.descriptors() <= before + 2 * held.len() + 8);
}

#[test]
fn the_size_of_a_head_is_a_setting() {
    let proxy = Sandbox::new("[limits]\nhead_bytes = 9000", "ads.test").start();
    let status = |size| proxy.wire().get("http://ads.test/", &format!("Big: {}\r\n", "x".repeat(size))).status();
    assert_eq!([8000, 10_000].map(status), [403, 431]);
}

#[test]
fn a_memory_limit_with_no_unit_is_refused() {
    Sandbox::new("limits.memory = 192", "").run("validate").fails_with(&["line 1", "at least \"8MiB\""]);
}
