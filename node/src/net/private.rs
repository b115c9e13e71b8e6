//! The addresses that another site's word is not enough to dial.
//!
//! A site stands inside its institution's firewall. A member that advertised an address in there
//! could otherwise make it knock on any door.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use gridmoot_config::site::Subnet;
use ipnet::IpNet;

/// What IANA's special-purpose registries do not route globally, less the ranges for documentation.
const PRIVATE: [&str; 16] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
    "::/64",
    "64:ff9b:1::/48",
    "fc00::/7",
    "fe80::/10",
    "fec0::/10",
    "ff00::/8",
];

pub fn may_dial(ip: IpAddr, allowed: &[Subnet]) -> bool {
    let ip = destination(ip);
    !is_private(ip) || allowed.iter().any(|subnet| subnet.0.contains(&ip))
}

/// What an admin allows by giving these addresses: the whole of a network that this machine is on,
/// and otherwise the one address. Link-local ones, where clouds keep their secrets, never follow so.
pub fn implied_by(ips: impl IntoIterator<Item = IpAddr>, interfaces: &[IpNet]) -> BTreeSet<Subnet> {
    let network = |ip: IpAddr| {
        let joined = interfaces.iter().filter(|net| net.contains(&ip)).max_by_key(|net| net.prefix_len());
        Subnet(joined.map_or(ip.into(), IpNet::trunc))
    };
    ips.into_iter().map(destination).filter(|ip| is_private(*ip)).filter(can_be_a_site).map(network).collect()
}

/// For a user's machine, which is inside a firewall with members only if their home is.
pub fn client_may_dial(ip: IpAddr, home: &[IpAddr]) -> bool {
    let ip = destination(ip);
    let is_alike = |home: IpAddr| is_private(home) && (home.is_loopback() || !ip.is_loopback());
    !is_private(ip) || can_be_a_site(&ip) && home.iter().copied().map(destination).any(is_alike)
}

fn can_be_a_site(ip: &IpAddr) -> bool {
    match ip {
        _ if ip.is_unspecified() || ip.is_multicast() => false,
        IpAddr::V4(ip) => !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    }
}

fn is_private(ip: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; PRIVATE.len()]> =
        LazyLock::new(|| PRIVATE.map(|range| range.parse().expect("it is a network")));
    RANGES.iter().any(|range| range.contains(&ip))
}

/// Where packets end up: mapped, NAT64 and 6to4 addresses each stand for an IPv4 one.
fn destination(ip: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = ip else { return ip };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all<T: std::str::FromStr<Err: std::fmt::Debug>>(words: &str) -> Vec<T> {
        words.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    #[test]
    fn a_private_address_is_refused_in_every_form_unless_it_is_allowed() {
        let ten = "10.1.2.3 ::ffff:10.1.2.3 64:ff9b::10.1.2.3 2002:a01:203::1";
        let others = "0.0.0.0 10.2.0.1 100.127.0.1 127.9.9.9 169.254.0.7 172.31.0.1 192.168.0.1 224.0.0.1 \
                      255.255.255.255 :: ::1 ::10.1.2.3 ::ffff:0:10.1.2.3 fd12::1 fe80::1 ff02::1";
        let allowed = all("10.1.0.0/16");
        for ip in all(ten) {
            assert!(!may_dial(ip, &[]) && may_dial(ip, &allowed), "{ip}");
        }
        for ip in all(others) {
            assert!(!may_dial(ip, &allowed), "{ip}");
        }
        for ip in all("192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1") {
            assert!(may_dial(ip, &[]), "{ip}");
        }
    }

    #[test]
    fn a_client_dials_a_private_address_only_if_home_has_one() {
        let published: Vec<IpAddr> =
            all("192.0.2.9 10.1.2.3 127.0.0.2 169.254.0.7 ::ffff:169.254.0.7 fe80::1 0.0.0.0");
        for (home, dialled) in [("", 1), ("192.0.2.1", 1), ("192.0.2.1 192.168.0.1", 2), ("127.0.0.1", 3)] {
            let allowed = published.iter().copied().filter(|ip| client_may_dial(*ip, &all(home)));
            assert_eq!(Vec::from_iter(allowed), published[..dialled], "{home}");
        }
    }

    #[test]
    fn an_address_implies_the_network_that_this_machine_shares_with_it_and_no_more() {
        let interfaces = all("127.0.0.1/8 192.168.4.7/22 169.254.3.3/16 192.0.2.1/24");
        let given = all("127.3.4.5 192.168.5.1 10.0.0.9 169.254.3.4 192.0.2.2 0.0.0.0");
        assert_eq!(
            Vec::from_iter(implied_by(given, &interfaces)),
            all("10.0.0.9 127.0.0.0/8 192.168.4.0/22")
        );
    }
}
