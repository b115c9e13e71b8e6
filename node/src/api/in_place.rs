//! Scripts that stay at home: those that their owners submit themselves, and those that the node starts.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use gridmoot_config::site::{Driver, Manager};
use gridmoot_protocol::{
    ids::{Label, ShareChoice},
    origin::{BatchJob, JobState, JobView, Tracked},
    resources::GPUS,
    script::{InPlace, Scheduler},
    share::Isolation,
    spec::Spec,
    workflow::{Dependency, Workflow},
};
use gridmoot_runner::Errand;
use nix::unistd::geteuid;

use super::{
    account_name,
    caller::Caller,
    error::{ApiError, JsonBody},
    status::Job,
    submit,
    types::{BatchStatus, Handover, InPlaceRequest, JobRequest},
    visitors, workflow,
};
use crate::{blocking, daemon::Node};

pub const RULE: &str = "a script runs in place at home until it names its inputs (--input) or says --anywhere, \
                        and for as long as it has a home-only directive";

/// What the caller needs in order to submit a script itself. `null` if no manager reads its dialect.
pub async fn handover(
    State(node): State<Arc<Node>>,
    visitors::Welcome(caller): visitors::Welcome,
    JsonBody(mut request): JsonBody<JobRequest>,
) -> Result<Json<Option<Handover>>, ApiError> {
    visitors::refuse_in_place(&node, &caller)?;
    let scheduler = request.script.as_ref().and_then(|script| script.scheduler);
    let workflow = workflow::take(&node, &caller, &mut request).await?;
    let choice = request.queue.as_ref().map(|queue| super::error::field("queue", queue)).transpose()?;
    let Some(manager) = manager_for(&node, scheduler, &choice.unwrap_or_default()) else {
        return Ok(Json(None));
    };
    submit::check_room(&node, &caller)?;
    let spec = submit::spec(&node, &caller, request, Default::default(), Some(RULE)).await?;
    let (id, most_jobs) = (spec.id(node.identity.me.id), node.settings().storage.max_jobs_per_user);
    node.engine.read(move |core| submit::admit_owner(core, &spec, most_jobs)).await?;
    let after = parents(&node, &caller, &workflow, &manager, scheduler).await?;
    Ok(Json(Some(Handover { id: id.to_string(), site: node.identity.me.name.to_string(), manager, after })))
}

fn manager_for(node: &Node, scheduler: Option<Scheduler>, choice: &ShareChoice) -> Option<Label> {
    let (settings, kind) = (node.settings(), scheduler?.kind());
    let mut able = settings.managers.iter().filter(|manager| manager.kind().to_string() == kind);
    able.find(|manager| choice.manager.as_ref().is_none_or(|name| *name == manager.name))
        .map(|manager| manager.name.clone())
}

/// The parents that have yet to end, as the batch system knows them. Only it can hold the child back.
async fn parents(
    node: &Arc<Node>,
    caller: &Caller,
    workflow: &Workflow,
    manager: &Label,
    scheduler: Option<Scheduler>,
) -> Result<Vec<String>, ApiError> {
    use gridmoot_protocol::workflow::Condition;
    let mut after = Vec::new();
    for Dependency { parent, condition } in workflow.after.iter().copied() {
        let job = Job::find_own(node, caller, &parent.to_string()).await?;
        let state = job.view(node).await?.state();
        let beside = job.submitted.batch.filter(|batch| batch.manager == *manager && batch.cluster.is_none());
        let advice =
            format!("`gridmoot wait {parent}` first, or let this script travel with --input or --anywhere");
        let refusal = match (beside, scheduler) {
            _ if state.is_final() && condition.is_met(state == JobState::Succeeded) => continue,
            _ if state.is_final() => format!("job {parent} has {state}, so this one could never start"),
            (None, _) => {
                format!("the batch system cannot wait for job {parent}, which it was not given: {advice}")
            }
            (_, Some(Scheduler::GridEngine)) if condition != Condition::Any => {
                format!("Grid Engine waits only with afterany: use that, {advice}")
            }
            (Some(batch), _) => {
                let is_bracketed = scheduler == Some(Scheduler::Pbs) && job.spec.array.is_some();
                let (word, brackets) =
                    (Dependency { parent, condition }.to_string(), if is_bracketed { "[]" } else { "" });
                after.push(word.replace(&parent.to_string(), &format!("{}{brackets}", batch.number)));
                continue;
            }
        };
        return Err(ApiError::new(StatusCode::CONFLICT, refusal));
    }
    Ok(after)
}

