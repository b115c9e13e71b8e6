//! The way that a connection takes, and which to keep when there are two.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use gridmoot_config::site::Transport;
use gridmoot_protocol::ids::SiteId;
use libp2p::swarm::ConnectionId;

/// Connections that open this close together come from both sides dialling at once. Both must agree,
/// so it lies well between the 1 s and 3 s after which a lost first packet is sent again.
const SIMULTANEOUS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub id: ConnectionId,
    pub way: Way,
    /// Where its packets come from, if it is QUIC.
    pub udp_address: Option<SocketAddr>,
    pub opened: Instant,
    /// Whether the site with the lower id dialled it, which both ends can tell.
    pub from_lower: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Direct(Transport),
    Proxy,
    Relay(SiteId),
}

impl Way {
    pub fn is_relayed(self) -> bool {
        matches!(self, Self::Relay(_))
    }
}

impl Connection {
    /// A direct one beats a relayed one. Between equals the newer wins, since a site dials only
    /// when it has lost the old connection, which may look alive from here.
    pub fn replaces(&self, old: &Connection) -> bool {
        if self.way.is_relayed() != old.way.is_relayed() {
            return old.way.is_relayed();
        }
        self.opened.duration_since(old.opened) > SIMULTANEOUS || self.from_lower || !old.from_lower
    }
}
