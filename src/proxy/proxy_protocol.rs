//! HAProxy's PROXY protocol, versions 1 and 2, by which a load balancer says whose connection it is passing on.

use std::net::{IpAddr, SocketAddr};

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::worker::Redirect;

const V1_START: &[u8] = b"PROXY ";
const MAX_V1_BYTES: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED_BYTES: usize = 16;
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const V2_UNSPECIFIED: u8 = 0x00;
const V2_TCP4: u8 = 0x11;
const V2_TCP6: u8 = 0x21;
const V2_UNIX_STREAM: u8 = 0x31;
const MALFORMED: &str = "its PROXY header is malformed";

struct Header {
    length: usize,
    /// `None` for the load balancer's own connection.
    ends: Option<Redirect>,
}

/// Returns the header's addresses and what came after it, or `None` if the peer left without a byte.
pub async fn read(socket: &mut TcpStream) -> Result<Option<(Option<Redirect>, Vec<u8>)>, &'static str> {
    let mut bytes = Vec::with_capacity(512);
    loop {
        if socket.read_buf(&mut bytes).await.unwrap_or(0) == 0 {
            return if bytes.is_empty() { Ok(None) } else { Err(MALFORMED) };
        }
        if let Some(header) = parse(&bytes)? {
            return Ok(Some((header.ends, bytes.split_off(header.length))));
        }
    }
}

/// `None` if more is needed.
fn parse(bytes: &[u8]) -> Result<Option<Header>, &'static str> {
    if bytes.starts_with(V1_START) {
        parse_v1(bytes)
    } else if bytes.starts_with(V2_START) {
        parse_v2(bytes)
    } else if V1_START.starts_with(bytes) || V2_START.starts_with(bytes) {
        Ok(None)
    } else {
        Err("it sent no PROXY header")
    }
}

fn parse_v1(bytes: &[u8]) -> Result<Option<Header>, &'static str> {
    let Some(end) = memchr::memmem::find(&bytes[..bytes.len().min(MAX_V1_BYTES)], b"\r\n") else {
        return if bytes.len() < MAX_V1_BYTES { Ok(None) } else { Err(MALFORMED) };
    };
    let line = str::from_utf8(&bytes[V1_START.len()..end]).map_err(|_| MALFORMED)?;
    let address = |address: &str, port: &str| match (address.parse(), port.parse()) {
        (Ok(address), Ok(port)) => Ok(SocketAddr::new(address, port)),
        _ => Err(MALFORMED),
    };
    let ends = match line.split(' ').collect::<Vec<_>>()[..] {
        ["UNKNOWN", ..] => None,
        ["TCP4" | "TCP6", source, destination, source_port, port] => {
            Some(Redirect { source: address(source, source_port)?, destination: address(destination, port)? })
        }
        _ => return Err(MALFORMED),
    };
    Ok(Some(Header { length: end + 2, ends }))
}

fn parse_v2(bytes: &[u8]) -> Result<Option<Header>, &'static str> {
    let Some(&[.., command, family, high, low]) = bytes.first_chunk::<V2_FIXED_BYTES>() else { return Ok(None) };
    let length = V2_FIXED_BYTES + usize::from(u16::from_be_bytes([high, low]));
    let Some(body) = bytes.get(V2_FIXED_BYTES..length) else { return Ok(None) };
    let ends = match (command, family) {
        (V2_LOCAL, _) | (V2_PROXY, V2_UNSPECIFIED | V2_UNIX_STREAM) => None,
        (V2_PROXY, V2_TCP4) => Some(v2_ends::<4>(body).ok_or(MALFORMED)?),
        (V2_PROXY, V2_TCP6) => Some(v2_ends::<16>(body).ok_or(MALFORMED)?),
        _ => return Err(MALFORMED),
    };
    Ok(Some(Header { length, ends }))
}

fn v2_ends<const ADDRESS_BYTES: usize>(body: &[u8]) -> Option<Redirect>
where
    IpAddr: From<[u8; ADDRESS_BYTES]>,
{
    let (&source, rest) = body.split_first_chunk::<ADDRESS_BYTES>()?;
    let (&destination, rest) = rest.split_first_chunk::<ADDRESS_BYTES>()?;
    let (&source_port, rest) = rest.split_first_chunk()?;
    Some(Redirect {
        source: SocketAddr::new(source.into(), u16::from_be_bytes(source_port)),
        destination: SocketAddr::new(destination.into(), u16::from_be_bytes(*rest.first_chunk()?)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_only_once_it_is_whole() {
        let v2 = [V2_START, &[V2_PROXY, V2_TCP4, 0, 15, 10, 0, 0, 7, 192, 0, 2, 1, 0, 9, 1, 187, 4, 0, 0]].concat();
        for header in [&b"PROXY TCP4 10.0.0.7 192.0.2.1 9 443\r\n"[..], &v2] {
            assert!((0..header.len()).all(|end| matches!(parse(&header[..end]), Ok(None))));
            let Header { length, ends } = parse(&[header, b"GET"].concat()).unwrap().unwrap();
            let ends = ends.map(|ends| format!("{} {}", ends.source, ends.destination));
            assert_eq!((length, ends.as_deref()), (header.len(), Some("10.0.0.7:9 192.0.2.1:443")));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let short = [V2_START, &[V2_PROXY, V2_TCP6, 0, 1, 0]].concat();
        let endless = [V1_START, &[b'x'; 200]].concat();
        for bytes in [&b"GET / HTTP/1.1\r\n"[..], b"PROXY \r\n", b"PROXY TCP4 a b 1 2\r\n", &short, &endless] {
            assert!(parse(bytes).is_err(), "{}", bytes.escape_ascii());
        }
    }
}
