//! The small values of the site file, which `init` also takes as options.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use gridmoot_protocol::ids::{User, UserName};

/// `HOST:PORT`, where the host is a name or an IP address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(address.into());
        }
        let is_name = |host: &str| {
            (1..=253).contains(&host.len())
                && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
                && host.contains(|c: char| c.is_ascii_alphabetic())
        };
        let named = text.split_once(':').filter(|(host, _)| is_name(host));
        let named = named.and_then(|(host, port)| {
            Some(Self { host: host.to_ascii_lowercase(), port: port.parse().ok()? })
        });
        named.ok_or_else(|| {
            format!("{text:?} is not HOST:PORT, such as 0.0.0.0:7410 or login.example.org:7410")
        })
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip() {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Where the API listens. It carries tokens, so off loopback it is always TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiAddress {
    pub address: Address,
    /// On loopback, `https://` asks for it.
    pub tls: bool,
}

const HTTPS: &str = "https://";

impl FromStr for ApiAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let after_scheme = text.trim().strip_prefix(HTTPS);
        let mut address: Address = after_scheme.unwrap_or(text).parse()?;
        if address.host == "localhost" {
            address.host = Ipv4Addr::LOCALHOST.to_string();
        }
        Ok(Self { tls: after_scheme.is_some() || !address.is_loopback(), address })
    }
}

impl fmt::Display for ApiAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.tls { HTTPS } else { "" }, self.address)
    }
}

#[derive(Clone, Debug)]
pub(super) struct AbsolutePath(pub PathBuf);

impl FromStr for AbsolutePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = PathBuf::from(text.trim());
        if path.is_absolute() { Ok(Self(path)) } else { Err(format!("{text:?} must be an absolute path")) }
    }
}

/// A GPU's vendor or model.
#[derive(Clone, Debug)]
pub(super) struct GpuName(pub String);

impl FromStr for GpuName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        match name.len() <= 63 && name.contains(char::is_alphanumeric) && !name.contains(char::is_control) {
            true => Ok(Self(name)),
            false => Err(format!(r#"{text:?} is not a short name such as "nvidia" or "a100""#)),
        }
    }
}

/// `name@site = account`.
#[derive(Clone, Debug)]
pub(super) struct Mapping(pub User, pub UserName);

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .split_once('=')
            .and_then(|(user, account)| Some(Self(user.parse().ok()?, account.parse().ok()?)));
        parsed.ok_or_else(|| format!(r#"{text:?} is not a mapping: write "name@site = account""#))
    }
}

macro_rules! choice {
    ($visibility:vis $name:ident, $what:literal, $($variant:ident = $word:literal),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        $visibility enum $name {
            $($variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("{text:?} is not {}: choose from {}", $what, [$($word),+].join(", ")))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

choice!(
    pub ManagerKind, "a batch system that this gridmoot drives",
    Local = "local", Slurm = "slurm", HtCondor = "htcondor", GridEngine = "gridengine", Pbs = "pbs", Script = "script"
);
choice!(pub Transport, "a transport", Quic = "quic", Tcp = "tcp");
choice!(pub Inbound, "a word on inbound connections", Auto = "auto", Open = "open", None = "none");
choice!(pub(super) IsolationKind, "a kind of isolation", Sandbox = "sandbox", Account = "account", Trusted = "trusted");
