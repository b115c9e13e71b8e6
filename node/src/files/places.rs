//! Where each file lies.

use std::{fs, io, path::PathBuf};

use gridmoot_protocol::{
    codec,
    files::{Blob, Manifest},
    ids::{AttemptId, SiteId, UserName},
};
use gridmoot_runner::AttemptDirectory;

use super::durable;

#[derive(Clone, Debug)]
pub struct Places {
    /// The origin's side, on local disk.
    pub files: PathBuf,
    /// The host's side, shared with compute nodes.
    pub spool: PathBuf,
}

/// One user's contents, each under its hash. Knowing a hash opens nobody else's shelf.
#[derive(Clone, Debug)]
pub struct Shelf(pub PathBuf);

impl Places {
    pub fn create(&self) -> io::Result<()> {
        [self.uploads(), self.results(), self.attempts()]
            .iter()
            .try_for_each(|path| durable::create_private_dir(path))
    }

    pub fn inputs_of(&self, user: &UserName) -> Shelf {
        Shelf(self.files.join("inputs").join(user.as_str()))
    }

    /// Uploads in progress.
    pub fn uploads(&self) -> PathBuf {
        self.files.join("uploads")
    }

    pub fn results(&self) -> PathBuf {
        self.files.join("results")
    }

    pub fn bundle(&self, attempt: AttemptId) -> PathBuf {
        self.results().join(attempt.to_string())
    }

    pub fn cache_of(&self, origin: SiteId, user: &UserName) -> Shelf {
        Shelf(self.spool.join("cache").join(origin.to_string()).join(user.as_str()))
    }

    pub fn attempts(&self) -> PathBuf {
        self.spool.join("attempts")
    }

    pub fn attempt(&self, attempt: AttemptId) -> AttemptDirectory {
        AttemptDirectory(self.attempts().join(attempt.to_string()))
    }
}

impl Shelf {
    pub fn path(&self, blob: Blob) -> PathBuf {
        self.0.join(blob.digest.to_string())
    }

    /// A file gets its name only once it is whole, verified and synced.
    pub fn has(&self, blob: Blob) -> bool {
        self.path(blob).metadata().is_ok_and(|file| file.len() == blob.size)
    }

    pub fn manifest(&self, blob: Blob) -> io::Result<Manifest> {
        Ok(codec::decode(&fs::read(self.path(blob))?)?)
    }
}
