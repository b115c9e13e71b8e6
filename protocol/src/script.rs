//! What a job written for a batch system expects of the place where it runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{codec::KIB, pattern::Pattern};

/// It travels in the job's spec.
pub const SCRIPT_BYTES_MAX: usize = 400 * KIB;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub text: Vec<u8>,
    /// The program that runs it, and that program's first arguments.
    pub interpreter: Vec<String>,
    /// Whose variables and commands it is given, whatever the host runs.
    pub scheduler: Option<Scheduler>,
    pub in_place: Option<InPlace>,
}

/// How a script runs unconfined among its owner's files. Such a spec never leaves its origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InPlace {
    pub submit_directory: String,
    pub working_directory: String,
    /// The script's own file.
    pub path: Option<String>,
    /// The variables that it inherits from its submitter.
    pub environment: BTreeMap<String, String>,
    pub umask: u32,
    /// What the logs' files already hold is kept.
    pub appends: bool,
    /// The node's account is the owner's own. Otherwise the helper starts it as its owner.
    pub as_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Slurm,
    Pbs,
    GridEngine,
}

impl Scheduler {
    /// The kind of manager that reads its directives.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
            Self::Pbs => "pbs",
            Self::GridEngine => "gridengine",
        }
    }
}

/// The files that stand for standard input, output and error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Streams {
    pub input: Option<Pattern>,
    pub output: Option<Pattern>,
    /// `None` if it is joined.
    pub error: Option<Pattern>,
    /// Standard error goes where standard output does.
    pub joined: bool,
}

/// A warning that the time limit is near.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// As on Linux.
    pub number: u8,
    pub seconds_before: u32,
    /// It goes to the script alone. Otherwise it goes to the tasks that `srun` started.
    pub to_script: bool,
}
