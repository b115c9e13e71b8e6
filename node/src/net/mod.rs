//! The network: one task owns the swarm, and each connected member has a link for messages.

mod allowance;
mod connections;
pub mod door;
pub mod frames;
mod link;
mod swarm;
pub mod transport;
pub mod visits;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use gridmoot_config::site::Transport;
use gridmoot_discovery::{
    note::Note,
    overlay::{Input, Route, Use},
};
use gridmoot_protocol::{ids::SiteId, membership::Member, message::Message};
use libp2p::{PeerId, StreamProtocol, swarm::dial_opts::DialOpts};
use libp2p_stream::{Control, OpenStreamError};
pub use swarm::Network;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, mpsc, watch},
};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::{daemon::Engine, lock};

const MESSAGES: StreamProtocol = StreamProtocol::new("/gridmoot/messages/1");
const FILES: StreamProtocol = StreamProtocol::new("/gridmoot/files/1");
/// The only protocol that a stranger is offered.
const DOOR: StreamProtocol = StreamProtocol::new("/gridmoot/door/1");

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Channel = Box<dyn Duplex>;

/// A stream, with the hold on its link.
pub type HeldChannel = (Channel, tokio_util::sync::DropGuard);

const NEED_AGAIN_AFTER: Duration = Duration::from_secs(20);
const LINK_WITHIN: Duration = Duration::from_secs(6);

/// What the rest of the node asks of the swarm's task. Only members cause these, a few each.
#[derive(Debug)]
pub enum Command {
    Admit(Member),
    Expel(SiteId),
    Dial(Route),
    /// A route whose names have been resolved.
    DialResolved(SiteId, DialOpts),
    HangUp(SiteId),
}

/// What a link carries.
pub enum Parcel {
    Message(Message),
    Note(Note),
}

/// The handle by which the node uses the network.
#[derive(Clone)]
pub struct Net {
    commands: mpsc::UnboundedSender<Command>,
    engine: Engine,
    streams: Control,
    door: Control,
    links: Arc<Mutex<HashMap<SiteId, Link>>>,
    linked: Arc<Notify>,
}

#[derive(Clone)]
struct Link {
    member: Member,
    outbox: mpsc::Sender<Parcel>,
    allowance: Arc<allowance::Allowance>,
    /// Ends the reading of its last link to this site.
    listener: Arc<Mutex<tokio_util::sync::CancellationToken>>,
    connection: watch::Receiver<Option<connections::Connection>>,
}

impl Net {
    pub fn command(&self, command: Command) {
        // The swarm's task ends only with the process.
        let _ = self.commands.send(command);
    }

    /// Drops it if the link is down or far behind. Whatever matters is said again.
    pub fn send(&self, to: SiteId, parcel: Parcel) {
        if let Some(link) = lock(&self.links).get(&to).filter(|link| link.connection.borrow().is_some()) {
            let _ = link.outbox.try_send(parcel);
        }
    }

    pub fn transport_to(&self, site: SiteId) -> Option<Transport> {
        lock(&self.links).get(&site)?.connection.borrow().map(|connection| connection.transport)
    }

    /// How a site is reached, in words for `sites`, while it is connected.
    pub fn route_to(&self, site: SiteId) -> Option<String> {
        self.transport_to(site).map(|transport| format!("directly ({transport})"))
    }

    /// A stream to any member, which is linked to for as long as the stream lives.
    pub async fn open(&self, site: SiteId, protocol: StreamProtocol) -> io::Result<HeldChannel> {
        let (engine, released) = (self.engine.clone(), tokio_util::sync::CancellationToken::new());
        tokio::spawn(released.clone().run_until_cancelled_owned(async move {
            loop {
                engine.tell(Input::Need(site, Use::Link)).await;
                tokio::time::sleep(NEED_AGAIN_AFTER).await;
            }
        }));
        let hold = released.drop_guard();
        let await_link = async {
            loop {
                let linked = self.linked.notified();
                if self.engine.read(move |core| core.overlay.is_linked(site)).await {
                    return;
                }
                linked.await;
            }
        };
        if tokio::time::timeout(LINK_WITHIN, await_link).await.is_err() {
            let failure = self.engine.read(move |core| core.overlay.failure(site).map(str::to_owned)).await;
            return Err(io::Error::new(
                io::ErrorKind::NotConnected,
                failure.unwrap_or("it does not answer".to_owned()),
            ));
        }
        let peer = transport::peer_id(site).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((open(&self.streams, peer, protocol).await?, hold))
    }

