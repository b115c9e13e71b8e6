//! Which libp2p peer each member is. That follows its key, and not its id.

use std::{collections::HashMap, sync::Mutex};

use gridmoot_protocol::ids::SiteId;
use libp2p::PeerId;

use crate::lock;

#[derive(Default)]
pub(super) struct Peers(Mutex<(HashMap<SiteId, PeerId>, HashMap<PeerId, SiteId>)>);

impl Peers {
    pub fn insert(&self, site: SiteId, peer: PeerId) {
        let (peers, sites) = &mut *lock(&self.0);
        peers.insert(site, peer);
        sites.insert(peer, site);
    }

    pub fn remove(&self, site: SiteId) -> Option<PeerId> {
        let (peers, sites) = &mut *lock(&self.0);
        peers.remove(&site).inspect(|peer| _ = sites.remove(peer))
    }

    pub fn peer(&self, site: SiteId) -> Option<PeerId> {
        lock(&self.0).0.get(&site).copied()
    }

    pub fn site(&self, peer: PeerId) -> Option<SiteId> {
        lock(&self.0).1.get(&peer).copied()
    }
}
