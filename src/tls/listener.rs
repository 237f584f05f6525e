//! TLS between a client and the proxy itself.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use x509_parser::prelude::GeneralName;

use super::alpn::protocols;
use crate::config::ListenerTls;
use crate::os::trust::{add_roots, cryptography, read_certificates, read_key};

pub fn server_config(tls: &ListenerTls) -> Result<Arc<ServerConfig>> {
    let verifier = match &tls.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            add_roots(&mut roots, path)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography()).build()?
        }
    };
    let key = read_key(&tls.key)?;
    let mut config = ServerConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(read_certificates(&tls.cert)?, key)
        .with_context(|| format!("cannot use {} as the key of {}", tls.key.display(), tls.cert.display()))?;
    config.alpn_protocols = protocols(false);
    Ok(Arc::new(config))
}

/// The common name or, with none, the first alternative name.
pub fn certified_name(certificate: &CertificateDer) -> Option<Arc<str>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    if let Some(common_name) = parsed.subject().iter_common_name().next() {
        return common_name.as_str().ok().map(Arc::from);
    }
    parsed.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| match name {
        GeneralName::DNSName(name) | GeneralName::URI(name) | GeneralName::RFC822Name(name) => Some(Arc::from(*name)),
        _ => None,
    })
}
