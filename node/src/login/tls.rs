//! The API's certificate, and TLS 1.3 that accepts that one certificate alone.

use std::{fs, path::Path, sync::Arc};

use anyhow::Context;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    version::TLS13,
};

use crate::files::durable;

/// Reads a key and its certificate chain from one PEM file, or makes a self-signed pair for `names`.
pub fn server(path: &Path, names: Vec<String>) -> anyhow::Result<(ServerConfig, CertificateDer<'static>)> {
    if !path.try_exists()? {
        let made = rcgen::generate_simple_self_signed(names)?;
        durable::write(path, (made.key_pair.serialize_pem() + &made.cert.pem()).as_bytes(), 0o600)?;
    }
    let pem = fs::read(path)?;
    let key = PrivateKeyDer::from_pem_slice(&pem).context("it holds no private key")?;
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?;
    let certificate = chain.first().context("it holds no certificate")?.clone();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok((config, certificate))
}

pub fn client(certificate: CertificateDer<'static>) -> anyhow::Result<ClientConfig> {
    let provider = aws_lc_rs::default_provider();
    let pin = Pin { certificate, algorithms: provider.signature_verification_algorithms };
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pin))
        .with_no_client_auth())
}

/// The spool vouches for the certificate, so its names, dates and issuer do not matter.
#[derive(Debug)]
struct Pin {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match *shown == self.certificate {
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
