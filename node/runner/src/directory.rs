//! An attempt's directory in the spool, and the claims in it that make a start exclusive.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
    path::{Path, PathBuf},
};

use gridmoot_protocol::{codec, index_set::IndexSet, outcome::LogStream};

use serde::{Deserialize, Serialize};

use crate::{Plan, workspace::remove_tree};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptDirectory(pub PathBuf);

/// Who took the right to start, or never to start, the element at one position of the attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claimant {
    Runner,
    Withdrawal,
}

impl AttemptDirectory {
    /// Only the node makes the directory, and only before it hands the runner over.
    pub fn create(&self, plan: &Plan) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::write(self.plan(), codec::try_encode(plan)?)?;
        // A directory that a power cut took away could not say that nothing ran in it.
        File::open(self.0.parent().unwrap_or(Path::new(".")))?.sync_all()
    }

    /// The plan goes first. A late runner that finds the claims gone then has nothing to run.
    pub fn remove(&self) -> io::Result<()> {
        match fs::remove_file(self.plan()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => remove_tree(&self.0),
        }
    }

    /// Orders that no more elements start, and that these are killed. Returns whether the attempt
    /// was withdrawn before any of it started. The orders are empty files, which a full disk can hold.
    pub fn stop(&self, cancel: &IndexSet) -> io::Result<bool> {
        let orders = cancel.iter().map(|index| format!("cancel.{index}")).chain(["stop".to_owned()]);
        orders.map(|name| File::create(self.0.join(name))).try_for_each(|made| made.map(drop))?;
        Ok(self.fence(0)? == Claimant::Withdrawal)
    }

    /// Whether it holds something that neither the node nor the runner would have made.
    pub(crate) fn is_spoilt(&self) -> io::Result<bool> {
        let folders = [self.work(), self.scratch(), self.inputs()];
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let Ok(found) = entry.metadata() else { continue };
            let sound = match entry.file_name().to_string_lossy().starts_with("claim.") {
                true => found.is_symlink(),
                false => folders.contains(&entry.path()) || found.is_file() && found.mode() & 0o600 == 0o600,
            };
            if !sound {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.join("stop").exists()
    }

    pub(crate) fn is_cancelled(&self, index: u32) -> bool {
        self.0.join(format!("cancel.{index}")).exists()
    }

    /// Returns whether this call took the claim. Making a link is atomic even on NFS, and the
    /// claim is on disk before anyone acts on it.
    pub(crate) fn claim(&self, position: usize, claimant: Claimant) -> io::Result<bool> {
        match symlink(format!("{claimant:?}"), self.claim_path(position)) {
            Ok(()) => File::open(&self.0)?.sync_all().map(|()| true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Competes with the runner for a position, and says who has it.
    pub(crate) fn fence(&self, position: usize) -> io::Result<Claimant> {
        let withdrawn = self.claim(position, Claimant::Withdrawal)?
            || fs::read_link(self.claim_path(position))? == Path::new(&format!("{:?}", Claimant::Withdrawal));
        Ok(if withdrawn { Claimant::Withdrawal } else { Claimant::Runner })
    }

    pub(crate) fn read_plan(&self) -> io::Result<Plan> {
        Ok(codec::decode(&fs::read(self.plan())?)?)
    }

    pub fn log(&self, index: u32, stream: LogStream) -> PathBuf {
        self.0.join(match stream {
            LogStream::Stdout => format!("{index}.out"),
            LogStream::Stderr => format!("{index}.err"),
        })
    }

    /// Where the inputs are put for a job whose account cannot read the cache.
    pub fn inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    pub fn bundle(&self) -> PathBuf {
        self.0.join("bundle")
    }

    /// What the runner itself and the batch system print.
    pub fn runner_log(&self) -> PathBuf {
        self.0.join("runner.log")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// With [`Self::scratch`], the only part that the job can reach.
    pub(crate) fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.0.join("tmp")
    }

    fn plan(&self) -> PathBuf {
        self.0.join("plan")
    }

    fn claim_path(&self, position: usize) -> PathBuf {
        self.0.join(format!("claim.{position}"))
    }
}
