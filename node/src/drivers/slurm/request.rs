//! The `sbatch` command line. It is built from typed fields, and holds none of a user's text.

use std::{ffi::OsString, path::PathBuf};

use gridmoot_config::site;
use gridmoot_protocol::{
    ids::AttemptId,
    resources::{CPUS, GPUS, MEMORY},
    share::per_machine,
    step::Assignment,
};
use gridmoot_runner::AttemptDirectory;

pub const NAME_PREFIX: &str = "gridmoot-";
/// Puts guests behind the site's own users.
const GUEST_NICE: u32 = 1_000_000;

pub struct Launcher {
    pub runner: PathBuf,
    /// A batch script that runs its arguments, so that no path needs quoting.
    pub script: PathBuf,
    /// `--export=NONE` would start a login shell to build an environment.
    pub environment: PathBuf,
}

pub fn job_name(attempt: AttemptId) -> String {
    format!("{NAME_PREFIX}{attempt}")
}

pub fn arguments(
    settings: &site::Slurm,
    share: &site::Share,
    launcher: &Launcher,
    assignment: &Assignment,
    directory: &AttemptDirectory,
) -> Vec<OsString> {
    let grant = &assignment.grant;
    let mut options: Vec<String> =
        ["--parsable", "--no-requeue", "--propagate=NONE", "--chdir=/"].map(str::to_owned).into();
    options.push(format!("--job-name={}", job_name(assignment.attempt)));
    options.push(format!("--partition={}", assignment.share.queue));
    let each = per_machine(grant, assignment.tasks, assignment.machines);
    options.push(format!("--nodes={}", assignment.machines));
    options.push(format!("--ntasks={}", assignment.tasks));
    options.push(format!("--cpus-per-task={}", grant.get(CPUS) / u64::from(assignment.tasks)));
    options.extend(memory_option(each.get(MEMORY), each.get(CPUS), settings.memory_per_cpu));
    options.extend((each.get(GPUS) > 0).then(|| format!("--gres=gpu:{}", each.get(GPUS))));
    options.extend(assignment.allocation_seconds.map(|seconds| format!("--time={}", seconds.div_ceil(60))));
    options.extend(share.qos.iter().map(|qos| format!("--qos={qos}")));
    options.extend(share.account.iter().map(|account| format!("--account={account}")));
    options.extend(assignment.guest.then(|| format!("--nice={GUEST_NICE}")));
    options.extend(assignment.spec.peek().map(|spec| format!("--comment={}", spec.owner)));

    let mut arguments: Vec<OsString> = options.into_iter().map(Into::into).collect();
    arguments.extend([
        "--export-file".into(),
        launcher.environment.clone().into(),
        "--output".into(),
        directory.runner_log().into(),
    ]);
    arguments.extend([
        launcher.script.clone().into(),
        launcher.runner.clone().into(),
        "runner".into(),
        directory.0.clone().into(),
    ]);
    arguments
}

/// Rounded up. `--mem=0` would mean all of the machine's.
fn memory_option(bytes: u64, cpus: u64, per_cpu: bool) -> Option<String> {
    match bytes.div_ceil(1 << 20) {
        0 => None,
        mebibytes if per_cpu => Some(format!("--mem-per-cpu={}M", mebibytes.div_ceil(cpus))),
        mebibytes => Some(format!("--mem={mebibytes}M")),
    }
}
