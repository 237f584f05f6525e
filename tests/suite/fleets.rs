//! A baked index, and what systemd needs.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::*;

#[test]
fn a_baked_index_serves_beside_a_writable_state_folder() {
    let sandbox = Sandbox::new("", domains(200_000));
    Output::of(sandbox.command("compile").env("BLOOMGATE_STATE_DIR", "baked"), "").success();
    let mut baked = sandbox.files("baked/index", "");
    let feed = Origin::answering(|_| ok("feed.test\n"));
    sandbox.configure(&format!("baked_dir = 'baked'\n[[list]]\nname = 'feed'\nurl = '{}'", feed.url("/feed.txt")));
    let proxy = sandbox.start();
    eventually("the subscription", || proxy.status("http://feed.test/") == 403);
    assert_eq!(proxy.status("http://host7.listed.test/"), 403);
    assert_has(&proxy.command("recent").success(), &["host7.listed.test"]);

    let sizes = proxy.sandbox.files("state/index", ".segment").into_iter().flat_map(|file| file.metadata());
    assert!(sizes.map(|file| file.len()).sum::<u64>() < 100_000, "the large list was built again");
    baked.retain(|file| !file.exists());
    assert!(baked.is_empty());
}

#[test]
fn a_baked_download_serves_while_its_source_is_down() {
    let is_up = Arc::new(AtomicBool::new(true));
    let answers = is_up.clone();
    let feed =
        Origin::answering(move |_| if answers.load(Relaxed) { ok("feed.test\n") } else { b"down\r\n\r\n".into() });
    let sandbox = Sandbox::new(&format!("baked_dir = 'baked'\n[[list]]\nurl = '{}'", feed.url("/feed.txt")), "");
    sandbox.run("validate --strict").fails_with(&["has no index"]);
    Output::of(sandbox.command("compile").env("BLOOMGATE_STATE_DIR", "baked"), "").success();
    is_up.store(false, Relaxed);
    let proxy = sandbox.start();
    assert_eq!(proxy.status("http://feed.test/"), 403);
}

#[test]
fn systemd_hears_of_readiness_only_once_every_list_is_in_force() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = parking_lot::Mutex::new(held);
    let feed = Origin::answering(move |_| {
        let _ = held.lock().recv_timeout(TIMEOUT);
        ok("feed.test\n")
    });
    let sandbox = Sandbox::new(&format!("[[list]]\nurl = '{}'", feed.url("/feed.txt")), "");
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_read_timeout(Some(TIMEOUT)).unwrap();
    let next = || {
        let mut message = [0; 1000];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = sandbox.command("run");
    command.env("NOTIFY_SOCKET", sandbox.path("notify"));
    let proxy = Running::start(sandbox, command);
    assert_has(&next(), &["STATUS=", "no copy"]);
    drop(release);
    eventually("readiness", || next().contains("READY=1"));
    assert_eq!(proxy.status("http://feed.test/"), 403);
    proxy.signal(rustix::process::Signal::TERM);
    assert_eq!(next(), "STOPPING=1");
}
