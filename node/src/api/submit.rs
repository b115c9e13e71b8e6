//! From a request to an acknowledged job.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use axum::{Json, extract::State, http::StatusCode};
use gridmoot_protocol::{
    codec,
    files::{Blob, Entry, Manifest},
    ids::{SiteId, SiteName, User},
    origin::{CAN_RUN_IT, Destination, SiteReason, Submission, Submitted},
    record::{Records, Table},
    requirements::Requirements,
    script::Script,
    share::describe_start,
    spec::{Permitted, Runtime, Spec},
    time::Timestamp,
};

use super::{
    caller::Caller,
    draft,
    error::{ApiError, JsonBody, field},
    hosts::{self, Knowledge},
    in_place, requirements,
    status::{Job, Sighting},
    types::{Input, JobRequest, JobStatus, SiteVerdict},
    visitors::{self, Welcome},
    workflow,
};
use crate::{
    blocking,
    daemon::{self, Core, Node, export, visitors_room},
};

const SOURCES_BYTES_MAX: usize = 32 << 20;
const REASONS_SHOWN_MAX: usize = 20;

/// Answers only once the job and its inputs are safe from a power cut.
pub async fn submit(
    State(node): State<Arc<Node>>,
    Welcome(caller): Welcome,
    JsonBody(mut request): JsonBody<JobRequest>,
) -> Result<Json<JobStatus>, ApiError> {
    check_room(&node, &caller)?;
    let destination = destination(&caller, &request)?;
    let has_parents = !request.after.is_empty() || !request.inputs_from.is_empty();
    let _parents_stay = if has_parents { Some(node.janitor.jobs.read().await) } else { None };
    let workflow = workflow::take(&node, &caller, &mut request).await?;
    let (indexed, sources) = (std::mem::take(&mut request.indexed_inputs), sources(&request));
    let (requirements, untranslated) = requirements::of(&node, &request).await?;
    let kept_home = kept_home(&node, &caller, &request).await.or(untranslated.clone());
    let inputs = std::mem::take(&mut request.inputs);
    let (batch, mandate) = (request.batch.clone(), request.mandate.take());
    let mut spec = spec(&node, &caller, request, requirements, kept_home.as_deref()).await?;
    if let Some(batch) = &batch {
        in_place::check_visible(&node, &spec, batch).await?;
    }
    let size = |input: &Input| if let Input::File { size, .. } = input { *size } else { 0 };
    let input_bytes = inputs.values().map(size).fold(0, u64::saturating_add);
    let _inputs_stay = if inputs.is_empty() { None } else { Some(node.janitor.files.read().await) };
    if !inputs.is_empty() {
        let (node, owner, submitted) = (node.clone(), caller.user.clone(), spec.submitted);
        spec.inputs =
            Some(blocking(move || store_manifest(&node, &owner, inputs, indexed, submitted)).await?);
    }
    let spec = visitors::attach_mandate(&node, spec, mandate).await?;
    let signed = node.identity.key.sign(node.identity.federation, &spec).map_err(|_| {
        ApiError::invalid(
            "the job's command, variables and names are over 512 KiB: put the bulk in an input file",
        )
    })?;
    if sources.iter().flatten().map(|path| path.as_os_str().len() + 4).sum::<usize>() > SOURCES_BYTES_MAX {
        return Err(ApiError::invalid("the inputs' names are over 32 MiB: name their directory"));
    }
    let submitted = Submitted {
        spec: signed,
        destination,
        workflow,
        own_inputs: spec.inputs,
        input_bytes,
        sources,
        batch,
    };
    let _room = visitors_room::claim_for_job(&node, &caller.user, &submitted)?;
    let fresh = Job { id: spec.id(node.identity.me.id), spec, submitted };
    let (id, store) = (fresh.id, node.store.clone());
    let submission = Submission { spec: fresh.spec.clone(), record: fresh.submitted.clone() };
    let most_jobs = node.settings().storage.max_jobs_per_user;
    let knowledge = hosts::look_for(&node, &fresh.spec).await;
    let accept = move |core: &mut Core, now| {
        if core.site.origin().view(id).is_some() || store.contains(&Table::Specs.key().job(id))? {
            return Ok(false);
        }
        if let Some(site) = core.site.origin().may_know_key(&submission.spec) {
            let message = format!(
                "this site was restored from a backup, and {site} has not yet said whether it runs a job with this key. \
                 Try again once {site} is back, or submit without --key"
            );
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        match submission.record.batch {
            Some(_) => admit_owner(core, &submission.spec, most_jobs)?,
            None => drop(admit(core, &submission.spec, most_jobs, kept_home.as_deref(), knowledge)?),
        }
        if submission.spec.mandate.is_some() {
            daemon::visitors::register(core, &submission.spec.owner);
        }
        core.site.submit(submission, now);
        Ok::<_, ApiError>(true)
    };
    let look = move |core: &Core, is_new| (is_new, Sighting::take(core, &[id]), core.isolation());
    let (is_new, sighting, isolation) = node.engine.change_then_read(accept, look).await;
    let job = if is_new? {
        tracing::info!(job = %id, owner = %fresh.spec.owner, "submitted");
        if fresh.spec.mandate.is_some() {
            node.visited.notify_one();
        }
        fresh
    } else {
        let node = node.clone();
        blocking(move || first_with_key(&node, fresh)).await?
    };
    let mut status = job.status_at(&node, sighting).await?;
    status.remarks.extend(untranslated.filter(|_| job.spec.in_place().is_none()));
    status.remarks.extend(isolation);
    Ok(Json(status))
}

/// Says where a job could run, without its inputs and without submitting it.
pub async fn check(
    State(node): State<Arc<Node>>,
    Welcome(caller): Welcome,
    JsonBody(mut request): JsonBody<JobRequest>,
) -> Result<Json<Vec<SiteVerdict>>, ApiError> {
    check_room(&node, &caller)?;
    workflow::take(&node, &caller, &mut request).await?;
    let (requirements, untranslated) = requirements::of(&node, &request).await?;
    let kept_home = kept_home(&node, &caller, &request).await.or(untranslated.clone());
    let spec = spec(&node, &caller, request, requirements, kept_home.as_deref()).await?;
    let most_jobs = node.settings().storage.max_jobs_per_user;
    let knowledge = hosts::look_for(&node, &spec).await;
    let here = node.identity.me.name.clone();
    let prospects = move |core: &Core| {
        let mut reasons = admit(core, &spec, most_jobs, kept_home.as_deref(), knowledge)?;
        for SiteReason { site, reason, .. } in reasons.iter_mut().filter(|reason| reason.hopeful) {
            let start = start_at(core, site, *site == here, &spec).filter(|_| reason == CAN_RUN_IT);
            start.iter().chain(&untranslated).for_each(|more| *reason += &format!("; {more}"));
        }
        Ok::<_, ApiError>(reasons)
    };
    Ok(Json(node.engine.read(prospects).await?.into_iter().map(Into::into).collect()))
}

fn start_at(core: &Core, site: &SiteName, is_here: bool, spec: &Spec) -> Option<String> {
    if is_here {
        return describe_start(&core.site.shares(), &spec.needs(), *site != spec.owner.site);
    }
    describe_start(
        &core.overlay.directory().get(core.roster().named(site)?.member.id)?.advert.shares,
        &spec.needs(),
        true,
    )
}

pub fn check_room(node: &Node, caller: &Caller) -> Result<(), ApiError> {
    visitors_room::check(node, &caller.user, 0)?;
    let over_quota =
        || node.janitor.is_over_quota().then(|| "its users' files are over its quota".to_owned());
    node.disk.shortage().or_else(over_quota).map_or(Ok(()), |reason| {
        let advice = "Fetch and `gridmoot remove` finished jobs, or tell its admin";
        Err(ApiError::new(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("{} takes no new jobs: {reason}. {advice}", node.identity.me.name),
        ))
    })
}

/// Each site's prospects, unless the job is refused.
fn admit(
    core: &Core,
    spec: &Spec,
    most_jobs: u64,
    kept_home: Option<&str>,
    knowledge: Knowledge,
) -> Result<Vec<SiteReason>, ApiError> {
    admit_owner(core, spec, most_jobs)?;
    match core.site.origin().check_feasible(spec, core.now.moment) {
        Err(reasons)
            if knowledge == Knowledge::Incomplete
                && !core.charter().status(core.identity.me.id).is_gone() =>
        {
            Ok(reasons)
        }
        verdict => verdict.map_err(|reasons| match core.isolation() {
            Some(why) => ApiError::new(StatusCode::CONFLICT, format!("{why}, and this job cannot run here")),
            None => infeasible(&reasons, kept_home, knowledge),
        }),
    }
}

pub fn admit_owner(core: &Core, spec: &Spec, most_jobs: u64) -> Result<(), ApiError> {
    if core.site.controls().bans(&spec.owner) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            format!("the site's admin has banned {}", spec.owner),
        ));
    }
    if core.site.origin().unfinished_jobs_of(&spec.owner) as u64 >= most_jobs {
        let message = format!(
            "you have {most_jobs} unfinished jobs, the most that this site allows: wait for some, or use --array"
        );
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    Ok(())
}

