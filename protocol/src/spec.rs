//! A job: one immutable spec and an index set.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    codec::{self, KIB},
    enveloped,
    files::{Blob, RelativePath},
    ids::{Digest, JobId, Label, ShareChoice, SiteId, User},
    index_set::IndexSet,
    login::Mandate,
    membership::Member,
    requirements::{self, Requirements},
    resources::{CPUS, Resources},
    script::{InPlace, SCRIPT_BYTES_MAX, Script, Signal, Streams},
    time::Timestamp,
};

pub const ELEMENTS_MAX: u64 = 100_000_000;
pub const TIME_SECONDS_MAX: u64 = 366 * 24 * 3600;
pub const LEASE_SECONDS_DEFAULT: u64 = 120;
/// Begins a key that was drawn at random, and so has named no earlier job.
pub const RANDOM_KEY_MARK: &str = "auto.";
const LEASE_SECONDS_MIN: u64 = 3;
const NAME_BYTES_MAX: usize = 256;
const RESOURCES_MAX: usize = 64;
/// Linux refuses to start a program with a longer argument or variable.
const ARGUMENT_BYTES_MAX: usize = 128 * KIB - 1;

/// What the origin signs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub owner: User,
    /// The idempotency key, from which the id is derived.
    pub key: String,
    pub name: String,
    /// What the ledger books it to.
    pub project: Option<Label>,
    pub submitted: Timestamp,
    /// A plain job is an array of one, with index 0.
    pub array: Option<IndexSet>,
    pub parts: Vec<Part>,
    pub time_seconds: Option<u64>,
    /// The encoded [`crate::files::Manifest`], which covers each input's hash. A job that takes
    /// inputs from its parents is signed again with them, before any host sees it.
    pub inputs: Option<Blob>,
    /// Paths or patterns. With none, whatever the job creates or changes comes home.
    pub outputs: Vec<RelativePath>,
    pub permitted: Permitted,
    /// Set if the owner allows a second start: after its host has been silent for this long.
    pub lease_seconds: Option<u64>,
    /// How many times a host may pass the job on.
    pub hops: u8,
    /// Set if the owner belongs to another site than the origin.
    pub mandate: Option<Mandate>,
}

enveloped!(Spec, Spec, version 1, max 512 * KIB);

/// The piece of a job that runs at one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// In all, over its tasks and machines.
    pub resources: Resources,
    pub layout: Layout,
    pub share: ShareChoice,
    pub requirements: Requirements,
    /// Run in order, until one fails.
    pub steps: Vec<Step>,
}

/// How a part's resources are divided. Its command runs once, and starts the tasks itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Layout {
    /// Each has an equal share of the CPUs, on one machine.
    pub tasks: u32,
    /// `None` is as few as will do.
    pub machines: Option<u32>,
}

impl Default for Layout {
    fn default() -> Self {
        Self { tasks: 1, machines: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub runtime: Runtime,
    /// For a script, its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub streams: Streams,
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runtime {
    #[default]
    Process,
    Script(Script),
}

/// The sites that a job may go to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Permitted {
    /// Empty means any member.
    pub only: BTreeSet<SiteId>,
    pub except: BTreeSet<SiteId>,
}

impl Permitted {
    pub fn allows(&self, site: SiteId) -> bool {
        (self.only.is_empty() || self.only.contains(&site)) && !self.except.contains(&site)
    }
}

/// All that a host must know to make an offer. It names no file, command or variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Needs {
    pub owner: User,
    pub resources: Resources,
    pub layout: Layout,
    pub share: ShareChoice,
    pub requirements: Requirements,
    pub time_seconds: Option<u64>,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadSpec {
    #[error("the job has no command")]
    NoCommand,
    #[error("the job has {0} parts, and this gridmoot runs jobs of one part")]
    Parts(usize),
    #[error("a job needs at least one CPU")]
    NoCpu,
    #[error("{cpus} CPUs do not divide equally among {tasks} tasks")]
    UnevenTasks { cpus: u64, tasks: u32 },
    #[error("a job needs at least one machine, and at least one task for each")]
    Machines,
    #[error("a lease lies between {LEASE_SECONDS_MIN} seconds and 366 days")]
    Lease,
    #[error("a job names at most {RESOURCES_MAX} resources, each with a short, plain name and value")]
    Resources,
    #[error(
        "{0:?} is not the name of a module or of software: use up to {most} letters, digits and any of . _ + - / @ : =",
        most = requirements::NAME_BYTES_MAX
    )]
    Software(String),
    #[error(
        "a job has at most {} requirements, and a GPU model or a constraint is a short, plain name",
        requirements::NAMES_MAX
    )]
    Requirements,
    #[error("an array has between 1 and {ELEMENTS_MAX} elements")]
    ArraySize,
    #[error("a time limit lies between 1 second and 366 days")]
    Time,
    #[error("a job's name and its idempotency key have at most {NAME_BYTES_MAX} bytes each")]
    LongName,
    #[error("an argument or variable holds a NUL byte or is 128 KiB or longer: send it as an input file")]
    Argument,
    #[error("{0:?} cannot be the name of an environment variable")]
    Variable(String),
    #[error("a script has at most {} KiB: put the bulk in an input file", SCRIPT_BYTES_MAX / KIB)]
    LongScript,
    #[error("a signal's number lies between 1 and 64")]
    Signal,
}

