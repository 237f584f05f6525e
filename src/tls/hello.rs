//! Finds the server name in a ClientHello. No I/O.
//!
//! rustls reads only hellos that it could answer, and a tunnel must also carry older ones.

use crate::canonical::{Host, split_authority};

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const MAX_HELLO_BYTES: usize = 64 << 10;

/// A fatal `access_denied` alert.
pub const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

#[derive(Debug, PartialEq)]
pub enum Hello {
    NotTls,
    Incomplete,
    /// A lenient server might still find a name in it, so it must not pass.
    Malformed,
    Complete(Option<Host<'static>>),
}

/// `bytes` is all that the client has sent.
pub fn read(mut bytes: &[u8]) -> Hello {
    match bytes {
        // Some servers take any low version number.
        [HANDSHAKE, 0..16, _, _, _, CLIENT_HELLO, ..] => {}
        [HANDSHAKE, 3, _, 0, 1..=2] => return Hello::Incomplete,
        // Some skip an alert or an empty record, and would then read a hello that nobody judged.
        [20..=24, 3, _, 0, 0..=2, ..] => return Hello::Malformed,
        [20..=24] | [HANDSHAKE, 0..16, ..] | [20..=24, 3, ..] if bytes.len() < 6 => return Hello::Incomplete,
        _ => return Hello::NotTls,
    }
    let mut message = Vec::new();
    loop {
        let Some(header) = bytes.split_off(..3) else { return Hello::Incomplete };
        if header[0] != HANDSHAKE {
            return Hello::Malformed;
        }
        let Some(fragment) = take_sized(&mut bytes, 2) else { return Hello::Incomplete };
        message.extend_from_slice(fragment);
        let Some((&[kind, high, middle, low], body)) = message.split_first_chunk() else { continue };
        let length = number(&[high, middle, low]);
        if kind != CLIENT_HELLO || length > MAX_HELLO_BYTES {
            return Hello::Malformed;
        }
        if let Some(body) = body.get(..length) {
            return server_name(body).map_or(Hello::Malformed, Hello::Complete);
        }
    }
}

fn server_name(mut body: &[u8]) -> Option<Option<Host<'static>>> {
    // The version and the random bytes; then the session, the cipher suites and the compression methods.
    body.split_off(..34)?;
    [1, 2, 1].into_iter().try_for_each(|width| take_sized(&mut body, width).map(drop))?;
    let mut extensions = if body.is_empty() { body } else { take_sized(&mut body, 2)? };
    let mut found = None;
    while !extensions.is_empty() {
        let (kind, mut content) = (extensions.split_off(..2)?, take_sized(&mut extensions, 2)?);
        if kind == SERVER_NAME {
            let mut names = take_sized(&mut content, 2)?;
            names.split_off_first()?;
            let name = str::from_utf8(take_sized(&mut names, 2)?).ok().filter(|name| !name.contains('@'))?;
            // Some clients send an address, or add the port.
            let host = name
                .parse::<std::net::IpAddr>()
                .map(Host::from)
                .or_else(|_| split_authority(name).map(|(host, _)| host));
            // With two names, the server might choose the one that was not judged.
            if found.replace(host.ok()?.into_owned()).is_some() || !names.is_empty() || !content.is_empty() {
                return None;
            }
        }
    }
    body.is_empty().then_some(found)
}

fn take_sized<'b>(bytes: &mut &'b [u8], width: usize) -> Option<&'b [u8]> {
    let length = number(bytes.split_off(..width)?);
    bytes.split_off(..length)
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello_for(name: &'static str) -> Vec<u8> {
        let config = crate::os::trust::verifying_client(&[]).unwrap();
        let mut bytes = Vec::new();
        rustls::ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap().write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn the_name_is_found_however_the_hello_is_cut() {
        let whole = hello_for("Ads.Test");
        for size in [1, 3, 100, 5000] {
            let record = |part: &[u8]| [&whole[..3], &(part.len() as u16).to_be_bytes(), part].concat();
            let bytes: Vec<u8> = whole[5..].chunks(size).flat_map(record).collect();
            assert_eq!(read(&bytes), Hello::Complete(Host::parse("ads.test").ok()));
            (1..bytes.len()).for_each(|end| assert_eq!(read(&bytes[..end]), Hello::Incomplete));
        }
        assert_eq!(read(&hello_for("192.0.2.1")), Hello::Complete(None));
    }

    #[test]
    fn a_record_before_the_hello_does_not_hide_it() {
        assert_eq!(read(&[&[21, 3, 3, 0, 2, 1, 90], &hello_for("ads.test")[..]].concat()), Hello::Malformed);
        // MongoDB's messages start with their length.
        (200..900u32)
            .for_each(|length| assert_eq!(read(&[length.to_le_bytes(), [9, 0, 0, 0]].concat()), Hello::NotTls));
        assert_eq!(read(b"SSH-2.0-client\r\n"), Hello::NotTls);
    }

    #[test]
    fn damaged_hellos_never_panic() {
        let (whole, mut random) = (hello_for("ads.test"), fastrand::Rng::with_seed(5));
        let is_malformed = |_: &u32| {
            let mut bytes = whole.clone();
            (0..3).for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
            read(&bytes) == Hello::Malformed
        };
        assert!((1..20_000).contains(&(0..20_000).filter(is_malformed).count()));
    }
}
