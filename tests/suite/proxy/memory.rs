//! What stalled clients hold, and the budget.

use std::io::Write;
use std::time::Duration;

use crate::support::*;

const CLIENTS: usize = 200;

fn endless_origin() -> Origin {
    Origin::raw(|mut wire| {
        socket2::SockRef::from(wire.socket()).set_send_buffer_size(64 << 10)?;
        wire.head()?;
        wire.send("HTTP/1.1 200 OK\r\n\r\n");
        (0..4000).try_for_each(|_| wire.0.get_mut().write_all(&[0; 65536]))
    })
}

fn stalled_download(proxy: &Running, origin: &Origin) -> Wire {
    let mut wire = proxy.wire();
    socket2::SockRef::from(wire.socket()).set_recv_buffer_size(4096).unwrap();
    wire.send(format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/")));
    wire
}

/// Until no more bytes move.
fn await_standstill(proxy: &Running) {
    let moved = || ["from", "to"].map(|way| proxy.metric(&format!("bytes_total{{direction=\"{way}_client\"}}")));
    eventually("a standstill", || {
        let before = moved();
        std::thread::sleep(Duration::from_millis(500));
        moved() == before
    });
}

/// Checks what each of many such clients holds, and that it all comes back.
#[track_caller]
fn assert_each_holds(kilobytes: usize, stall: impl Fn(&Running) -> Wire) {
    let _turn = SOCKET_MEMORY.lock();
    let proxy = Sandbox::new("workers = 1", "").start();
    let before = proxy.heap_kilobytes();
    let wires: Vec<_> = (0..CLIENTS).map(|_| stall(&proxy)).collect();
    await_standstill(&proxy);
    // What has been freed is handed back every three seconds, or later on a busy machine.
    eventually(&format!("each holds at most {kilobytes} KB"), || {
        let each = proxy.heap_kilobytes().saturating_sub(before) / CLIENTS;
        assert_eq!(proxy.metric("connections"), CLIENTS as f64);
        each <= kilobytes
    });
    wires.iter().for_each(Wire::reset_on_close);
    drop(wires);
    eventually("the memory is back", || proxy.heap_kilobytes() < before + 2000);
}

#[test]
fn a_stalled_download_holds_64_kb() {
    let origin = endless_origin();
    assert_each_holds(64, |proxy| stalled_download(proxy, &origin));
}

#[test]
fn a_stalled_upload_holds_64_kb() {
    let origin = Origin::raw(|_wire| {
        std::thread::sleep(TIMEOUT * 4);
        Ok(())
    });
    // Only Linux says how much room the origin has. Without that, one more piece is read.
    let kilobytes = if std::env::var_os("BLOOMGATE_PORTABLE").is_some() { 64 + 16 } else { 64 };
    assert_each_holds(kilobytes, |proxy| {
        let mut wire = proxy.wire();
        socket2::SockRef::from(wire.socket()).set_send_buffer_size(256 << 10).unwrap();
        wire.socket().set_write_timeout(Some(Duration::from_millis(10))).unwrap();
        wire.send(format!("PUT {} HTTP/1.1\r\nContent-Length: 99000000\r\n\r\n", origin.url("/")))
            .send(vec![0; 12 << 20]);
        wire
    });
}

#[test]
fn a_partial_head_holds_64_kb_beyond_itself() {
    assert_each_holds(60 + 64, |proxy| {
        let mut wire = proxy.wire();
        wire.send(format!("GET http://ads.test/ HTTP/1.1\r\nBig: {}", "x".repeat(60 << 10)));
        wire
    });
}

#[test]
fn near_its_budget_the_proxy_sheds_the_heavy_client_and_serves_the_others() {
    let _turn = SOCKET_MEMORY.lock();
    let (proxy, origin) = (Sandbox::new("workers = 1\nlimits.memory = '16MiB'", "ads.test").start(), endless_origin());
    // This client has more connections than the heavy one will, and they hold nothing.
    let (echo, light) = (Origin::echo(), [127, 0, 0, 2]);
    let mut tunnels: Vec<_> = (0..300).map(|_| Wire::from(light, proxy.address)).collect();
    for wire in &mut tunnels {
        wire.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", echo.address)).head().unwrap();
    }
    let (mut held, mut refusals) = (Vec::new(), 0);
    for _ in 0..500 {
        let mut wire = stalled_download(&proxy, &origin);
        match wire.head() {
            Ok(answer) if answer.status() == 200 => held.push(wire),
            Ok(answer) => {
                answer.assert_refusal(503, "limits.memory");
                refusals += 1;
            }
            Err(_) => {}
        }
        assert!(proxy.heap_kilobytes() < 16 << 10);
    }
    assert!(held.len() >= 64 && refusals > 0, "{} held and {refusals} refused", held.len());
    assert_eq!(proxy.admin_get("/healthz").status(), 200);
    eventually("another client is served", || {
        Wire::from(light, proxy.address).get("http://ads.test/", "").status() == 403
    });
    for wire in &mut tunnels {
        wire.assert_echoes(b"\0");
    }
    drop(held);
    eventually("so is the first", || proxy.status("http://ads.test/") == 403);
}
