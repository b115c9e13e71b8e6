//! The file in the spool that tells a client where the node is, and how to recognise it.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    net::SocketAddr,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use anyhow::Context;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::files::durable;

const FILE_NAME: &str = "contact.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Contact {
    pub addresses: Vec<SocketAddr>,
    /// As PEM.
    certificate: String,
}

impl Contact {
    pub fn new(addresses: Vec<SocketAddr>, certificate: &CertificateDer) -> Self {
        Self { addresses, certificate: pem::encode(&pem::Pem::new("CERTIFICATE", certificate.to_vec())) }
    }

    pub fn certificate(&self) -> anyhow::Result<CertificateDer<'static>> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).with_context(|| {
            format!("the certificate in {FILE_NAME} is damaged: ask the admin to restart the node")
        })
    }

    pub fn is_in(place: &Path) -> bool {
        place.join(FILE_NAME).exists()
    }

    pub fn read(spool: &Path) -> anyhow::Result<Self> {
        let path = spool.join(FILE_NAME);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}; the node writes it when it starts", path.display()))
    }

    pub fn publish(&self, spool: &Path) -> io::Result<()> {
        durable::write(&spool.join(FILE_NAME), &serde_json::to_vec_pretty(self)?, 0o644)
    }

    pub fn withdraw(spool: &Path) -> io::Result<()> {
        match fs::remove_file(spool.join(FILE_NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

/// Lets every user pass through the spool, without letting them list it.
pub fn open_spool(spool: &Path) -> anyhow::Result<()> {
    let mode = spool.metadata()?.mode() & 0o7777;
    if mode & 0o011 != 0o011 {
        fs::set_permissions(spool, Permissions::from_mode(mode | 0o011))?;
    }
    let is_shut = |parent: &&Path| parent.metadata().is_ok_and(|parent| parent.mode() & 0o011 == 0);
    if let Some(shut) = spool.ancestors().skip(1).find(is_shut) {
        tracing::warn!("users cannot reach the spool until you run `chmod go+x {}`", shut.display());
    }
    Ok(())
}
