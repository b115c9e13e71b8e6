//! The byte streams that this node makes itself, for libp2p to secure: TCP dials, which may go
//! through a proxy, and circuits through a relay.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Ready, ready},
};
use gridmoot_config::site::{self, Address, SiteFile};
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::transport::{DialOpts, ListenerId, TransportEvent},
    multiaddr::Protocol,
};
use tokio::{net::TcpStream, sync::mpsc};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use super::{Channel, Net, addresses, proxy::Proxy, relay};
use crate::site_dir::SiteDir;

pub struct Pipes {
    pub proxy: Option<Proxy>,
    pub circuits: Option<Circuits>,
}

impl Pipes {
    pub fn of(dir: &SiteDir, settings: &SiteFile) -> anyhow::Result<Self> {
        let proxy = settings.proxy.as_ref().map(|proxy| Proxy::of(dir, proxy)).transpose()?;
        Ok(Self { proxy, circuits: None })
    }
}

pub struct Circuits {
    pub net: Net,
    /// Each with the relay that brought it.
    pub arrivals: mpsc::Receiver<(PeerId, Channel)>,
}

pub fn circuit_through(relay: PeerId) -> Multiaddr {
    Multiaddr::from(Protocol::P2p(relay)).with(Protocol::P2pCircuit)
}

/// The relay that a circuit's address names, and the far end, which the swarm adds when it dials.
pub fn ends_of(circuit: &Multiaddr) -> Option<(PeerId, Option<PeerId>)> {
    match circuit.iter().collect::<Vec<_>>()[..] {
        [Protocol::P2p(relay), Protocol::P2pCircuit] => Some((relay, None)),
        [Protocol::P2p(relay), Protocol::P2pCircuit, Protocol::P2p(far)] => Some((relay, Some(far))),
        _ => None,
    }
}

/// From a fresh port, since two sites dialling each other from their own would meet in one connection.
async fn connect(to: Address, proxy: Option<Proxy>) -> io::Result<Channel> {
    let stream = match proxy {
        Some(proxy) => proxy.connect(&to).await?,
        None => TcpStream::connect((to.host, to.port)).await?,
    };
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

impl Transport for Pipes {
    type Output = Compat<Channel>;
    type Error = io::Error;
    type ListenerUpgrade = Ready<io::Result<Self::Output>>;
    type Dial = BoxFuture<'static, io::Result<Self::Output>>;

    fn listen_on(&mut self, _: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(address))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(&mut self, address: Multiaddr, _: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        let dial = match (addresses::parts_of(&address), ends_of(&address), &self.circuits) {
            (Some((to, site::Transport::Tcp)), ..) => connect(to, self.proxy.clone()).boxed(),
            (_, Some((relay, Some(far))), Some(circuits)) => {
                relay::circuit(circuits.net.clone(), relay, far).boxed()
            }
            _ => return Err(TransportError::MultiaddrNotSupported(address)),
        };
        Ok(dial.map(|channel| Ok(channel?.compat())).boxed())
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        match self.circuits.as_mut().map(|circuits| circuits.arrivals.poll_recv(cx)) {
            Some(Poll::Ready(Some((relay, channel)))) => Poll::Ready(TransportEvent::Incoming {
                listener_id: ListenerId::next(),
                upgrade: ready(Ok(channel.compat())),
                local_addr: circuit_through(relay),
                send_back_addr: circuit_through(relay),
            }),
            _ => Poll::Pending,
        }
    }
}
