//! Proving an account through the shared file system.
//!
//! The client makes a directory named by the hash of a secret, and tells the node the secret over
//! TLS. The directory's owner is the caller. It is a directory because that cannot be hard-linked,
//! nor moved here by anyone who cannot write to it, and because the node need not read it.

use std::{
    fs::{self, DirBuilder, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::ensure;
use gridmoot_protocol::ids::BASE32;
use rustls::pki_types::CertificateDer;

use crate::{files::durable, lock};

pub const DIRECTORY: &str = "proofs";
/// Anyone may add an entry. Nobody else may list the entries, or move or remove another's.
const DIRECTORY_MODE: u32 = 0o1733;
/// No directory in real use has this mode, so none can be passed off as a proof.
const PROOF_MODE: u32 = 0o400;
/// Far longer than a client waits for the node to see its proof.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(600);
const SWEPT_AT_ONCE_MAX: usize = 10_000;
const REFRESH_EVERY: Duration = Duration::from_millis(250);

/// The client's side. Dropping it removes the directory.
pub struct Proof {
    pub secret: String,
    path: PathBuf,
}

/// The node's side.
pub struct Proofs {
    directory: PathBuf,
    certificate: CertificateDer<'static>,
    refreshed: Mutex<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unproven {
    #[error("the node does not see the proof in {}", .0.display())]
    Unseen(PathBuf),
    #[error(
        "a proof is an empty directory of mode {PROOF_MODE:o}, on a file system that keeps owners and modes"
    )]
    Malformed,
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// With the certificate in the name, a false node cannot pass a caller's secret on to the true one.
fn proof_name(certificate: &CertificateDer, secret: &str) -> String {
    let mut hasher = blake3::Hasher::new_keyed(blake3::hash(certificate).as_bytes());
    hasher.update(secret.as_bytes()).finalize().to_string()
}

impl Proof {
    pub fn make(spool: &Path, certificate: &CertificateDer) -> io::Result<Self> {
        let secret = BASE32.encode(&crate::random_bytes::<32>());
        let path = spool.join(DIRECTORY).join(proof_name(certificate, &secret));
        DirBuilder::new().mode(PROOF_MODE).create(&path)?;
        let proof = Self { secret, path };
        // An inherited access list can override the mode that was asked for.
        fs::set_permissions(&proof.path, Permissions::from_mode(PROOF_MODE))?;
        Ok(proof)
    }
}

impl Drop for Proof {
    fn drop(&mut self) {
        // The node has removed it already if it was accepted.
        let _ = fs::remove_dir(&self.path);
    }
}

impl Proofs {
    pub fn open(spool: &Path, certificate: CertificateDer<'static>) -> anyhow::Result<Self> {
        let directory = spool.join(DIRECTORY);
        durable::create_private_dir(&directory)?;
        // The owner of a sticky directory can rename anyone's proof. Under root squash, the node's
        // files do not bear its own id, so a new one shows what they bear.
        let own = tempfile::NamedTempFile::new_in(spool)?.as_file().metadata()?.uid();
        let found = directory.symlink_metadata()?;
        ensure!(
            found.is_dir() && found.uid() == own,
            "{} is not a directory of the node's own: remove it",
            directory.display()
        );
        fs::set_permissions(&directory, Permissions::from_mode(DIRECTORY_MODE))?;
        ensure!(
            directory.metadata()?.mode() & 0o1777 == DIRECTORY_MODE,
            "its file system has no sticky directories: put the spool on another"
        );
        Ok(Self { directory, certificate, refreshed: Mutex::new(Instant::now()) })
    }

    /// The account that made the proof of this secret. Removing the proof makes it good only once.
    pub fn redeem(&self, secret: &str) -> Result<u32, Unproven> {
        let path = self.directory.join(proof_name(&self.certificate, secret));
        let found = path.symlink_metadata().map_err(|error| self.explain(error))?;
        if !self.is_well_formed(&found)? {
            return Err(Unproven::Malformed);
        }
        fs::remove_dir(&path).map_err(|error| self.explain(error))?;
        Ok(found.uid())
    }

    fn is_well_formed(&self, found: &Metadata) -> io::Result<bool> {
        // A file system that a user mounts over a proof can claim any owner.
        let is_mounted_over = found.dev() != self.directory.metadata()?.dev();
        Ok(found.is_dir() && found.mode() & 0o777 == PROOF_MODE && !is_mounted_over)
    }

    fn explain(&self, error: io::Error) -> Unproven {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => {
                self.refresh();
                Unproven::Unseen(self.directory.clone())
            }
            ErrorKind::DirectoryNotEmpty | ErrorKind::NotADirectory => Unproven::Malformed,
            _ => error.into(),
        }
    }

    /// An NFS client remembers that a name is absent until it sees the directory change.
    fn refresh(&self) {
        let mut refreshed = lock(&self.refreshed);
        if refreshed.elapsed() >= REFRESH_EVERY {
            *refreshed = Instant::now();
            drop(refreshed);
            let _ = tempfile::NamedTempFile::new_in(&self.directory);
        }
    }

    /// Removes what killed clients left. It never descends, since the contents are users'.
    pub fn sweep(&self) {
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten().take(SWEPT_AT_ONCE_MAX) {
            let age = entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_dir(entry.path()).or_else(|_| fs::remove_file(entry.path()));
            }
        }
    }
}
