//! The task that owns the swarm.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use gridmoot_config::site::{SiteFile, Transport};
use gridmoot_discovery::{
    advert::{Card, LIFETIME},
    directory::News,
    gate::Gate,
    gossip,
};
use gridmoot_protocol::{codec, membership::Member};
use libp2p::{
    PeerId, Swarm,
    connection_limits::{self, ConnectionLimits},
    core::ConnectedPoint,
    gossipsub::{self, MessageAcceptance},
    ping,
    swarm::{ConnectionId, FromSwarm, NetworkBehaviour, SwarmEvent, behaviour::ConnectionEstablished},
};
use tokio::sync::{mpsc, watch};

use super::{
    DOOR, FILES, Link, MESSAGES, Net, Order, accept,
    allowance::{Allowance, COSTLY},
    connections::{Connection, Redial},
    door, link, transport,
};
use crate::{
    daemon::{Node, tenancies},
    files, lock,
    site_dir::Identity,
};

const STRANGERS_MAX: usize = 64;
const STRANGER_STAYS: Duration = Duration::from_secs(15);
const OUTBOX_MESSAGES_MAX: usize = 16_384;
const TRANSFERS_SERVED_MAX: usize = 256;
const LINKS_MAX: usize = 4096;

#[derive(NetworkBehaviour)]
struct Behaviour {
    limits: connection_limits::Behaviour,
    door: libp2p_stream::Behaviour,
    members: Gate<ForMembers>,
}

#[derive(NetworkBehaviour)]
struct ForMembers {
    gossip: gossipsub::Behaviour,
    streams: libp2p_stream::Behaviour,
    ping: ping::Behaviour,
}

pub struct Network {
    swarm: Swarm<Behaviour>,
    orders: mpsc::UnboundedReceiver<Order>,
    transports: Vec<Transport>,
    members: HashMap<PeerId, Contact>,
    /// Oldest first.
    strangers: VecDeque<(ConnectionId, Instant)>,
}

struct Contact {
    addresses: Vec<String>,
    connection: watch::Sender<Option<Connection>>,
    redial: Redial,
}

impl Network {
    pub fn listen(identity: &Identity, settings: &SiteFile) -> anyhow::Result<(Self, Net)> {
        let limits = ConnectionLimits::default()
            .with_max_pending_incoming(Some(256))
            .with_max_established_per_peer(Some(8))
            .with_max_established(Some(2 * LINKS_MAX as u32));
        // TCP alone would not notice a silent peer for many minutes.
        let ping =
            ping::Config::new().with_interval(Duration::from_secs(5)).with_timeout(Duration::from_secs(10));
        let behaviour = Behaviour {
            limits: connection_limits::Behaviour::new(limits),
            door: libp2p_stream::Behaviour::new(),
            members: Gate::new(ForMembers {
                gossip: gossip::behaviour(identity.federation),
                streams: libp2p_stream::Behaviour::new(),
                ping: ping::Behaviour::new(ping),
            }),
        };
        let (sender, orders) = mpsc::unbounded_channel();
        let net = Net {
            orders: sender,
            streams: behaviour.members.inner.streams.new_control(),
            door: behaviour.door.new_control(),
            links: Arc::default(),
        };
        let mut swarm = transport::swarm(&identity.key, behaviour)?;
        transport::listen(&mut swarm, settings)?;
        let transports = settings.transports.clone();
        Ok((Self { swarm, orders, transports, members: HashMap::new(), strangers: VecDeque::new() }, net))
    }

    pub async fn run(mut self, node: Arc<Node>) {
        accept_streams(&node);
        loop {
            let unconnected = self.members.values().filter(|contact| contact.connection.borrow().is_none());
            let dials = unconnected.map(|contact| contact.redial.due);
            let next = dials.chain(self.strangers.front().map(|(_, since)| *since + STRANGER_STAYS)).min();
            tokio::select! {
                // Orders first, so that a member is known before its connection is judged.
                biased;
                Some(order) = self.orders.recv() => self.obey(order, &node),
                () = tokio::time::sleep_until(next.unwrap_or_else(Instant::now).into()), if next.is_some() => self.attend(&node),
                event = self.swarm.select_next_some() => self.handle(event, &node).await,
            }
        }
    }

