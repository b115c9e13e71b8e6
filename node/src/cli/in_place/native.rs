//! Runs `sbatch` or `qsub`, with the user's own rights and environment.
//!
//! The job is submitted held, then journalled, and only then released and acknowledged. So whatever
//! crashes, nothing runs that the node does not know, and a repeated key never makes a second start.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use gridmoot_protocol::{index_set::IndexSet, origin::BatchJob, script::Scheduler};
use nix::unistd::{AccessFlags, access};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::{Script, logs, options};
use crate::{
    api::types::{Handover, JobStatus, Selection},
    cli::{
        client::{Client, NodeAway},
        lowering, outputs, submit,
    },
    drivers::{Call, tracking},
};

/// `sbatch --wait` prints the number and stays.
const EXIT_WITHIN: Duration = Duration::from_secs(2);
const INDEX_VARIABLE: &str = "GRIDMOOT_ARRAY_INDEX";

pub async fn submit(client: &Client, script: &Script, handover: &Handover) -> anyhow::Result<JobStatus> {
    let (scheduler, is_array) = (scheduler(script)?, script.job.array.is_some());
    let mut request = script.tracked_request()?;
    let ours = submit_held(script, handover).await?;
    request.batch = Some(ours.clone());
    let removal = tracking::removal(scheduler, &ours, is_array, None);
    let answer = submit::send(client, &request).await;
    let recorded = answer.as_ref().ok().and_then(|status| status.batch.as_ref());
    let is_ours =
        recorded.is_some_and(|batch| (batch.job.number, &batch.job.cluster) == (ours.number, &ours.cluster));
    // If the node may have taken it, the same key will release it.
    let in_doubt = answer.as_ref().is_err_and(|error| error.is::<NodeAway>() && !is_unsent(error));
    if !is_ours
        && !in_doubt
        && let Err(error) = run(&removal).await
    {
        crate::cli::terminal::warn(format_args!(
            "the held batch job {} is left over: {error:#}",
            ours.number
        ));
    }
    let status = answer?;
    let Some(batch) = status.batch.as_ref().filter(|_| !script.job.at_home.held && !status.state.is_final())
    else {
        return Ok(status);
    };
    // The first job with a repeated key has mostly been released already, and then this may fail.
    match run(&tracking::release(scheduler, &batch.job, is_array)).await {
        Err(error) if is_ours => {
            let _ =
                client.post::<JobStatus>(&format!("jobs/{}/cancel", status.id), &Selection::default()).await;
            let _ = run(&removal).await;
            Err(error.context(format!("job {} could not be released, and is being cancelled", status.id)))
        }
        _ => Ok(status),
    }
}

/// Whether not even the first try reached the node. A later try adds its own context.
fn is_unsent(error: &anyhow::Error) -> bool {
    error.chain().next().and_then(|first| first.downcast_ref::<NodeAway>()).is_some_and(|away| away.unsent)
}

/// Takes the caller's own job out of the batch system, which a node without privilege cannot do. The
/// node has the order already, and says if the job stays.
pub async fn cancel(job: &JobStatus, indices: Option<&IndexSet>) {
    // Another user's job has a number that is only that user's word.
    if let Some(batch) =
        job.batch.as_ref().filter(|_| !job.state.is_final() && outputs::is_of_this_account(job))
    {
        let _ = run(&tracking::removal(batch.scheduler, &batch.job, job.array.is_some(), indices)).await;
    }
}

pub fn scheduler(script: &Script) -> anyhow::Result<Scheduler> {
    lowering::scheduler(&script.job).context("the script is for no scheduler")
}

async fn submit_held(script: &Script, handover: &Handover) -> anyhow::Result<BatchJob> {
    let (scheduler, scratch) = (scheduler(script)?, tempfile::tempdir()?);
    let Call { program, arguments, .. } = options::submission(script, handover)?;
    let file = file_to_submit(script, scheduler, scratch.path().to_owned())?;
    let cannot_run = || {
        format!(
            "the script runs in place through your own {program}, which cannot be run. Put it on your PATH, \
             or let the script travel with --input or --anywhere"
        )
    };
    let mut command = Command::new(on_own_path(&program).with_context(cannot_run)?);
    command.args(arguments).arg(file).args(&script.job.command).envs(options::variables(script, handover));
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(cannot_run)?;
    let (mut lines, mut printed) =
        (BufReader::new(child.stdout.take().expect("a pipe")).lines(), String::new());
    let mut accepted = None;
    loop {
        let line = tokio::select! {
            line = lines.next_line() => line?,
            () = tokio::time::sleep(EXIT_WITHIN), if accepted.is_some() => break,
        };
        let Some(line) = line else {
            let status = child.wait().await?;
            ensure!(
                status.success(),
                "{}",
                format!("{program} has refused the script ({status}) {printed}").trim()
            );
            break;
        };
        printed += &(line + "\n");
        accepted = tracking::accepted(scheduler, &printed);
    }
    let Some((number, cluster)) = accepted else { bail!("{program} printed no job id: {printed:?}") };
    let job = BatchJob { manager: handover.manager.clone(), number, cluster, earlier_log_bytes: [0; 2] };
    Ok(BatchJob { earlier_log_bytes: logs::sizes_before(&script.job, number), ..job })
}

/// The command's environment has the job's variables, and a `PATH` among them must not choose the program.
fn on_own_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut files =
        std::env::split_paths(&path).map(|directory| Path::new(".").join(directory).join(program));
    files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

/// The script's own file, unless the batch system must be given other bytes.
fn file_to_submit(script: &Script, scheduler: Scheduler, scratch: PathBuf) -> anyhow::Result<PathBuf> {
    let body = script.job.script.as_ref().context("the job is no script")?;
    let mut text = body.text.clone();
    // A batch system cannot give a variable that differs between elements, so a script that reads
    // gridmoot's sets it, on the line of its first command.
    let is_posix = body.interpreter.iter().any(|word| word.ends_with("sh") && !word.ends_with("csh"));
    if script.job.array.is_some() && is_posix && String::from_utf8_lossy(&text).contains(INDEX_VARIABLE) {
        let own = match scheduler {
            Scheduler::Slurm => "$SLURM_ARRAY_TASK_ID",
            Scheduler::GridEngine => "$SGE_TASK_ID",
            Scheduler::Pbs => "${PBS_ARRAY_INDEX-$PBS_ARRAYID}",
        };
        let is_header = |line: &&[u8]| line.trim_ascii().first().is_none_or(|first| *first == b'#');
        let at: usize =
            text.split_inclusive(|byte| *byte == b'\n').take_while(is_header).map(<[u8]>::len).sum();
        text.splice(at..at, format!("export {INDEX_VARIABLE}={own}; ").into_bytes());
    }
    if script.file.is_file() && std::fs::read(&script.file)? == text {
        return Ok(script.directory.join(&script.file));
    }
    let copy = scratch.join(script.file.file_name().unwrap_or(OsStr::new("script")));
    std::fs::write(&copy, text)?;
    Ok(copy)
}

async fn run(Call { program, arguments, .. }: &Call) -> anyhow::Result<()> {
    let output = Command::new(program).args(arguments).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
