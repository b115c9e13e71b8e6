//! The network: one task owns the swarm, and each connected member has a link for messages.

pub mod addresses;
mod allowance;
mod cap;
mod connections;
mod dial;
mod dial_back;
pub mod door;
pub mod frames;
mod link;
mod peers;
mod pipes;
pub mod private;
mod proxy;
mod questions;
mod relay;
mod shortcut;
pub mod standing;
mod swarm;
pub mod transport;
mod versions;
pub mod visits;
mod window;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use gridmoot_config::site::Transport;
use gridmoot_discovery::{
    card::Reach,
    note::Note,
    overlay::{Input, Route, Use},
};
use gridmoot_protocol::{
    ids::SiteId,
    membership::{Member, OtherVersion},
    message::Message,
};
use libp2p::{Multiaddr, PeerId, StreamProtocol};
use libp2p_stream::{Control, OpenStreamError};
pub use swarm::Network;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, mpsc, oneshot, watch},
};
use tokio_util::{
    compat::FuturesAsyncReadCompatExt,
    sync::{CancellationToken, DropGuard},
};

use self::connections::Way;
use crate::{daemon::Engine, lock};

const MESSAGES: StreamProtocol = StreamProtocol::new("/gridmoot/messages/1");
const FILES: StreamProtocol = StreamProtocol::new("/gridmoot/files/1");
const RELAY: StreamProtocol = StreamProtocol::new("/gridmoot/relay/1");
const QUESTIONS: StreamProtocol = StreamProtocol::new("/gridmoot/reach/1");
const _: () = assert!(
    gridmoot_protocol::VERSION == 1,
    "the members' protocols end in it, so other versions must knock"
);
/// The only protocol that a stranger is offered. Its name never changes: see [`versions`].
const DOOR: StreamProtocol = StreamProtocol::new("/gridmoot/door");

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Channel = Box<dyn Duplex>;

/// A stream, with the hold on its link.
pub type HeldChannel = (Channel, DropGuard);

const NEED_AGAIN_AFTER: Duration = Duration::from_secs(20);
const LINK_WITHIN: Duration = Duration::from_secs(6);

/// What the rest of the node asks of the swarm's task. Only members cause these, a few each.
#[derive(Debug)]
pub enum Command {
    /// With the key that it has now.
    Admit(Member, SiteId),
    CutOff(SiteId),
    Dial(Route),
    /// One step of a dial: try these at once, and keep the first that answers.
    Connect(SiteId, Vec<Multiaddr>, oneshot::Sender<Result<(), String>>),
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
    dials: Arc<dial::Dials>,
    proxy: Option<proxy::Proxy>,
    /// Circuits to this site, on their way to the swarm.
    arrivals: mpsc::Sender<(PeerId, Channel)>,
    cap: Arc<cap::Cap>,
    /// The others that this site is attached to, and what it has told everyone of reaching it.
    super_peers: watch::Sender<Vec<SiteId>>,
    reach: watch::Sender<Reach>,
    peers: Arc<peers::Peers>,
    /// The members that spoke another version when last heard.
    other_versions: Arc<Mutex<HashMap<SiteId, OtherVersion>>>,
}

#[derive(Clone)]
struct Link {
    member: Member,
    outbox: mpsc::Sender<Parcel>,
    allowance: Arc<allowance::Allowance>,
    /// Ends the reading of its last link to this site.
    listener: Arc<Mutex<CancellationToken>>,
    connection: watch::Receiver<Option<connections::Connection>>,
}

impl Link {
    /// Ends when the connection that it has now does.
    fn lost(&self) -> impl Future<Output = ()> + use<> {
        let mut connection = self.connection.clone();
        let current = *connection.borrow();
        async move { _ = connection.wait_for(|now| now.is_none() || *now != current).await }
    }
}

impl Net {
    pub fn command(&self, command: Command) {
        // The swarm's task ends only with the process.
        let _ = self.commands.send(command);
    }

    pub fn other_version(&self, site: SiteId) -> Option<OtherVersion> {
        lock(&self.other_versions).get(&site).cloned()
    }