    fn obey(&mut self, order: Order, node: &Arc<Node>) {
        match order {
            Order::Member { member, addresses } => self.add_member(member, addresses, node),
            Order::Expel(site) => {
                lock(&node.net.links).remove(&site);
                tokio::spawn(tenancies::evict_unwelcome(node.clone()));
                if let Some(peer) = transport::peer_id(site) {
                    self.swarm.behaviour_mut().members.remove_member(peer);
                    self.members
                        .remove(&peer)
                        .iter()
                        .for_each(|contact| _ = contact.connection.send_replace(None));
                    let _ = self.swarm.disconnect_peer_id(peer);
                }
            }
            Order::Publish(card) => {
                // It fails when nobody is listening yet, and they will get it in a snapshot.
                let _ = self.gossip().publish(gossip::topic(node.identity.federation), codec::encode(&card));
            }
            Order::Dial(options) => {
                let contact = options.get_peer_id().and_then(|peer| self.members.get(&peer));
                if contact.is_some_and(|contact| contact.connection.borrow().is_none())
                    && let Err(error) = self.swarm.dial(options)
                {
                    tracing::trace!("not dialling: {error}");
                }
            }
            Order::Reconnect(peer) => drop(self.swarm.disconnect_peer_id(peer)),
        }
    }

    fn add_member(&mut self, member: Member, addresses: Vec<String>, node: &Arc<Node>) {
        let Some(peer) = transport::peer_id(member.id) else { return };
        self.swarm.behaviour_mut().members.add_member(peer);
        let contact = self.members.entry(peer).or_insert_with(|| {
            let (outbox, inbox) = mpsc::channel(OUTBOX_MESSAGES_MAX);
            let (sender, connection) = watch::channel(None);
            tokio::spawn(link::keep(node.clone(), member.clone(), peer, connection.clone(), inbox));
            lock(&node.net.links).insert(
                member.id,
                Link { member, outbox, allowance: Arc::default(), listener: Arc::default(), connection },
            );
            Contact { addresses: Vec::new(), connection: sender, redial: Redial::now() }
        });
        if contact.addresses != addresses {
            (contact.addresses, contact.redial) = (addresses, Redial::now());
        }
    }

    fn attend(&mut self, node: &Arc<Node>) {
        let now = Instant::now();
        for (&peer, contact) in &mut self.members {
            if contact.connection.borrow().is_none() && contact.redial.due <= now {
                contact.redial.postpone();
                let (net, addresses, transports) =
                    (node.net.clone(), contact.addresses.clone(), self.transports.clone());
                tokio::spawn(async move {
                    net.order(Order::Dial(transport::dial_options(peer, addresses, &transports).await))
                });
            }
        }
        self.turn_away_strangers();
    }

    fn turn_away_strangers(&mut self) {
        while let Some(&(connection, since)) = self.strangers.front()
            && (since.elapsed() >= STRANGER_STAYS || self.strangers.len() > STRANGERS_MAX)
        {
            self.strangers.pop_front();
            self.swarm.close_connection(connection);
        }
    }

