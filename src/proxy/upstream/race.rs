//! Connects to the first of several addresses that answers (RFC 8305).

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};

use crate::proxy::net::tune;

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<(TcpStream, SocketAddr)> {
    if let [only] = addresses {
        return connect(*only).await;
    }
    let (mut untried, mut attempts) = (addresses.iter(), Vec::new());
    let mut best_error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(untried.next().map(|&address| Box::pin(connect(address))));
        if attempts.is_empty() {
            return Err(best_error);
        }
        let outcome = tokio::select! {
            outcome = first_finished(&mut attempts) => outcome,
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => continue,
        };
        match outcome {
            Ok(connected) => return Ok(connected),
            // A refusal says more than "no route", which only means that one family is missing.
            Err(_) if best_error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(error) => best_error = error,
        }
    }
}

/// Removes the attempt that has finished.
async fn first_finished<F: Future>(attempts: &mut Vec<Pin<Box<F>>>) -> F::Output {
    poll_fn(|cx| {
        for at in 0..attempts.len() {
            if let Poll::Ready(outcome) = attempts[at].as_mut().poll(cx) {
                attempts.remove(at);
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    })
    .await
}

async fn connect(address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    tune(&SockRef::from(&socket))?;
    Ok((socket.connect(address).await?, address))
}
