//! One try at reaching a member: at its own addresses, or else through a relay.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::select_ok, stream::FuturesUnordered};
use gridmoot_discovery::overlay::{Input, Route};
use gridmoot_protocol::ids::SiteId;
use libp2p::Multiaddr;
use tokio::time::{Instant, timeout};

use super::{
    Net,
    addresses::{self, Routes},
    pipes,
};
use crate::{daemon::Node, lock};

/// A firewall answers nothing, so the relays cannot wait for a direct dial to fail.
const HEAD_START: Duration = Duration::from_secs(3);

/// The direct dials to each member.
#[derive(Default)]
pub struct Dials {
    /// One at a time, since a second connection would replace the first and cut its circuits.
    turns: Mutex<HashMap<SiteId, Arc<tokio::sync::Mutex<()>>>>,
    failures: Mutex<HashMap<SiteId, Failure>>,
}

struct Failure {
    why: String,
    routes: Vec<Multiaddr>,
    when: Instant,
}

impl Dials {
    pub fn failure(&self, site: SiteId) -> Option<String> {
        lock(&self.failures).get(&site).map(|failure| failure.why.clone())
    }
}

pub async fn dial(node: Arc<Node>, Route { site, contact, mut relays }: Route) {
    // In a task of its own, so that it goes on when a relay has been quicker.
    let direct = tokio::spawn(at_its_addresses(node.clone(), site, contact.addresses));
    let direct = direct.map(|joined| joined.unwrap_or_else(|stopped| Err(stopped.to_string()))).shared();
    if !contact.reach.only_dials_out {
        if let Ok(Ok(())) = timeout(HEAD_START, direct.clone()).await {
            return;
        }
        // A proxy may let this site reach its own relays and nobody else.
        let own = node.net.reach.borrow().relays.clone();
        let others = Vec::from_iter(own.into_iter().filter(|own| relays.iter().all(|(it, _)| it != own)));
        relays.extend(others.into_iter().map(|own| (own, Vec::new())));
    }
    relays.retain(|(relay, _)| ![site, node.identity.me.id].contains(relay));
    let mut refusals = Vec::new();
    let relayed = through_any(&node, site, relays, &mut refusals).map(|done| done.ok_or_else(String::new));
    if select_ok([direct.clone().boxed(), relayed.boxed()]).await.is_ok() {
        return;
    }
    let mut reasons = Vec::from_iter(direct.await.err());
    let roster = node.engine.read(|core| core.overlay.roster().clone()).await;
    for (relay, why) in refusals {
        reasons.extend(roster.get(relay).map(|relay| format!("the relay {}: {why}", relay.member.name)));
    }
    node.engine.tell(Input::DialFailed(site, reasons.join("; "))).await;
}

/// Tries the relays in the order in which they answer.
async fn through_any(
    node: &Arc<Node>,
    site: SiteId,
    relays: Vec<(SiteId, Vec<String>)>,
    refusals: &mut Vec<(SiteId, String)>,
) -> Option<()> {
    if node.net.way_to(site).is_some() {
        return Some(());
    }
    let _held = Vec::from_iter(relays.iter().map(|(relay, _)| node.net.hold(*relay)));
    let reach = |(relay, addresses)| {
        tokio::spawn(at_its_addresses(node.clone(), relay, addresses)).map(move |it| (relay, it))
    };
    let mut reached = FuturesUnordered::from_iter(relays.into_iter().map(reach));
    while let Some((relay, outcome)) = reached.next().await {
        let outcome = match (outcome, node.net.way_to(site), node.net.connected_peer(relay)) {
            (_, Some(_), _) => Ok(()),
            (Ok(Ok(())), None, Ok(peer)) => node.net.connect(site, vec![pipes::circuit_through(peer)]).await,
            _ => Err("it is out of reach too".to_owned()),
        };
        match outcome {
            Ok(()) => return Some(()),
            Err(why) => refusals.push((relay, why)),
        }
    }
    None
}

async fn at_its_addresses(node: Arc<Node>, site: SiteId, addresses: Vec<String>) -> Result<(), String> {
    if node.net.is_direct(site) {
        return Ok(());
    }
    directly(&node.net, site, addresses::routes(&addresses, &node.settings()).await).await
}

pub async fn directly(net: &Net, site: SiteId, routes: Routes) -> Result<(), String> {
    let turn = lock(&net.dials.turns).entry(site).or_default().clone();
    let (asked, tried) = (Instant::now(), routes.open.clone());
    let _alone = turn.lock().await;
    if net.is_direct(site) {
        return Ok(());
    }
    // Every site behind a dead relay has it dialled, and they must not each wait out a try of their own.
    if let Some(failure) =
        lock(&net.dials.failures).get(&site).filter(|it| it.when > asked && it.routes == tried)
    {
        return Err(failure.why.clone());
    }
    let outcome = routes.try_with(|open| net.connect(site, open)).await;
    match &outcome {
        Ok(()) => lock(&net.dials.failures).remove(&site),
        Err(why) => lock(&net.dials.failures)
            .insert(site, Failure { why: why.clone(), routes: tried, when: Instant::now() }),
    };
    outcome
}