impl Spec {
    pub fn id(&self, origin: SiteId) -> JobId {
        JobId::derive(origin, &self.owner, &self.key)
    }

    /// Covers all that the owner has asked for. It leaves out what the origin puts in its own terms: the time,
    /// the ids of sites, and the hardware that its site file's words stand for.
    pub fn as_asked(&self) -> Digest {
        let (submitted, permitted) = Default::default();
        let mut asked = Self { submitted, permitted, mandate: None, ..self.clone() };
        for Part { requirements, .. } in &mut asked.parts {
            (requirements.hardware, requirements.partition, requirements.home_constraints) =
                Default::default();
        }
        Digest::of(&codec::fingerprint(&asked))
    }

    pub fn has_chosen_key(&self) -> bool {
        !self.key.starts_with(RANDOM_KEY_MARK)
    }

    /// Attempts are numbered on from here. A chosen key may have named a job that its origin has
    /// forgotten and a host has not, and the two must have no attempt in common.
    pub fn attempts_from(&self) -> u32 {
        if self.has_chosen_key() { self.submitted.scatter(1 << 30) } else { 0 }
    }

    pub fn indices(&self) -> IndexSet {
        self.array.clone().unwrap_or_else(|| IndexSet::from_iter([0]))
    }

    /// The one part of a spec that has passed [`Self::validate`].
    pub fn part(&self) -> &Part {
        &self.parts[0]
    }

    pub fn script(&self) -> Option<&Script> {
        match &self.parts.first()?.steps.first()?.runtime {
            Runtime::Script(script) => Some(script),
            Runtime::Process => None,
        }
    }

    pub fn in_place(&self) -> Option<&InPlace> {
        self.script()?.in_place.as_ref()
    }

    pub fn needs(&self) -> Needs {
        Needs {
            owner: self.owner.clone(),
            resources: self.part().resources.clone(),
            layout: self.part().layout,
            share: self.part().share.clone(),
            requirements: self.part().requirements.clone(),
            time_seconds: self.time_seconds,
        }
    }

    pub fn validate(&self) -> Result<(), BadSpec> {
        let [part] = self.parts.as_slice() else {
            return Err(BadSpec::Parts(self.parts.len()));
        };
        if self.name.len().max(self.key.len()) > NAME_BYTES_MAX {
            return Err(BadSpec::LongName);
        }
        if !(1..=ELEMENTS_MAX).contains(&self.indices().len()) {
            return Err(BadSpec::ArraySize);
        }
        if self.lease_seconds.is_some_and(|lease| !(LEASE_SECONDS_MIN..=TIME_SECONDS_MAX).contains(&lease)) {
            return Err(BadSpec::Lease);
        }
        self.needs().validate()?;
        if part.steps.is_empty() {
            return Err(BadSpec::NoCommand);
        }
        part.steps.iter().try_for_each(Step::validate)
    }
}

impl Needs {
    /// A job is a site's own only if its owner belongs there and has submitted it there.
    pub fn is_guest_at(&self, host: &Member, origin: SiteId) -> bool {
        origin != host.id || self.owner.site != host.name
    }

    pub fn validate(&self) -> Result<(), BadSpec> {
        let Resources { quantities, attributes } = &self.resources;
        if quantities.get(CPUS) == 0 {
            return Err(BadSpec::NoCpu);
        }
        let Layout { tasks, machines } = self.layout;
        if !(1..=tasks).contains(&machines.unwrap_or(1)) {
            return Err(BadSpec::Machines);
        }
        if !quantities.get(CPUS).is_multiple_of(tasks.into()) {
            return Err(BadSpec::UnevenTasks { cpus: quantities.get(CPUS), tasks });
        }
        if quantities.iter().count() + attributes.len() > RESOURCES_MAX
            || quantities
                .iter()
                .any(|(name, _)| name.len() > NAME_BYTES_MAX || name.parse::<Label>().is_err())
            || attributes.values().any(|value| value.len() > NAME_BYTES_MAX)
        {
            return Err(BadSpec::Resources);
        }
        self.requirements.validate()?;
        match self.time_seconds {
            None | Some(1..=TIME_SECONDS_MAX) => Ok(()),
            Some(_) => Err(BadSpec::Time),
        }
    }
}

impl Step {
    fn validate(&self) -> Result<(), BadSpec> {
        let interpreter = match &self.runtime {
            Runtime::Process => &self.command,
            Runtime::Script(script) if script.text.len() > SCRIPT_BYTES_MAX => {
                return Err(BadSpec::LongScript);
            }
            Runtime::Script(script) => &script.interpreter,
        };
        if interpreter.first().is_none_or(String::is_empty) {
            return Err(BadSpec::NoCommand);
        }
        if self.signal.is_some_and(|signal| !(1..=64).contains(&signal.number)) {
            return Err(BadSpec::Signal);
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(BadSpec::Variable(name.clone()));
        }
        let variables = self.env.iter().map(|(name, value)| format!("{name}={value}"));
        let mut texts = interpreter.iter().chain(&self.command).cloned().chain(variables);
        if texts.any(|text| text.contains('\0') || text.len() > ARGUMENT_BYTES_MAX) {
            return Err(BadSpec::Argument);
        }
        Ok(())
    }
}