/// Why the site's rules keep this job at home, if they do.
async fn kept_home(node: &Node, caller: &Caller, request: &JobRequest) -> Option<String> {
    if request.in_place.is_some() || request.batch.is_some() {
        return Some(in_place::RULE.to_owned());
    }
    if !node.is_home_of(&caller.user) {
        return visitors::kept_here(node, request);
    }
    let settings = node.settings();
    if settings.export == Default::default() {
        return None;
    }
    let (sources, user) = (sources(request), caller.user.name.clone());
    blocking(move || export::objection(&settings, &user, sources.as_deref())).await
}

fn sources(request: &JobRequest) -> Option<Vec<PathBuf>> {
    (request.inputs.is_empty() || !request.sources.is_empty()).then(|| request.sources.clone())
}

/// The job that a repeated key stands for. Another job's result must not pass for this one's.
fn first_with_key(node: &Node, repeat: Job) -> Result<Job, ApiError> {
    let Some(submitted) = node.store.get(&Table::Specs.key().job(repeat.id))? else { return Ok(repeat) };
    let (first, shelf) = (Job::from_record(node, submitted)?, node.places.inputs_of(&repeat.spec.owner));
    // The list itself holds the files' times, and goes some days after the job has ended.
    let contents = |job: &Job| {
        let manifest =
            job.submitted.own_inputs.map_or(Some(Manifest::default()), |blob| shelf.manifest(blob).ok())?;
        Some((
            Vec::from_iter(manifest.entries().keys().cloned()),
            Vec::from_iter(manifest.blobs()),
            manifest.audiences().clone(),
        ))
    };
    let same_inputs = contents(&first).is_none_or(|known| Some(known) == contents(&repeat));
    if same_inputs
        && first.submitted.workflow == repeat.submitted.workflow
        && first.submitted.batch.is_some() == repeat.submitted.batch.is_some()
        && essence(&first.spec) == essence(&repeat.spec)
    {
        return Ok(first);
    }
    let message = format!(
        "the key {:?} belongs to job {}, which differs from this one: use another key",
        first.spec.key, first.id
    );
    Err(ApiError::new(StatusCode::CONFLICT, message))
}

