//! How a site finds out whether it can be dialled: another tries, as a stranger would.

use std::time::Duration;

use futures::future::{FutureExt, select_ok};
use gridmoot_config::site::Transport;
use gridmoot_protocol::{ids::SiteId, outcome::brief, signed::SiteKey};
use libp2p::{
    Multiaddr, PeerId, Transport as _, TransportError,
    core::{
        Endpoint,
        transport::{DialOpts, PortUse},
    },
    multiaddr::Protocol,
};
use tokio::time::{sleep, timeout};

use super::{
    addresses,
    pipes::Pipes,
    questions::{Answer, Question, ask},
    transport,
};
use crate::daemon::Node;

const WITHIN: Duration = Duration::from_secs(5);
/// QUIC costs far more to set up, and is seldom the only way in.
const TCP_HEAD_START: Duration = Duration::from_secs(1);

/// One of these sites that can dial this one, or why none can, or nothing if none answered.
pub async fn verdict(node: &Node, witnesses: &[SiteId]) -> Option<Result<SiteId, String>> {
    let (own, mut verdict) = (addresses::own_addresses(&node.settings()), None);
    for witness in witnesses {
        let _held = node.net.hold(*witness);
        if node.net.await_link(*witness).await.is_err() {
            continue;
        }
        match ask(&node.net, *witness, Question::DialMe(own.clone())).await {
            Ok(Answer::Dialled(Ok(()))) => return Some(Ok(*witness)),
            Ok(Answer::Dialled(Err(why))) => verdict = Some(Err(brief(why).replace(char::is_control, " "))),
            _ => {}
        }
    }
    verdict
}

pub async fn dial(node: &Node, asker: PeerId, said: &[String]) -> Result<(), String> {
    let try_all = |routes: Vec<Multiaddr>| async move {
        let tries = routes.into_iter().map(|route| knock(node, route.with(Protocol::P2p(asker))).boxed());
        select_ok(tries).await.map(drop)
    };
    addresses::routes(said, &node.settings()).await.try_with(try_all).await.map_err(brief)
}

/// Under a key and from a port of its own, so that it neither replaces the link nor slips through
/// the hole that the link has made in a NAT.
async fn knock(node: &Node, route: Multiaddr) -> Result<(), String> {
    if addresses::parts_of(&route).is_some_and(|(_, by)| by == Transport::Quic) {
        sleep(TCP_HEAD_START).await;
    }
    let pipes = Pipes { proxy: node.net.proxy.clone(), circuits: None };
    let mut stranger = transport::secured(&SiteKey::from_seed(crate::random_bytes()), pipes);
    let dialling = stranger.dial(route.clone(), DialOpts { role: Endpoint::Dialer, port_use: PortUse::New });
    let dialled = async {
        timeout(WITHIN, dialling?)
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(TransportError::Other)
    };
    dialled.await.map(drop).map_err(|error| transport::failure_in_words(&route, &error))
}
