//! What this site tells the others of how to reach it: whether it can be dialled, and if not, its relays.

use std::{sync::Arc, time::Duration};

use gridmoot_config::site::{Inbound, SiteFile};
use gridmoot_discovery::{
    card::{Contact, Reach},
    overlay::Input,
};
use gridmoot_protocol::ids::SiteId;
use tokio::{sync::watch, time::sleep};

use super::{Net, connections::Way, dial_back};
use crate::daemon::{Core, Node};

const ASK_AGAIN_FIRST: Duration = Duration::from_secs(2);
const UNANSWERED_PAUSE: Duration = Duration::from_secs(3);
const ASK_AGAIN_MAX: Duration = Duration::from_mins(10);

/// What it said when it last ran, so that a restart does not make it a candidate for a moment.
pub fn at_start(settings: &SiteFile, last: Option<&Contact>) -> Reach {
    let last = last.map(|contact| contact.reach.clone()).unwrap_or_default();
    match settings.inbound {
        Inbound::Auto => last,
        Inbound::Open => Reach::default(),
        Inbound::None => Reach { only_dials_out: true, ..last },
    }
}

pub async fn keep(node: Arc<Node>) {
    let first = node.engine.read(|core| core.overlay.reach().clone()).await;
    let (found, only_dials_out) = watch::channel(first.only_dials_out);
    node.net.reach.send_replace(first);
    let finding_out = async {
        if node.settings().inbound == Inbound::Auto {
            find_out(&node, &found).await
        }
    };
    tokio::join!(finding_out, announce(&node, only_dials_out));
}

async fn find_out(node: &Node, only_dials_out: &watch::Sender<bool>) {
    let (mut super_peers, mut pause, mut told) = (node.net.super_peers.subscribe(), ASK_AGAIN_FIRST, false);
    // The last site that could dial this one, and whether a round has failed since.
    let (mut voucher, mut is_doubted) = (None, false);
    loop {
        let linked = node.net.linked.notified();
        let mut witnesses = super_peers.borrow_and_update().clone();
        // If every site thought itself hidden, there would be no super-peer to say otherwise.
        if witnesses.is_empty() && *only_dials_out.borrow() {
            witnesses = any_witnesses(node).await;
        }
        if witnesses.is_empty() {
            tokio::select! {
                _ = super_peers.changed() => continue,
                () = linked => continue,
            }
        }
        witnesses.extend(voucher.filter(|site| !witnesses.contains(site)));
        let verdict = match dial_back::verdict(node, &witnesses).await {
            // Every member hears of a change, so one time-out does not undo what has been shown.
            Some(Err(_)) if voucher.is_some() && !std::mem::replace(&mut is_doubted, true) => None,
            verdict => verdict,
        };
        let Some(verdict) = verdict else {
            sleep(UNANSWERED_PAUSE.mul_f64(1.0 + fastrand::f64())).await;
            continue;
        };
        (voucher, is_doubted) = (verdict.clone().ok(), false);
        match (&verdict, std::mem::replace(&mut told, verdict.is_err())) {
            (Err(why), false) => {
                tracing::info!("nobody can dial this site, so it is reached through relays: {why}")
            }
            (Ok(_), true) => tracing::info!("other sites can dial this one now"),
            _ => {}
        }
        only_dials_out.send_replace(verdict.is_err());
        // A passing fault must not hide a site for long.
        pause = if verdict.is_ok() { ASK_AGAIN_FIRST } else { (2 * pause).min(ASK_AGAIN_MAX) };
        sleep(if verdict.is_ok() { ASK_AGAIN_MAX } else { pause }).await;
    }
}

/// Two members at random: those that are linked first, and then those with a public address.
async fn any_witnesses(node: &Node) -> Vec<SiteId> {
    let me = node.identity.me.id;
    let choose = move |core: &Core| {
        let others = core.roster().entries().map(|entry| entry.member.id).filter(|site| *site != me);
        let mut ranked = Vec::from_iter(others.filter_map(|site| {
            let contact = core.roster().member(site)?.contact.as_ref()?;
            Some((!core.overlay.is_linked(site), contact.is_secluded, fastrand::u32(..), site))
        }));
        ranked.sort_unstable();
        ranked.into_iter().take(2).map(|(.., site)| site).collect()
    };
    node.engine.read(choose).await
}

/// A site that can be dialled names no relays, since every member hears of each change to them.
async fn announce(node: &Node, mut only_dials_out: watch::Receiver<bool>) {
    let mut super_peers = node.net.super_peers.subscribe();
    loop {
        let linked = node.net.linked.notified();
        let (said, mut reach) = (node.net.reach.borrow().clone(), Reach::default());
        let attached_to = super_peers.borrow_and_update().clone();
        if *only_dials_out.borrow_and_update() {
            let relays = relays(&node.net, &attached_to);
            reach = Reach {
                only_dials_out: true,
                relays: if relays.is_empty() { said.relays.clone() } else { relays },
            };
        }
        if reach != said {
            node.net.reach.send_replace(reach.clone());
            node.engine.tell(Input::Reach(reach)).await;
        }
        tokio::select! {
            _ = only_dials_out.changed() => {}
            _ = super_peers.changed() => {}
            () = linked => {}
        }
    }
}

/// Circuits do not nest, so a super-peer that is itself reached through a relay gives way to that one.
fn relays(net: &Net, super_peers: &[SiteId]) -> Vec<SiteId> {
    let nearest = |site: &SiteId| match net.way_to(*site)? {
        Way::Relay(relay) => Some(relay),
        _ => Some(*site),
    };
    let mut relays = Vec::from_iter(super_peers.iter().filter_map(nearest));
    relays.dedup();
    relays
}
