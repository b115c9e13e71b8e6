//! Replaces a relayed connection with a direct one, when either site can dial the other or both
//! can punch a hole: each sends QUIC to where the relay sees the other, which opens its own NAT.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use gridmoot_protocol::ids::SiteId;
use serde::{Deserialize, Serialize};

use super::{
    addresses,
    connections::Way,
    dial,
    questions::{Answer, Question, ask},
};
use crate::daemon::Node;

const AGAIN_FIRST: Duration = Duration::from_secs(2);
const AGAIN_MAX: Duration = Duration::from_mins(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct Whereabouts {
    addresses: Vec<String>,
    /// The outside of its NAT.
    seen_at: Option<SocketAddr>,
}

/// Runs for as long as a circuit is the connection. Each end keeps its link to the relay, and the one
/// that dialled looks for a way round it.
pub async fn tend(node: Arc<Node>, site: SiteId, relay: SiteId, dialled: bool) {
    let _held = node.net.hold(relay);
    if dialled {
        seek(&node, site).await;
    }
    std::future::pending().await
}

async fn seek(node: &Node, site: SiteId) {
    let mut pause = AGAIN_FIRST;
    while let Ok(ours) = whereabouts(node, site).await {
        if let Ok(Answer::Meet(theirs)) = ask(&node.net, site, Question::Meet(ours)).await {
            try_once(node, site, theirs).await;
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(AGAIN_MAX);
    }
}

/// It fails if the link is not relayed.
pub async fn whereabouts(node: &Node, site: SiteId) -> io::Result<Whereabouts> {
    let Some(Way::Relay(relay)) = node.net.way_to(site) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let seen_at = match ask(&node.net, relay, Question::WhereAmI).await {
        Ok(Answer::SeenAt(address)) => address,
        _ => None,
    };
    Ok(Whereabouts { addresses: addresses::own_addresses(&node.settings()), seen_at })
}

pub async fn try_once(node: &Node, site: SiteId, theirs: Whereabouts) {
    let settings = node.settings();
    let mut routes = addresses::routes(&theirs.addresses, &settings).await;
    routes.open.extend(theirs.seen_at.and_then(|outside| addresses::hole_at(outside, &settings)));
    // The reason is kept for `sites`.
    let _ = dial::directly(&node.net, site, routes).await;
}
