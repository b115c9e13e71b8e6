//! Listing, following and cancelling jobs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use gridmoot_protocol::{
    codec,
    ids::{JobId, SiteId},
    index_set::IndexSet,
    origin::{Element, JobRecord, JobState, Phase, Submitted},
    outcome::Ending,
    record::{Records, Table},
    spec::Spec,
    step::{Event, OriginEvent},
};

use super::{
    caller::Caller,
    error::{ApiError, JsonBody, Parameters, field},
    status::{Job, Sighting, json_time},
    stream_lines,
    submit::site_ids,
    types::{Abandonment, ElementStatus, JobStatus, Page, PageQuery, Removal, Selection},
    workflow,
};
use crate::{
    blocking,
    daemon::{Core, Node, janitor},
    store::Store,
};

const PAGE_DEFAULT: usize = 100;
const PAGE_MAX: usize = 1000;
/// A site that goes out of reach changes what a job's status says, without changing the job.
const WATCH_LOOK_EVERY: Duration = Duration::from_secs(2);
const TRANSFER_LOOK_EVERY: Duration = Duration::from_millis(200);
const ARRAY_UPDATES_EVERY: Duration = Duration::from_millis(25);

type Answer<T> = Result<Json<T>, ApiError>;

fn page_size(query: &PageQuery) -> usize {
    query.limit.unwrap_or(PAGE_DEFAULT).clamp(1, PAGE_MAX)
}

pub async fn status(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
) -> Answer<JobStatus> {
    Job::find(&node, &caller, &job).await?.status(&node).await.map(Json)
}

/// As it was submitted and in the wire format, for a client that checks its user's signature.
pub async fn spec(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
) -> Result<Vec<u8>, ApiError> {
    let Job { spec, submitted, .. } = Job::find(&node, &caller, &job).await?;
    Ok(codec::encode(&Spec { inputs: submitted.own_inputs, ..spec }))
}

/// Newest first.
pub async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Parameters(query): Parameters<PageQuery>,
) -> Answer<Page<JobStatus>> {
    if query.all && !caller.is_admin() {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "only root and the node's own account see other users' jobs",
        ));
    }
    let tags = workflow::tags(query.tag.iter().flat_map(|tags| tags.split(',')))?;
    if query.all && !tags.is_empty() {
        return Err(ApiError::invalid("tags select among your own jobs: leave out `all` or `tag`"));
    }
    let table = if query.all { Table::JobOrder.key() } else { Table::JobsByOwner.key().user(&caller.user) };
    let keys = table.clone().number(0)..=table.number(query.from.unwrap_or(u64::MAX));
    let (store, size) = (node.store.clone(), page_size(&query));
    let mut ids: Vec<JobId> = blocking(move || {
        let if_tagged = |id: std::io::Result<JobId>| {
            let id = id?;
            let has_tags = |job: Submitted| job.workflow.tags.is_superset(&tags);
            let wanted = tags.is_empty() || store.get(&Table::Specs.key().job(id))?.is_some_and(has_tags);
            std::io::Result::Ok(wanted.then_some(id))
        };
        store
            .range(keys)
            .rev()
            .filter_map(|id| if_tagged(id).transpose())
            .take(size + 1)
            .collect::<Result<_, _>>()
    })
    .await?;
    let first_of_next = ids.split_off(size.min(ids.len())).pop();
    let listed = ids.clone();
    let sighting = node.engine.read(move |core| Sighting::take(core, &listed)).await;
    blocking(move || {
        let mut items = Vec::new();
        for id in ids {
            if let Some(submitted) = node.store.get(&Table::Specs.key().job(id))? {
                items.push(sighting.status(&node, &Job::from_record(&node, submitted)?)?);
            }
        }
        let next = first_of_next.map(|id| job_number(&node.store, id)).transpose()?.flatten();
        Ok(Json(Page { items, next }))
    })
    .await
}