    async fn handle(&mut self, event: SwarmEvent<BehaviourEvent>, node: &Arc<Node>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.connected(peer_id, connection_id, &endpoint);
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, endpoint, .. } => {
                self.closed(peer_id, connection_id);
                self.subscribe_again(peer_id, &endpoint);
            }
            SwarmEvent::OutgoingConnectionError { peer_id, error, .. } => {
                tracing::debug!(?peer_id, "cannot dial: {error}")
            }
            SwarmEvent::Behaviour(BehaviourEvent::Members(ForMembersEvent::Ping(ping)))
                if matches!(ping.result, Err(ping::Failure::Timeout | ping::Failure::Other { .. })) =>
            {
                self.swarm.close_connection(ping.connection);
                self.closed(ping.peer, ping.connection);
            }
            SwarmEvent::Behaviour(BehaviourEvent::Members(ForMembersEvent::Gossip(
                gossipsub::Event::Message { propagation_source, message_id, message },
            ))) => {
                let acceptance = judge(node, propagation_source, &message.data).await;
                self.gossip().report_message_validation_result(&message_id, &propagation_source, acceptance);
            }
            _ => {}
        }
    }

    fn connected(&mut self, peer: PeerId, id: ConnectionId, endpoint: &ConnectedPoint) {
        let admitted = self.swarm.behaviour().members.is_admitted(id);
        let Some(contact) = self.members.get(&peer).filter(|_| admitted) else {
            self.strangers.push_back((id, Instant::now()));
            return self.turn_away_strangers();
        };
        let new = Connection {
            id,
            transport: transport::transport_of(endpoint.get_remote_address()),
            opened: Instant::now(),
            from_lower: endpoint.is_dialer() == (*self.swarm.local_peer_id() < peer),
        };
        let old = *contact.connection.borrow();
        let surplus = if old.is_none_or(|old| new.replaces(&old)) {
            contact.connection.send_replace(Some(new))
        } else {
            Some(new)
        };
        if let Some(surplus) = surplus {
            self.swarm.close_connection(surplus.id);
        }
    }

    fn closed(&mut self, peer: PeerId, id: ConnectionId) {
        self.strangers.retain(|(stranger, _)| *stranger != id);
        let Some(contact) = self.members.get_mut(&peer) else { return };
        if contact
            .connection
            .send_if_modified(|current| current.take_if(|current| current.id == id).is_some())
        {
            contact.redial = Redial::now();
            contact.redial.postpone();
        }
    }

    /// gossipsub subscribes only over a peer's first connection. A peer that restarted while its old
    /// one still looked alive would never learn that this site listens.
    fn subscribe_again(&mut self, peer_id: PeerId, endpoint: &ConnectedPoint) {
        let Some(Connection { id, .. }) = self.members.get(&peer_id).and_then(|it| *it.connection.borrow())
        else {
            return;
        };
        let first = ConnectionEstablished {
            peer_id,
            connection_id: id,
            endpoint,
            failed_addresses: &[],
            other_established: 0,
        };
        self.gossip().on_swarm_event(FromSwarm::ConnectionEstablished(first));
    }

    fn gossip(&mut self) -> &mut gossipsub::Behaviour {
        &mut self.swarm.behaviour_mut().members.inner.gossip
    }
}

fn accept_streams(node: &Arc<Node>) {
    // A stranger can have any number of keys, so all share one allowance.
    let (served, strangers) = (node.clone(), Arc::new(Allowance::default()));
    accept(&node.net.door, DOOR, (STRANGERS_MAX, 2), move |peer, channel| {
        let (node, strangers) = (served.clone(), strangers.clone());
        async move {
            strangers.spend(20 * COSTLY).await;
            door::answer(node, peer, channel).await
        }
    });
    let served = node.clone();
    accept(&node.net.streams, MESSAGES, (LINKS_MAX, 8), move |peer, channel| {
        link::listen(served.clone(), peer, channel)
    });
    let served = node.clone();
    accept(
        &node.net.streams,
        FILES,
        (TRANSFERS_SERVED_MAX, TRANSFERS_SERVED_MAX / 2),
        move |peer, channel| {
            let node = served.clone();
            async move {
                let asker = node.net.link(peer)?;
                asker.allowance.spend(COSTLY).await;
                node.net
                    .while_connected(asker.member.id, files::serve::serve(&node, asker.member.id, channel))
                    .await?
            }
        },
    );
}

/// Only a genuine card that is news here travels further.
async fn judge(node: &Node, from: PeerId, gossiped: &[u8]) -> MessageAcceptance {
    if !node.net.link(from).is_ok_and(|link| link.allowance.try_spend(gossiped.len() + COSTLY)) {
        return MessageAcceptance::Ignore;
    }
    let Ok(card) = codec::decode::<Card>(gossiped) else { return MessageAcceptance::Reject };
    match node.engine.change(move |core, now| core.learn(card, LIFETIME, now)).await {
        Ok(News::Nothing) => MessageAcceptance::Ignore,
        Ok(_) => MessageAcceptance::Accept,
        Err(_) => MessageAcceptance::Reject,
    }
}
