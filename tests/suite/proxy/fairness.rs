//! One client's behaviour costs only that client.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

const OTHER: [u8; 4] = [127, 0, 0, 2];

#[test]
fn a_client_over_its_limit_loses_its_own_idle_connections_and_nobody_else_does() {
    let (proxy, origin) = (Sandbox::new("workers = 1\nlimits.connections_per_client = 3", "").start(), Origin::hello());
    let mut other = Wire::from(OTHER, proxy.address);
    other.get(&origin.url("/"), "");
    let _idle = [(); 3].map(|()| proxy.wire());
    eventually("it makes room for itself", || proxy.status(&origin.url("/")) == 200);
    assert_eq!((other.get(&origin.url("/"), "").status(), origin.connections()), (200, 1));
}

#[test]
fn a_client_that_has_filled_every_place_makes_room_for_another() {
    let (sandbox, origin) = (Sandbox::new("workers = 2", "ads.test"), Origin::echo());
    let proxy = sandbox.start_with_descriptors(256);
    let attempts = (0..120).map(|_| proxy.connect(origin.address));
    let held: Vec<_> = attempts.take_while(|(_, answer)| answer.status() == 200).collect();
    assert!((50..120).contains(&held.len()), "{}", held.len());
    let mut others = [(); 20].map(|()| Wire::from(OTHER, proxy.address));
    for wire in &mut others {
        assert_eq!(wire.get("http://ads.test/", "").status(), 403);
    }
    assert_eq!(proxy.admin_get("/healthz").status(), 200);
    // Once its tunnels have been silent a while, they make way for its own new ones too.
    eventually("the heavy client gets in", || proxy.connect(origin.address).1.status() == 200);
}

#[test]
fn a_flood_of_wrong_passwords_holds_up_only_its_own_address() {
    let (sandbox, origin) = (Sandbox::new("auth.required = true", ""), Origin::hello());
    sandbox.feed("user add ann", "pw\n").success();
    let (proxy, is_done) = (sandbox.start(), AtomicBool::new(false));
    let guess = format!("GET {} HTTP/1.1\r\nProxy-Authorization: Basic YW5uOm5v\r\n\r\n", origin.url("/"));
    let mut guessers: Vec<_> = (0..600).map(|_| proxy.wire()).collect();
    std::thread::scope(|scope| {
        for wire in &mut guessers {
            wire.send(&guess);
        }
        scope.spawn(|| {
            let answer = guessers[300].head().unwrap();
            is_done.store(true, SeqCst);
            answer.assert_refusal(503, "too many passwords");
        });
        let mut honest = Wire::from(OTHER, proxy.address);
        assert_eq!(honest.get(&origin.url("/"), "Proxy-Authorization: Basic YW5uOnB3\r\n").status(), 200);
        assert!(!is_done.load(SeqCst));
    });
}

#[test]
fn idle_tunnels_do_not_push_busy_connections_onto_one_worker() {
    let (proxy, echo, origin) = (Sandbox::new("workers = 4", "").start(), Origin::echo(), Origin::hello());
    let mut tunnels: Vec<_> = (0..40).map(|_| proxy.tunnel(echo.address)).enumerate().collect();
    tunnels.retain(|(n, _)| n % 4 != 0);
    eventually("the others have closed", || proxy.metric("tunnels") == 30.0);
    let mut wires = [(); 8].map(|()| proxy.wire());
    for wire in &mut wires {
        assert_eq!(wire.get(&origin.url("/"), "").status(), 200);
    }
    // Each worker has a pool of its own.
    assert_eq!(origin.connections(), 4);
}

#[test]
fn a_client_that_visits_many_hosts_does_not_empty_the_pool_for_others() {
    let (sandbox, origin) = (Sandbox::new("workers = 1", ""), Origin::hello());
    let (proxy, many) = (sandbox.start_with_descriptors(128), Vec::from_iter((0..100).map(|_| Origin::hello())));
    let (mut other, mut greedy) = (Wire::from(OTHER, proxy.address), proxy.wire());
    other.get(&origin.url("/"), "");
    std::thread::sleep(Duration::from_millis(10));
    for each in &many {
        assert_eq!(greedy.get(&each.url("/"), "").status(), 200);
    }
    assert_eq!((other.get(&origin.url("/"), "").status(), origin.connections()), (200, 1));
}

#[test]
fn in_a_crowd_every_request_has_its_turn() {
    let (proxy, origin) = (Sandbox::new("workers = 1", "ads.test").start(), Origin::hello());
    let mut crowd = Vec::from_iter((0..400).map(|_| proxy.wire()));
    for (url, status) in [(origin.url("/"), 200), ("http://ads.test/".into(), 403), (origin.url("/"), 200)] {
        for wire in &mut crowd {
            wire.send(format!("GET {url} HTTP/1.1\r\nHost: x\r\n\r\n"));
        }
        assert!(crowd.iter_mut().all(|wire| wire.message().unwrap().status() == status));
    }
    let echo = Origin::echo();
    proxy.tunnel(echo.address).assert_echoes(b"\0still served");
}
