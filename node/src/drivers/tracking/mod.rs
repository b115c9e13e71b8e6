//! Asks a batch system about the jobs that their owners have submitted to it themselves.

mod tracker;

use std::{collections::BTreeMap, time::Duration};

use gridmoot_config::site::{self, System};
use gridmoot_protocol::{
    ids::Label,
    index_set::IndexSet,
    origin::{BatchJob, Look, Sighting, Tracked},
    script::Scheduler,
};

pub(super) use self::tracker::Tracker;
use super::{
    batch::IDS_IN_A_COMMAND,
    command::{Call, Commands},
    gridengine, pbs, slurm,
};

/// Grid Engine writes its accounting every 15 s unless it is told otherwise.
const HISTORY_WITHIN: Duration = Duration::from_secs(20);

/// Each with the number of its job.
pub(super) type Entries = Vec<(u64, Sighting)>;

/// A batch system that reads scripts of its own dialect.
pub(super) struct Native {
    scheduler: Scheduler,
    commands: Commands,
    patience: Duration,
}

/// The job's number and cluster, from what `sbatch` or `qsub` has printed.
pub fn accepted(scheduler: Scheduler, printed: &str) -> Option<(u64, Option<Label>)> {
    match scheduler {
        Scheduler::Slurm => slurm::tracked::accepted(printed),
        Scheduler::GridEngine => Some((gridengine::tracked::accepted(printed)?, None)),
        Scheduler::Pbs => Some((pbs::tracked::accepted(printed)?, None)),
    }
}

/// What lets a held job start.
pub fn release(scheduler: Scheduler, job: &BatchJob, is_array: bool) -> Call {
    match scheduler {
        Scheduler::Slurm => call("scontrol", cluster_option(job).chain(["release".to_owned(), id(job)])),
        Scheduler::GridEngine => call("qrls", [id(job)]),
        Scheduler::Pbs => call("qrls", [pbs::tracked::id(job, is_array)]),
    }
}

/// What cancels these elements, or else the whole job.
pub fn removal(scheduler: Scheduler, job: &BatchJob, is_array: bool, some: Option<&IndexSet>) -> Call {
    let (number, some) = (job.number, some.filter(|_| is_array));
    match (scheduler, some) {
        (Scheduler::Slurm, _) => {
            let id = some.map_or_else(|| id(job), |some| format!("{number}_[{some}]"));
            call("scancel", cluster_option(job).chain(["--quiet".to_owned(), id]))
        }
        (Scheduler::GridEngine, None) => call("qdel", [id(job)]),
        (Scheduler::GridEngine, Some(some)) => {
            call("qdel", some.ranges().map(|range| format!("{number}.{}-{}", range.start(), range.end())))
        }
        (Scheduler::Pbs, None) => call("qdel", [pbs::tracked::id(job, is_array)]),
        (Scheduler::Pbs, Some(some)) => call("qdel", some.iter().map(|index| format!("{number}[{index}]"))),
    }
}

fn id(job: &BatchJob) -> String {
    job.number.to_string()
}

pub(super) fn cluster_option(job: &BatchJob) -> impl Iterator<Item = String> {
    job.cluster.iter().map(|cluster| format!("--clusters={cluster}"))
}

fn call(program: &str, arguments: impl IntoIterator<Item = String>) -> Call {
    Call { program: program.to_owned(), arguments: arguments.into_iter().collect(), ..Call::default() }
}

impl Native {
    pub fn of(manager: &site::Manager) -> anyhow::Result<Option<Self>> {
        let site::Driver::Batch(settings) = &manager.driver else { return Ok(None) };
        let scheduler = match settings.system {
            System::Slurm { .. } => Scheduler::Slurm,
            System::GridEngine(_) => Scheduler::GridEngine,
            System::Pbs => Scheduler::Pbs,
            System::HtCondor | System::Script(_) => return Ok(None),
        };
        let commands = Commands::new(manager.kind(), settings)?;
        Ok(Some(Self { scheduler, commands, patience: settings.grace.max(HISTORY_WITHIN) }))
    }

    /// One query of the queue for all, and one of the history if that leaves any out. Then what is
    /// cancelled is taken out, if the node has the right. The jobs are of one cluster.
    async fn look(&self, jobs: &[Tracked]) -> anyhow::Result<Vec<Look>> {
        let mut found: BTreeMap<u64, Vec<Sighting>> = BTreeMap::new();
        for jobs in jobs.chunks(IDS_IN_A_COMMAND) {
            self.queue(jobs).await?.into_iter().for_each(|(job, it)| found.entry(job).or_default().push(it));
        }
        let is_gone = |job: &&Tracked| {
            !job.unsighted(found.get(&job.batch.number).map_or(&[], Vec::as_slice)).is_empty()
        };
        for gone in Vec::from_iter(jobs.iter().filter(is_gone).cloned()).chunks(IDS_IN_A_COMMAND) {
            self.history(gone)
                .await?
                .into_iter()
                .for_each(|(job, it)| found.entry(job).or_default().push(it));
        }
        let mut looks = Vec::new();
        for job in jobs {
            let sightings = found.get(&job.batch.number).cloned().unwrap_or_default();
            let cancel_refused = self.remove(job, &job.to_remove(&sightings)).await;
            looks.push(Look { sightings, patience: self.patience, cancel_refused });
        }
        Ok(looks)
    }

    async fn queue(&self, jobs: &[Tracked]) -> anyhow::Result<Entries> {
        match self.scheduler {
            Scheduler::Slurm => slurm::tracked::queue(&self.commands, jobs).await,
            Scheduler::GridEngine => gridengine::tracked::queue(&self.commands, jobs).await,
            Scheduler::Pbs => pbs::tracked::queue(&self.commands, jobs).await,
        }
    }

    async fn history(&self, jobs: &[Tracked]) -> anyhow::Result<Entries> {
        match self.scheduler {
            Scheduler::Slurm => slurm::tracked::history(&self.commands, jobs).await,
            Scheduler::GridEngine => gridengine::tracked::history(&self.commands, jobs).await,
            Scheduler::Pbs => pbs::tracked::history(&self.commands, jobs).await,
        }
    }

    /// Says why not, if it cannot.
    async fn remove(&self, job: &Tracked, doomed: &IndexSet) -> Option<String> {
        doomed.first()?;
        let some = (!job.undecided.is_within(&job.cancel)).then_some(doomed);
        let outcome = self.commands.call(&removal(self.scheduler, &job.batch, job.is_array, some)).await;
        outcome.err().map(|failure| failure.to_string())
    }
}
