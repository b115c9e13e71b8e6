//! Where each file lies.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};

use gridmoot_protocol::{
    codec,
    files::{Blob, Manifest},
    ids::{AttemptId, SiteId, User, UserName},
    membership::Member,
    step::Assignment,
};
use gridmoot_runner::AttemptDirectory;

use super::{durable, spot::Spot};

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
    /// Jobs run what they find in the spool, so nobody else may be able to put anything there.
    pub fn claim_spool(&self, site: &Member) -> anyhow::Result<()> {
        let advice = || format!("cannot use {} as the spool", self.spool.display());
        durable::create_private_dir(&self.spool).with_context(advice)?;
        let (spool, marker) = (self.spool.canonicalize().with_context(advice)?, self.spool.join("site"));
        // Not this process's id, since a file server may know root as nobody.
        let me = tempfile::tempfile_in(&spool).and_then(|file| file.metadata()).with_context(advice)?.uid();
        for path in spool.ancestors().chain(self.spool.ancestors().skip(1)) {
            let (found, above) = (path.metadata().with_context(advice)?, path != spool);
            let shared_with = if above { 0o002 } else { 0o022 };
            let closed = found.mode() & shared_with == 0 || (above && found.mode() & 0o1000 != 0);
            ensure!(
                closed && (found.uid() == me || (above && found.uid() == 0)),
                "{}: another account owns {} or can write to it, and so could run programs as the node. Mend that, or set another `spool`",
                advice(),
                path.display()
            );
        }
        let ours = format!("{} {}", site.id, site.name);
        match fs::read_to_string(&marker) {
            Ok(theirs) if theirs == ours => Ok(()),
            Ok(theirs) => anyhow::bail!(
                "{}: it belongs to another site, {}. Give each site a `spool` of its own",
                advice(),
                theirs.rsplit(' ').next().unwrap_or_default()
            ),
            Err(_) => durable::write(&marker, ours.as_bytes(), 0o600).with_context(advice),
        }
    }

    /// Also drops the uploads that a crash cut off.
    pub fn create(&self) -> io::Result<()> {
        gridmoot_runner::remove_tree(&self.uploads())?;
        [self.uploads(), self.results(), self.attempts()]
            .iter()
            .try_for_each(|path| durable::create_private_dir(path))
    }

    pub fn inputs(&self) -> PathBuf {
        self.files.join("inputs")
    }

    pub fn inputs_of(&self, user: &User) -> Shelf {
        Shelf(self.inputs().join(user.to_string()))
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

    pub fn cache(&self) -> PathBuf {
        self.spool.join("cache")
    }

    pub fn cache_of(&self, origin: SiteId, user: &User) -> Shelf {
        Shelf(self.cache().join(origin.to_string()).join(user.to_string()))
    }

    pub fn attempts(&self) -> PathBuf {
        self.spool.join("attempts")
    }

    /// Each account makes a directory of its own here, for its attempts.
    pub fn accounts(&self) -> PathBuf {
        self.spool.join("accounts")
    }

    pub fn open_accounts(&self) -> anyhow::Result<()> {
        crate::login::contact::open_spool(&self.spool)?;
        durable::create_private_dir(&self.accounts())?;
        Ok(fs::set_permissions(self.accounts(), std::os::unix::fs::PermissionsExt::from_mode(0o1733))?)
    }

    pub fn spot(&self, attempt: AttemptId, account: Option<&UserName>) -> Spot {
        let theirs = |account: &UserName| {
            AttemptDirectory(self.accounts().join(account.as_str()).join(attempt.to_string()))
        };
        Spot { directory: account.map_or_else(|| self.attempt(attempt), theirs), account: account.cloned() }
    }

    pub fn spot_of(&self, assignment: &Assignment) -> Spot {
        self.spot(assignment.attempt, assignment.account.as_ref())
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

    /// As [`Self::has`], and counts as a use.
    pub fn renew(&self, blob: Blob) -> bool {
        renew(&self.path(blob), blob)
    }

    /// Keeps an encoded list of inputs, safe from a power cut.
    pub fn put(&self, encoded: &[u8]) -> io::Result<Blob> {
        let blob = Blob::of(encoded);
        if !self.has(blob) {
            durable::create_private_dir(&self.0)?;
            durable::write(&self.path(blob), encoded, 0o600)?;
        }
        Ok(blob)
    }

    pub fn manifest(&self, blob: Blob) -> io::Result<Manifest> {
        Ok(codec::decode(&fs::read(self.path(blob))?)?)
    }
}

/// Says whether the contents are there. A file's time is when it was last used, to within a minute.
pub fn renew(path: &Path, blob: Blob) -> bool {
    let Some(file) = path.metadata().ok().filter(|file| file.len() == blob.size) else { return false };
    if file.modified().is_ok_and(|at| at + Duration::from_secs(60) < SystemTime::now()) {
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }
    true
}
