//! Finds a job that the caller may see, and says where it stands.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use axum::http::StatusCode;
use gridmoot_discovery::roster::Roster;
use gridmoot_protocol::{
    ids::{JobId, SiteId},
    origin::{Gate, JobState, JobView, Phase, SiteReason, Submitted},
    outcome::Ending,
    record::{Records, Table},
    spec::Spec,
    time::Timestamp,
};

use super::{
    caller::Caller,
    error::ApiError,
    types::{JobStatus, SiteVerdict, Transfer, amounts},
};
use crate::{
    blocking,
    daemon::{Core, Node},
    store::Store,
};

const ID_LETTERS: usize = 16;

/// The part of a job that never changes.
#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub spec: Spec,
    pub submitted: Submitted,
}

/// What the engine knows of some jobs at one moment.
pub struct Sighting {
    roster: Arc<Roster>,
    /// The unfinished ones.
    live: BTreeMap<JobId, (JobView, Vec<SiteReason>)>,
}

impl Job {
    pub fn from_record(node: &Node, submitted: Submitted) -> Result<Self, ApiError> {
        let spec = submitted.spec.peek()?;
        Ok(Self { id: spec.id(node.identity.me.id), spec, submitted })
    }

    /// The caller's one job whose id begins with `prefix`. Other users' jobs do not exist for them.
    pub async fn find(node: &Arc<Node>, caller: &Caller, prefix: &str) -> Result<Self, ApiError> {
        Self::find_among(node, caller, prefix, caller.is_admin()).await
    }

    /// As [`Self::find`], but even an admin finds nobody else's.
    pub async fn find_own(node: &Arc<Node>, caller: &Caller, prefix: &str) -> Result<Self, ApiError> {
        Self::find_among(node, caller, prefix, false).await
    }

    async fn find_among(
        node: &Arc<Node>,
        caller: &Caller,
        prefix: &str,
        everyone_s: bool,
    ) -> Result<Self, ApiError> {
        let missing = || {
            let message = format!(
                "you have no job {prefix:?} at {}: `gridmoot jobs` lists yours",
                node.identity.me.name
            );
            ApiError::new(StatusCode::NOT_FOUND, message)
        };
        let key = |pad: &str| {
            let id =
                format!("{}{}", prefix.trim(), pad.repeat(ID_LETTERS.saturating_sub(prefix.trim().len())))
                    .parse();
            id.ok().filter(|_| !prefix.trim().is_empty()).map(|id| Table::Specs.key().job(id))
        };
        let keys = key("0").ok_or_else(missing)?..=key("z").ok_or_else(missing)?;
        let (finder, caller) = (node.clone(), caller.clone());
        let mut found = blocking(move || {
            let jobs = finder.store.range(keys).map(|submitted| Self::from_record(&finder, submitted?));
            let visible = jobs
                .filter(|job| job.as_ref().map_or(true, |job| everyone_s || job.spec.owner == caller.user));
            visible.take(2).collect::<Result<Vec<_>, _>>()
        })
        .await?;
        match found.as_slice() {
            [] => Err(missing()),
            [_] => Ok(found.remove(0)),
            [one, other, ..] => Err(ApiError::new(
                StatusCode::CONFLICT,
                format!("{prefix:?} begins both {} and {}: type more of the id", one.id, other.id),
            )),
        }
    }

    pub async fn view(&self, node: &Node) -> Result<JobView, ApiError> {
        let id = self.id;
        match node.engine.read(move |core| core.site.origin().view(id)).await {
            Some(view) => Ok(view),
            None => {
                let store = node.store.clone();
                blocking(move || finished_view(&store, id)).await
            }
        }
    }

    pub async fn status(&self, node: &Arc<Node>) -> Result<JobStatus, ApiError> {
        let id = self.id;
        self.status_at(node, node.engine.read(move |core| Sighting::take(core, &[id])).await).await
    }

    pub async fn status_at(&self, node: &Arc<Node>, sighting: Sighting) -> Result<JobStatus, ApiError> {
        if sighting.live.contains_key(&self.id) {
            return sighting.status(node, self);
        }
        let (node, job) = (node.clone(), self.clone());
        blocking(move || sighting.status(&node, &job)).await
    }
}

fn finished_view(store: &Store, id: JobId) -> Result<JobView, ApiError> {
    let record = store.get(&Table::FinishedJobs.key().job(id))?;
    record
        .map(JobView::finished)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("job {id} is no longer on record")))
}

impl Sighting {
    pub fn take(core: &Core, jobs: &[JobId]) -> Self {
        let origin = core.site.origin();
        Self {
            roster: core.overlay.roster().clone(),
            live: jobs
                .iter()
                .filter_map(|&id| Some((id, (origin.view(id)?, origin.why_waiting(id, core.now.moment)))))
                .collect(),
        }
    }

