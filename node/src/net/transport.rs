//! The libp2p transports, and the addresses that sites give each other.

use std::{
    net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs},
    time::Duration,
};

use anyhow::Context;
use gridmoot_config::site::{Address, SiteFile, Transport};
use gridmoot_protocol::{ids::SiteId, signed::SiteKey};
use libp2p::{
    Multiaddr, PeerId, Swarm, SwarmBuilder,
    identity::{PublicKey, ed25519},
    multiaddr::Protocol,
    noise,
    swarm::{
        NetworkBehaviour,
        dial_opts::{DialOpts, PeerCondition},
    },
    tcp, yamux,
};

const ADDRESSES_MAX: usize = 8;

pub fn swarm<B: NetworkBehaviour>(key: &SiteKey, behaviour: B) -> anyhow::Result<Swarm<B>> {
    let builder = SwarmBuilder::with_existing_identity(key.keypair())
        .with_tokio()
        .with_tcp(tcp::Config::new().nodelay(true), noise::Config::new, yamux::Config::default)?
        .with_quic()
        // Names are resolved by the system before a dial, so that /etc/hosts and LDAP count too.
        .with_behaviour(|_| behaviour)?;
    Ok(builder
        .with_swarm_config(|config| config.with_idle_connection_timeout(Duration::from_secs(30)))
        .build())
}

pub fn listen<B: NetworkBehaviour>(swarm: &mut Swarm<B>, settings: &SiteFile) -> anyhow::Result<()> {
    let advice = || format!("cannot listen on {}: change `listen` in gridmoot.toml", settings.listen);
    let address = resolve(&settings.listen).with_context(advice)?.next().with_context(advice)?;
    for transport in &settings.transports {
        if *transport == Transport::Tcp {
            // libp2p sets SO_REUSEPORT, and would quietly share the port with another node.
            TcpListener::bind(address).with_context(advice)?;
        }
        swarm
            .listen_on(multiaddr(address, *transport))
            .map_err(|error| anyhow::anyhow!("{error:?}"))
            .with_context(advice)?;
    }
    Ok(())
}

/// Where other sites should dial this one.
pub fn own_addresses(settings: &SiteFile) -> Vec<String> {
    let listen = &settings.listen;
    let addresses = match listen.ip() {
        _ if !settings.addresses.is_empty() => settings.addresses.clone(),
        Some(any) if any.is_unspecified() => interface_ips(any.is_ipv6())
            .into_iter()
            .map(|ip| SocketAddr::new(ip, listen.port).into())
            .collect(),
        _ => vec![listen.clone()],
    };
    addresses.iter().take(ADDRESSES_MAX).map(Address::to_string).collect()
}

/// Loopback only on a machine that has nothing else.
pub fn interface_ips(ipv6: bool) -> Vec<IpAddr> {
    let interfaces =
        nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let ips = interfaces.filter_map(|address| match ipv6 {
        true => address
            .as_sockaddr_in6()
            .map(|v6| v6.ip())
            .filter(|ip| !ip.is_unicast_link_local())
            .map(IpAddr::V6),
        false => address.as_sockaddr_in().map(|v4| v4.ip()).filter(|ip| !ip.is_link_local()).map(IpAddr::V4),
    });
    let (loopback, outward): (Vec<IpAddr>, Vec<IpAddr>) = ips.partition(IpAddr::is_loopback);
    if outward.is_empty() { loopback } else { outward }
}

/// Dials every address over every transport at once, and keeps the first that answers.
pub async fn dial_options(peer: PeerId, addresses: Vec<String>, transports: &[Transport]) -> DialOpts {
    let resolved: Vec<SocketAddr> = crate::blocking(move || {
        let parsed = addresses.iter().take(ADDRESSES_MAX).filter_map(|address| address.parse().ok());
        parsed.filter_map(|address| resolve(&address).ok()).flat_map(|found| found.take(2)).collect()
    })
    .await;
    let routes = resolved
        .iter()
        .flat_map(|address| transports.iter().map(|transport| multiaddr(*address, *transport)));
    // A fresh port, since two sites dialling each other from their own would meet in one TCP connection.
    DialOpts::peer_id(peer)
        .addresses(routes.collect())
        .condition(PeerCondition::NotDialing)
        .allocate_new_port()
        .build()
}

fn resolve(address: &Address) -> std::io::Result<std::vec::IntoIter<SocketAddr>> {
    (address.host.as_str(), address.port).to_socket_addrs()
}

fn multiaddr(address: SocketAddr, transport: Transport) -> Multiaddr {
    let ip = Multiaddr::from(address.ip());
    match transport {
        Transport::Quic => ip.with(Protocol::Udp(address.port())).with(Protocol::QuicV1),
        Transport::Tcp => ip.with(Protocol::Tcp(address.port())),
    }
}

pub fn transport_of(address: &Multiaddr) -> Transport {
    if address.iter().any(|part| part == Protocol::QuicV1) { Transport::Quic } else { Transport::Tcp }
}

pub fn peer_id(site: SiteId) -> Option<PeerId> {
    Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(&site.0).ok()?).to_peer_id())
}

/// An Ed25519 peer id holds the whole public key.
pub fn site_id(peer: PeerId) -> Option<SiteId> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(SiteId(key.try_into_ed25519().ok()?.to_bytes()))
}
