//! Grid Engine, through its own commands.

mod accounting;
pub mod history;
mod jobs;
mod outlook;
mod queues;
mod request;
mod setup;
mod text;
pub mod tracked;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use gridmoot_config::site;
use gridmoot_protocol::{ids::AttemptId, step::BatchState};

use self::setup::Setup;
use super::{
    batch::{Cached, Census, Listed, Order, Scheduler},
    command::{Call, Commands, Failure},
    inventory::Inventory,
    submission::TAG_PREFIX,
};

pub(super) struct GridEngine {
    names: site::GridEngine,
    setup: Cached<Setup>,
    census: Census,
}

impl GridEngine {
    pub fn new(names: &site::GridEngine) -> Self {
        Self {
            names: names.clone(),
            setup: Cached::default(),
            census: Census::new("qstat", &outlook::OPTIONS, outlook::read),
        }
    }
}

impl Scheduler for GridEngine {
    /// That takes a parallel environment made for the job's own MPI.
    const SPANS_MACHINES: bool = false;

    async fn inventory(&self, commands: &Commands, _: &site::Manager) -> anyhow::Result<Inventory> {
        let setup = self.setup.fresh(Setup::read(commands, &self.names)).await?;
        // `-U` leaves out the queues that the account may not use. `-u` and `-s` keep the jobs few.
        let (user, resources) = (commands.user(), queues::resources(&setup));
        let listing = commands
            .run("qstat", &["-xml", "-f", "-F", &resources, "-U", user, "-u", user, "-s", "r"])
            .await?;
        let queues = queues::read(&listing, &setup).context("cannot read the queues that qstat lists")?;
        Ok(Inventory { queues: self.census.add_outlooks(commands, queues).await })
    }

    async fn request(&self, commands: &Commands, order: Order<'_>) -> anyhow::Result<Call> {
        request::qsub(order, &*self.setup.last(Setup::read(commands, &self.names)).await?)
    }

    fn accepted(&self, printed: &str) -> Option<String> {
        jobs::submitted(printed).map(|id| id.to_string())
    }

    fn is_at_limit(failure: &Failure) -> bool {
        failure.says_any(&["jobs are allowed per", "submit a job with more than"])
    }

    async fn all_jobs(&self, commands: &Commands) -> Result<String, Failure> {
        let listing = commands.run("qstat", &["-u", commands.user()]).await?;
        let ids = listing.lines().filter_map(|line| line.split_whitespace().next());
        Ok(Vec::from_iter(ids.filter(|id| id.parse::<u64>().is_ok())).join(" "))
    }

    async fn list(&self, commands: &Commands, followed: &[AttemptId]) -> anyhow::Result<Vec<Listed>> {
        let listing = commands.run("qstat", &["-xml", "-u", commands.user(), "-s", "prs"]).await?;
        let mut listed = jobs::listed(&listing).context("cannot read the jobs that qstat lists")?;
        listed.retain(|job| followed.binary_search(&job.attempt).is_ok());
        let in_error: BTreeSet<&str> = listed.iter().filter(|job| job.is_stuck).map(jobs::number).collect();
        if !in_error.is_empty() {
            let details = commands.run("qstat", &["-xml", "-j", &Vec::from_iter(in_error).join(",")]).await;
            // They are removed even if their reasons cannot be had.
            jobs::explain(&mut listed, &details.unwrap_or_default());
        }
        Ok(listed)
    }

    async fn history(
        &self,
        commands: &Commands,
        attempts: &[AttemptId],
    ) -> anyhow::Result<BTreeMap<AttemptId, BatchState>> {
        // Each call reads the whole accounting file, so there is one, however many jobs it is about.
        let pattern = match attempts {
            [first, .., last] if first.job != last.job => format!("{TAG_PREFIX}*"),
            [first, ..] => format!("{TAG_PREFIX}{}-*", first.job),
            [] => return Ok(BTreeMap::new()),
        };
        let answer = commands.run("qacct", &["-o", commands.user(), "-j", &pattern]).await;
        let records =
            answer.or_else(|failure| failure.excuse(&["not found", "no jobs running", "No such file"]))?;
        Ok(accounting::endings(&records))
    }

    async fn cancel(&self, commands: &Commands, ids: &[String]) -> Result<(), Failure> {
        commands.run("qdel", ids).await.map(drop)
    }
}