/// A spec less what differs between two submissions of the same job.
fn essence(spec: &Spec) -> Spec {
    let mut spec = Spec { submitted: Timestamp::default(), inputs: None, mandate: None, ..spec.clone() };
    for step in spec.parts.iter_mut().flat_map(|part| &mut part.steps) {
        if let Runtime::Script(Script { in_place: Some(place), .. }) = &mut step.runtime {
            place.environment.clear();
        }
    }
    spec
}

fn infeasible(reasons: &[SiteReason], kept_home: Option<&str>, knowledge: Knowledge) -> ApiError {
    let when = if knowledge == Knowledge::Searched { "that the super-peers know of can" } else { "can ever" };
    let mut message = format!("no site {when} run this job:");
    for SiteReason { site, reason, .. } in reasons.iter().take(REASONS_SHOWN_MAX) {
        message += &format!("\n  {site} {reason}");
    }
    if let Some(rule) = kept_home {
        message += &format!("\n  {rule}");
    } else if reasons.is_empty() && knowledge == Knowledge::Whole {
        message += "\n  --site and --exclude-site leave no site";
    }
    message += "\nAsk for less, or allow other sites. `gridmoot sites` shows what each one has and lends";
    ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message)
}

/// The validated spec, less its inputs.
pub async fn spec(
    node: &Arc<Node>,
    caller: &Caller,
    mut request: JobRequest,
    requirements: Requirements,
    kept_home: Option<&str>,
) -> Result<Spec, ApiError> {
    if request.in_place.is_some() || request.batch.is_some() {
        visitors::refuse_in_place(node, caller)?;
    }
    let place = match request.in_place.take() {
        Some(_) if request.script.is_none() => return Err(ApiError::invalid("only a script runs in place")),
        Some(place) => Some(in_place::terms(node, caller, &request, place).await?),
        None => None,
    };
    let permitted = Permitted {
        only: site_ids(node, &request.sites).await?,
        except: site_ids(node, &request.exclude_sites).await?,
    };
    let mut spec = Spec { permitted, ..draft::spec(caller.user.clone(), request, requirements, place)? };
    if let Some(rule) = kept_home {
        if !spec.permitted.allows(node.identity.me.id) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                format!("{rule}: let it run at {}", node.identity.me.name),
            ));
        }
        spec.permitted.only = [node.identity.me.id].into();
    }
    spec.validate().map_err(ApiError::invalid)?;
    in_place::check_gpus(node, &spec)?;
    Ok(spec)
}

