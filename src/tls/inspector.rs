use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::{ResolvesServerCert, ResolvesServerCertUsingSni};
use rustls::sign::SingleCertAndKey;

use super::alpn::protocols;
use super::authority::Authority;
use crate::canonical::Host;
use crate::config::Settings;
use crate::os::trust::cryptography;

const MAX_LEAVES: usize = 2048;
const LEAF_REUSE: Duration = Duration::from_secs(24 * 3600);

type Leaf = Arc<dyn ResolvesServerCert>;

/// The TLS settings towards the client of an inspected connection.
pub struct Inspector {
    authority: Authority,
    leaves: Mutex<HashMap<Host<'static>, (Leaf, SystemTime)>>,
    template: ServerConfig,
}

impl Inspector {
    pub fn load(settings: &Settings) -> Result<Self> {
        let authority = Authority::load(settings)?;
        let template = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        Ok(Self { authority, leaves: Mutex::default(), template })
    }

    /// Whether it has the same CA, so that the other's certificates hold.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.authority.chain == other.authority.chain
    }

    pub async fn posing_as(self: Arc<Self>, host: &Host<'static>, offers_http2: bool) -> Result<Arc<ServerConfig>> {
        let mut config = self.template.clone();
        config.alpn_protocols = protocols(offers_http2);
        config.cert_resolver = match self.cached_leaf(host) {
            Some(leaf) => leaf,
            None => {
                // An RSA key takes milliseconds to sign.
                let host = host.clone();
                tokio::task::spawn_blocking(move || self.new_leaf(host)).await??
            }
        };
        Ok(Arc::new(config))
    }

    fn cached_leaf(&self, host: &Host<'static>) -> Option<Leaf> {
        let (leaf, made) = self.leaves.lock().get(host)?.clone();
        made.elapsed().is_ok_and(|age| age < LEAF_REUSE).then_some(leaf)
    }

    fn new_leaf(&self, host: Host<'static>) -> Result<Leaf> {
        let leaf = Arc::new(SingleCertAndKey::from(self.authority.issue(&host)?));
        let mut leaves = self.leaves.lock();
        if leaves.len() >= MAX_LEAVES {
            leaves.retain(|_, _| fastrand::bool());
        }
        leaves.insert(host, (leaf.clone(), SystemTime::now()));
        Ok(leaf)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_are_used_again_and_their_number_is_bounded() {
        let (folder, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.state_dir = folder.path().into();
        crate::tls::create_authority(&settings).unwrap();
        let inspector = Inspector::load(&settings).unwrap();
        let host = |n: usize| Host::parse(&format!("site{n}.test")).unwrap().into_owned();
        assert!(Arc::ptr_eq(&inspector.new_leaf(host(0)).unwrap(), &inspector.cached_leaf(&host(0)).unwrap()));
        for n in 0..MAX_LEAVES + 10 {
            inspector.new_leaf(host(n)).unwrap();
        }
        assert!(inspector.leaves.lock().len() <= MAX_LEAVES);
    }
}
