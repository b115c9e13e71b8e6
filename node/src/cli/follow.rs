//! `wait`, `cancel`, `abandon` and `remove`, and following a job to its end.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::StreamExt;
use gridmoot_protocol::index_set::IndexSet;

use super::{
    client::{Client, patiently},
    in_place, outputs, show, terminal,
};
use crate::api::types::{Abandonment, JobState, JobStatus, Removal, Selection};

/// A job that is held up for less than this needs no explanation.
const EXPLAIN_AFTER: Duration = Duration::from_secs(3);
const CANCEL_SHOWN_WITHIN: Duration = Duration::from_secs(6);

pub async fn wait(client: &Client, jobs: &[String], json: bool) -> anyhow::Result<u8> {
    // A mistyped id is reported now, and not after hours of waiting for the others.
    let mut statuses = Vec::new();
    for job in jobs {
        statuses.push(client.status(job).await?);
    }
    let bar = terminal::element_bar(statuses.iter().map(|status| show::total(&status.elements)).sum());
    let mut done_before = 0;
    for status in &mut statuses {
        if !status.state.is_final() {
            let update = |status: &JobStatus| show_progress(&bar, done_before, status);
            *status = until_finished(client, &status.id, update).await?;
        }
        done_before += show::total(&status.elements);
        outputs::bring_home(client, status).await?;
        bar.suspend(|| report(status, true));
    }
    bar.finish_and_clear();
    if json {
        terminal::json(&statuses)?;
    }
    Ok(statuses.iter().any(|status| status.state != JobState::Succeeded).into())
}

pub fn show_progress(bar: &indicatif::ProgressBar, done_before: u64, status: &JobStatus) {
    let transfer = status.transfer.map(|transfer| format!(", moving {}", show::moved(transfer)));
    bar.set_position(done_before + show::ended(&status.elements));
    bar.set_message(format!("{} {}{}", status.state, show::sites_of(status), transfer.unwrap_or_default()));
}

/// Follows a job through restarts of its node, and says once what holds it up.
pub async fn until_finished(
    client: &Client,
    job: &str,
    mut update: impl FnMut(&JobStatus),
) -> anyhow::Result<JobStatus> {
    let mut said = BTreeSet::new();
    patiently(async || {
        let mut statuses = client.lines::<JobStatus>(&format!("jobs/{job}/watch"), &()).await?;
        let (mut obstacles, mut since) = (Vec::new(), Instant::now());
        loop {
            let unsaid = obstacles.iter().any(|obstacle| !said.contains(obstacle));
            tokio::select! {
                status = statuses.next() => {
                    let status = status.ok_or_else(|| anyhow::anyhow!("the node stopped following job {job}"))??;
                    update(&status);
                    if status.state.is_final() {
                        return Ok(status);
                    }
                    if obstacles != self::obstacles(&status) {
                        (obstacles, since) = (self::obstacles(&status), Instant::now());
                    }
                }
                () = tokio::time::sleep_until((since + EXPLAIN_AFTER).into()), if unsaid => {
                    for obstacle in obstacles.iter().filter(|obstacle| said.insert((*obstacle).clone())) {
                        terminal::warn(format_args!("job {job}: {obstacle}"));
                    }
                }
            }
        }
    })
    .await
}

/// As [`until_finished`], and says nothing.
pub async fn to_the_end(
    client: &Client,
    job: &str,
    mut update: impl FnMut(&JobStatus),
) -> anyhow::Result<()> {
    patiently(async || {
        let mut statuses = client.lines::<JobStatus>(&format!("jobs/{job}/watch"), &()).await?;
        while let Some(status) = statuses.next().await.transpose()? {
            update(&status);
            if status.state.is_final() {
                return Ok(());
            }
        }
        anyhow::bail!("the node stopped following job {job}")
    })
    .await
}

fn obstacles(status: &JobStatus) -> Vec<String> {
    let waiting = status.waiting_for.iter().filter(|verdict| {
        status.state == JobState::Waiting && (verdict.fits || status.waiting_for.len() == 1)
    });
    waiting
        .map(|verdict| format!("waiting: {} {}", verdict.site, verdict.reason))
        .chain(status.notes.clone())
        .collect()
}

