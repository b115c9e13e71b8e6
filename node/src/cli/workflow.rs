//! The options that tie jobs together: parents and tags.

use anyhow::ensure;
use clap::Args;
use gridmoot_config::job::JobFile;
use gridmoot_protocol::workflow::{After, Tag};

use super::{client::Client, terminal};
use crate::api::types::{JobStatus, PageQuery};

#[derive(Args)]
pub struct WorkflowOptions {
    /// Wait for jobs of yours: ID (to succeed), afterok:ID[:ID...], afterany:... or afternotok:... (repeatable)
    #[arg(long, value_name = "JOBS")]
    after: Vec<After>,
    /// Wait for this job to succeed, and take all its outputs as inputs (repeatable)
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    input_from: Vec<String>,
    /// A word to list, wait for or cancel the job by (repeatable)
    #[arg(long, value_delimiter = ',')]
    tag: Vec<Tag>,
}

impl WorkflowOptions {
    pub fn add_to(self, job: &mut JobFile) {
        job.after.extend(self.after.into_iter().flat_map(After::clauses));
        job.inputs_from.extend(self.input_from);
        job.tags.extend(self.tag.iter().map(Tag::to_string));
    }
}

#[derive(Args)]
pub struct Tagged {
    /// Your jobs with this tag; if repeated, those with all of them
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<Tag>,
}

impl Tagged {
    pub fn query(&self, all_users: bool) -> PageQuery {
        let tags = Vec::from_iter(self.tags.iter().map(Tag::to_string));
        PageQuery { all: all_users, tag: (!tags.is_empty()).then(|| tags.join(",")), ..PageQuery::default() }
    }

    /// Newest first. A tag that no job has is probably mistyped.
    async fn jobs(&self, client: &Client) -> anyhow::Result<Vec<JobStatus>> {
        let query = self.query(false);
        let tags = query.tag.clone().unwrap_or_default();
        let (jobs, failures) = client.jobs(query, usize::MAX).await?;
        // Waiting for some of them must not pass for waiting for all.
        failures.into_iter().next().map_or(Ok(()), Err)?;
        ensure!(
            !jobs.is_empty(),
            "none of your jobs is tagged {tags}: `gridmoot status ID` shows a job's tags"
        );
        Ok(jobs)
    }
}

/// Jobs by their ids or by their tags.
#[derive(Args)]
pub struct Chosen {
    #[arg(value_name = "ID", required_unless_present = "tags", conflicts_with = "tags")]
    jobs: Vec<String>,
    #[command(flatten)]
    tagged: Tagged,
}

impl Chosen {
    /// Oldest first, so that a parent's outputs are written before its children's.
    pub async fn to_wait_for(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        if !self.jobs.is_empty() {
            return Ok(self.jobs.clone());
        }
        Ok(self.tagged.jobs(client).await?.into_iter().rev().map(|job| job.id).collect())
    }

    /// Newest first, so that no child starts because its parent has just been cancelled.
    pub async fn to_cancel(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        if !self.jobs.is_empty() {
            return Ok(self.jobs.clone());
        }
        let mut jobs = self.tagged.jobs(client).await?;
        jobs.retain(|job| !job.state.is_final());
        if jobs.is_empty() {
            terminal::warn("all the jobs with that tag have already ended");
        }
        Ok(jobs.into_iter().map(|job| job.id).collect())
    }
}
