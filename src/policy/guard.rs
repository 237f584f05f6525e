//! Keeps the proxy from being a way into places that a client could not reach itself. No list lifts it.

use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};

use super::address::{Zone, classify};
use super::{Policy, RequestContext};
use crate::canonical::Target;

pub(super) const STRANGER: &str = "this client's address is not in guard.clients";

impl Policy {
    #[inline]
    pub fn serves(&self, client: IpAddr) -> bool {
        self.config.settings.guard.clients.contains(client)
    }

    /// `address` is where the target leads, once that is known.
    #[inline]
    pub(super) fn guard(
        &self,
        context: &RequestContext,
        target: &Target,
        address: Option<IpAddr>,
    ) -> Result<(), &'static str> {
        let guard = &self.config.settings.guard;
        let mut exceptions =
            guard.except.iter().filter(|entry| entry.covers(&target.host, address, target.port, false));
        if !self.serves(context.client) {
            return Err(STRANGER);
        }
        if let Some(reason) = self.objection_to_port(context, target.port) {
            // A range may yet cover the name, once it is resolved.
            let may_be_excepted = address.is_none()
                && guard.except.iter().any(|entry| entry.is_range() && entry.port == Some(target.port));
            if !may_be_excepted && !exceptions.clone().any(|entry| entry.port.is_some()) {
                return Err(reason);
            }
        }
        let Some(address) = address else { return Ok(()) };
        if self.is_own(address, target.port) {
            return Err("bloomgate's own port");
        }
        let verdict = classify(address).and_then(|zone| match zone {
            Zone::Public => Ok(()),
            _ if context.blocks_private_destinations() => Err("private or loopback destination"),
            _ if zone > classify(context.client).unwrap_or(Zone::Public) => {
                Err("destination more private than the client")
            }
            _ => Ok(()),
        });
        verdict.or_else(|reason| exceptions.next().map(drop).ok_or(reason))
    }

    #[inline]
    fn objection_to_port(&self, context: &RequestContext, port: u16) -> Option<&'static str> {
        match &context.profile.ports {
            Some(ports) if ports.contains(&port) => None,
            Some(_) => Some("port that is not in guard.ports or the group's ports"),
            None if is_bad_port(port) && !self.config.settings.guard.allow_ports.contains(&port) => {
                Some("port that browsers refuse; see guard.allow_ports")
            }
            None => None,
        }
    }

    fn is_own(&self, address: IpAddr, port: u16) -> bool {
        let mut on_port = self.own_addresses.iter().filter(|own| own.port() == port);
        on_port.any(|own| {
            own.ip() == address
                || address.is_unspecified()
                || (own.ip().is_unspecified() && is_local(address) != Some(false))
        })
    }
}

/// Only one of this machine's own addresses can be both ends of a socket. Nothing is sent.
/// `None` if a failure, such as a want of descriptors, leaves it in doubt.
pub fn is_local(address: IpAddr) -> Option<bool> {
    match UdpSocket::bind((address, 0)) {
        Ok(socket) => Some(socket.local_addr().and_then(|own| socket.connect(own)).is_ok()),
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => Some(false),
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Some(false),
        Err(_) => None,
    }
}

/// The Fetch standard's bad ports: services that could mistake a request for their own protocol.
#[inline]
#[rustfmt::skip]
fn is_bad_port(port: u16) -> bool {
    matches!(port,
        1 | 7 | 9 | 11 | 13 | 15 | 17 | 19..=23 | 25 | 37 | 42 | 43 | 53 | 69 | 77 | 79 | 87 | 95 | 101..=104 | 109..=111
        | 113 | 115 | 117 | 119 | 123 | 135 | 137 | 139 | 143 | 161 | 179 | 389 | 427 | 465 | 512..=515 | 526 | 530..=532
        | 540 | 548 | 554 | 556 | 563 | 587 | 601 | 636 | 989 | 990 | 993 | 995 | 1719 | 1720 | 1723 | 2049 | 3659 | 4045
        | 4190 | 5060 | 5061 | 6000 | 6566 | 6665..=6669 | 6679 | 6697 | 10080)
}
