//! What a batch system's own accounting says that it has run, for every user.

use std::{path::Path, time::Duration};

use anyhow::{Context, bail};
use gridmoot_config::site::{self, System};
use gridmoot_protocol::resources::CPUS;

use super::{batch::Scheduler, command::Commands, gridengine, htcondor, slurm};

/// Months of accounting take far longer to list than a queue.
const ANSWER_WITHIN: Duration = Duration::from_hours(1);

/// A job that has run and ended. Moments are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PastJob {
    pub user: String,
    /// When it was free to start, where the batch system tells that from its submission.
    pub submitted: i64,
    pub started: i64,
    pub run_seconds: u64,
    pub limit_seconds: Option<u64>,
    pub cpus: u64,
    pub succeeded: bool,
}

pub struct History {
    pub cpus: u64,
    pub jobs: Vec<PastJob>,
}

/// The jobs that ran in the last `period`. `cpus` is the size of the cluster, if it is not to be asked.
pub async fn read(
    manager: &site::Manager,
    settings: &site::Batch,
    period: Duration,
    cpus: Option<u64>,
) -> anyhow::Result<History> {
    let settings = site::Batch { command_timeout: ANSWER_WITHIN, ..settings.clone() };
    let commands = Commands::new(manager.kind(), &settings)?;
    let (jobs, cpus) = match &settings.system {
        System::Slurm { memory_per_cpu } => (
            slurm::history::read(&commands, period).await?,
            size(slurm::Slurm::new(*memory_per_cpu), &commands, manager, cpus).await?,
        ),
        System::GridEngine(names) => (
            gridengine::history::read(&commands, period).await?,
            size(gridengine::GridEngine::new(names), &commands, manager, cpus).await?,
        ),
        System::HtCondor => (
            htcondor::history::read(&commands, period).await?,
            // Nothing is submitted, so no spool is used.
            size(htcondor::HtCondor::new(Path::new("/"))?, &commands, manager, cpus).await?,
        ),
        System::Pbs | System::Script(_) => bail!(
            "the history of a {} manager cannot be read: only that of slurm, gridengine, htcondor and local",
            manager.kind()
        ),
    };
    Ok(History { cpus, jobs })
}

async fn size(
    scheduler: impl Scheduler,
    commands: &Commands,
    manager: &site::Manager,
    stated: Option<u64>,
) -> anyhow::Result<u64> {
    if let Some(cpus) = stated {
        return Ok(cpus);
    }
    let inventory = scheduler.inventory(commands, manager).await;
    let inventory = inventory.context("cannot count the cluster's CPUs, so give their number with --cpus")?;
    Ok(inventory.capacity(manager.name.clone()).total.get(CPUS))
}
