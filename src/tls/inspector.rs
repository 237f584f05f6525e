use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use rustls::pki_types::TrustAnchor;
use rustls::server::{ResolvesServerCert, ResolvesServerCertUsingSni};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
use xxhash_rust::xxh3::xxh3_128;

use super::authority::Authority;
use crate::canonical::Host;
use crate::config::Settings;
use crate::os::trust::{client_trusting, cryptography, trusted_roots};

const MOST_LEAVES: usize = 2048;
const LEAF_REUSE: Duration = Duration::from_secs(24 * 3600);

type Leaf = (Arc<dyn ResolvesServerCert>, SystemTime);

/// The TLS settings for both sides of an inspected connection.
pub struct Inspector {
    authority: Authority,
    leaves: Mutex<HashMap<Host<'static>, Leaf>>,
    to_clients: ServerConfig,
    /// Without and with HTTP/2.
    to_origins: [Arc<ClientConfig>; 2],
    roots_digest: u128,
}

impl Inspector {
    pub fn load(settings: &Settings) -> Result<Self> {
        let authority = Authority::load(settings)?;
        let roots = trusted_roots(&settings.inspect.extra_roots)?;
        let hash = |root: &TrustAnchor| xxh3_128(&[&*root.subject, &*root.subject_public_key_info].concat());
        let roots_digest = roots.roots.iter().map(hash).fold(0, u128::wrapping_add);
        let verifying = client_trusting(roots)?;
        let to_origins = [false, true].map(|offers_http2| {
            let mut config = verifying.clone();
            config.alpn_protocols = protocols(offers_http2);
            Arc::new(config)
        });
        let to_clients = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        Ok(Self { authority, leaves: Mutex::default(), to_clients, to_origins, roots_digest })
    }

    /// Whether it has the same CA and trusts the same roots, so that the other's certificates and connections hold.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.authority.chain == other.authority.chain && self.roots_digest == other.roots_digest
    }

    pub fn posing_as(&self, host: &Host<'static>, offers_http2: bool) -> Result<Arc<ServerConfig>> {
        let mut config = self.to_clients.clone();
        (config.cert_resolver, config.alpn_protocols) = (self.leaf(host)?, protocols(offers_http2));
        Ok(Arc::new(config))
    }

    /// Always verifies the origin's certificate.
    pub fn to_origin(&self, offers_http2: bool) -> Arc<ClientConfig> {
        self.to_origins[usize::from(offers_http2)].clone()
    }

    fn leaf(&self, host: &Host<'static>) -> Result<Arc<dyn ResolvesServerCert>> {
        if let Some((leaf, _)) =
            self.leaves.lock().get(host).filter(|(_, made)| made.elapsed().is_ok_and(|age| age < LEAF_REUSE))
        {
            return Ok(leaf.clone());
        }
        let leaf = Arc::new(SingleCertAndKey::from(self.authority.issue(host)?));
        let mut leaves = self.leaves.lock();
        if leaves.len() >= MOST_LEAVES {
            leaves.retain(|_, _| fastrand::bool());
        }
        leaves.insert(host.clone(), (leaf.clone(), SystemTime::now()));
        Ok(leaf)
    }
}

fn protocols(offers_http2: bool) -> Vec<Vec<u8>> {
    ["h2", "http/1.1", "http/1.0"][usize::from(!offers_http2)..].iter().map(|&name| name.into()).collect()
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
        let leaf = |n: usize| inspector.leaf(&Host::parse(&format!("site{n}.test")).unwrap().into_owned()).unwrap();
        assert!(Arc::ptr_eq(&leaf(0), &leaf(0)));
        (0..MOST_LEAVES + 10).for_each(|n| drop(leaf(n)));
        assert!(inspector.leaves.lock().len() <= MOST_LEAVES);
    }
}
