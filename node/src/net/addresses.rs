//! The addresses that sites give each other, and which of them this one dials.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use gridmoot_config::site::{Address, Inbound, SiteFile, Transport};
use ipnet::IpNet;
use libp2p::{Multiaddr, multiaddr::Protocol};
use nix::sys::socket::SockaddrStorage;
use tokio::{net::lookup_host, time::timeout};

use super::private;

pub const ADDRESSES_MAX: usize = 8;
const IPS_OF_A_NAME_MAX: usize = 2;
const RESOLVE_WITHIN: Duration = Duration::from_secs(10);
/// Behind a proxy there may be no name server to answer.
const RESOLVE_BEHIND_PROXY_WITHIN: Duration = Duration::from_secs(1);

/// Where other sites should dial this one.
pub fn own_addresses(settings: &SiteFile) -> Vec<String> {
    let listen = &settings.listen;
    let addresses = match listen.ip() {
        _ if settings.inbound == Inbound::None => Vec::new(),
        _ if !settings.addresses.is_empty() => settings.addresses.clone(),
        Some(any) if any.is_unspecified() => interface_ips(any.is_ipv6())
            .into_iter()
            .map(|ip| SocketAddr::new(ip, listen.port).into())
            .collect(),
        _ => vec![listen.clone()],
    };
    addresses.iter().take(ADDRESSES_MAX).map(Address::to_string).collect()
}

/// Whether it gives the others only private addresses.
pub fn is_secluded(settings: &SiteFile) -> bool {
    let is_private =
        |address: &String| address.parse().is_ok_and(|it: SocketAddr| !private::may_dial(it.ip(), &[]));
    own_addresses(settings).iter().all(is_private)
}

/// Loopback only on a machine that has nothing else.
pub fn interface_ips(ipv6: bool) -> Vec<IpAddr> {
    let ips = interfaces().into_iter().map(|net| net.addr()).filter(|ip| match ip {
        IpAddr::V4(ip) => !ipv6 && !ip.is_link_local(),
        IpAddr::V6(ip) => ipv6 && !ip.is_unicast_link_local(),
    });
    let (loopback, outward): (Vec<IpAddr>, Vec<IpAddr>) = ips.partition(IpAddr::is_loopback);
    if outward.is_empty() { loopback } else { outward }
}

/// Each of this machine's addresses, with its network.
pub fn interfaces() -> Vec<IpNet> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))
    };
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    interfaces.filter_map(|it| IpNet::with_netmask(ip(it.address?)?, ip(it.netmask?)?).ok()).collect()
}

/// The ways to dial what another site has said. Every dial starts here, or at [`hole_at`].
pub async fn routes(said: &[String], settings: &SiteFile) -> Routes {
    let addresses = said.iter().take(ADDRESSES_MAX).filter_map(|address| address.parse::<Address>().ok());
    let mut routes = Routes::default();
    for judged in join_all(addresses.map(|address| routes_to(address, settings))).await {
        match judged {
            Ok(found) => routes.open.extend(found),
            Err(reason) => routes.barred.push(reason),
        }
    }
    routes
}

/// The way through another site's NAT, which only QUIC has.
pub fn hole_at(outside: SocketAddr, settings: &SiteFile) -> Option<Multiaddr> {
    let has_quic = settings.proxy.is_none() && settings.transports.contains(&Transport::Quic);
    (has_quic && private::may_dial(outside.ip(), &settings.private_networks))
        .then(|| multiaddr(outside, Transport::Quic))
}

#[derive(Default)]
pub struct Routes {
    pub open: Vec<Multiaddr>,
    /// Why each of the other addresses is left out.
    barred: Vec<String>,
}

impl Routes {
    /// Dials the open ones, if there are any. An error says what is wrong with every address.
    pub async fn try_with<F>(self, dial: impl FnOnce(Vec<Multiaddr>) -> F) -> Result<(), String>
    where
        F: Future<Output = Result<(), String>>,
    {
        let Self { open, mut barred } = self;
        if !open.is_empty() {
            let Err(failure) = dial(open).await else { return Ok(()) };
            barred.push(failure);
        }
        Err(if barred.is_empty() { "it takes no connections".to_owned() } else { barred.join("; ") })
    }
}

/// What is dialled is what was judged, so a name cannot change its mind in between. Only a proxy is
/// given the name, since its rules may go by names.
async fn routes_to(address: Address, settings: &SiteFile) -> Result<Vec<Multiaddr>, String> {
    let (allowed, refused): (Vec<IpAddr>, Vec<IpAddr>) = resolve(&address, settings.proxy.is_some())
        .await
        .into_iter()
        .partition(|ip| private::may_dial(*ip, &settings.private_networks));
    // A member may be shown this, and must not learn what an inside name stands for.
    let private = || format!("{address} is a private address, which `private_networks` does not allow");
    if settings.proxy.is_some() {
        // The proxy picks among a name's addresses, so all must pass.
        let host = address.ip().map_or_else(|| Protocol::Dns(address.host.as_str().into()), Protocol::from);
        let route = Multiaddr::from(host).with(Protocol::Tcp(address.port));
        return if refused.is_empty() { Ok(vec![route]) } else { Err(private()) };
    }
    if allowed.is_empty() {
        return Err(if refused.is_empty() {
            format!("the name {} does not resolve", address.host)
        } else {
            private()
        });
    }
    let sockets = allowed.into_iter().take(IPS_OF_A_NAME_MAX).map(|ip| SocketAddr::new(ip, address.port));
    Ok(sockets.flat_map(|socket| settings.transports.iter().map(move |by| multiaddr(socket, *by))).collect())
}

/// By the system's resolver, so that /etc/hosts and LDAP count too.
pub async fn resolve(address: &Address, behind_proxy: bool) -> Vec<IpAddr> {
    let within = if behind_proxy { RESOLVE_BEHIND_PROXY_WITHIN } else { RESOLVE_WITHIN };
    match timeout(within, lookup_host((address.host.as_str(), address.port))).await {
        Ok(Ok(found)) => found.map(|socket| socket.ip().to_canonical()).collect(),
        _ => Vec::new(),
    }
}

pub fn multiaddr(address: SocketAddr, transport: Transport) -> Multiaddr {
    let ip = Multiaddr::from(address.ip());
    match transport {
        Transport::Quic => ip.with(Protocol::Udp(address.port())).with(Protocol::QuicV1),
        Transport::Tcp => ip.with(Protocol::Tcp(address.port())),
    }
}

/// The reverse of [`multiaddr`], which also takes names. A circuit has neither.
pub fn parts_of(address: &Multiaddr) -> Option<(Address, Transport)> {
    let mut parts = address.iter();
    let host = match parts.next()? {
        Protocol::Ip4(ip) => ip.to_string(),
        Protocol::Ip6(ip) => ip.to_string(),
        Protocol::Dns(name) => name.into_owned(),
        _ => return None,
    };
    match parts.next()? {
        Protocol::Udp(port) => Some((Address { host, port }, Transport::Quic)),
        Protocol::Tcp(port) => Some((Address { host, port }, Transport::Tcp)),
        _ => None,
    }
}
