//! HTCondor, through its own commands, on the slots that share a file system with the node.

pub mod history;
mod jobs;
mod request;
mod slots;

use std::path::Path;

use anyhow::{Context, ensure};
use gridmoot_config::site;
use gridmoot_protocol::ids::AttemptId;
use serde::de::DeserializeOwned;

use super::{
    batch::{Cached, Listed, Order, Scheduler},
    command::{Call, Commands, Failure},
    inventory::{Inventory, Queue, own_queue_names},
};

pub(super) struct HtCondor {
    /// The submit machine's file system domain and architecture, which condor_submit requires of a slot.
    home: Cached<slots::Home>,
}

impl HtCondor {
    pub fn new(spool: &Path) -> anyhow::Result<Self> {
        ensure!(
            !spool.to_string_lossy().contains(request::UNSAFE_IN_PATHS),
            "HTCondor would misread the $, \\ or quotes in {}: set another `spool`",
            spool.display()
        );
        Ok(Self { home: Cached::default() })
    }
}

impl Scheduler for HtCondor {
    /// That takes the parallel universe, and machines dedicated to it.
    const SPANS_MACHINES: bool = false;

    async fn inventory(&self, commands: &Commands, manager: &site::Manager) -> anyhow::Result<Inventory> {
        let read_home = async {
            let printed = commands.run("condor_config_val", &["FILESYSTEM_DOMAIN", "ARCH"]).await?;
            slots::Home::read(&printed)
                .with_context(|| format!("cannot read this from condor_config_val: {printed}"))
        };
        let home = self.home.fresh(read_home).await?;
        let listing = commands.run("condor_status", &["-json", "-attributes", slots::ATTRIBUTES]).await?;
        let machines =
            slots::machines(ads(&listing).context("cannot read what condor_status printed")?, &home);
        ensure!(!machines.is_empty(), "no Linux slot has the node's ARCH and FILESYSTEM_DOMAIN ({home})");
        let queues = own_queue_names(manager).into_iter().map(|name| Queue::open(name, machines.clone()));
        Ok(Inventory { queues: queues.collect() })
    }

    async fn request(&self, _: &Commands, order: Order<'_>) -> anyhow::Result<Call> {
        Ok(Call {
            program: "condor_submit".to_owned(),
            arguments: ["-terse", "-"].map(str::to_owned).into(),
            input: request::description(order),
            give_up_at: None,
        })
    }

    fn accepted(&self, printed: &str) -> Option<String> {
        jobs::submitted(printed).map(|cluster| cluster.to_string())
    }

    fn is_at_limit(failure: &Failure) -> bool {
        failure.says_any(&["would exceed MAX_JOBS_"])
    }

    async fn all_jobs(&self, commands: &Commands) -> Result<String, Failure> {
        commands.run("condor_q", &[commands.user(), "-autoformat", "ClusterId"]).await
    }

    async fn list(&self, commands: &Commands, _: &[AttemptId]) -> anyhow::Result<Vec<Listed>> {
        let constraint = format!("{} =!= undefined", request::TAG_ATTRIBUTE);
        let options = ["-json", "-attributes", jobs::ATTRIBUTES, "-constraint", &constraint];
        let listing = commands.run("condor_q", &options).await?;
        Ok(jobs::listed(ads(&listing).context("cannot read what condor_q printed")?))
    }

    async fn cancel(&self, commands: &Commands, ids: &[String]) -> Result<(), Failure> {
        let answer = commands.run("condor_rm", ids).await;
        answer.or_else(|failure| failure.excuse(&["not found", "already marked for removal"])).map(drop)
    }
}

/// With no ads the tools print nothing at all.
fn ads<T: DeserializeOwned>(listing: &str) -> serde_json::Result<Vec<T>> {
    if listing.trim().is_empty() { Ok(Vec::new()) } else { serde_json::from_str(listing) }
}
