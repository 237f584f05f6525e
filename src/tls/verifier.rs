//! The TLS settings towards origins, whose certificates are always verified.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rustls::ClientConfig;
use rustls::pki_types::TrustAnchor;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_128;

use super::alpn::protocols;
use crate::config::Settings;
use crate::os::trust::{client_trusting, trusted_roots};

pub struct Verifier {
    /// Most proxies never need the system's roots, so those are read on first use.
    trust: OnceCell<Trust>,
    is_lazy: bool,
}

struct Trust {
    http1: Arc<ClientConfig>,
    http2: Arc<ClientConfig>,
    roots_digest: u128,
}

impl Verifier {
    pub fn load(settings: &Settings) -> Result<Self> {
        let is_lazy = !settings.inspects_anyone() && settings.inspect.extra_roots.is_empty();
        let trust = if is_lazy { None } else { Some(Trust::load(&settings.inspect.extra_roots)?) };
        Ok(Self { trust: OnceCell::new_with(trust), is_lazy })
    }

    /// Whether the connections that the other verified still hold.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let digest = |own: &Self| own.trust.get().filter(|_| !own.is_lazy).map(|trust| trust.roots_digest);
        digest(self) == digest(other)
    }

    pub async fn config(&self, offers_http2: bool) -> Result<Arc<ClientConfig>> {
        let load = async || tokio::task::spawn_blocking(|| Trust::load(&[])).await?;
        let trust = self.trust.get_or_try_init(load).await?;
        Ok(if offers_http2 { trust.http2.clone() } else { trust.http1.clone() })
    }
}

impl Trust {
    fn load(extra_roots: &[PathBuf]) -> Result<Self> {
        let roots = trusted_roots(extra_roots)?;
        let hash = |root: &TrustAnchor| xxh3_128(&[&*root.subject, &*root.subject_public_key_info].concat());
        let roots_digest = roots.roots.iter().map(hash).fold(0, u128::wrapping_add);
        let verifying = client_trusting(roots)?;
        let [http1, http2] = [false, true].map(|offers_http2| {
            let mut config = verifying.clone();
            config.alpn_protocols = protocols(offers_http2);
            Arc::new(config)
        });
        Ok(Self { http1, http2, roots_digest })
    }
}
