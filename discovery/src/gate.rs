//! Keeps a behaviour's protocols from everyone but members.
//!
//! libp2p picks a connection's protocols when it opens. A stranger's connection gets none of the
//! inner behaviour's, and the inner behaviour never hears of it. A site that proves its
//! membership on such a connection dials again.

use std::{
    collections::{HashMap, HashSet},
    task::{Context, Poll},
};

use either::Either;
use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    swarm::{
        ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent,
        THandlerOutEvent, ToSwarm, dummy,
    },
};

pub struct Gate<B> {
    pub inner: B,
    members: HashSet<PeerId>,
    admitted: HashMap<ConnectionId, PeerId>,
    /// How many connections of each peer the inner behaviour has been told of.
    established: HashMap<PeerId, usize>,
}

impl<B> Gate<B> {
    pub fn new(inner: B) -> Self {
        Self { inner, members: HashSet::new(), admitted: HashMap::new(), established: HashMap::new() }
    }

    pub fn add_member(&mut self, peer: PeerId) {
        self.members.insert(peer);
    }

    /// The caller closes its connections.
    pub fn remove_member(&mut self, peer: PeerId) {
        self.members.remove(&peer);
    }

    pub fn is_admitted(&self, connection: ConnectionId) -> bool {
        self.admitted.contains_key(&connection)
    }
}

impl<B: NetworkBehaviour> Gate<B> {
    fn handler(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        inner_handler: impl FnOnce(&mut B) -> Result<THandler<B>, ConnectionDenied>,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        if !self.members.contains(&peer) {
            return Ok(Either::Right(dummy::ConnectionHandler));
        }
        let handler = inner_handler(&mut self.inner)?;
        self.admitted.insert(connection, peer);
        Ok(Either::Left(handler))
    }
}

impl<B: NetworkBehaviour> NetworkBehaviour for Gate<B> {
    type ConnectionHandler = Either<THandler<B>, dummy::ConnectionHandler>;
    type ToSwarm = B::ToSwarm;

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.handler(connection, peer, |inner| {
            inner.handle_established_inbound_connection(connection, peer, local, remote)
        })
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port_use: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.handler(connection, peer, |inner| {
            inner.handle_established_outbound_connection(connection, peer, address, role, port_use)
        })
    }

    fn on_swarm_event(&mut self, mut event: FromSwarm) {
        match &mut event {
            FromSwarm::ConnectionEstablished(opened) => {
                if !self.is_admitted(opened.connection_id) {
                    return;
                }
                let count = self.established.entry(opened.peer_id).or_default();
                opened.other_established = *count;
                *count += 1;
            }
            FromSwarm::ConnectionClosed(closed) => {
                let Some(peer) = self.admitted.remove(&closed.connection_id) else { return };
                let count = self.established.entry(peer).or_default();
                *count = count.saturating_sub(1);
                closed.remaining_established = *count;
            }
            FromSwarm::AddressChange(change) if !self.is_admitted(change.connection_id) => return,
            _ => {}
        }
        self.inner.on_swarm_event(event);
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        connection: ConnectionId,
        event: THandlerOutEvent<Self>,
    ) {
        match event {
            Either::Left(event) => self.inner.on_connection_handler_event(peer, connection, event),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Self::ToSwarm, THandlerInEvent<Self>>> {
        self.inner.poll(cx).map(|event| event.map_in(Either::Left))
    }
}
