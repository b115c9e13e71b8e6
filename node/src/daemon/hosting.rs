//! The host's work on an attempt's directory: staging, stopping, sealing and removing it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use gridmoot_protocol::{
    host::HostedPhase,
    ids::{AttemptId, Label},
    index_set::IndexSet,
    outcome::Report,
    step::{Assignment, CollectError, Event, HostEvent, Tally},
};
use gridmoot_runner::{AttemptDirectory, Limits, Sealing};
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Core, Node};
use crate::{blocking, drivers::Manager, files::fetch, lock};

/// A slot is not held longer than this for an origin that cannot deliver. Fragments are kept.
const STAGE_TRIES: u32 = 6;
const STAGE_AGAIN_AFTER: Duration = Duration::from_millis(250);
const CLEAN_AGAIN_AFTER: Duration = Duration::from_secs(30);
const SEAL_LOOK_EVERY: Duration = Duration::from_millis(250);
const SEAL_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// The stagings under way, so that a cancelled one can be ended before its directory is removed.
#[derive(Default)]
pub struct Stagings(Mutex<HashMap<AttemptId, (CancellationToken, JoinHandle<()>)>>);

pub fn stage(node: &Arc<Node>, assignment: Arc<Assignment>) {
    let (attempt, abandoned) = (assignment.attempt, CancellationToken::new());
    let (staging_node, token) = (node.clone(), abandoned.clone());
    let task = tokio::spawn(async move {
        let node = staging_node;
        let Some(fetched) = token.run_until_cancelled(fetch_inputs(&node, &assignment)).await else { return };
        let outcome = match fetched {
            Ok(inputs) => prepare(&node, &assignment).await.map(|()| inputs),
            Err(error) => Err(error),
        };
        let outcome = outcome.map_err(|error| format!("{error:#}"));
        if let Err(reason) = &outcome {
            tracing::warn!(%attempt, "handing it back: {reason}");
        }
        node.engine.send(Event::Host(attempt, HostEvent::Staged(outcome))).await;
    });
    lock(&node.stagings.0).insert(attempt, (abandoned, task));
}

async fn fetch_inputs(node: &Arc<Node>, assignment: &Assignment) -> anyhow::Result<Tally> {
    let spec = assignment.spec.peek()?;
    let Some(manifest) = spec.inputs else { return Ok(Tally::default()) };
    let shelf = node.places.cache_of(assignment.origin, &spec.owner.name);
    let mut tries = 0;
    loop {
        tries += 1;
        match fetch::inputs(node, assignment.origin, assignment.attempt, &shelf, manifest).await {
            Err(CollectError::Interrupted(_)) if tries < STAGE_TRIES => {
                sleep(STAGE_AGAIN_AFTER * (1 << tries)).await
            }
            outcome => return outcome.context("the inputs could not be fetched"),
        }
    }
}

async fn prepare(node: &Node, assignment: &Assignment) -> anyhow::Result<()> {
    let owner = assignment.spec.peek()?.owner;
    tracing::info!(attempt = %assignment.attempt, %owner, elements = %assignment.indices, share = %assignment.share, "accepted");
    let directory = node.places.attempt(assignment.attempt);
    let cache = node.places.cache_of(assignment.origin, &owner.name).0;
    let mut plan = node.manager_of(assignment).plan(assignment.clone(), node.identity.me.name.clone(), cache);
    let storage = &node.settings().storage;
    plan.limits = Limits {
        log_bytes: storage.max_log,
        output_bytes: storage.max_outputs,
        disk_bytes: storage.max_job_disk,
        min_free: node.disk.spool_margin(),
    };
    blocking(move || directory.create(&plan)).await.context("the spool cannot be written")
}

pub async fn stop(node: Arc<Node>, assignment: Arc<Assignment>, cancel: IndexSet) {
    let (attempt, all) = (assignment.attempt, cancel == assignment.indices);
    let (directory, manager) = (node.places.attempt(attempt), node.manager_of(&assignment));
    // The order is repeated until the attempt has ended, so a failure here is tried again.
    let withdrawn = blocking(move || directory.stop(&cancel)).await.unwrap_or_else(|error| {
        tracing::debug!(%attempt, "cannot leave the order to stop: {error}");
        false
    });
    if withdrawn || all {
        manager.cancel(attempt);
    }
}

pub async fn seal(node: Arc<Node>, assignment: Arc<Assignment>) {
    let (attempt, indices) = (assignment.attempt, &assignment.indices);
    let (directory, grace) = (node.places.attempt(attempt), node.manager_of(&assignment).grace);
    let report = loop {
        match report_of(&directory, indices, grace).await {
            Ok(report) => break report,
            Err(error) => {
                tracing::error!(%attempt, "cannot read {}, and will try again: {error}", directory.0.display())
            }
        }
        sleep(SEAL_AGAIN_AFTER).await;
    };
    tracing::info!(%attempt, ran = report.results.len(), fault = report.fault, "ended");
    node.engine.send(Event::Host(attempt, HostEvent::Sealed(report))).await;
}

/// Waits for the runner to sign off, until it has shown no sign of life for `grace`.
async fn report_of(
    directory: &AttemptDirectory,
    indices: &IndexSet,
    grace: Duration,
) -> std::io::Result<Report> {
    let mut last_sign = None;
    loop {
        let (directory, indices) = (directory.clone(), indices.clone());
        let looked =
            blocking(move || (gridmoot_runner::seal(&directory, &indices), directory, indices)).await;
        let (pulse, directory, indices) = match looked {
            (Ok(Sealing::Unfinished(pulse)), directory, indices) => (pulse, directory, indices),
            (Ok(Sealing::Done(report)), ..) => return Ok(report),
            (Err(error), ..) => return Err(error),
        };
        let (_, since) = *match last_sign.take().filter(|(last, _)| *last == pulse) {
            Some(unchanged) => last_sign.insert(unchanged),
            None => last_sign.insert((pulse, Instant::now())),
        };
        if since.elapsed() >= grace {
            return blocking(move || gridmoot_runner::salvage(&directory, &indices)).await;
        }
        sleep(SEAL_LOOK_EVERY).await;
    }
}

pub fn clean(node: &Arc<Node>, assignment: Arc<Assignment>) {
    let (node, attempt) = (node.clone(), assignment.attempt);
    let staging = lock(&node.stagings.0).remove(&attempt);
    tokio::spawn(async move {
        if let Some((abandoned, task)) = staging {
            abandoned.cancel();
            let _ = task.await;
        }
        loop {
            let directory = node.places.attempt(attempt);
            match blocking(move || directory.remove()).await {
                Ok(()) => return node.engine.send(Event::Host(attempt, HostEvent::Cleaned)).await,
                Err(error) => {
                    tracing::warn!(%attempt, "cannot remove its directory, and will try again: {error}")
                }
            }
            sleep(CLEAN_AGAIN_AFTER).await;
        }
    });
}

/// An attempt cannot be followed without the manager that it was handed to.
pub fn check_managers(core: &Core, managers: &BTreeMap<Label, Arc<Manager>>) -> anyhow::Result<()> {
    for hosted in core
        .site
        .host()
        .attempts()
        .filter(|hosted| !matches!(hosted.phase, HostedPhase::Ended(_) | HostedPhase::Released))
    {
        let manager = &hosted.assignment.share.manager;
        ensure!(
            managers.contains_key(manager),
            "the manager {manager} has left gridmoot.toml or has no slots, but still runs job {}. Put it back until its jobs have ended",
            hosted.assignment.attempt.job
        );
    }
    Ok(())
}
