//! Why a job is where it is, and when each site might start it.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    caller::Caller,
    error::ApiError,
    status::{Job, Sighting},
    types::{Explanation, JobState, JobStatus, PlacementStatus, SiteVerdict, tally},
};
use crate::daemon::Node;

pub async fn explain(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
) -> Result<Json<Explanation>, ApiError> {
    let job = Job::find(&node, &caller, &job).await?;
    let (id, home) = (job.id, node.identity.me.name.clone());
    let looked = node.engine.read(move |core| {
        let reasons = core.site.origin().why(id, core.now.moment);
        (Sighting::take(core, &[id]), reasons, PlacementStatus::of(core, &home))
    });
    let (sighting, reasons, placement) = looked.await;
    let status = job.status_at(&node, sighting).await?;
    // No site is asked about a script that its owner has handed to home's batch system.
    let sites = Vec::from_iter(reasons.into_iter().filter(|_| status.batch.is_none()).map(SiteVerdict::from));
    Ok(Json(Explanation { summary: summary(&status), id: status.id, state: status.state, sites, placement }))
}

fn summary(job: &JobStatus) -> String {
    let sites = Vec::from_iter(job.sites.keys().map(String::as_str)).join(", ");
    let at = if sites.is_empty() { sites } else { format!(" at {sites}") };
    let mut words = match job.state {
        _ if job.array.is_some() && !job.state.is_final() => {
            format!("is an array with {}", tally(&job.elements))
        }
        JobState::Waiting if job.waiting_for.is_empty() => "waits, and is offered to no site yet".to_owned(),
        JobState::Waiting if job.waiting_for.iter().all(|site| !site.fits) => {
            "waits, but no site can run it as things stand".to_owned()
        }
        JobState::Waiting => "waits for a site with room".to_owned(),
        JobState::Staging => format!("is being set up{at}"),
        JobState::Queued => format!("is in the batch system's queue{at}"),
        JobState::Running => format!("is running{at}"),
        JobState::Returning => format!("has run{at}, and its results are on their way"),
        JobState::Succeeded => format!("succeeded{at}"),
        JobState::Failed => format!("failed{at}"),
        JobState::Cancelled => "was cancelled".to_owned(),
    };
    let cause = job.reason.iter().filter(|reason| *reason != "it was cancelled");
    let details = Vec::from_iter(cause.chain(&job.notes).map(String::as_str));
    if !details.is_empty() {
        words = format!("{words}: {}", details.join("; "));
    }
    format!("Job {} {words}", job.id)
}