/// In this order, because a job can finish between the two reads.
fn job_number(store: &Store, id: JobId) -> std::io::Result<Option<u64>> {
    for table in [Table::LiveJobs, Table::FinishedJobs] {
        if let Some(record) = store.get::<JobRecord>(&table.key().job(id))? {
            return Ok(Some(record.number));
        }
    }
    Ok(None)
}

/// The job's status now and at each change, until it has finished.
pub async fn watch(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
) -> Result<Response, ApiError> {
    let job = Job::find(&node, &caller, &job).await?;
    Ok(stream_lines(async move |lines| {
        let mut changes = node.watchers.subscribe(job.id);
        let mut last = None;
        loop {
            let status = job.status(&node).await?;
            let news = without_countdowns(status.clone());
            if last.as_ref() != Some(&news) {
                lines.send(&status).await;
            }
            let moving = status.elements.staging + status.elements.returning > 0;
            if last.insert(news).state.is_final() {
                return Ok(());
            }
            if job.spec.array.is_some() {
                tokio::time::sleep(ARRAY_UPDATES_EVERY).await;
            }
            let _ = tokio::time::timeout(
                if moving { TRANSFER_LOOK_EVERY } else { WATCH_LOOK_EVERY },
                changes.changed(),
            )
            .await;
        }
    }))
}

/// The mere passing of time is no change.
fn without_countdowns(mut status: JobStatus) -> JobStatus {
    for site in &mut status.waiting_for {
        (site.expected_start, site.start_within_seconds) = (None, None);
    }
    status
}

/// The selected elements, all of which must be the job's.
pub fn selected(job: &Job, indices: Option<&str>) -> Result<IndexSet, ApiError> {
    let all = job.spec.indices();
    let Some(text) = indices else { return Ok(all) };
    let indices: IndexSet = field("indices", text)?;
    match indices.without(&all).first() {
        Some(stray) => {
            Err(ApiError::invalid(format!("job {} has no element {stray}: its indices are {all}", job.id)))
        }
        None => Ok(indices),
    }
}

/// Answers once the order is on disk. The job shows `cancelled` only when it is dead.
pub async fn cancel(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
    JsonBody(selection): JsonBody<Selection>,
) -> Answer<JobStatus> {
    let job = Job::find(&node, &caller, &job).await?;
    let indices = selected(&job, selection.indices.as_deref())?;
    tracing::info!(job = %job.id, by = %caller.user, "cancelling");
    apply(&node, &job, OriginEvent::Cancel { job: job.id, indices }).await
}

/// Stops waiting for the hosts that are out of reach, or for the one named, or for the job's only one.
pub async fn abandon(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
    JsonBody(Abandonment { site, rerun }): JsonBody<Abandonment>,
) -> Answer<JobStatus> {
    let job = Job::find(&node, &caller, &job).await?;
    let (view, named) = (job.view(&node).await?, site_ids(&node, site.as_slice()).await?);
    let at_hosts = view.attempts.iter().filter(|placed| !matches!(placed.phase, Phase::Landing(_)));
    let all: BTreeSet<SiteId> = at_hosts.map(|placed| placed.host).collect();
    let silent = |core: &Core| {
        BTreeSet::from_iter(
            core.site.origin().peers().filter(|peer| !peer.reachable).map(|peer| peer.member.id),
        )
    };
    let held = view.record.is_recalling() || view.record.hold.is_some() && !view.record.waiting.is_empty();
    let hosts = &all & &if site.is_some() { named } else { node.engine.read(silent).await };
    let is_tracked = view.record.tracking.is_some() && !view.state().is_final();
    if is_tracked && rerun {
        return Err(ApiError::invalid(
            "only its owner can submit a script that runs in place: submit it again",
        ));
    }
    if hosts.is_empty() && !held && !is_tracked {
        let refusal = match (&site, all.len()) {
            _ if view.state().is_final() => format!("has already {}", view.state()),
            (Some(site), _) => format!("has nothing at {site}"),
            (None, 0) => "is at no host: `gridmoot cancel` ends it".to_owned(),
            (None, _) => {
                "is at no host that is out of reach: use `gridmoot cancel`, or name a host with --site"
                    .to_owned()
            }
        };
        return Err(ApiError::new(StatusCode::CONFLICT, format!("job {} {refusal}", job.id)));
    }
    tracing::info!(job = %job.id, by = %caller.user, rerun, "abandoning");
    apply(&node, &job, OriginEvent::Abandon { job: job.id, hosts, rerun }).await
}

