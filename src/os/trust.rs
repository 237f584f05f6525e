//! Whom this machine trusts, for every TLS connection that bloomgate makes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn verifying_client(extra_roots: &[PathBuf]) -> Result<ClientConfig> {
    client_trusting(trusted_roots(extra_roots)?)
}

/// The system's roots, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace, and those in `extra_roots`.
pub fn trusted_roots(extra_roots: &[PathBuf]) -> Result<RootCertStore> {
    let (system, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    system.errors.iter().for_each(|error| tracing::warn!("some trust roots are unreadable: {error}"));
    roots.add_parsable_certificates(system.certs);
    for path in extra_roots {
        add_roots(&mut roots, path)?;
    }
    Ok(roots)
}

pub fn add_roots(roots: &mut RootCertStore, path: &Path) -> Result<()> {
    for root in read_certificates(path)? {
        roots.add(root).with_context(|| format!("cannot trust {}", path.display()))?;
    }
    Ok(())
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .with_context(|| format!("cannot read an unencrypted key from {}", path.display()))
}

pub fn client_trusting(roots: RootCertStore) -> Result<ClientConfig> {
    Ok(ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}
