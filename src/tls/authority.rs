//! The certificate authority that signs for inspected hosts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{ParsedExtension, X509Certificate};

use crate::canonical::Host;
use crate::config::Settings;
use crate::os::files::{Readers, lock_beside, write_atomically};
use crate::os::trust::{read_certificates, read_key};

const AUTHORITY_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(30);

/// Makes a CA unless any part of one is there. Returns the certificate's path, and whether it is new.
pub fn create_authority(settings: &Settings) -> Result<(PathBuf, bool)> {
    let (certificate_file, key_file) = settings.authority_files();
    let _lock = lock_beside(&certificate_file)?;
    if certificate_file.symlink_metadata().is_ok() || key_file.symlink_metadata().is_ok() {
        Authority::load(settings).context("part of a CA is already there, and is never overwritten")?;
        return Ok((certificate_file, false));
    }
    let key = new_key()?;
    let mut params = params(&format!("bloomgate CA {:08x}", fastrand::u32(..)), AUTHORITY_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let write = |path: &Path, pem: String, readers| {
        write_atomically(path, pem.as_bytes(), readers).with_context(|| format!("cannot write {}", path.display()))
    };
    write(&key_file, key.serialize_pem(), Readers::Owner)?;
    write(&certificate_file, params.self_signed(&key)?.pem(), Readers::Anyone)?;
    Ok((certificate_file, true))
}

/// P-256 is the one curve that every client has.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(common_name: &str, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A day's grace, for clients whose clocks are behind.
    (params.not_before, params.not_after) =
        (OffsetDateTime::now_utc() - Duration::DAY, OffsetDateTime::now_utc() + life);
    params.serial_number = Some(crate::os::random::<16>()?.to_vec().into());
    Ok(params)
}

pub(super) struct Authority {
    /// The CA's own certificate, then any above it.
    pub chain: Vec<CertificateDer<'static>>,
    issuer: Issuer<'static, KeyPair>,
    /// The CA's name, byte for byte.
    subject: Vec<u8>,
    /// What a client needs between a leaf and the root that it trusts.
    intermediates: Vec<CertificateDer<'static>>,
    /// All leaves share one key, which never leaves memory.
    leaf_key: (KeyPair, Arc<dyn SigningKey>),
}

impl Authority {
    pub fn load(settings: &Settings) -> Result<Self> {
        let (certificate_file, key_file) = settings.authority_files();
        let (name, key_name) = (certificate_file.display(), key_file.display());
        ensure!(
            certificate_file.exists(),
            "inspection needs a CA, and {name} does not exist; make one with `bloomgate ca init`"
        );
        let chain = read_certificates(&certificate_file)?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&chain[0]).with_context(|| format!("cannot read {name}"))?;
        ensure!(parsed.is_ca(), "{name} is not a CA's certificate");
        ensure!(parsed.validity().is_valid(), "{name} has expired, or is not valid yet");
        let key = read_key(&key_file)?;
        let key = KeyPair::try_from(&key).with_context(|| format!("{key_name} is not an RSA, ECDSA or Ed25519 key"))?;
        ensure!(
            *parsed.public_key().subject_public_key.data == *key.public_key_raw(),
            "{key_name} is not the key of {name}"
        );
        let leaf_key = new_key()?;
        let signer = any_supported_type(&PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into()))?;
        Ok(Self {
            issuer: Issuer::new(issuer_params(&parsed), key),
            subject: parsed.subject().as_raw().into(),
            intermediates: if parsed.subject() == parsed.issuer() { Vec::new() } else { chain.clone() },
            leaf_key: (leaf_key, signer),
            chain: chain.clone(),
        })
    }

    pub fn issue(&self, host: &Host) -> Result<CertifiedKey> {
        // A common name holds at most 64 characters; clients go by the alternative name.
        let mut params = params(&format!("{:.64}", host.unbracketed()), LEAF_LIFE)?;
        params.subject_alt_names = CertificateParams::new([host.unbracketed().into()])?.subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params
            .signed_by(&self.leaf_key.0, &self.issuer)
            .map_err(|error| anyhow!("cannot make a certificate: {error}"))?;
        let leaf = self.with_issuer_name(leaf.der())?;
        Ok(CertifiedKey::new([leaf].into_iter().chain(self.intermediates.clone()).collect(), self.leaf_key.1.clone()))
    }

    /// Clients compare a leaf's issuer with the CA's name byte for byte, and rcgen cannot write every name:
    /// it has one value for each attribute. So the name is put in afterwards, and the leaf is signed again.
    fn with_issuer_name(&self, leaf: &[u8]) -> Result<CertificateDer<'static>> {
        /// After the version, the serial number and the algorithm (RFC 5280, section 4.1).
        const ISSUER_FIELD: usize = 3;
        let fields_of =
            |der: &[u8]| yasna::parse_der(der, |reader| reader.collect_sequence_of(|field| field.read_der()));
        let sequence_of = |fields: &[Vec<u8>]| {
            yasna::construct_der(|writer| {
                writer.write_sequence(|writer| fields.iter().for_each(|der| writer.next().write_der(der)))
            })
        };
        let [unsigned, algorithm, _] = &fields_of(leaf)?[..] else { bail!("a certificate has three parts") };
        let mut fields = fields_of(unsigned)?;
        fields.get_mut(ISSUER_FIELD).context("a certificate has an issuer")?.clone_from(&self.subject);
        let unsigned = sequence_of(&fields);
        let signature = rcgen::SigningKey::sign(self.issuer.key(), &unsigned)?;
        let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(sequence_of(&[unsigned, algorithm.clone(), signature]).into())
    }
}

/// What rcgen needs of the CA, which is only its key identifier.
fn issuer_params(authority: &X509Certificate) -> CertificateParams {
    let mut params = CertificateParams::default();
    for extension in authority.iter_extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(identifier) = extension.parsed_extension() {
            params.key_identifier_method = KeyIdMethod::PreSpecified(identifier.0.into());
        }
    }
    params
}
