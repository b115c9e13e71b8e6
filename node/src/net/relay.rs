//! Circuits: a member carries the bytes of two others that cannot dial each other.
//!
//! The two ends secure a circuit as they would a TCP connection, so the relay can read none of it.
//! libp2p's own relay can limit a circuit's total bytes and time, but not its rate.

use std::{io, sync::Arc, time::Duration};

use gridmoot_protocol::{codec::KIB, enveloped, ids::SiteId, outcome::brief, peering::Willingness};
use libp2p::PeerId;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    time::timeout,
};
use yamux::Mode;

use super::{Channel, Link, Net, RELAY, allowance::COSTLY, frames, open, window::narrow};
use crate::daemon::Node;

/// At once: in all, and for one site.
pub const CIRCUITS_MAX: (usize, usize) = (1024, 200);
const PATIENCE: Duration = Duration::from_secs(10);
const PIECE_BYTES: usize = 32 << 10;

#[derive(Debug, Serialize, Deserialize)]
enum Request {
    /// To a relay, with the peer id of the far end.
    CarryTo(Vec<u8>),
    /// From a relay to the far end.
    Arrival,
}

enveloped!(Request, RelayRequest, version 1, max KIB);

#[derive(Debug, Serialize, Deserialize)]
struct Answer(Result<(), String>);

enveloped!(Answer, RelayAnswer, version 1, max 4 * KIB);

pub async fn circuit(net: Net, relay: PeerId, far: PeerId) -> io::Result<Channel> {
    let (link, mut channel) = begin(&net, relay, &Request::CarryTo(far.to_bytes())).await?;
    let Answer(answer) = frames::read(&mut channel).await?;
    answer.map_err(|refusal| io::Error::other(brief(refusal)))?;
    narrow(channel, &link, Mode::Client, None).await
}

async fn begin(net: &Net, peer: PeerId, request: &Request) -> io::Result<(Link, Channel)> {
    let (link, mut channel) = (net.link(peer)?, open(&net.streams, peer, RELAY).await?);
    frames::write(&mut channel, request).await?;
    Ok((link, channel))
}

pub async fn serve(node: Arc<Node>, peer: PeerId, mut near: Channel) -> io::Result<()> {
    let asker = node.net.link(peer)?;
    asker.allowance.spend(COSTLY).await;
    let Request::CarryTo(far) = timeout(PATIENCE, frames::read(&mut near)).await?? else {
        let circuit = timeout(PATIENCE, narrow(near, &asker, Mode::Server, None)).await??;
        return node.net.arrivals.send((peer, circuit)).await.map_err(|_| io::ErrorKind::BrokenPipe.into());
    };
    let onward =
        reach_far_end(&node, asker.member.id, PeerId::from_bytes(&far).map_err(io::Error::other)?).await;
    frames::write(&mut near, &Answer(onward.as_ref().map(drop).map_err(|why| why.to_string()))).await?;
    let ((target, far), cap) = (onward?, Some(rate(&node)?));
    let (from_near, to_near) = split(timeout(PATIENCE, narrow(near, &asker, Mode::Server, cap)).await??);
    let (from_far, to_far) = split(narrow(far, &target, Mode::Client, cap).await?);
    // A connection has no use for one direction alone.
    tokio::select! {
        ended = pour(&node, from_near, to_far) => ended,
        ended = pour(&node, from_far, to_near) => ended,
    }
}

async fn reach_far_end(node: &Node, asker: SiteId, far: PeerId) -> io::Result<(Link, Channel)> {
    rate(node)?;
    let unlinked = || io::Error::other("it has no link to that site either");
    let site = node.net.peers.site(far).ok_or_else(unlinked)?;
    if node.net.way_to(site).is_none() && dials_for(node, asker, site).await {
        let _held = node.net.hold(site);
        node.net.await_link(site).await.map_err(|_| unlinked())?;
    }
    // Circuits do not nest.
    if !(node.net.is_direct(asker) && node.net.is_direct(site)) {
        return Err(unlinked());
    }
    timeout(PATIENCE, begin(&node.net, far, &Request::Arrival)).await?
}

/// Only for a site that is no relay itself, or two relays would keep each other dialling a dead site.
async fn dials_for(node: &Node, asker: SiteId, site: SiteId) -> bool {
    node.engine
        .read(move |core| {
            let is_hidden = |site| Some(core.roster().member(site)?.contact.as_ref()?.reach.only_dials_out);
            (is_hidden(asker), is_hidden(site)) == (Some(true), Some(false))
        })
        .await
}

async fn pour(
    node: &Node,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut piece = vec![0; PIECE_BYTES];
    while let read @ 1.. = from.read(&mut piece).await? {
        node.net.cap.take(read, rate(node)?).await;
        to.write_all(&piece[..read]).await?;
        to.flush().await?;
    }
    Ok(())
}

/// Asked for each piece, so that a reload reaches the circuits that are open.
fn rate(node: &Node) -> io::Result<u64> {
    let settings = node.settings();
    match settings.discovery.super_peer {
        Willingness::Never => Err(io::Error::other("it relays for nobody")),
        _ => Ok(settings.relay_rate),
    }
}
