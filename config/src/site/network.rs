//! The settings by which a site reaches others: its proxy, and the private networks that it may dial.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;

use super::Address;
use crate::units::Size;

/// A fifth of a gigabit link.
pub(super) const RELAY_RATE_DEFAULT: u64 = 25 << 20;
/// Below this, what one transfer has in flight would hold up its link's messages for seconds.
const RELAY_RATE_MIN: u64 = 1 << 20;
/// Beside the site file, which everyone may read.
pub const PROXY_LOGIN_FILE: &str = "proxy-login";

/// An HTTP proxy that takes `CONNECT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy(pub Address);

impl Proxy {
    /// Takes `USER:PASSWORD@` out of a URL. No error repeats any of the text.
    pub fn with_login(url: &str) -> Result<(Self, Option<&str>), String> {
        let bad = || "the proxy must be written http://HOST:PORT".to_owned();
        let rest = match url.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err(bad()),
            None => url.trim(),
        };
        let (login, address) = rest.rsplit_once('@').map_or((None, rest), |(login, at)| (Some(login), at));
        Ok((Self(address.trim_end_matches('/').parse().map_err(|_| bad())?), login))
    }

    pub(super) fn without_login(url: &str) -> Result<Self, String> {
        match Self::with_login(url)? {
            (proxy, None) => Ok(proxy),
            (_, Some(_)) => Err(format!(
                "`proxy` holds a login, which everyone could read here: put USER:PASSWORD in the file {PROXY_LOGIN_FILE} beside this one"
            )),
        }
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.0)
    }
}

/// A range of addresses, or one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet(pub IpNet);

impl FromStr for Subnet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let net = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        net.map(|net| Self(net.trunc()))
            .map_err(|_| format!("{text:?} is not a network such as 10.1.0.0/16 or fd00::/8"))
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Bytes a second.
#[derive(Clone, Copy, Debug)]
pub(super) struct RelayRate(pub u64);

impl FromStr for RelayRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_end_matches("/s").parse() {
            Ok(Size(bytes)) if bytes >= RELAY_RATE_MIN => Ok(Self(bytes)),
            _ => Err(format!("{text:?} is not a number of bytes a second from 1M up, such as 25M or 1G")),
        }
    }
}
