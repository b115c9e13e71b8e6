//! OpenPBS and PBS Professional, written from their manuals. It has never met a PBS server.
//!
//! It reads the long text form, which every version prints and which never shortens an id.

mod jobs;
mod queues;
mod request;
#[cfg(test)]
mod tests;
mod text;
pub mod tracked;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use gridmoot_config::site;
use gridmoot_protocol::{ids::AttemptId, step::BatchState};

use super::{
    batch::{Cached, IDS_IN_A_COMMAND, Listed, Order, Scheduler, no_history},
    command::{Call, Commands, Failure},
    inventory::Inventory,
};
use crate::lock;

/// What is said of a job that ends between two commands.
const ENDED_MEANWHILE: [&str; 2] = ["Unknown Job Id", "Job has finished"];

#[derive(Default)]
pub(super) struct Pbs {
    groups: Cached<Vec<String>>,
    /// The id under which each followed attempt was last listed. History is asked by id, since a
    /// search of it returns weeks of jobs.
    ids: Mutex<BTreeMap<AttemptId, String>>,
}

impl Scheduler for Pbs {
    const SPANS_MACHINES: bool = true;

    async fn inventory(&self, commands: &Commands, _: &site::Manager) -> anyhow::Result<Inventory> {
        let groups = self.groups.fresh(async { Ok(commands.groups().await?) }).await?;
        let server = commands.run("qstat", &["-B", "-f"]).await?;
        let queues = commands.run("qstat", &["-Q", "-f"]).await?;
        let vnodes = commands.run("pbsnodes", &["-a", "-v"]).await?;
        let account = queues::Account { user: commands.user(), groups: &groups };
        Ok(Inventory { queues: queues::read(&server, &queues, &vnodes, &account) })
    }

    async fn request(&self, _: &Commands, order: Order<'_>) -> anyhow::Result<Call> {
        Ok(request::qsub(order))
    }

    fn accepted(&self, printed: &str) -> Option<String> {
        jobs::submitted(printed).map(str::to_owned)
    }

    fn is_at_limit(failure: &Failure) -> bool {
        failure.says_any(&["would exceed", "Maximum number of jobs", "Array job exceeds"])
    }

    async fn all_jobs(&self, commands: &Commands) -> Result<String, Failure> {
        commands.run("qselect", &["-u", commands.user()]).await
    }

    async fn list(&self, commands: &Commands, followed: &[AttemptId]) -> anyhow::Result<Vec<Listed>> {
        // `qstat -u` would choose the short form, and plain `qstat -f` lists everybody's jobs.
        let selected = commands.run("qselect", &["-u", commands.user()]).await?;
        let ids: Vec<&str> = selected.split_whitespace().collect();
        let listed = jobs::listed(&describe(commands, &["-f", "-t"], &ids).await?);
        let ids = &mut *lock(&self.ids);
        ids.extend(listed.iter().map(|job| (job.attempt, job.id.clone())));
        ids.retain(|attempt, _| followed.binary_search(attempt).is_ok());
        Ok(listed)
    }

    async fn history(
        &self,
        commands: &Commands,
        attempts: &[AttemptId],
    ) -> anyhow::Result<BTreeMap<AttemptId, BatchState>> {
        let known: Option<Vec<String>> = {
            let ids = lock(&self.ids);
            attempts.iter().map(|attempt| ids.get(attempt).cloned()).collect()
        };
        // PBS writes its history as the job ends, so what is not there now never will be.
        let mut endings = no_history(attempts);
        match finished(commands, known).await {
            Ok(records) => endings.extend(jobs::endings(&records)),
            Err(failure) if failure.says_any(&["not configured to maintain job history"]) => {}
            Err(failure) => return Err(failure.into()),
        }
        Ok(endings)
    }

    async fn cancel(&self, commands: &Commands, ids: &[String]) -> Result<(), Failure> {
        commands.run("qdel", ids).await.or_else(|failure| failure.excuse(&ENDED_MEANWHILE)).map(drop)
    }
}

/// The records of these jobs or, if one was never seen in the queue, of the account's latest.
async fn finished(commands: &Commands, known: Option<Vec<String>>) -> Result<String, Failure> {
    let selected = match known {
        Some(ids) => ids.join("\n"),
        None => commands.run("qselect", &["-x", "-u", commands.user()]).await?,
    };
    let latest: BTreeSet<&str> = selected.split_whitespace().rev().take(IDS_IN_A_COMMAND).collect();
    describe(commands, &["-x", "-f", "-t"], &Vec::from_iter(latest)).await
}

async fn describe(commands: &Commands, options: &[&str], ids: &[&str]) -> Result<String, Failure> {
    let mut printed = String::new();
    for ids in ids.chunks(IDS_IN_A_COMMAND) {
        let answer = commands.run("qstat", &[options, ids].concat()).await;
        printed += &answer.or_else(|failure| failure.excuse(&ENDED_MEANWHILE))?;
    }
    Ok(printed)
}
