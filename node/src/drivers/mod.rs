//! Batch systems behind one interface.

mod command;
mod inventory;
pub mod local;
mod manager;
mod slurm;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use futures::future::BoxFuture;
use gridmoot_config::site;
use gridmoot_protocol::{
    ids::AttemptId,
    step::{Assignment, BatchState},
};
use gridmoot_runner::AttemptDirectory;
pub use manager::Manager;

use self::inventory::Inventory;
use crate::files::places::Places;

/// A driver hands runners to a batch system and finds them again by their attempt's id, so it
/// keeps nothing that must survive a restart.
trait Driver: Send + Sync {
    fn traits(&self) -> Traits;

    fn inventory(&self) -> BoxFuture<'_, anyhow::Result<Inventory>>;

    /// An error does not mean that the batch system has not taken it. The caller looks.
    fn submit<'a>(
        &'a self,
        assignment: &'a Assignment,
        directory: &'a AttemptDirectory,
    ) -> BoxFuture<'a, anyhow::Result<BatchState>>;

    /// One query for all. An attempt that is left out is not in the batch system.
    fn states<'a>(
        &'a self,
        attempts: &'a [AttemptId],
    ) -> BoxFuture<'a, anyhow::Result<BTreeMap<AttemptId, BatchState>>>;

    /// Takes attempts out of the batch system. Their runners have already been told to stop.
    fn cancel<'a>(&'a self, attempts: &'a [AttemptId]) -> BoxFuture<'a, anyhow::Result<()>>;

    /// Returns when the batch system should be asked again about its attempts.
    fn pause(&self) -> BoxFuture<'_, ()>;
}

struct Traits {
    /// How long one submission goes on starting elements: enough to outweigh what it costs.
    pack_for: Duration,
    /// How long a runner's files may lag behind the batch system's word that it has ended.
    grace: Duration,
    /// Whether others use the batch system too, so that its capacity must be asked again.
    shared: bool,
    spans_machines: bool,
    gpu_locks: Vec<PathBuf>,
}

async fn start(
    settings: &site::Manager,
    places: &Places,
    hidden: &[PathBuf],
) -> anyhow::Result<Box<dyn Driver>> {
    Ok(match &settings.driver {
        site::Driver::Local(own) => Box::new(local::Local::start(settings, own, places, hidden).await?),
        site::Driver::Slurm(own) => Box::new(slurm::Slurm::start(settings, own, places)?),
    })
}
