//! The host's work on an attempt's directory: staging, stopping, sealing and removing it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Context;
use gridmoot_protocol::{
    ids::AttemptId,
    index_set::IndexSet,
    outcome::Report,
    step::{Assignment, CollectError, Event, HostEvent, Tally},
};
use gridmoot_runner::{Answer, Errand, Limits, Sealing};
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::{
    blocking,
    files::{fetch, spot::Spot},
    lock,
};

/// A slot is not held longer than this for an origin that cannot deliver. Fragments are kept.
const STAGE_TRIES: u32 = 6;
const STAGE_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// A try that lasts this long has not stalled, so a long transfer outlives any number of lost routes.
const STAGE_IS_MOVING_AFTER: Duration = Duration::from_secs(60);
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
    let shelf = node.places.cache_of(assignment.origin, &spec.owner);
    let mut tries = 0;
    loop {
        let began = Instant::now();
        let fetched = fetch::inputs(node, assignment, &shelf, manifest).await;
        tries = if began.elapsed() > STAGE_IS_MOVING_AFTER { 1 } else { tries + 1 };
        match fetched {
            Err(CollectError::Interrupted(_)) if tries < STAGE_TRIES => {
                sleep(STAGE_AGAIN_AFTER * (1 << tries)).await
            }
            outcome => return outcome.context("the inputs could not be fetched"),
        }
    }
}

async fn prepare(node: &Node, assignment: &Assignment) -> anyhow::Result<()> {
    let spec = assignment.spec.peek()?;
    tracing::info!(attempt = %assignment.attempt, owner = %spec.owner, elements = %assignment.indices, share = %assignment.share, "accepted");
    let (spot, shelf) =
        (node.places.spot_of(assignment), node.places.cache_of(assignment.origin, &spec.owner));
    if let Some(since) = assignment.tenancy {
        node.tenancies.begin(node, &spot, since).await?;
    }
    let mut inputs = Vec::new();
    if let Some(manifest) = spec.inputs.filter(|_| spot.account.is_some()) {
        let shelf = shelf.clone();
        let listed = blocking(move || shelf.manifest(manifest)).await?.for_elements(&assignment.indices);
        inputs.extend(BTreeSet::from_iter(listed.blobs().chain([manifest])));
    }
    let storage = &node.settings().storage;
    let limits = Limits {
        log_bytes: storage.max_log,
        output_bytes: storage.max_outputs,
        disk_bytes: storage.max_job_disk,
        min_free: node.disk.spool_margin(),
    };
    let cache = if spot.account.is_some() { spot.directory.inputs() } else { shelf.0.clone() };
    let plan = node.manager_of(assignment).context("its manager has been removed")?.plan(
        assignment.clone(),
        node.identity.me.name.clone(),
        cache,
        limits,
    );
    let files = inputs.iter().map(|blob| shelf.path(*blob)).collect();
    spot.ask_with(Errand::Create(plan.into(), inputs), files)
        .await
        .map(drop)
        .context("the spool cannot be written")
}

pub async fn stop(node: Arc<Node>, assignment: Arc<Assignment>, cancel: IndexSet) {
    let (attempt, all) = (assignment.attempt, cancel == assignment.indices);
    // The order is repeated until the attempt has ended, so a failure here is tried again.
    let withdrawn =
        node.places.spot_of(&assignment).holds(Errand::Stop(cancel)).await.unwrap_or_else(|error| {
            tracing::debug!(%attempt, "cannot leave the order to stop: {error}");
            false
        });
    if let Some(manager) = node.manager_of(&assignment).filter(|_| withdrawn || all) {
        manager.cancel(attempt);
    }
}

pub async fn seal(node: Arc<Node>, assignment: Arc<Assignment>) {
    let (attempt, indices) = (assignment.attempt, &assignment.indices);
    let (spot, grace) =
        (node.places.spot_of(&assignment), node.manager_of(&assignment).map(|manager| manager.grace()));
    let report = loop {
        match report_of(&spot, indices, grace.unwrap_or_default()).await {
            Ok(report) => break report,
            Err(error) => {
                tracing::error!(%attempt, "cannot read {}, and will try again: {error}", spot.directory.0.display())
            }
        }
        sleep(SEAL_AGAIN_AFTER).await;
    };
    tracing::info!(%attempt, ran = report.results.len(), fault = report.fault, "ended");
    node.engine.send(Event::Host(attempt, HostEvent::Sealed(report))).await;
}

/// Waits for the runner to sign off, until it has shown no sign of life for `grace`.
async fn report_of(spot: &Spot, indices: &IndexSet, grace: Duration) -> std::io::Result<Report> {
    let (mut last_sign, mut errand) = (None, Errand::Seal as fn(IndexSet) -> Errand);
    loop {
        let pulse = match spot.ask(errand(indices.clone())).await? {
            Answer::Sealing(Sealing::Done(report)) => return Ok(report),
            Answer::Sealing(Sealing::Unfinished(pulse)) => pulse,
            _ => return Err(std::io::ErrorKind::InvalidData.into()),
        };
        let (_, since) = *match last_sign.take().filter(|(last, _)| *last == pulse) {
            Some(unchanged) => last_sign.insert(unchanged),
            None => last_sign.insert((pulse, Instant::now())),
        };
        if since.elapsed() >= grace {
            errand = Errand::Salvage;
        } else {
            sleep(SEAL_LOOK_EVERY).await;
        }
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
            match remove(&node, &assignment).await {
                Ok(()) => return node.engine.send(Event::Host(attempt, HostEvent::Cleaned)).await,
                Err(error) => {
                    tracing::warn!(%attempt, "cannot remove its directory, and will try again: {error}")
                }
            }
            sleep(CLEAN_AGAIN_AFTER).await;
        }
    });
}

/// Under an account, the node may have a directory of its own for the attempt as well.
async fn remove(node: &Node, assignment: &Assignment) -> std::io::Result<()> {
    // An account that the node has never acted as has no area, and cannot be asked.
    if let Some(account) = &assignment.account
        && tokio::fs::try_exists(node.places.accounts().join(account.as_str())).await?
    {
        node.places.spot_of(assignment).ask(Errand::Remove).await?;
    }
    node.places.spot(assignment.attempt, None).ask(Errand::Remove).await.map(drop)
}
