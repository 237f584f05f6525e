//! SOCKS5's messages. No I/O.

use std::net::IpAddr;

use crate::canonical::{Host, Target};

pub const VERSION: u8 = 5;
pub const ANONYMOUS: u8 = 0;
pub const PASSWORD: u8 = 2;
pub const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const PASSWORD_VERSION: u8 = 1;
pub const PASSWORD_ACCEPTED: [u8; 2] = [PASSWORD_VERSION, 0];
pub const PASSWORD_REFUSED: [u8; 2] = [PASSWORD_VERSION, 1];
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const MALFORMED: Error = Error::Unfit("the SOCKS5 message is malformed", Reply::Failed);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    NetworkUnreachable = 3,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    UnknownCommand = 7,
    UnknownAddressType = 8,
}

#[derive(Debug, PartialEq)]
pub enum Error {
    Incomplete,
    Unfit(&'static str, Reply),
}

pub type Parsed<T> = Result<T, Error>;

/// The methods that a client can sign in with.
pub struct Offer {
    pub has_anonymous: bool,
    pub has_password: bool,
}

impl Reply {
    /// It gives no bound address, which only BIND needs.
    pub fn encode(self) -> [u8; 10] {
        [VERSION, self as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]
    }
}

pub fn offer(bytes: &mut &[u8]) -> Parsed<Offer> {
    take_version(bytes, VERSION)?;
    let methods = take_sized(bytes)?;
    Ok(Offer { has_anonymous: methods.contains(&ANONYMOUS), has_password: methods.contains(&PASSWORD) })
}

/// The name and the password.
pub fn credentials(bytes: &mut &[u8]) -> Parsed<(Vec<u8>, Vec<u8>)> {
    take_version(bytes, PASSWORD_VERSION)?;
    Ok((take_sized(bytes)?.into(), take_sized(bytes)?.into()))
}

/// The destination, and whether its name ended in a dot.
pub fn request(bytes: &mut &[u8]) -> Parsed<(Target<'static>, bool)> {
    take_version(bytes, VERSION)?;
    let [command, _, address_type] = take(bytes)?;
    if command != CONNECT {
        return Err(Error::Unfit("of SOCKS5's commands, only CONNECT is served", Reply::UnknownCommand));
    }
    let (host, is_absolute) = match address_type {
        IPV4 => (Host::from(IpAddr::from(take::<4>(bytes)?)), false),
        IPV6 => (Host::from(IpAddr::from(take::<16>(bytes)?)), false),
        NAME => {
            let name = str::from_utf8(take_sized(bytes)?).map_err(|_| MALFORMED)?;
            // Clients send an IPv6 address as a name too, with no brackets.
            let host = name.parse::<IpAddr>().map(Host::from).or_else(|_| Host::parse(name));
            let host = host.map_err(|_| Error::Unfit("the SOCKS5 request names no valid host", Reply::Failed))?;
            (host.into_owned(), name.ends_with('.'))
        }
        _ => return Err(Error::Unfit("the SOCKS5 request has an unknown type of address", Reply::UnknownAddressType)),
    };
    match u16::from_be_bytes(take(bytes)?) {
        0 => Err(Error::Unfit("the SOCKS5 request names port 0", Reply::Failed)),
        port => Ok((Target::tunnel(host, port), is_absolute)),
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Parsed<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(Error::Incomplete)?;
    *bytes = rest;
    Ok(*taken)
}

fn take_version(bytes: &mut &[u8], version: u8) -> Parsed<()> {
    if take(bytes)? == [version] { Ok(()) } else { Err(MALFORMED) }
}

fn take_sized<'b>(bytes: &mut &'b [u8]) -> Parsed<&'b [u8]> {
    let [length] = take(bytes)?;
    bytes.split_off(..usize::from(length)).ok_or(Error::Incomplete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_read_only_once_it_is_whole_and_its_host_is_canonical() {
        let mapped = [&[IPV6][..], &[0; 10], &[255, 255, 192, 0, 2, 7]].concat();
        for (address, wanted) in [
            (&b"\x03\x09ADS.Test."[..], "ads.test:443"),
            (b"\x03\x0b2001:DB8::1", "[2001:db8::1]:443"),
            (&[IPV4, 192, 0, 2, 7], "192.0.2.7:443"),
            (&mapped, "192.0.2.7:443"),
        ] {
            let bytes = [&[VERSION, CONNECT, 0], address, &[1, 187]].concat();
            assert!((0..bytes.len()).all(|end| request(&mut &bytes[..end]).err() == Some(Error::Incomplete)));
            assert_eq!(request(&mut &bytes[..]).unwrap().0.to_string(), wanted);
        }
    }
}
