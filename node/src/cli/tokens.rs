//! The token that a client on another login node keeps between commands.

use std::{
    fs::File,
    io::BufReader,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use gridmoot_protocol::{ids::Digest, time::Timestamp};
use nix::{libc, unistd::geteuid};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::{files::durable, lock, site_dir::xdg_home};

pub const LIFE: Duration = Duration::from_secs(3600);
/// An upload cannot be sent again, so it must not meet a token that has just expired.
const RENEW_AFTER: Duration = Duration::from_secs(3000);

pub struct TokenCache {
    /// `None` for a user with no home.
    path: Option<PathBuf>,
    kept: Mutex<Option<Kept>>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    token: String,
    renew_at: Timestamp,
}

impl TokenCache {
    /// A token is filed under its node's certificate, so that it is never shown to another server.
    pub fn open(certificate: &CertificateDer) -> Self {
        let name = format!("{}-{}", Digest::of(certificate), geteuid());
        let path = xdg_home("XDG_CACHE_HOME", ".cache").map(|cache| cache.join("tokens").join(name));
        let kept = path
            .as_deref()
            .and_then(open_private)
            .and_then(|file| serde_json::from_reader(BufReader::new(file)).ok());
        Self { kept: Mutex::new(kept), path }
    }

    pub fn get(&self) -> Option<String> {
        let kept = lock(&self.kept);
        kept.as_ref().filter(|kept| kept.renew_at > SystemTime::now().into()).map(|kept| kept.token.clone())
    }

    pub fn put(&self, token: String) {
        let kept = Kept { token, renew_at: (SystemTime::now() + RENEW_AFTER).into() };
        let write = |path: &PathBuf| {
            path.parent().map(durable::create_private_dir).transpose()?;
            durable::write(path, &serde_json::to_vec(&kept)?, 0o600)
        };
        // Without the file, the next command simply proves the account again.
        let _ = self.path.as_ref().map(write);
        *lock(&self.kept) = Some(kept);
    }
}

/// A token that someone else put there would send this user's files to that person's jobs.
pub fn open_private(path: &Path) -> Option<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let found = file.metadata().ok()?;
    let is_private = found.is_file() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    is_private.then_some(file)
}
