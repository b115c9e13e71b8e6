//! What the node tells a runner.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use gridmoot_protocol::{
    codec::{self, MIB},
    enveloped,
    files::{Blob, Manifest},
    ids::SiteName,
    resources::CPUS,
    spec::Spec,
    step::Assignment,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub assignment: Assignment,
    pub site: SiteName,
    /// Holds the owner's inputs, each under its hash.
    pub cache: PathBuf,
    pub confinement: Confinement,
    /// A lock file for each of the machine's GPUs, where no batch system assigns them.
    pub gpu_locks: Vec<PathBuf>,
    pub limits: Limits,
}

enveloped!(Plan, Plan, version 1, max 2 * MIB);

/// What a sandbox shows beside the system's directories, and what it hides even within them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub expose: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
}

/// The most that one element may write and send home.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub log_bytes: u64,
    pub output_bytes: u64,
    pub disk_bytes: Option<u64>,
    /// The spool's free space that jobs are not to use up.
    pub min_free: u64,
}

impl Plan {
    pub(crate) fn spec(&self) -> anyhow::Result<Spec> {
        Ok(self.assignment.spec.peek()?)
    }

    pub(crate) fn cached(&self, blob: Blob) -> PathBuf {
        self.cache.join(blob.digest.to_string())
    }

    pub(crate) fn manifest(&self, spec: &Spec) -> anyhow::Result<Manifest> {
        let Some(blob) = spec.inputs else { return Ok(Manifest::default()) };
        Ok(codec::decode(&std::fs::read(self.cached(blob)).context("cannot read the list of inputs")?)?)
    }

    /// The variables that every element starts with. Nothing comes from the node's environment.
    pub(crate) fn base_environment(&self, scratch: &str) -> BTreeMap<String, String> {
        let cpus = self.assignment.grant.get(CPUS).to_string();
        let variables = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("HOME", scratch),
            ("TMPDIR", scratch),
            ("LANG", "C.UTF-8"),
            ("OMP_NUM_THREADS", &cpus),
            ("GRIDMOOT_CPUS", &cpus),
        ];
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}
