//! The readers of other systems' job files.

mod any_input;
mod descriptions;
mod qsub;
mod script;
mod slurm;

use gridmoot_config::{
    job::{Fate, JobFile},
    source::{FileError, Source},
};

const SLURM: &str = include_str!("../samples/job.sbatch");
const PBS: &str = include_str!("../samples/job.pbs");
const GRID_ENGINE: &str = include_str!("../samples/job.sge");
const HTCONDOR: &str = include_str!("../samples/job.sub");
const JSDL: &str = include_str!("../samples/job.jsdl");
const RSL: &str = include_str!("../samples/job.rsl");
const XRSL: &str = include_str!("../samples/job.xrsl");
const GT4: &str = include_str!("../samples/job-gt4.xml");
const SAMPLES: [&str; 8] = [SLURM, PBS, GRID_ENGINE, HTCONDOR, JSDL, RSL, XRSL, GT4];
const GIB: u64 = 1 << 30;

fn try_read(bytes: impl AsRef<[u8]>) -> Result<JobFile, FileError> {
    JobFile::parse(&Source::from_bytes("job".to_owned(), bytes.as_ref())?)
}

#[track_caller]
fn read(bytes: impl AsRef<[u8]>) -> JobFile {
    try_read(bytes).unwrap_or_else(|error| panic!("{error}"))
}

/// CPUs, GPUs and memory.
fn totals(job: &JobFile) -> [u64; 3] {
    ["cpus", "gpus", "memory"].map(|name| job.resources.quantities.get(name))
}

fn shown(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

#[track_caller]
fn assert_fate(text: &str, line: usize, fate: Fate, reason: &str) {
    let ledger = read(text).directives;
    let found = ledger.iter().any(|it| (it.line, it.fate) == (line, fate) && it.reason.contains(reason));
    assert!(found, "nothing at line {line} is {fate} for {reason:?} in {ledger:#?}");
}

#[track_caller]
fn assert_fails(text: &str, line: usize, cause: &str) {
    let error = try_read(text).expect_err(text).to_string();
    let headline = error.lines().next().unwrap();
    assert!(headline.starts_with(&format!("job:{line}: ")) && headline.contains(cause), "{error}");
}