/// A name that is not a member is refused even in an exclusion, where it is probably a typo for one.
pub async fn site_ids(node: &Node, names: &[String]) -> Result<BTreeSet<SiteId>, ApiError> {
    let names: Vec<SiteName> = names.iter().map(|name| field("sites", name)).collect::<Result<_, _>>()?;
    if names.is_empty() {
        return Ok(BTreeSet::new());
    }
    let resolve = move |core: &Core| {
        let id = |name: &SiteName| {
            core.roster().named(name).map(|entry| entry.member.id).ok_or_else(|| {
                let mut known: Vec<&str> =
                    core.roster().entries().map(|entry| entry.member.name.as_str()).collect();
                known.sort_unstable();
                known.truncate(REASONS_SHOWN_MAX);
                ApiError::invalid(format!(
                    "the federation has no site named {name}. Its sites include {}",
                    known.join(", ")
                ))
            })
        };
        // While a name is disputed it means each of its claimants, since either may keep it.
        let rivals = names.iter().flat_map(|name| core.charter().claimants(name));
        names.iter().map(id).chain(rivals.map(Ok)).collect()
    };
    node.engine.read(resolve).await
}

fn destination(caller: &Caller, request: &JobRequest) -> Result<Option<Destination>, ApiError> {
    let Some(directory) = request.directory.clone() else { return Ok(None) };
    if !directory.starts_with('/') || directory.len() > 4096 || directory.contains('\0') {
        return Err(ApiError::invalid("directory: it must be an absolute path"));
    }
    Ok(Some(Destination {
        directory,
        account: caller.landing_account(),
        umask: request.umask.unwrap_or(0o077) & 0o777,
    }))
}

/// Checks that every input is on the owner's shelf, and puts the list of them there too.
fn store_manifest(
    node: &Node,
    owner: &User,
    inputs: BTreeMap<String, Input>,
    indexed: BTreeMap<String, String>,
    now: Timestamp,
) -> Result<Blob, ApiError> {
    let shelf = node.places.inputs_of(owner);
    let manifest = draft::manifest(inputs, indexed, now)?;
    let is_missing = |entry: &Entry| entry.blob().is_some_and(|blob| !shelf.has(blob));
    if let Some((path, _)) = manifest.entries().iter().find(|(_, entry)| is_missing(entry)) {
        return Err(ApiError::invalid(format!(
            "the contents of the input {path} have not been uploaded: POST them to /v1/files"
        )));
    }
    let encoded = codec::try_encode(&manifest).map_err(ApiError::invalid)?;
    let _room = visitors_room::claim(node, owner, encoded.len() as u64)?;
    Ok(shelf.put(&encoded)?)
}