/// Removes a finished job with its logs, and with any outputs that have not been fetched.
pub async fn remove(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
    Parameters(Removal { force }): Parameters<Removal>,
) -> Answer<JobStatus> {
    let job = Job::find(&node, &caller, &job).await?;
    let (id, status) = (job.id, job.status(&node).await?);
    let refusal = match () {
        () if !status.state.is_final() => format!("job {id} is {}: cancel it first", status.state),
        () if status.unfetched && !force => {
            format!("job {id} has outputs that nobody has fetched: `gridmoot fetch` them, or add --force")
        }
        () => match janitor::remove_job(&node, job.view(&node).await?.record).await? {
            Some(child) => format!("job {child} still waits, and needs job {id}: let it start, or cancel it"),
            None => return Ok(Json(status)),
        },
    };
    Err(ApiError::new(StatusCode::CONFLICT, refusal))
}

/// The caller has these elements' outputs, so the node stops trying to write them.
pub async fn fetched(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
    JsonBody(selection): JsonBody<Selection>,
) -> Answer<JobStatus> {
    let job = Job::find(&node, &caller, &job).await?;
    let indices = selected(&job, selection.indices.as_deref())?;
    apply(&node, &job, OriginEvent::Fetched { job: job.id, indices }).await
}

async fn apply(node: &Arc<Node>, job: &Job, event: OriginEvent) -> Answer<JobStatus> {
    node.engine.change(|core, now| core.handle(Event::Origin(event), now)).await;
    job.status(node).await.map(Json)
}

/// The elements that have run, by index.
pub async fn elements(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
    Parameters(query): Parameters<PageQuery>,
) -> Answer<Page<ElementStatus>> {
    let job = Job::find(&node, &caller, &job).await?;
    let size = page_size(&query);
    let mut found =
        element_page(&node, job.id, query.from.unwrap_or(0).try_into().unwrap_or(u32::MAX), size + 1).await?;
    let next = found.split_off(size.min(found.len())).pop().map(|element| element.result.index.into());
    let sighting = node.engine.read(|core| Sighting::take(core, &[])).await;
    let describe = |Element { attempt, host, result }| ElementStatus {
        index: result.index,
        state: match result.ending {
            Ending::Exited(0) => JobState::Succeeded,
            Ending::Cancelled => JobState::Cancelled,
            _ => JobState::Failed,
        },
        site: sighting.name(host),
        attempt: attempt.number,
        exit_code: result.ending.exit_code(),
        reason: (!result.ending.is_success()).then(|| format!("it {}", result.ending)),
        remark: result.remark,
        started: Some(result.usage.started).filter(|started| started.0 > 0).map(json_time),
        wall_seconds: result.usage.wall.as_secs_f64(),
        cpu_seconds: result.usage.cpu.as_secs_f64(),
        output_bytes: result.outputs.length,
    };
    Ok(Json(Page { items: found.into_iter().map(describe).collect(), next }))
}

pub async fn element_page(node: &Node, job: JobId, from: u32, size: usize) -> Result<Vec<Element>, ApiError> {
    let (store, table) = (node.store.clone(), Table::Elements.key().job(job));
    Ok(blocking(move || {
        store.range(table.clone().index(from)..=table.index(u32::MAX)).take(size).collect::<Result<_, _>>()
    })
    .await?)
}
