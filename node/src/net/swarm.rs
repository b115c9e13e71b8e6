//! The task that owns the swarm.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use gridmoot_config::site::{SiteFile, Transport};
use gridmoot_discovery::gate::Gate;
use gridmoot_protocol::{ids::SiteId, membership::Member};
use libp2p::{
    Multiaddr, PeerId, Swarm,
    connection_limits::{self, ConnectionLimits},
    core::ConnectedPoint,
    ping,
    swarm::{
        ConnectionId, NetworkBehaviour, SwarmEvent,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
};

use super::{
    Command, DOOR, FILES, Link, MESSAGES, Net, QUESTIONS, RELAY, accept, addresses,
    allowance::{Allowance, COSTLY},
    connections::{Connection, Way},
    dial, door, link,
    peers::Peers,
    pipes::{self, Circuits, Pipes},
    questions, relay, shortcut, standing, transport,
};
use crate::{
    daemon::{Engine, Node},
    files, lock,
    site_dir::{Identity, SiteDir},
};

const STRANGERS_MAX: usize = 64;
const STRANGER_STAYS: Duration = Duration::from_secs(15);
/// By then its task has told the engine, so a new task's word cannot overtake the old one's.
const CLOSED_LINK_STAYS: Duration = Duration::from_secs(30);
const OUTBOX_MESSAGES_MAX: usize = 16_384;
const TRANSFERS_SERVED_MAX: usize = 256;
const ARRIVALS_QUEUED_MAX: usize = 16;
const LINKS_MAX: usize = 4096;

#[derive(NetworkBehaviour)]
struct Behaviour {
    limits: connection_limits::Behaviour,
    door: libp2p_stream::Behaviour,
    members: Gate<ForMembers>,
}

#[derive(NetworkBehaviour)]
struct ForMembers {
    streams: libp2p_stream::Behaviour,
    ping: ping::Behaviour,
}

pub struct Network {
    swarm: Swarm<Behaviour>,
    commands: mpsc::UnboundedReceiver<Command>,
    /// The latest dial to each member, with the number of the contact that it went by.
    dials: HashMap<SiteId, (u64, JoinHandle<()>)>,
    connecting: HashMap<ConnectionId, oneshot::Sender<Result<(), String>>>,
    peers: Arc<Peers>,
    members: HashMap<PeerId, Member>,
    /// The members that are connected, or lately were.
    connections: HashMap<PeerId, watch::Sender<Option<Connection>>>,
    /// Both oldest first.
    closed: VecDeque<(PeerId, Instant)>,
    strangers: VecDeque<(ConnectionId, Instant)>,
}

impl Network {
    pub fn listen(
        dir: &SiteDir,
        identity: &Identity,
        settings: &SiteFile,
        engine: Engine,
    ) -> anyhow::Result<(Self, Net)> {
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
                streams: libp2p_stream::Behaviour::new(),
                ping: ping::Behaviour::new(ping),
            }),
        };
        let (sender, commands) = mpsc::unbounded_channel();
        let (arriving, arrivals) = mpsc::channel(ARRIVALS_QUEUED_MAX);
        let pipes = Pipes::of(dir, settings)?;
        let net = Net {
            commands: sender,
            engine,
            linked: Arc::default(),
            peers: Arc::default(),
            other_versions: Arc::default(),
            streams: behaviour.members.inner.streams.new_control(),
            door: behaviour.door.new_control(),
            links: Arc::default(),
            dials: Arc::default(),
            proxy: pipes.proxy.clone(),
            arrivals: arriving,
            cap: Arc::default(),
            super_peers: watch::Sender::default(),
            reach: watch::Sender::default(),
        };
        let pipes = Pipes { circuits: Some(Circuits { net: net.clone(), arrivals }), ..pipes };
        let mut swarm = transport::swarm(&identity.key, pipes, behaviour);
        transport::listen(&mut swarm, settings)?;
        let peers = net.peers.clone();
        let (dials, connecting, members, connections, closed, strangers) = Default::default();
        Ok((Self { swarm, peers, commands, dials, connecting, members, connections, closed, strangers }, net))
    }

    pub async fn run(mut self, node: Arc<Node>) {
        accept_streams(&node);
        tokio::spawn(standing::keep(node.clone()));
        loop {
            let closed = self.closed.front().map(|(_, since)| *since + CLOSED_LINK_STAYS);
            let next = closed
                .into_iter()
                .chain(self.strangers.front().map(|(_, since)| *since + STRANGER_STAYS))
                .min();
            tokio::select! {
                // Commands first, so that a member is known before its connection is judged.
                biased;
                Some(command) = self.commands.recv() => self.obey(command, &node),
                () = tokio::time::sleep_until(next.unwrap_or_else(Instant::now).into()), if next.is_some() => {
                    self.drop_closed_links(&node);
                    self.turn_away_strangers();
                }
                event = self.swarm.select_next_some() => self.handle(event, &node),
            }
        }
    }

    fn obey(&mut self, command: Command, node: &Arc<Node>) {
        match command {
            Command::Admit(member, key) => {
                let Some(peer) = transport::peer_id(key) else { return };
                self.peers.insert(member.id, peer);
                self.swarm.behaviour_mut().members.add_member(peer);
                self.members.insert(peer, member);
            }
            Command::CutOff(site) => {
                let Some(peer) = self.peers.remove(site) else { return };
                self.swarm.behaviour_mut().members.remove_member(peer);
                self.members.remove(&peer);
                lock(&node.net.links).remove(&site);
                self.connections
                    .remove(&peer)
                    .iter()
                    .for_each(|connection| _ = connection.send_replace(None));
                let _ = self.swarm.disconnect_peer_id(peer);
            }
            Command::Dial(route) => {
                let (site, number) = (route.site, route.contact.number);
                let is_under_way = |(by, dial): &(u64, JoinHandle<()>)| *by == number && !dial.is_finished();
                if node.net.way_to(site).is_none() && !self.dials.get(&site).is_some_and(is_under_way) {
                    let outdated =
                        self.dials.insert(site, (number, tokio::spawn(dial::dial(node.clone(), route))));
                    outdated.iter().for_each(|(_, dial)| dial.abort());
                }
            }
            Command::Connect(site, routes, tell) => self.connect(site, routes, tell),
            Command::HangUp(site) => {
                _ = self.peers.peer(site).map(|peer| self.swarm.disconnect_peer_id(peer))
            }
        }
    }

    fn connect(&mut self, site: SiteId, routes: Vec<Multiaddr>, tell: oneshot::Sender<Result<(), String>>) {
        let Some(peer) = self.peers.peer(site) else {
            return;
        };
        let options = DialOpts::peer_id(peer).addresses(routes).condition(PeerCondition::Always).build();
        let id = options.connection_id();
        self.connecting.insert(id, tell);
        if let Err(error) = self.swarm.dial(options) {
            self.report(id, Err(transport::in_words(&error)));
        }
    }

    fn report(&mut self, dial: ConnectionId, outcome: Result<(), String>) {
        self.connecting.remove(&dial).into_iter().for_each(|tell| _ = tell.send(outcome.clone()));
    }

    fn drop_closed_links(&mut self, node: &Node) {
        while let Some((peer, _)) =
            self.closed.pop_front_if(|(_, since)| since.elapsed() >= CLOSED_LINK_STAYS)
        {
            self.connections.remove(&peer);
            self.members
                .get(&peer)
                .into_iter()
                .for_each(|member| drop(lock(&node.net.links).remove(&member.id)));
        }
    }

    fn turn_away_strangers(&mut self) {
        while let Some(&(connection, since)) = self.strangers.front()
            && (since.elapsed() >= STRANGER_STAYS || self.strangers.len() > STRANGERS_MAX)
        {
            self.strangers.pop_front();
            self.swarm.close_connection(connection);
        }
    }

    fn handle(&mut self, event: SwarmEvent<BehaviourEvent>, node: &Arc<Node>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.connected(peer_id, connection_id, &endpoint, node);
                self.report(connection_id, Ok(()));
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, .. } => {
                self.closed(peer_id, connection_id)
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                self.report(connection_id, Err(transport::in_words(&error)))
            }
            SwarmEvent::Behaviour(BehaviourEvent::Members(ForMembersEvent::Ping(ping)))
                if matches!(ping.result, Err(ping::Failure::Timeout | ping::Failure::Other { .. })) =>
            {
                self.swarm.close_connection(ping.connection);
                self.closed(ping.peer, ping.connection);
            }
            _ => {}
        }
    }

    fn connected(&mut self, peer: PeerId, id: ConnectionId, endpoint: &ConnectedPoint, node: &Arc<Node>) {
        let admitted = self.swarm.behaviour().members.is_admitted(id);
        let (Some(member), Some(way)) =
            (self.members.get(&peer).filter(|_| admitted), self.way_of(endpoint, node))
        else {
            self.strangers.push_back((id, Instant::now()));
            return self.turn_away_strangers();
        };
        self.closed.retain(|(closed, _)| *closed != peer);
        let current = self.connections.entry(peer).or_insert_with(|| {
            let (outbox, inbox) = mpsc::channel(OUTBOX_MESSAGES_MAX);
            let (sender, connection) = watch::channel(None);
            let link = Link {
                member: member.clone(),
                outbox,
                allowance: Arc::default(),
                listener: Arc::default(),
                connection,
            };
            tokio::spawn(link::keep(node.clone(), member.clone(), peer, link.connection.clone(), inbox));
            lock(&node.net.links).insert(member.id, link);
            sender
        });
        let new = Connection {
            id,
            way,
            udp_address: addresses::parts_of(endpoint.get_remote_address())
                .filter(|(_, by)| *by == Transport::Quic)
                .and_then(|(address, _)| Some((address.ip()?, address.port).into())),
            opened: Instant::now(),
            from_lower: endpoint.is_dialer() == (*self.swarm.local_peer_id() < peer),
        };
        let old = *current.borrow();
        let surplus = if old.is_none_or(|old| new.replaces(&old)) {
            current.send_replace(Some(new));
            if let (Way::Relay(relay), Ok(link)) = (way, node.net.link(peer)) {
                let tending = shortcut::tend(node.clone(), member.id, relay, endpoint.is_dialer());
                tokio::spawn(futures::future::select(Box::pin(link.lost()), Box::pin(tending)).map(drop));
            }
            old
        } else {
            Some(new)
        };
        if let Some(surplus) = surplus {
            self.swarm.close_connection(surplus.id);
        }
    }

    /// There is none for a circuit whose relay has just been expelled.
    fn way_of(&self, endpoint: &ConnectedPoint, node: &Node) -> Option<Way> {
        let address = endpoint.get_remote_address();
        Some(match addresses::parts_of(address) {
            Some(_) if endpoint.is_dialer() && node.net.proxy.is_some() => Way::Proxy,
            Some((_, by)) => Way::Direct(by),
            None => Way::Relay(self.members.get(&pipes::ends_of(address)?.0)?.id),
        })
    }

    fn closed(&mut self, peer: PeerId, id: ConnectionId) {
        self.strangers.retain(|(stranger, _)| *stranger != id);
        let take = |current: &mut Option<Connection>| current.take_if(|current| current.id == id).is_some();
        if self.connections.get(&peer).is_some_and(|current| current.send_if_modified(take)) {
            self.closed.push_back((peer, Instant::now()));
        }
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
    accept(&node.net.streams, RELAY, relay::CIRCUITS_MAX, move |peer, channel| {
        relay::serve(served.clone(), peer, channel)
    });
    let served = node.clone();
    accept(&node.net.streams, QUESTIONS, questions::QUESTIONS_MAX, move |peer, channel| {
        questions::answer(served.clone(), peer, channel)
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
