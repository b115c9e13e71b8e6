//! The federation as this site sees it.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::{HeaderName, StatusCode},
    response::{AppendHeaders, IntoResponse},
};
use gridmoot_discovery::{
    advert::Advert,
    note::{End, Finding, Question},
    roster::{Entry, Roster},
};
use gridmoot_protocol::{
    charter::Status,
    filter::{Filter, Profile},
    ids::SiteId,
    resources::{CPUS, Quantities},
    share::Share,
};

use super::{
    caller::Caller,
    error::{ApiError, Parameters},
    types::{PARTIAL_HEADER, ShareStatus, SiteState, SiteStatus, SitesQuery},
};
use crate::{
    blocking,
    daemon::{Core, Node, lookups, status::trouble},
};

/// What this site knows of another at first hand.
#[derive(Default)]
struct Seen {
    advert: Option<Advert>,
    is_reachable: bool,
    is_silent: bool,
    is_super_peer: bool,
    failure: Option<String>,
}

pub async fn list(
    State(node): State<Arc<Node>>,
    _: Caller,
    Parameters(query): Parameters<SitesQuery>,
) -> Result<impl IntoResponse, ApiError> {
    let filter = query.filter.as_deref().map(gridmoot_config::filter::parse).transpose();
    let filter =
        filter.map_err(|error| ApiError::invalid(format!("the expression cannot be read {error}")))?;
    let question = Question::Sites(filter.clone().unwrap_or_else(Filter::everything));
    let found = if node.lookups.sees_all() { None } else { Some(lookups::search(&node, question).await) };
    let (findings, end) = found.map_or((BTreeMap::new(), End::Whole), |found| (found.findings, found.end));
    if end == End::Failed && filter.is_some() {
        let message = "no super-peer answers just now, so the federation cannot be searched: try again in half a minute";
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let me = node.identity.me.id;
    let (roster, mut seen) =
        node.engine.read(move |core| (core.overlay.roster().clone(), first_hand(core, me))).await;
    let describe_all = move || {
        for finding in findings.values() {
            seen.entry(finding.holder).or_default().is_super_peer = true;
        }
        let describe = |entry: &Entry| {
            let (seen, finding) =
                (seen.remove(&entry.member.id).unwrap_or_default(), findings.get(&entry.member.id));
            status(&node, &roster, entry, (seen, finding), filter.as_ref())
        };
        let mut sites = Vec::from_iter(roster.entries().filter_map(describe));
        sites.sort_by(|a, b| a.name.cmp(&b.name));
        sites
    };
    let partial = (end != End::Whole).then_some((HeaderName::from_static(PARTIAL_HEADER), "true"));
    Ok((AppendHeaders(partial), Json(blocking(describe_all).await)))
}

fn first_hand(core: &Core, me: SiteId) -> BTreeMap<SiteId, Seen> {
    let (overlay, now) = (&core.overlay, core.now.moment);
    let isolation = core.isolation();
    let see = |site| {
        let mut advert = overlay.directory().get(site).map(|listing| listing.advert.clone());
        // Its own advert may be a second behind.
        advert.iter_mut().filter(|_| site == me).for_each(|own| own.shares = core.site.shares());
        Seen {
            advert,
            is_reachable: overlay.is_reachable(site, now),
            is_silent: overlay.is_silent(site, now),
            is_super_peer: overlay.is_serving(site),
            failure: match &isolation {
                Some(why) if site == me => Some(why.clone()),
                Some(_) => Some("this site is on its own".to_owned()),
                None => overlay.failure(site).map(str::to_owned),
            },
        }
    };
    core.roster().entries().map(|entry| (entry.member.id, see(entry.member.id))).collect()
}

/// `None` if it has nothing that the filter asks for.
fn status(
    node: &Node,
    roster: &Roster,
    entry @ Entry { member, contact, .. }: &Entry,
    (seen, finding): (Seen, Option<&Finding>),
    filter: Option<&Filter>,
) -> Option<SiteStatus> {
    let reported = finding.and_then(|finding| roster.charter().word_of(member.id, &finding.hearsay.advert));
    let listed = finding.filter(|finding| finding.is_up() && reported.is_some());
    let route = node.net.route_to(member.id);
    let other_version = node.net.other_version(member.id);
    let state = match finding {
        _ if member.id == node.identity.me.id => SiteState::Home,
        _ if entry.status == Status::Disputed => SiteState::Disputed,
        _ if entry.status == Status::Left => SiteState::Left,
        _ if entry.status.is_gone() => SiteState::Expelled,
        _ if other_version.is_some() => SiteState::Incompatible,
        Some(_) if route.is_none() && (listed.is_none() || seen.is_silent) => SiteState::Unreachable,
        _ if seen.is_reachable || listed.is_some() => SiteState::Up,
        _ => SiteState::Unreachable,
    };
    let advert = reported.into_iter().chain(seen.advert).max_by_key(|advert| advert.sequence);
    let mut shares = advert.as_ref().map(|advert| Vec::from_iter(&advert.shares)).unwrap_or_default();
    if let Some(filter) = filter {
        let profiles = Profile::all_of(&member.name, &advert.as_ref()?.shares);
        let matching = Vec::from_iter(profiles.iter().filter(|it| filter.matches(it)).map(|it| it.share));
        shares.retain(|share| matching.contains(&Some(*share)));
        matching.first()?;
    }
    let name = |site: &SiteId| Some(roster.get(*site)?.member.name.as_str());
    let unlinked = || {
        let relays = Vec::from_iter(contact.as_ref()?.reach.relays.iter().filter_map(name)).join(" or ");
        Some(if relays.is_empty() {
            "when needed".to_owned()
        } else {
            format!("when needed, through {relays}")
        })
    };
    let silence = match (contact, finding) {
        (None, _) => "it has joined, but its node has never been heard from",
        (_, Some(_)) => "its super-peers have lost it",
        _ if node.lookups.sees_all() => "it has not answered yet",
        _ => "no super-peer lists it",
    };
    Some(SiteStatus {
        name: member.name.to_string(),
        id: member.id.to_string(),
        state,
        transport: node.net.transport_to(member.id).map(|transport| transport.to_string()),
        route: route.or_else(unlinked).filter(|_| state == SiteState::Up),
        problem: match state {
            SiteState::Home => seen.failure,
            SiteState::Up => node.net.why_relayed(member.id),
            SiteState::Unreachable => seen.failure.or(Some(silence.to_owned())),
            SiteState::Incompatible => other_version.map(|version| version.to_string()),
            _ => trouble(roster, entry).map(|trouble| format!("it {trouble}")),
        },
        admin: roster.charter().is_admin(member.id),
        super_peer: seen.is_super_peer,
        addresses: contact.as_ref().map(|contact| contact.addresses.clone()).unwrap_or_default(),
        version: contact.as_ref().map(|contact| contact.version.clone()),
        submits_only: advert.as_ref().is_some_and(|advert| advert.shares.is_empty()),
        shares: shares.into_iter().map(share_status).collect(),
    })
}

fn share_status(share: &Share) -> ShareStatus {
    let map = |quantities: &Quantities| -> BTreeMap<String, u64> {
        quantities.iter().map(|(name, amount)| (name.to_owned(), amount)).collect()
    };
    let total = map(&share.total());
    ShareStatus {
        name: share.name.to_string(),
        kind: share.kind.clone(),
        free: total.keys().map(|name| (name.clone(), share.free.get(name))).collect(),
        total,
        lend_percent: share.lend_percent,
        lent_cpus: share.lent().get(CPUS),
        max_time_seconds: share.max_seconds,
        isolation: share.isolation.word().to_owned(),
        problem: share.health.problem().map(str::to_owned),
    }
}
