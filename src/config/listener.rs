//! `[[listener]]`: a way in beside `listen`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::values::{Clients, ListenAddress};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub address: ListenAddress,
    #[serde(default)]
    pub kind: ListenerKind,
    /// The only peers that are served. Each must send a PROXY header.
    pub proxy_protocol: Option<Clients>,
    pub tls: Option<ListenerTls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListenerKind {
    /// HTTP and SOCKS5.
    #[default]
    Proxy,
    /// Connections that were meant for somewhere else.
    Transparent,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerTls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// With this, every client needs a certificate, whose name is its user.
    pub client_ca: Option<PathBuf>,
}

impl Listener {
    /// Whether a running listener can take on the other's settings. Any other change needs a restart.
    pub fn is_same_socket(&self, other: &Self) -> bool {
        (self.address, self.kind) == (other.address, other.kind)
    }

    /// Whether any client can use it as a plain HTTP proxy.
    pub fn is_plain_proxy(&self) -> bool {
        self.kind == ListenerKind::Proxy && self.tls.is_none() && self.proxy_protocol.is_none()
    }

    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            self.kind == ListenerKind::Proxy || self.tls.is_none(),
            "a transparent listener cannot have `tls`, since its clients do not know that it is there"
        );
        ensure!(
            self.proxy_protocol.as_ref().is_none_or(|peers| !peers.0.is_empty()),
            "`proxy_protocol` needs the address of at least one peer"
        );
        Ok(())
    }
}

impl ListenerTls {
    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cert, &self.key].into_iter().chain(&self.client_ca)
    }

    pub(super) fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.cert, &mut self.key].into_iter().chain(&mut self.client_ca)
    }
}
