//! What kind of place an address is. Pure functions.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// From the least private to the most.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Zone {
    Public,
    Private,
    Loopback,
}

/// An address's zone, or the reason why no client may reach it.
pub fn classify(address: IpAddr) -> Result<Zone, &'static str> {
    match address {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    classify(address) == Ok(Zone::Public)
}

const METADATA: &str = "cloud metadata address";

fn classify_v4(address: Ipv4Addr) -> Result<Zone, &'static str> {
    match address.octets() {
        [127, ..] => Ok(Zone::Loopback),
        // AWS and most others; Alibaba; Oracle; Azure.
        [169, 254, 169, 254] | [100, 100, 100, 200] | [192, 0, 0, 192] | [168, 63, 129, 16] => Err(METADATA),
        [169, 254, ..] => Err("link-local address"),
        [0, ..] => Err("unspecified address"),
        [224..=239, ..] | [255, 255, 255, 255] => Err("multicast or broadcast address"),
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Ok(Zone::Private),
        // Not routed on the internet, so whatever answers there is local.
        [192, 0, 0, _] | [198, 18..=19, ..] | [240..=255, ..] => Ok(Zone::Private),
        _ => Ok(Zone::Public),
    }
}

fn classify_v6(address: Ipv6Addr) -> Result<Zone, &'static str> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0] => Err("unspecified address"),
        [0, 0, 0, 0, 0, 0, 0, 1] => Ok(Zone::Loopback),
        // AWS, with its pod identity service; Google; Oracle; Scaleway; Linode.
        [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254 | 0x23]
        | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254]
        | [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe]
        | [0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42]
        | [0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1] => Err(METADATA),
        [0xfe80..=0xfebf, ..] => Err("link-local address"),
        [0xff00..=0xffff, ..] => Err("multicast or broadcast address"),
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Ok(Zone::Private),
        _ => embedded_ipv4(address.into()).map_or(Ok(Zone::Public), classify_v4),
    }
}

/// The IPv4 address that a mapped, compatible, translated, NAT64, 6to4 or Teredo address leads to.
#[inline]
pub fn embedded_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => return None,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => (high, low),
        [0x64, 0xff9b, 0 | 1, _, _, _, high, low] | [0x2002, high, low, ..] => (high, low),
        [0x2001, 0, .., high, low] => (!high, !low),
        _ => return None,
    };
    Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_an_address_has_its_zone() {
        let zone = |text: &str| classify(text.parse().unwrap()).ok();
        for (expected, addresses) in [
            (Some(Zone::Public), "192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::c000:201"),
            (Some(Zone::Private), "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 64:ff9b::a00:1 2002:c0a8:1::"),
            (Some(Zone::Loopback), "127.9.9.9 ::1 ::ffff:127.0.0.1 ::127.0.0.1 2001:0::80ff:fffe"),
            (None, "0.0.0.0 0.1.2.3 :: 169.254.0.1 fe80::1 224.0.0.1 ff02::1 255.255.255.255"),
            (None, "169.254.169.254 100.100.100.200 168.63.129.16 fd00:ec2::254 ::ffff:a9fe:a9fe 64:ff9b::a9fe:a9fe"),
        ] {
            addresses.split(' ').for_each(|address| assert_eq!(zone(address), expected, "{address}"));
        }
    }
}