/// Says how a job ended. `run` leaves out what its own exit code already says.
pub fn report(status: &JobStatus, always: bool) {
    for remark in &status.remarks {
        terminal::warn(format_args!("job {}: {remark}", status.id));
    }
    let plain_exit = status.array.is_none()
        && status.reason.as_ref().is_some_and(|reason| {
            *reason == format!("it exited with code {}", status.exit_code.unwrap_or(0))
        });
    if always || !(plain_exit || status.state == JobState::Succeeded) {
        let place =
            if status.sites.is_empty() { String::new() } else { format!(" at {}", show::sites_of(status)) };
        let cause = status.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        terminal::warn(format_args!("job {} {}{place}{cause}", status.id, status.state));
    }
}

/// Waits a moment to see them end.
pub async fn cancel(
    client: &Client,
    jobs: &[String],
    indices: Option<IndexSet>,
    json: bool,
) -> anyhow::Result<u8> {
    let selection = Selection { indices: indices.as_ref().map(ToString::to_string) };
    let mut statuses =
        each(jobs, async |job| client.post(&format!("jobs/{job}/cancel"), &selection).await).await;
    for status in &statuses {
        in_place::cancel(status, indices.as_ref()).await;
    }
    let deadline = tokio::time::Instant::now() + CANCEL_SHOWN_WITHIN;
    for status in &mut statuses {
        let id = status.id.clone();
        if selection.indices.is_none() && !status.state.is_final() {
            let _ = tokio::time::timeout_at(
                deadline,
                until_finished(client, &id, |latest| *status = latest.clone()),
            )
            .await;
        }
        status.remarks.iter().for_each(|remark| terminal::warn(format_args!("job {id}: {remark}")));
        terminal::warn(match (&selection.indices, status.state) {
            (Some(indices), _) => format!("job {id}: cancelling what has not finished of {indices}"),
            (None, JobState::Cancelled) => format!("job {id} cancelled"),
            (None, state) if state.is_final() && status.unfetched => {
                format!(
                    "job {id} has already {state}; its outputs are not written until you `gridmoot fetch {id}`"
                )
            }
            (None, state) if state.is_final() => format!("job {id} has already {state}"),
            (None, _) => format!("job {id} is being cancelled, and will show so once its host confirms"),
        });
    }
    conclude(jobs, &statuses, json)
}

pub async fn abandon(client: &Client, jobs: &[String], how: &Abandonment, json: bool) -> anyhow::Result<u8> {
    let statuses = each(jobs, async |job| client.post(&format!("jobs/{job}/abandon"), how).await).await;
    for status in &statuses {
        status.remarks.iter().for_each(|remark| terminal::warn(format_args!("job {}: {remark}", status.id)));
        terminal::warn(format_args!("job {} is now {}", status.id, status.state));
    }
    conclude(jobs, &statuses, json)
}

pub async fn remove(client: &Client, jobs: &[String], force: bool, json: bool) -> anyhow::Result<u8> {
    let request =
        |job: &str| client.request(reqwest::Method::DELETE, &format!("jobs/{job}")).query(&Removal { force });
    let statuses = each(jobs, async |job| Ok(client.send(request(job)).await?.json().await?)).await;
    conclude(jobs, &statuses, json)
}

/// Asks about each job, even if another cannot be found.
async fn each(jobs: &[String], ask: impl AsyncFn(&str) -> anyhow::Result<JobStatus>) -> Vec<JobStatus> {
    let mut statuses = Vec::new();
    for job in jobs {
        statuses.extend(ask(job).await.inspect_err(|error| terminal::warn(format_args!("{error:#}"))));
    }
    statuses
}

fn conclude(jobs: &[String], statuses: &[JobStatus], json: bool) -> anyhow::Result<u8> {
    if json {
        terminal::json(&statuses)?;
    }
    Ok((statuses.len() < jobs.len()).into())
}
