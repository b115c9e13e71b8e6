//! What members ask each other so as to learn where they can be dialled.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use gridmoot_protocol::{codec::KIB, enveloped, ids::SiteId};
use libp2p::PeerId;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    Channel, Net, QUESTIONS,
    allowance::COSTLY,
    dial_back, frames, open,
    shortcut::{self, Whereabouts},
};
use crate::daemon::Node;

/// At once: in all, and from one site. Each may have this site dial.
pub const QUESTIONS_MAX: (usize, usize) = (64, 4);
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    DialMe(Vec<String>),
    WhereAmI,
    /// Over a relay. Each then dials the other.
    Meet(Whereabouts),
}

enveloped!(Question, ReachQuestion, version 1, max 4 * KIB);

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Dialled(Result<(), String>),
    /// Where the asker's QUIC packets come from.
    SeenAt(Option<SocketAddr>),
    Meet(Whereabouts),
}

enveloped!(Answer, ReachAnswer, version 1, max 4 * KIB);

pub async fn ask(net: &Net, site: SiteId, question: Question) -> io::Result<Answer> {
    let peer = net.connected_peer(site)?;
    let exchange = async {
        let mut channel = open(&net.streams, peer, QUESTIONS).await?;
        frames::write(&mut channel, &question).await?;
        frames::read(&mut channel).await
    };
    timeout(PATIENCE, exchange).await?
}

pub async fn answer(node: Arc<Node>, peer: PeerId, mut channel: Channel) -> io::Result<()> {
    let asker = node.net.link(peer)?;
    asker.allowance.spend(100 * COSTLY).await;
    let answer = match timeout(PATIENCE, frames::read(&mut channel)).await?? {
        Question::DialMe(addresses) => Answer::Dialled(dial_back::dial(&node, peer, &addresses).await),
        Question::WhereAmI => Answer::SeenAt(asker.connection.borrow().and_then(|it| it.udp_address)),
        Question::Meet(theirs) => {
            let ours = shortcut::whereabouts(&node, asker.member.id).await?;
            timeout(PATIENCE, frames::write(&mut channel, &Answer::Meet(ours))).await??;
            shortcut::try_once(&node, asker.member.id, theirs).await;
            return Ok(());
        }
    };
    timeout(PATIENCE, frames::write(&mut channel, &answer)).await?
}
