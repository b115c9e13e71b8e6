//! The federation as this site sees it.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, extract::State};
use gridmoot_protocol::{
    resources::{CPUS, Quantities},
    share::Share,
};

use super::{
    caller::Caller,
    types::{ShareStatus, SiteState, SiteStatus},
};
use crate::daemon::Node;

pub async fn list(State(node): State<Arc<Node>>, _: Caller) -> Json<Vec<SiteStatus>> {
    let (listings, own_shares) = node
        .engine
        .read(|core| (core.directory.listings().cloned().collect::<Vec<_>>(), core.site.shares()))
        .await;
    let now = node.engine.now().moment;
    let describe = |listing: gridmoot_discovery::directory::Listing| {
        let state = match listing.member.id == node.identity.me.id {
            true => SiteState::Home,
            false if listing.is_revoked() => SiteState::Revoked,
            false if listing.is_reachable(now) => SiteState::Up,
            false => SiteState::Unreachable,
        };
        let advert = listing.advert.as_ref();
        let shares =
            if state == SiteState::Home { Some(&own_shares) } else { advert.map(|advert| &advert.shares) };
        SiteStatus {
            name: listing.member.name.to_string(),
            id: listing.member.id.to_string(),
            state,
            transport: node.net.transport_to(listing.member.id).map(|transport| transport.to_string()),
            addresses: advert.map(|advert| advert.addresses.clone()).unwrap_or_default(),
            version: advert.map(|advert| advert.version.clone()),
            shares: shares.into_iter().flatten().map(share_status).collect(),
        }
    };
    let mut sites: Vec<SiteStatus> = listings.into_iter().map(describe).collect();
    sites.sort_by(|a, b| a.name.cmp(&b.name));
    Json(sites)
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