    fn forget_version(&self, site: SiteId) {
        lock(&self.other_versions).remove(&site);
    }

    /// Drops it if the link is down or far behind. Whatever matters is said again.
    pub fn send(&self, to: SiteId, parcel: Parcel) {
        if let Some(link) = lock(&self.links).get(&to).filter(|link| link.connection.borrow().is_some()) {
            let _ = link.outbox.try_send(parcel);
        }
    }

    pub fn attach(&self, super_peers: Vec<SiteId>) {
        self.super_peers.send_replace(super_peers);
    }

    fn way_to(&self, site: SiteId) -> Option<Way> {
        lock(&self.links).get(&site)?.connection.borrow().map(|connection| connection.way)
    }

    fn is_direct(&self, site: SiteId) -> bool {
        self.way_to(site).is_some_and(|way| !way.is_relayed())
    }

    /// A relayed connection has none of its own.
    pub fn transport_to(&self, site: SiteId) -> Option<Transport> {
        match self.way_to(site)? {
            Way::Direct(transport) => Some(transport),
            Way::Proxy => Some(Transport::Tcp),
            Way::Relay(_) => None,
        }
    }

    /// How a site is reached, in words for `sites`, while it is connected.
    pub fn route_to(&self, site: SiteId) -> Option<String> {
        Some(match self.way_to(site)? {
            Way::Direct(transport) => format!("directly ({transport})"),
            Way::Proxy => "through the proxy".to_owned(),
            Way::Relay(relay) => format!("relayed by {}", lock(&self.links).get(&relay)?.member.name),
        })
    }

    pub fn why_relayed(&self, site: SiteId) -> Option<String> {
        self.way_to(site).filter(|way| way.is_relayed())?;
        self.dials.failure(site).map(|why| format!("not directly: {why}"))
    }

    /// The other member whose present key this is.
    pub fn member_with(&self, key: SiteId) -> Option<SiteId> {
        self.peers.site(transport::peer_id(key)?)
    }

    /// A stream to any member, which is linked to for as long as the stream lives.
    pub async fn open(&self, site: SiteId, protocol: StreamProtocol) -> io::Result<HeldChannel> {
        let hold = self.hold(site);
        self.await_link(site).await?;
        Ok((open(&self.streams, self.connected_peer(site)?, protocol).await?, hold))
    }

    /// Has the overlay link to a site, until the result is dropped.
    fn hold(&self, site: SiteId) -> DropGuard {
        let (engine, released) = (self.engine.clone(), CancellationToken::new());
        tokio::spawn(released.clone().run_until_cancelled_owned(async move {
            loop {
                engine.tell(Input::Need(site, Use::Link)).await;
                tokio::time::sleep(NEED_AGAIN_AFTER).await;
            }
        }));
        released.drop_guard()
    }

    async fn await_link(&self, site: SiteId) -> io::Result<()> {
        let linking = async {
            loop {
                let linked = self.linked.notified();
                if self.engine.read(move |core| core.overlay.is_linked(site)).await {
                    return;
                }
                linked.await;
            }
        };
        if tokio::time::timeout(LINK_WITHIN, linking).await.is_ok() {
            return Ok(());
        }
        let failure = self.engine.read(move |core| core.overlay.failure(site).map(str::to_owned)).await;
        Err(io::Error::new(io::ErrorKind::NotConnected, failure.unwrap_or("it does not answer".to_owned())))
    }

    async fn connect(&self, site: SiteId, routes: Vec<Multiaddr>) -> Result<(), String> {
        let (tell, told) = oneshot::channel();
        self.command(Command::Connect(site, routes, tell));
        told.await.unwrap_or_else(|_| Err("it is no member".to_owned()))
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
        open(&self.streams, self.connected_peer(site)?, FILES).await
    }

    fn connected_peer(&self, site: SiteId) -> io::Result<PeerId> {
        let peer = self.way_to(site).and(self.peers.peer(site));
        peer.ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "the site is out of reach"))
    }

    fn link(&self, peer: PeerId) -> io::Result<Link> {
        let link = self.peers.site(peer).and_then(|site| lock(&self.links).get(&site).cloned());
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
