//! Batch systems behind one interface.
//!
//! [`Manager`] gathers attempts into submissions and polls for them. `local` runs them itself.
//! The other kinds are each a [`batch::Scheduler`], and share all else through `batch`.

mod batch;
mod command;
pub mod detect;
mod environments;
mod gridengine;
pub mod history;
mod htcondor;
mod inventory;
mod line;
pub mod local;
mod manager;
mod outlook;
mod pbs;
mod script;
mod setup;
mod slurm;
mod software;
mod submission;
pub mod tracking;
mod watched;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use command::Call;
use futures::future::BoxFuture;
use gridmoot_config::site::{self, System};
use gridmoot_protocol::{
    ids::{AttemptId, UserName},
    step::BatchState,
};
pub use manager::Manager;
pub use setup::Setup;

use self::{inventory::Inventory, submission::Submission};
use crate::files::{places::Places, spot::Spot};

/// A driver hands runners to a batch system and finds them again by their submission's tag, so it
/// keeps nothing that must survive a restart.
trait Driver: Send + Sync {
    fn traits(&self) -> Traits;

    fn inventory(&self) -> BoxFuture<'_, anyhow::Result<Inventory>>;

    /// Returns its state, and the batch system's id for it.
    fn submit<'a>(
        &'a self,
        submission: &'a Submission,
    ) -> BoxFuture<'a, Result<(BatchState, String), SubmitError>>;

    /// Removes every job of an account, whoever submitted it, and returns once they are dead.
    fn purge<'a>(&'a self, account: &'a UserName) -> BoxFuture<'a, anyhow::Result<()>>;

    /// One query for all, after which the cancelled ones are taken out of the batch system. An
    /// attempt that is left out of the answer is not in it.
    fn look<'a>(&'a self, attempts: &'a BTreeMap<AttemptId, Followed>) -> BoxFuture<'a, Sightings>;

    /// Returns when the batch system should be asked again about its attempts.
    fn pause(&self) -> BoxFuture<'_, ()>;
}

/// Each attempt's state, or why it could not be had.
type Sightings = BTreeMap<AttemptId, Result<BatchState, String>>;

struct Traits {
    /// How long one submission goes on starting elements: enough to outweigh what it costs.
    pack_for: Duration,
    /// How long a runner's files may lag behind the batch system's word that it has ended.
    grace: Duration,
    /// The pause between queries, where others use the batch system too and its capacity changes.
    poll: Option<Duration>,
    max_array: u32,
    spans_machines: bool,
    gpu_locks: Vec<PathBuf>,
}

/// An attempt that has been handed over.
struct Followed {
    spot: Spot,
    /// Its runner has been told to stop already.
    cancelled: bool,
}

/// It does not mean that the batch system has not taken the submission. The caller looks.
#[derive(Clone, Debug)]
struct SubmitError {
    complaint: String,
    /// The batch system has too many jobs, and would take fewer, or these later.
    at_limit: bool,
}

impl From<anyhow::Error> for SubmitError {
    fn from(error: anyhow::Error) -> Self {
        Self { complaint: format!("{error:#}"), at_limit: false }
    }
}

async fn start(
    manager: &site::Manager,
    places: &Places,
    hidden: &[PathBuf],
) -> anyhow::Result<Box<dyn Driver>> {
    let settings = match &manager.driver {
        site::Driver::Local(own) => {
            return Ok(Box::new(local::Local::start(manager, own, places, hidden).await?));
        }
        site::Driver::Batch(settings) => settings,
    };
    match &settings.system {
        System::Slurm { memory_per_cpu } => {
            batch::start(slurm::Slurm::new(*memory_per_cpu), manager, settings, places)
        }
        System::HtCondor => batch::start(htcondor::HtCondor::new(&places.spool)?, manager, settings, places),
        System::GridEngine(names) => {
            batch::start(gridengine::GridEngine::new(names), manager, settings, places)
        }
        System::Pbs => batch::start(pbs::Pbs::default(), manager, settings, places),
        System::Script(program) => batch::start(script::Script::new(program), manager, settings, places),
    }
}
