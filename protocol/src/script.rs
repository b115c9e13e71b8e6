//! What a job written for a batch system expects of the place where it runs.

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Slurm,
    Pbs,
    GridEngine,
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
