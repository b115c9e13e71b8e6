//! The stream that carries one site's messages to another: a snapshot, and then job traffic.

use std::{io, sync::Arc, time::Duration};

use gridmoot_discovery::advert::Snapshot;
use gridmoot_protocol::{codec, membership::Member, message::Message, step::Event};
use libp2p::PeerId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Channel, Link, MESSAGES, Order, allowance::COSTLY, connections::Connection, door, frames, open};
use crate::{daemon::Node, lock};

const OPEN_WITHIN: Duration = Duration::from_secs(10);
const REOPEN_AFTER: Duration = Duration::from_millis(50);
const WRITE_BYTES_AT_ONCE: usize = 256 << 10;

/// Keeps a link to one member up, for as long as the node runs.
pub async fn keep(
    node: Arc<Node>,
    member: Member,
    peer: PeerId,
    mut connection: watch::Receiver<Option<Connection>>,
    mut outbox: mpsc::Receiver<Message>,
) {
    while connection.wait_for(Option::is_some).await.is_ok() {
        let mut linked = false;
        let outcome = tokio::select! {
            outcome = carry(&node, &member, peer, &mut outbox, &mut linked) => outcome,
            _ = connection.changed() => Ok(()),
        };
        if linked {
            tracing::info!(site = %member.name, "link down");
            let site = member.id;
            node.engine.change(move |core, now| core.set_linked(site, false, now)).await;
        }
        match outcome {
            Ok(()) => {}
            // It takes this site for a stranger.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                if let Err(error) = door::introduce(&node, peer).await {
                    tracing::warn!(site = %member.name, "it does not take this site as a member: {error}");
                    let _ = timeout(OPEN_WITHIN, connection.changed()).await;
                    if connection.borrow().is_none() {
                        continue;
                    }
                }
                node.net.order(Order::Reconnect(peer));
                let _ = timeout(OPEN_WITHIN, connection.changed()).await;
            }
            Err(error) => {
                tracing::debug!(site = %member.name, "the link failed: {error}");
                sleep(REOPEN_AFTER).await;
            }
        }
    }
}

async fn carry(
    node: &Node,
    member: &Member,
    peer: PeerId,
    outbox: &mut mpsc::Receiver<Message>,
    linked: &mut bool,
) -> io::Result<()> {
    let mut channel = timeout(OPEN_WITHIN, open(&node.net.streams, peer, MESSAGES)).await??;
    while outbox.try_recv().is_ok() {}
    *linked = true;
    let site = member.id;
    let snapshot = node.engine.change(move |core, now| {
        core.set_linked(site, true, now);
        core.directory.snapshot(now.moment)
    });
    frames::write(&mut channel, &snapshot.await).await?;
    tracing::info!(site = %member.name, "link up");
    loop {
        let first = tokio::select! {
            Some(message) = outbox.recv() => message,
            // Nothing more comes this way, so a read ends only when the stream does.
            ended = channel.read_u8() => return ended.and(Err(io::ErrorKind::InvalidData.into())),
        };
        let mut bytes = codec::frame(&first);
        while bytes.len() < WRITE_BYTES_AT_ONCE
            && let Ok(message) = outbox.try_recv()
        {
            bytes.extend(codec::frame(&message));
        }
        channel.write_all(&bytes).await?;
        channel.flush().await?;
    }
}

/// Reads a member's link to this site, until it opens another. yamux does not always wake the
/// reader of a connection that has gone, so the old link cannot be left to end by itself.
pub async fn listen(node: Arc<Node>, peer: PeerId, channel: Channel) -> io::Result<()> {
    let (link, superseded) = (node.net.link(peer)?, CancellationToken::new());
    std::mem::replace(&mut *lock(&link.listener), superseded.clone()).cancel();
    superseded.run_until_cancelled(read(node, link, channel)).await.unwrap_or(Ok(()))
}

/// The engine's queue is bounded, so a flood slows its sender.
async fn read(
    node: Arc<Node>,
    Link { member: from, allowance, .. }: Link,
    channel: Channel,
) -> io::Result<()> {
    let mut channel = BufReader::with_capacity(32 << 10, channel);
    let (Snapshot(cards), bytes) = frames::read_sized(&mut channel).await?;
    allowance.spend(bytes + cards.len() * COSTLY).await;
    let sender = from.name.clone();
    node.engine
        .change(move |core, now| {
            for (card, life_left) in cards {
                if let Err(forgery) = core.learn(card, life_left, now) {
                    tracing::warn!(site = %sender, "refused a card in its snapshot: {forgery}");
                }
            }
        })
        .await;
    loop {
        let (message, bytes) = frames::read_sized(&mut channel).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::warn!(site = %from.name, "refused a message: {error}");
            }
        })?;
        allowance.spend(bytes).await;
        node.engine.send(Event::Received { from: from.clone(), message }).await;
    }
}
