//! Slurm, through its own commands.

mod access;
pub mod history;
mod hostlist;
mod jobs;
mod machines;
mod outlook;
mod request;
pub mod tracked;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use gridmoot_config::site;
use gridmoot_protocol::ids::{AttemptId, Label};

use self::access::Access;
use super::{
    batch::{Cached, Census, Listed, Order, Scheduler},
    command::{Call, Commands, Failure},
    inventory::Inventory,
};
use crate::lock;

pub(super) struct Slurm {
    memory_per_cpu: bool,
    access: Cached<Access>,
    census: Census,
    /// The clusters to which `sbatch` has said that it sent a job.
    clusters: Mutex<BTreeSet<Label>>,
}

impl Slurm {
    pub fn new(memory_per_cpu: bool) -> Self {
        Self {
            memory_per_cpu,
            access: Cached::default(),
            census: Census::new("squeue", &outlook::OPTIONS, outlook::read),
            clusters: Mutex::default(),
        }
    }
}

impl Scheduler for Slurm {
    const SPANS_MACHINES: bool = true;

    async fn inventory(&self, commands: &Commands, manager: &site::Manager) -> anyhow::Result<Inventory> {
        let format = format!("--Format={}", machines::FORMAT);
        let listing = commands.run("sinfo", &["--local", "--all", "--noheader", "--Node", &format]).await?;
        let access = self.access.fresh(Access::read(commands)).await?;
        let mut queues = machines::queues(&listing, access.whole_machines)?;
        if access.sees_all_jobs {
            queues = self.census.add_outlooks(commands, queues).await;
        }
        queues.retain(|queue| access.allows(&queue.name, manager));
        Ok(Inventory { queues })
    }

    async fn request(&self, _: &Commands, order: Order<'_>) -> anyhow::Result<Call> {
        Ok(request::sbatch(order, self.memory_per_cpu))
    }

    fn accepted(&self, printed: &str) -> Option<String> {
        let (id, cluster) = jobs::submitted(printed)?;
        lock(&self.clusters).extend(cluster);
        Some(id.to_string())
    }

    fn is_at_limit(failure: &Failure) -> bool {
        // An array is invalid when it is larger than MaxArraySize.
        failure.says_any(&["MaxSubmit", "GrpSubmit", request::RETRYING, "Invalid job array specification"])
    }

    async fn all_jobs(&self, commands: &Commands) -> Result<String, Failure> {
        let states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,COMPLETING";
        commands
            .run("squeue", &["--noheader", "--all", "--format=%F", states, "--user", commands.user()])
            .await
    }

    async fn kill(&self, commands: &Commands, _: &[String]) -> Result<(), Failure> {
        let theirs = ["--quiet", "--user", commands.user()];
        let killed = commands
            .run("scancel", &[&theirs[..], &["--state=RUNNING", "--full", "--signal=KILL"]].concat())
            .await;
        commands.run("scancel", &theirs).await.and(killed).map(drop)
    }

    async fn list(&self, commands: &Commands, _: &[AttemptId]) -> anyhow::Result<Vec<Listed>> {
        let named = lock(&self.clusters).clone();
        let mut listed = Vec::new();
        for cluster in [None].into_iter().chain(named.iter().map(|name| Some(name.as_str()))) {
            // `--all` includes hidden partitions.
            let mut options = ["--noheader", "--all", "--array", "--states=all"].map(str::to_owned).to_vec();
            options.extend([format!("--format={}", jobs::FORMAT), format!("--user={}", commands.user())]);
            options.extend(cluster.map(cluster_option));
            listed.extend(jobs::listed(&commands.run("squeue", &options).await?, cluster));
        }
        Ok(listed)
    }

    /// With a filter such as `--name`, scancel takes one pending job of an array for all of them.
    async fn cancel(&self, commands: &Commands, ids: &[String]) -> Result<(), Failure> {
        let mut by_cluster: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
        for (id, cluster) in ids.iter().map(|id| jobs::split_id(id)) {
            by_cluster.entry(cluster).or_default().push(id.to_owned());
        }
        let mut outcome = Ok(());
        for (cluster, ids) in by_cluster {
            let options = ["--quiet".to_owned()].into_iter().chain(cluster.map(cluster_option)).chain(ids);
            outcome = outcome.and(commands.run("scancel", &Vec::from_iter(options)).await.map(drop));
        }
        outcome
    }
}

fn cluster_option(cluster: &str) -> String {
    format!("--clusters={cluster}")
}
