//! `getaddrinfo`, on a thread of its own.

use std::net::{IpAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::proxy::error::{Failure, FailureKind, is_shortage};

pub async fn look_up(name: String) -> Result<Vec<IpAddr>, Failure> {
    let started = Instant::now();
    let found = tokio::task::spawn_blocking(move || (name, 0).to_socket_addrs()).await;
    match found.unwrap_or_else(|stopped| Err(stopped.into())) {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        Err(error) if is_shortage(&error) => {
            Err(FailureKind::Overloaded.because(format!("cannot resolve the name: {error}")))
        }
        // The system reports its own time-out as a temporary failure, as it does a server's refusal.
        Err(error) if started.elapsed() >= Duration::from_secs(1) && error.to_string().contains("emporary") => {
            Err(timed_out())
        }
        Err(error) => Err(FailureKind::DnsError.because(error.to_string())),
    }
}

pub fn timed_out() -> Failure {
    FailureKind::DnsTimeout.because("the name was not resolved in time")
}
