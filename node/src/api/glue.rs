//! This site or another member in GLUE 2.0, with the jobs that the caller may see.

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use gridmoot_discovery::advert::LIFETIME;
use gridmoot_protocol::{
    filter::Filter,
    ids::{JobId, ShareName, SiteName},
    origin::{JobRecord, JobState, Submitted},
    record::{Records, Table},
    resources::CPUS,
    time::Moment,
};
use serde::{Deserialize, Serialize};

use super::{
    caller::Caller,
    error::{ApiError, Parameters, field},
    hosts,
    status::json_time,
};
use crate::{
    blocking,
    daemon::{Core, Node},
    glue::{Activity, Site},
    store::Store,
};

const ACTIVITIES_MAX: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GlueQuery {
    /// By default, this site.
    pub site: Option<String>,
    pub format: Format,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Xml,
    Json,
}

/// Where an unfinished job stands at the site described.
struct Standing {
    job: JobId,
    state: JobState,
    share: Option<ShareName>,
}

pub(super) async fn describe(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Parameters(query): Parameters<GlueQuery>,
) -> Result<Response, ApiError> {
    let name = query.site.map_or(Ok(node.identity.me.name.clone()), |name| field("site", &name))?;
    if name != node.identity.me.name {
        hosts::describe(&node, Filter::sites([&name])).await;
    }
    let store = node.store.clone();
    let jobs = blocking(move || unfinished_jobs(&store, &caller)).await?;
    let (reader, now) = (node.clone(), node.engine.now().moment);
    let read = move |core: &Core| {
        let site = known_site(&reader, core, &name, now)?;
        let at_home = site.member.id == reader.identity.me.id;
        let found = jobs.into_iter().filter_map(|job| standing(core, job, &site, at_home));
        let standings: Vec<Standing> = found.take(ACTIVITIES_MAX + 1).collect();
        Ok::<_, ApiError>((site, standings))
    };
    let (mut site, standings) = node.engine.read(read).await?;
    blocking(move || {
        site.activities_omitted = standings.len() > ACTIVITIES_MAX;
        for standing in standings.into_iter().take(ACTIVITIES_MAX) {
            site.activities.extend(activity(&node.store, standing)?);
        }
        let document = site.describe(json_time(SystemTime::now().into()));
        let (content_type, body) = match query.format {
            Format::Xml => ("application/xml", document.to_xml()),
            Format::Json => ("application/json", document.to_json()),
        };
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    })
    .await
}

/// Those that the caller may see, newest first.
fn unfinished_jobs(store: &Store, caller: &Caller) -> std::io::Result<Vec<JobId>> {
    let mut jobs = Vec::new();
    for JobRecord { number, id, .. } in store.all(&Table::LiveJobs.key())? {
        if caller.is_admin() || store.contains(&Table::JobsByOwner.key().user(&caller.user).number(number))? {
            jobs.push((number, id));
        }
    }
    jobs.sort_unstable();
    Ok(jobs.into_iter().rev().map(|(_, id)| id).collect())
}

fn known_site(node: &Node, core: &Core, name: &SiteName, now: Moment) -> Result<Site, ApiError> {
    let entry = core.roster().named(name).ok_or_else(|| {
        let message = format!("the federation has no site named {name}: `gridmoot sites` lists them");
        ApiError::new(StatusCode::NOT_FOUND, message)
    })?;
    let (site, contact) = (entry.member.id, entry.contact.as_ref());
    let (shares, reachable, validity) = match core.overlay.directory().get(site) {
        _ if site == node.identity.me.id => (core.site.shares(), true, LIFETIME),
        Some(it) => (it.advert.shares.clone(), core.overlay.is_reachable(site, now), it.expires.since(now)),
        None => Default::default(),
    };
    Ok(Site {
        federation: node.identity.federation,
        member: entry.member.clone(),
        addresses: contact.map(|contact| contact.addresses.clone()).unwrap_or_default(),
        version: contact.map(|contact| contact.version.clone()),
        reachable,
        validity,
        shares,
        activities: Vec::new(),
        activities_omitted: false,
    })
}

/// A job is an activity of its origin throughout, and of another site while that holds any of it.
fn standing(core: &Core, job: JobId, site: &Site, at_home: bool) -> Option<Standing> {
    let mut view = core.site.origin().view(job)?;
    let overall = view.state();
    view.attempts.retain(|placed| placed.host == site.member.id);
    if !at_home && view.attempts.is_empty() {
        return None;
    }
    let used: BTreeSet<&ShareName> = view.attempts.iter().map(|placed| &placed.share).collect();
    let share =
        site.shares.iter().map(|share| &share.name).find(|name| used.len() == 1 && used.contains(name));
    Some(Standing { job, state: if at_home { overall } else { view.state() }, share: share.cloned() })
}

fn activity(store: &Store, Standing { job, state, share }: Standing) -> Result<Option<Activity>, ApiError> {
    let Some(submitted) = store.get::<Submitted>(&Table::Specs.key().job(job))? else { return Ok(None) };
    let spec = submitted.spec.peek()?;
    Ok(Some(Activity {
        job,
        state,
        share,
        cpus: spec.part().resources.quantities.get(CPUS),
        time_seconds: spec.time_seconds,
        submitted: json_time(spec.submitted),
        name: spec.name,
        owner: spec.owner,
        array: spec.array,
    }))
}