    /// Gives up on work with a site when its connection goes, which its streams may not notice.
    pub async fn while_connected<T>(&self, site: SiteId, work: impl Future<Output = T>) -> io::Result<T> {
        let Some(mut connection) = lock(&self.links).get(&site).map(|link| link.connection.clone()) else {
            return Ok(work.await);
        };
        connection.mark_unchanged();
        tokio::select! {
            outcome = work => Ok(outcome),
            _ = connection.changed() => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the connection was lost")),
        }
    }

    pub async fn open_files(&self, site: SiteId) -> io::Result<Channel> {
        let peer = self.transport_to(site).and(transport::peer_id(site));
        let peer =
            peer.ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "the site is out of reach"))?;
        open(&self.streams, peer, FILES).await
    }

    fn link(&self, peer: PeerId) -> io::Result<Link> {
        let link = transport::site_id(peer).and_then(|site| lock(&self.links).get(&site).cloned());
        link.ok_or(io::ErrorKind::PermissionDenied.into())
    }
}

/// How often to try a stream that the other side dropped unread.
const OPEN_TRIES: u32 = 8;

/// Opens a stream and waits for [`accept`] to greet it, since libp2p drops those that arrive in a burst.
async fn open(control: &Control, peer: PeerId, protocol: StreamProtocol) -> io::Result<Channel> {
    use tokio::io::AsyncReadExt;
    let mut tries = 0;
    loop {
        let mut stream = match control.clone().open_stream(peer, protocol.clone()).await {
            Ok(stream) => stream.compat(),
            Err(error @ OpenStreamError::UnsupportedProtocol(_)) => {
                return Err(io::Error::new(io::ErrorKind::Unsupported, error));
            }
            Err(error) => return Err(io::Error::other(error)),
        };
        tries += 1;
        match stream.read_u8().await {
            Ok(_) => return Ok(Box::new(stream)),
            Err(error) if tries == OPEN_TRIES => return Err(error),
            Err(_) => tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=1 << tries))).await,
        }
    }
}

/// Serves each inbound stream of a protocol in a task of its own, up to a limit for all peers and one for each.
fn accept<F>(
    control: &Control,
    protocol: StreamProtocol,
    (at_once_max, from_one_peer_max): (usize, usize),
    serve: impl Fn(PeerId, Channel) -> F + Send + Sync + 'static,
) where
    F: Future<Output = io::Result<()>> + Send,
{
    use futures::StreamExt;
    use tokio::io::AsyncWriteExt;
    let mut incoming = control.clone().accept(protocol.clone()).expect("each protocol is accepted once");
    let (serve, permits) = (Arc::new(serve), Arc::new(tokio::sync::Semaphore::new(at_once_max)));
    tokio::spawn(async move {
        // Each stream holds a copy of its peer's token.
        let mut tokens: HashMap<PeerId, Arc<()>> = HashMap::new();
        while let Some((peer, stream)) = incoming.next().await {
            tokens.retain(|_, token| Arc::strong_count(token) > 1);
            let token = tokens.entry(peer).or_default().clone();
            if Arc::strong_count(&token) > from_one_peer_max + 1 {
                continue;
            }
            let Ok(permit) = permits.clone().try_acquire_owned() else { continue };
            let (serve, protocol) = (serve.clone(), protocol.clone());
            tokio::spawn(async move {
                let mut stream = stream.compat();
                let served = async {
                    stream.write_u8(0).await?;
                    stream.flush().await?;
                    serve(peer, Box::new(stream)).await
                };
                if let Err(error) = served.await {
                    tracing::debug!(%peer, %protocol, "a stream ended: {error}");
                }
                drop((permit, token));
            });
        }
    });
}
