//! The streams that serve users away from home: tunnels to a member's API, and notices to a user's home.

use std::{io, sync::Arc, time::Duration};

use gridmoot_protocol::ids::SiteId;
use libp2p::StreamProtocol;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Channel, HeldChannel, accept, frames};
use crate::daemon::{
    Node,
    visitors::{self, Notice},
};

const TUNNEL: StreamProtocol = StreamProtocol::new("/gridmoot/tunnel/1");
const NOTICES: StreamProtocol = StreamProtocol::new("/gridmoot/notices/1");
/// In all, and from one member. A link has streams to spare for messages and files.
const TUNNELS_MAX: (usize, usize) = (256, 64);
const NOTICES_AT_ONCE_MAX: (usize, usize) = (64, 8);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub async fn open_tunnel(node: &Node, site: SiteId) -> io::Result<HeldChannel> {
    tokio::time::timeout(ANSWER_WITHIN, node.net.open(site, TUNNEL)).await?
}

pub fn accept_tunnels<F>(node: &Node, serve: impl Fn(Channel) -> F + Send + Sync + 'static)
where
    F: Future<Output = io::Result<()>> + Send,
{
    let net = node.net.clone();
    accept(&node.net.streams, TUNNEL, TUNNELS_MAX, move |peer, channel| {
        let (net, conversation) = (net.clone(), serve(channel));
        async move { net.while_connected(net.link(peer)?.member.id, conversation).await? }
    });
}

/// Returns once `home` has it on disk.
pub async fn tell(node: &Node, home: SiteId, notice: &Notice) -> io::Result<()> {
    let exchange = async {
        let (mut channel, _hold) = node.net.open(home, NOTICES).await?;
        frames::write(&mut channel, notice).await?;
        channel.read_u8().await.map(drop)
    };
    tokio::time::timeout(ANSWER_WITHIN, exchange).await?
}

pub fn accept_notices(node: &Arc<Node>) {
    let served = node.clone();
    accept(&node.net.streams, NOTICES, NOTICES_AT_ONCE_MAX, move |peer, mut channel| {
        let node = served.clone();
        async move {
            let notice = tokio::time::timeout(ANSWER_WITHIN, frames::read(&mut channel)).await??;
            let link = node.net.link(peer)?;
            visitors::take_notice(&node, link.member.name, notice).await;
            channel.write_u8(0).await?;
            channel.shutdown().await
        }
    });
}
