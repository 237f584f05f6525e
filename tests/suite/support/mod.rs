pub mod http2;
mod origin;
mod running;
mod sandbox;
mod tls;
mod wire;

use std::time::{Duration, Instant};

pub use origin::{Origin, closed_port, ok};
pub use running::Running;
pub use sandbox::{Output, Sandbox};
pub use tls::{Site, client_hello, secure};
pub use wire::{Message, Wire};

/// Far longer than anything should take, so that only a hang reaches it.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Held by a test that takes most of the memory that the system allows for sockets, which then drops packets.
/// Held too by one that cannot spare a packet.
pub static SOCKET_MEMORY: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &[&str]) {
    for part in wanted {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub fn domains(count: usize) -> String {
    (0..count).map(|n| format!("host{n}.listed.test\n")).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).and_then(|()| encoder.finish()).unwrap()
}

pub fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
