//! The libp2p transports: QUIC, and Noise with yamux over anything else.

use std::{
    error::Error,
    future::ready,
    io,
    net::{TcpListener, ToSocketAddrs},
    time::Duration,
};

use anyhow::Context;
use gridmoot_config::site::{Inbound, SiteFile, Transport};
use gridmoot_protocol::{ids::SiteId, signed::SiteKey};
use libp2p::{
    Multiaddr, PeerId, Swarm, Transport as _, TransportError,
    core::{
        muxing::StreamMuxerBox,
        transport::{Boxed, timeout::TransportTimeout},
        upgrade::Version,
    },
    identity::{PublicKey, ed25519},
    multiaddr::Protocol,
    noise, quic,
    swarm::{self, DialError, NetworkBehaviour},
    tcp, yamux,
};

use super::{addresses, pipes::Pipes};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

pub fn swarm<B: NetworkBehaviour>(key: &SiteKey, pipes: Pipes, behaviour: B) -> Swarm<B> {
    let config = swarm::Config::with_tokio_executor().with_idle_connection_timeout(Duration::from_secs(30));
    Swarm::new(secured(key, pipes), behaviour, key.keypair().public().to_peer_id(), config)
}

/// QUIC dials from the port that it listens at, so that a NAT shows all sites the same one.
pub fn secured(key: &SiteKey, pipes: Pipes) -> Boxed<(PeerId, StreamMuxerBox)> {
    let key = key.keypair();
    let streams = pipes
        .or_transport(tcp::tokio::Transport::new(tcp::Config::new().nodelay(true)))
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(&key).expect("an Ed25519 key can sign"))
        .multiplex(yamux::Config::default())
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let quic = quic::tokio::Transport::new(quic::Config::new(&key))
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let either = streams.or_transport(quic).and_then(|either, endpoint| {
        // The swarm checks only the first address to answer, and by then has given up the others.
        let (peer, muxer) = either.into_inner();
        ready(match endpoint.get_remote_address().iter().last() {
            Some(Protocol::P2p(meant)) if endpoint.is_dialer() && meant != peer => {
                Err(io::Error::other("another site answers there"))
            }
            _ => Ok((peer, muxer)),
        })
    });
    TransportTimeout::new(either, CONNECT_WITHIN).boxed()
}

pub fn listen<B: NetworkBehaviour>(swarm: &mut Swarm<B>, settings: &SiteFile) -> anyhow::Result<()> {
    if settings.inbound == Inbound::None {
        return Ok(());
    }
    let listen = &settings.listen;
    let advice = || format!("cannot listen on {listen}: change `listen` in gridmoot.toml");
    let address = (listen.host.as_str(), listen.port).to_socket_addrs().with_context(advice)?.next();
    let address = address.with_context(advice)?;
    for transport in &settings.transports {
        if *transport == Transport::Tcp {
            // libp2p sets SO_REUSEPORT, and would quietly share the port with another node.
            TcpListener::bind(address).with_context(advice)?;
        }
        swarm
            .listen_on(addresses::multiaddr(address, *transport))
            .map_err(|error| anyhow::anyhow!("{error:?}"))
            .with_context(advice)?;
    }
    Ok(())
}

/// Why a dial failed, for an admin.
pub fn in_words(error: &DialError) -> String {
    match error {
        DialError::Transport(failures) => {
            let each = failures.iter().map(|(route, error)| failure_in_words(route, error));
            each.collect::<Vec<_>>().join("; ")
        }
        // The swarm leaves out those that it listens at.
        DialError::NoAddresses => "its address is also this site's own".to_owned(),
        other => other.to_string(),
    }
}

pub fn failure_in_words(route: &Multiaddr, error: &TransportError<io::Error>) -> String {
    let mut cause: &dyn Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let words = cause.to_string();
    // Each layer has words of its own for it.
    let is_silence = ["Timeout has been reached", "timed out"].iter().any(|phrase| words.contains(phrase));
    let words = if is_silence { "no answer".to_owned() } else { words };
    match addresses::parts_of(route) {
        Some((to, by)) => format!("{to} ({by}): {words}"),
        None => words,
    }
}

pub fn peer_id(site: SiteId) -> Option<PeerId> {
    Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(&site.0).ok()?).to_peer_id())
}

/// An Ed25519 peer id holds the whole public key.
pub fn site_id(peer: PeerId) -> Option<SiteId> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(SiteId(key.try_into_ed25519().ok()?.to_bytes()))
}
