//! The one model of a job, which the reader of every dialect fills.

mod amounts;
mod description;
mod dialect;
mod in_place;
mod ledger;
mod native;
mod overrides;
mod paths;
mod reading;
mod script;
mod shape;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use gridmoot_protocol::{
    files::RelativePath,
    ids::{Label, ShareChoice, SiteName},
    index_set::IndexSet,
    resources::Resources,
};
pub use gridmoot_protocol::{
    pattern::{Pattern, Piece},
    script::{Signal, Streams},
};
use serde::Serialize;

pub use self::{
    dialect::Dialect,
    in_place::AtHome,
    ledger::{Directive, Fate},
};
use crate::source::{FileError, Source};

/// A job as its owner describes it. What is unstated is `None` or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobFile {
    pub dialect: Dialect,
    /// What became of each thing that the file asks for, in the order of its lines.
    pub directives: Vec<Directive>,
    pub name: Option<String>,
    pub project: Option<Label>,
    pub tags: Vec<String>,

    /// For a script, its arguments. Empty for a description that leaves the program to the site.
    pub command: Vec<String>,
    pub script: Option<Script>,
    pub env: BTreeMap<String, String>,
    /// Variables whose values are to be taken from the submitter's environment.
    pub exported: Vec<String>,

    /// In all, over the tasks and nodes.
    pub resources: Resources,
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
    /// At most.
    pub tasks_per_node: Option<u32>,
    pub gpu_model: Option<String>,
    /// Of each GPU.
    pub gpu_memory_bytes: Option<u64>,
    /// On each node.
    pub scratch_bytes: Option<u64>,
    pub time_seconds: Option<u64>,
    pub signal: Option<Signal>,

    pub queue: Option<ShareChoice>,
    /// The partitions or queues of the system that a script was written for. Any one will do.
    pub partitions: Vec<String>,
    /// Features in that system's own words. All must hold; one may be an expression such as `a|b`.
    pub constraints: Vec<String>,
    pub modules: Vec<String>,
    pub needs: Vec<String>,
    /// Named data sets.
    pub data: Vec<String>,
    pub sites: Vec<SiteName>,
    pub exclude_sites: Vec<SiteName>,
    /// A script may travel although it names no inputs.
    pub anywhere: bool,

    pub array: Option<IndexSet>,
    /// How many elements may run at once.
    pub throttle: Option<u32>,
    /// Each as `--after` takes it. All must be met.
    pub after: Vec<String>,
    pub inputs_from: Vec<String>,
    pub rerunnable: bool,
    pub lease_seconds: Option<u64>,

    pub inputs: Vec<String>,
    /// The input that the job expects at each of these paths, where that is not the input's own.
    pub input_places: BTreeMap<RelativePath, String>,
    /// Inputs that are to be executable, whatever their permissions at home.
    pub executables: Vec<RelativePath>,
    pub outputs: Vec<RelativePath>,
    /// A script has its scheduler's defaults.
    pub streams: Streams,
    /// What the logs' files already hold is to be kept.
    pub appends: bool,
    pub at_home: AtHome,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// With Unix line ends. Its comments and strings need not be UTF-8.
    pub text: Vec<u8>,
    /// The program that runs it, and at most one argument.
    pub interpreter: Vec<String>,
    pub calls_srun: bool,
    /// Or `mpiexec`.
    pub calls_mpirun: bool,
    /// The programs that it calls to enter an environment or a container, which many hosts lack.
    pub environment_tools: BTreeSet<String>,
    /// Each at its first mention, leaving out those that any Linux machine has.
    pub absolute_paths: Vec<PathUse>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PathUse {
    pub line: usize,
    pub path: String,
}

impl JobFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&Source::read(path)?)
    }

    pub fn parse(source: &Source) -> Result<Self, FileError> {
        match Dialect::of(source) {
            Dialect::Native => native::read(source),
            dialect if dialect.is_script() => script::read(source, dialect),
            dialect => description::read(source, dialect),
        }
    }

    /// A script was written for its home's file system, until its owner says what it reads.
    pub fn is_tied_to_its_directory(&self) -> bool {
        self.script.is_some() && self.inputs.is_empty() && self.inputs_from.is_empty() && !self.anywhere
    }

    /// The directives that no other site could honour.
    pub fn home_only(&self) -> impl Iterator<Item = &Directive> {
        self.directives.iter().filter(|directive| directive.fate == Fate::HomeOnly)
    }
}
