//! Which connection to keep when there are two.

use std::time::{Duration, Instant};

use gridmoot_config::site::Transport;
use libp2p::swarm::ConnectionId;

/// Connections that open this close together come from both sides dialling at once.
const SIMULTANEOUS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub id: ConnectionId,
    pub transport: Transport,
    pub opened: Instant,
    /// Whether the site with the lower id dialled it, which both ends can tell.
    pub from_lower: bool,
}

impl Connection {
    /// A site dials only when it has lost the old connection, which may look alive from here.
    pub fn replaces(&self, old: &Connection) -> bool {
        self.opened.duration_since(old.opened) > SIMULTANEOUS || self.from_lower || !old.from_lower
    }
}
