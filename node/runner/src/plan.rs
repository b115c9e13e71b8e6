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

use crate::Software;

pub const JOB_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SCHEDULERS: [&str; 6] = ["SLURM", "PBS_", "SGE_", "PE_", "NSLOTS", "NHOSTS"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub assignment: Assignment,
    pub site: SiteName,
    /// Holds the owner's inputs, each under its hash.
    pub cache: PathBuf,
    pub confinement: Confinement,
    pub software: Software,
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

pub(crate) fn is_scheduler_s(variable: &str) -> bool {
    SCHEDULERS.iter().any(|prefix| variable.starts_with(prefix))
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

    /// The variables that every element starts with. Only an unconfined job gets any of the
    /// batch system's, which `srun` and `mpirun` need.
    pub(crate) fn base_environment(&self, scratch: &str) -> BTreeMap<String, String> {
        let cpus = self.assignment.grant.get(CPUS).to_string();
        let variables = [
            ("PATH", JOB_PATH),
            ("HOME", scratch),
            ("TMPDIR", scratch),
            ("LANG", "C.UTF-8"),
            ("GRIDMOOT_CPUS", &cpus),
        ];
        let mut variables =
            BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let each_task =
            (self.assignment.grant.get(CPUS) / u64::from(self.assignment.tasks.max(1))).to_string();
        variables.insert("OMP_NUM_THREADS".to_owned(), each_task.clone());
        variables.insert("GRIDMOOT_TASKS".to_owned(), self.assignment.tasks.to_string());
        variables.extend(self.software.data.clone());
        if !self.assignment.confined {
            let given = std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
            // Slurm's own array is not the owner's.
            variables.extend(given.filter(|(name, _)| is_scheduler_s(name) && !name.contains("ARRAY")));
            if variables.contains_key("SLURM_JOB_ID") || variables.contains_key("PBS_JOBID") {
                variables.extend(std::env::var("PATH").map(|path| ("PATH".to_owned(), path)));
                variables.insert("SRUN_CPUS_PER_TASK".to_owned(), each_task);
            }
        }
        variables.extend(
            self.assignment
                .account
                .iter()
                .flat_map(|account| ["USER", "LOGNAME"].map(|name| (name.to_owned(), account.to_string()))),
        );
        variables
    }
}
