//! The stream that carries one site's notes and messages to another.

use std::{io, sync::Arc, time::Duration};

use gridmoot_discovery::{note::Note, overlay::Input};
use gridmoot_protocol::{codec, membership::Member, message::Message, step::Event};
use libp2p::PeerId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    sync::{mpsc, watch},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Channel, Command, Link, MESSAGES, Parcel, allowance::COSTLY, connections::Connection, door, frames, open,
};
use crate::{daemon::Node, lock};

const OPEN_WITHIN: Duration = Duration::from_secs(10);
const REOPEN_AFTER: Duration = Duration::from_millis(50);
const REOPEN_AFTER_MAX: Duration = Duration::from_secs(5);
const WRITE_BYTES_AT_ONCE: usize = 256 << 10;

/// Keeps a link to one member up, for as long as it is connected.
pub async fn keep(
    node: Arc<Node>,
    member: Member,
    peer: PeerId,
    mut connection: watch::Receiver<Option<Connection>>,
    mut outbox: mpsc::Receiver<Parcel>,
) {
    let mut pause = REOPEN_AFTER;
    while connection.wait_for(Option::is_some).await.is_ok() {
        let (mut linked, began) = (false, Instant::now());
        let outcome = tokio::select! {
            outcome = carry(&node, &member, peer, &mut outbox, &mut linked) => outcome,
            _ = connection.changed() => Ok(()),
        };
        if linked {
            tracing::debug!(site = %member.name, "link down");
            node.engine.tell(Input::Unlinked(member.id)).await;
        }
        match outcome {
            Ok(()) => {}
            // It takes this site for a stranger, or speaks another version.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                if let Err(error) = door::introduce(&node, member.id, peer).await {
                    tracing::debug!(site = %member.name, "{error}");
                    node.engine.tell(Input::DialFailed(member.id, error.to_string())).await;
                    let _ = timeout(OPEN_WITHIN, connection.changed()).await;
                    if connection.borrow().is_none() {
                        continue;
                    }
                }
                node.net.command(Command::HangUp(member.id));
                let _ = timeout(OPEN_WITHIN, connection.changed()).await;
            }
            Err(error) => {
                tracing::debug!(site = %member.name, "the link failed: {error}");
                pause = if began.elapsed() > REOPEN_AFTER_MAX {
                    REOPEN_AFTER
                } else {
                    (pause * 2).min(REOPEN_AFTER_MAX)
                };
                let _ = timeout(pause, connection.changed()).await;
            }
        }
    }
}

async fn carry(
    node: &Node,
    member: &Member,
    peer: PeerId,
    outbox: &mut mpsc::Receiver<Parcel>,
    linked: &mut bool,
) -> io::Result<()> {
    let mut channel = timeout(OPEN_WITHIN, open(&node.net.streams, peer, MESSAGES)).await??;
    while outbox.try_recv().is_ok() {}
    *linked = true;
    node.net.forget_version(member.id);
    let site = member.id;
    node.engine.change(move |core, now| core.hear(Input::Linked(site), now)).await;
    node.net.linked.notify_waiters();
    tracing::debug!(site = %member.name, "link up");
    loop {
        let first = tokio::select! {
            Some(parcel) = outbox.recv() => parcel,
            // Nothing more comes this way, so a read ends only when the stream does.
            ended = channel.read_u8() => return ended.and(Err(io::ErrorKind::InvalidData.into())),
        };
        let mut bytes = first.frame();
        while bytes.len() < WRITE_BYTES_AT_ONCE
            && let Ok(parcel) = outbox.try_recv()
        {
            bytes.extend(parcel.frame());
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
    let mut channel = BufReader::with_capacity(4 << 10, channel);
    loop {
        let (parcel, bytes) = Parcel::read(&mut channel).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::warn!(site = %from.name, "refused a message: {error}");
            }
        })?;
        match parcel {
            Parcel::Message(message) => {
                allowance.spend(bytes).await;
                node.engine.send(Event::Received { from: from.clone(), message }).await;
            }
            Parcel::Note(note) => {
                allowance.spend(bytes + note.work() * COSTLY).await;
                node.engine.tell(Input::Received(from.id, note)).await;
            }
        }
    }
}

impl Parcel {
    fn frame(&self) -> Vec<u8> {
        match self {
            Self::Message(message) => codec::frame(message),
            Self::Note(note) => codec::frame(note),
        }
    }

    /// With its size.
    async fn read(channel: &mut BufReader<Channel>) -> io::Result<(Self, usize)> {
        let envelope = frames::read_envelope::<Message>(channel).await?;
        let parcel = match codec::holds::<Note>(&envelope) {
            true => Self::Note(codec::decode(&envelope)?),
            false => Self::Message(codec::decode(&envelope)?),
        };
        Ok((parcel, envelope.len()))
    }
}
