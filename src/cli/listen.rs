//! Opens the sockets that the settings name, or takes them from systemd.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, anyhow};

use crate::config::Settings;
use crate::live::Addresses;
use crate::proxy::{self, Listener, Terms};

const ADMIN_REMEDY: &str =
    "this is the admin port: choose another, or \"off\", with `listen` in [admin] or BLOOMGATE_ADMIN_LISTEN";

pub struct Sockets {
    pub proxy: Vec<Listener>,
    pub admin: Option<TcpListener>,
    pub addresses: Addresses,
}

struct Opener {
    inherited: Vec<TcpListener>,
    wanted: Vec<SocketAddr>,
}

impl Sockets {
    /// An inherited socket stands in for the address that has its port. Any that are left over serve as `listen` does.
    pub fn open(settings: &Settings, inherited: Vec<TcpListener>) -> Result<Self> {
        let ordinary = settings.listen.iter().map(|listen| listen.0);
        let wanted = ordinary.clone().chain(settings.listeners.iter().map(|listener| listener.address.0)).collect();
        let mut opener = Opener { inherited, wanted };
        let mut sockets = Self { proxy: Vec::new(), admin: None, addresses: Addresses::default() };
        for address in ordinary {
            for socket in opener.open(address, "choose another with --listen")? {
                sockets.add(socket, Terms::Ordinary, true)?;
            }
        }
        for (number, listener) in settings.listeners.iter().enumerate() {
            for socket in opener.open(listener.address.0, "choose another in its [[listener]]")? {
                sockets.add(socket, Terms::Configured(number), listener.is_plain_proxy())?;
            }
        }
        if let Some(address) = settings.admin.listen {
            sockets.admin = opener.open(address, ADMIN_REMEDY)?.into_iter().next();
            sockets.addresses.admin = sockets.admin.as_ref().map(TcpListener::local_addr).transpose()?;
        }
        for socket in opener.inherited {
            sockets.add(proxy::adopt(socket)?, Terms::Ordinary, true)?;
        }
        Ok(sockets)
    }

    fn add(&mut self, socket: TcpListener, terms: Terms, is_plain_proxy: bool) -> Result<()> {
        let addresses = if is_plain_proxy { &mut self.addresses.proxy } else { &mut self.addresses.other };
        addresses.push(socket.local_addr()?);
        self.proxy.push(Listener { socket, terms });
        Ok(())
    }
}

impl Opener {
    fn open(&mut self, address: SocketAddr, remedy: &str) -> Result<Vec<TcpListener>> {
        let stands_in = |socket: &mut TcpListener| {
            let is_nobody_elses = |own| own == address || !self.wanted.contains(&own);
            socket.local_addr().is_ok_and(|own| own.port() == address.port() && is_nobody_elses(own))
        };
        let taken: Vec<_> = self.inherited.extract_if(.., stands_in).map(proxy::adopt).collect::<Result<_, _>>()?;
        if !taken.is_empty() {
            return Ok(taken);
        }
        let bound = proxy::bind(address, &self.wanted).map_err(|error| anyhow!("{error}; {remedy}"));
        Ok(vec![bound.with_context(|| format!("cannot listen on {address}"))?])
    }
}