/// Takes on a job of the batch system's only if the node can see the caller's jobs there.
pub async fn check_visible(node: &Node, spec: &Spec, batch: &BatchJob) -> Result<(), ApiError> {
    let choice = ShareChoice { queue: None, manager: Some(batch.manager.clone()) };
    let manager = manager_for(node, spec.script().and_then(|script| script.scheduler), &choice);
    let manager = manager.and_then(|name| node.manager(&name)).ok_or_else(|| {
        ApiError::invalid(format!("batch: this site has no manager {} that reads this script", batch.manager))
    })?;
    let job = Tracked {
        job: spec.id(node.identity.me.id),
        owner: spec.owner.name.clone(),
        batch: batch.clone(),
        is_array: spec.array.is_some(),
        submitted: spec.submitted,
        undecided: spec.indices(),
        cancel: Default::default(),
    };
    let BatchJob { manager: name, number, .. } = batch;
    match manager.can_see(job).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(ApiError::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!(
                "the node sees no job {number} of yours in {name}. Your commands may reach another cluster than the \
                 node's, or it may hide your jobs from the node's account: tell the site's admin, or let the script \
                 travel with --input or --anywhere"
            ),
        )),
        Err(reason) => Err(ApiError::new(
            StatusCode::BAD_GATEWAY,
            format!("the node cannot ask {name} about the job: {reason}"),
        )),
    }
}

/// The terms on which the node starts a script as the caller, if it can and may.
pub async fn terms(
    node: &Arc<Node>,
    caller: &Caller,
    request: &JobRequest,
    place: InPlaceRequest,
) -> Result<InPlace, ApiError> {
    let submit_directory = request.directory.clone().unwrap_or_default();
    if ![&submit_directory, &place.working_directory]
        .iter()
        .all(|it| it.starts_with('/') && !it.contains('\0'))
    {
        return Err(ApiError::invalid(
            "in_place: `directory` and `working_directory` must be absolute paths",
        ));
    }
    let as_node = caller.uid() == Some(geteuid().as_raw());
    if !as_node && let Err(cause) = act_as(node, caller).await {
        let (name, site) = (&caller.user.name, &node.identity.me.name);
        let message = format!(
            "the script would run in place as {name}, and {site} cannot start it so: {cause}. \
             Name the files that it reads with --input, or say --anywhere if there are none"
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    let InPlaceRequest { working_directory, path, environment, appends } = place;
    let umask = request.umask.unwrap_or(0o077) & 0o777;
    Ok(InPlace { submit_directory, working_directory, path, environment, umask, appends, as_node })
}

/// `local` hands out GPUs by lock files, which are shut to other accounts so that none can hold them all.
pub fn check_gpus(node: &Node, spec: &Spec) -> Result<(), ApiError> {
    let part = spec.part();
    if spec.in_place().is_none_or(|place| place.as_node) || part.resources.quantities.get(GPUS) == 0 {
        return Ok(());
    }
    let settings = node.settings();
    let is_chosen = |it: &&Manager| part.share.manager.as_ref().is_none_or(|name| *name == it.name);
    let locks_gpus = |it: &&Manager| matches!(&it.driver, Driver::Local(local) if local.resources.quantities.get(GPUS) > 0);
    let Some(manager) = settings.managers.iter().filter(is_chosen).find(locks_gpus) else { return Ok(()) };
    let message = format!(
        "the script would run in place as {}, and the manager {} gives its GPUs only to jobs under the node's own \
         account. Let the script travel with --input or --anywhere, or choose another manager with --queue @MANAGER",
        spec.owner.name, manager.name
    );
    Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message))
}

async fn act_as(node: &Arc<Node>, caller: &Caller) -> anyhow::Result<()> {
    let (settings, places) = (node.settings(), node.places.clone());
    let privileged = blocking(|| anyhow::Ok([account_name(0)?, account_name(geteuid().as_raw())?])).await?;
    let mut shares = settings.managers.iter().flat_map(|manager| manager.all_shares());
    // A token must not open an account that the site's own settings leave shut to it.
    anyhow::ensure!(
        caller.uid().is_some()
            || !privileged.contains(&caller.user.name)
                && shares.any(|it| it.policy.isolation == Isolation::Account),
        "a token is not enough for that, so submit on the node's own machine"
    );
    anyhow::ensure!(!privileged.contains(&caller.user.name), "the node is not root");
    blocking(move || places.open_accounts()).await?;
    let nowhere =
        gridmoot_protocol::ids::AttemptId { job: gridmoot_protocol::ids::JobId([0; 10]), number: 0 };
    Ok(node.places.spot(nowhere, Some(&caller.user.name)).holds(Errand::WasInterrupted).await.map(drop)?)
}

pub fn batch_status(job: &Job, view: &JobView) -> Option<BatchStatus> {
    let tracking = view.record.tracking.as_ref()?;
    Some(BatchStatus {
        job: job.submitted.batch.clone()?,
        scheduler: job.spec.script()?.scheduler?,
        streams: job.spec.part().steps[0].streams.clone(),
        unfinished: view.record.waiting.to_string(),
        running: tracking.running.to_string(),
        whereabouts: tracking.whereabouts.iter().map(|(index, it)| (index.to_string(), it.clone())).collect(),
    })
}
