//! When to dial a member, and which connection to keep when there are two.

use std::time::{Duration, Instant};

use gridmoot_config::site::Transport;
use libp2p::swarm::ConnectionId;

const REDIAL_FIRST: Duration = Duration::from_millis(100);
const REDIAL_MAX: Duration = Duration::from_secs(10);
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

pub struct Redial {
    pause: Duration,
    pub due: Instant,
}

impl Redial {
    pub fn now() -> Self {
        Self { pause: REDIAL_FIRST, due: Instant::now() }
    }

    /// The jitter keeps two sites from dialling each other in step.
    pub fn postpone(&mut self) {
        self.due = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64());
        self.pause = (self.pause * 2).min(REDIAL_MAX);
    }
}
