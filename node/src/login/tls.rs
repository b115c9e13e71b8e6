//! TLS 1.3 with no authority. A server is known by its one certificate, or by its site's key.

use std::{fs, path::Path, sync::Arc};

use anyhow::Context;
use gridmoot_protocol::{ids::SiteId, signed::SiteKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, alg_id, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert},
    sign::{CertifiedKey, public_key_to_spki},
    version::TLS13,
};

use crate::files::durable;

const KEY_DOMAIN: &str = ".gridmoot.invalid";
/// What precedes an Ed25519 secret in PKCS #8, by RFC 8410.
const PKCS8_HEAD: [u8; 16] = *b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The name by which a client asks for the holder of a site's key.
pub fn name_of(key: SiteId) -> String {
    format!("{key}{KEY_DOMAIN}")
}

pub fn key_in(name: &str) -> Option<SiteId> {
    name.strip_suffix(KEY_DOMAIN)?.parse().ok()
}

/// Reads a key and its certificate chain from one PEM file, or makes a self-signed pair for `names`.
pub fn certificate(path: &Path, names: Vec<String>) -> anyhow::Result<CertifiedKey> {
    if !path.try_exists()? {
        let made = rcgen::generate_simple_self_signed(names)?;
        durable::write(path, (made.key_pair.serialize_pem() + &made.cert.pem()).as_bytes(), 0o600)?;
    }
    let pem = fs::read(path)?;
    let key = PrivateKeyDer::from_pem_slice(&pem).context("it holds no private key")?;
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?;
    anyhow::ensure!(!chain.is_empty(), "it holds no certificate");
    Ok(CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())?)
}

/// Shows the site's key to a client that asks for a key by name, and `usual` to any other.
pub fn server(key: &SiteKey, usual: Option<Arc<CertifiedKey>>) -> anyhow::Result<ServerConfig> {
    let (provider, secret) = (aws_lc_rs::default_provider(), key.keypair().try_into_ed25519()?.secret());
    let pkcs8 = [PKCS8_HEAD.as_slice(), secret.as_ref()].concat();
    let pair = rcgen::KeyPair::try_from(pkcs8.as_slice())?;
    let certificate = rcgen::CertificateParams::new([name_of(key.id())])?.self_signed(&pair)?;
    let of_site =
        CertifiedKey::from_der(vec![certificate.into()], PrivateKeyDer::Pkcs8(pkcs8.into()), &provider)?;
    Ok(ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Certificates { of_site: of_site.into(), usual })))
}

#[derive(Debug)]
struct Certificates {
    of_site: Arc<CertifiedKey>,
    usual: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        hello.server_name().and_then(key_in).map(|_| self.of_site.clone()).or_else(|| self.usual.clone())
    }
}

pub fn client(expected: Expected) -> anyhow::Result<ClientConfig> {
    let provider = aws_lc_rs::default_provider();
    let pin = Pin { expected, algorithms: provider.signature_verification_algorithms };
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pin))
        .with_no_client_auth())
}

#[derive(Debug)]
pub enum Expected {
    Certificate(CertificateDer<'static>),
    /// The one in the server's name: see [`name_of`].
    NamedKey,
}

/// The spool or the federation vouches for the server, so its certificate's names, dates and issuer do not matter.
#[derive(Debug)]
struct Pin {
    expected: Expected,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_expected = match &self.expected {
            Expected::Certificate(certificate) => shown == certificate,
            Expected::NamedKey => {
                let held = ParsedCertificate::try_from(shown)?.subject_public_key_info();
                key_in(&name.to_str()).is_some_and(|key| held == public_key_to_spki(&alg_id::ED25519, key.0))
            }
        };
        match is_expected {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether a connection failed because the server showed another certificate.
pub fn is_wrong_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    // An IO error leaves what it wraps out of its chain of sources.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || inner.is_some_and(is_wrong_certificate)
}