    pub fn name(&self, site: SiteId) -> String {
        self.roster.get(site).map_or_else(|| site.to_string(), |entry| entry.member.name.to_string())
    }

    /// Reads the store if the job has finished.
    pub fn status(&self, node: &Node, job: &Job) -> Result<JobStatus, ApiError> {
        let (view, reasons) = match self.live.get(&job.id) {
            Some(live) => live.clone(),
            None => (finished_view(&node.store, job.id)?, Vec::new()),
        };
        let (spec, state) = (&job.spec, view.state());
        let mut sites: BTreeMap<String, u64> =
            view.record.ran_at.iter().map(|(site, count)| (self.name(*site), *count)).collect();
        for placed in view.attempts.iter().filter(|placed| !matches!(placed.phase, Phase::Landing(_))) {
            *sites.entry(self.name(placed.host)).or_default() += placed.indices.len();
        }
        if view.record.tracking.is_some() && !view.record.waiting.is_empty() {
            *sites.entry(node.identity.me.name.to_string()).or_default() += view.record.waiting.len();
        }
        let (exit_code, reason) = verdict(&view, spec);
        let mut remarks = view.record.remarks.clone();
        if let more @ 1.. = view.record.remarks_made - remarks.len() as u64 {
            remarks.push(format!("and {more} more like these"));
        }
        let destination = job.submitted.destination.as_ref();
        let workflow = &job.submitted.workflow;
        Ok(JobStatus {
            id: job.id.to_string(),
            name: spec.name.clone(),
            owner: spec.owner.to_string(),
            key: spec.key.clone(),
            origin: node.identity.me.name.to_string(),
            state,
            site: sites.iter().max_by_key(|(_, count)| **count).map(|(name, _)| name.clone()),
            exit_code: exit_code.filter(|_| state.is_final()),
            reason,
            waiting_for: reasons.into_iter().map(Into::into).collect(),
            remarks,
            array: spec.array.as_ref().map(ToString::to_string),
            throttle: workflow.throttle.map(Into::into),
            after: workflow.after.iter().map(ToString::to_string).collect(),
            inputs_from: workflow.inputs_from.iter().map(ToString::to_string).collect(),
            tags: workflow.tags.iter().map(ToString::to_string).collect(),
            elements: view.counts(),
            sites,
            command: spec.part().steps[0].command.clone(),
            resources: amounts(&spec.part().resources),
            time_seconds: spec.time_seconds,
            directory: destination.map(|to| to.directory.clone()),
            outputs: spec.outputs.iter().map(ToString::to_string).collect(),
            unfetched: !view.record.unfetched.is_empty(),
            rerunnable: spec.lease_seconds.is_some(),
            batch: super::in_place::batch_status(job, &view),
            transfer: node
                .meters
                .read(job.id)
                .map(|(moved_bytes, total_bytes)| Transfer { moved_bytes, total_bytes }),
            submitted: json_time(spec.submitted),
            started: view.record.started.map(json_time),
            finished: view.record.finished.map(json_time),
            notes: view.notes,
        })
    }
}

/// The exit code that the job has so far, and the cause if that is not success.
fn verdict(view: &JobView, spec: &Spec) -> (Option<u8>, Option<String>) {
    let (record, total) = (&view.record, spec.indices().len());
    match (&record.first_failure, &spec.array) {
        (Some((_, ending)), None) => (Some(ending.exit_code()), Some(format!("it {ending}"))),
        (Some((index, ending)), Some(_)) => (
            Some(ending.exit_code()),
            Some(format!("{} of {total} elements failed; element {index} {ending}", record.failed)),
        ),
        (None, array) if view.state() == JobState::Cancelled => {
            let reason = match &record.gate {
                Gate::Barred(cause) => Some(cause.clone()),
                _ => {
                    array.as_ref().map(|_| format!("{} of {total} elements were cancelled", record.cancelled))
                }
            };
            (Some(Ending::Cancelled.exit_code()), reason)
        }
        (None, _) => (Some(0), None),
    }
}

pub fn json_time(time: Timestamp) -> jiff::Timestamp {
    SystemTime::from(time).try_into().unwrap_or(jiff::Timestamp::MAX)
}

impl From<SiteReason> for SiteVerdict {
    fn from(reason: SiteReason) -> Self {
        let start = reason.start_within.and_then(|within| jiff::Timestamp::now().checked_add(within).ok());
        Self {
            site: reason.site.to_string(),
            fits: reason.hopeful,
            reason: reason.reason,
            expected_start: start.and_then(|start| start.round(jiff::Unit::Second).ok()),
            start_within_seconds: reason.start_within.map(|within| within.as_secs()),
        }
    }
}
