//! The federation's members, in a form that a client checks for itself and so can take from any of them.

use std::sync::Arc;

use axum::extract::State;
use gridmoot_discovery::{
    card::{Fact, SITES_MAX},
    roster::{Entry, Roster},
};
use gridmoot_protocol::{
    charter::Status,
    codec::{self, MIB},
    enveloped,
    ids::FederationId,
    login::Entrance,
    membership::Founding,
};
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use crate::daemon::Node;

#[derive(Serialize, Deserialize)]
pub struct Members {
    founding: Founding,
    #[serde(deserialize_with = "codec::at_most::<{ 16 * SITES_MAX }, _, _>")]
    facts: Vec<Fact>,
}

enveloped!(Members, Members, version 1, max 256 * MIB);

pub(super) async fn list(State(node): State<Arc<Node>>, _: Caller) -> Vec<u8> {
    let facts = node.engine.read(|core| core.roster().facts(|_| true)).await;
    codec::encode(&Members { founding: node.identity.membership.founding.clone(), facts })
}

impl Members {
    /// What the signatures bear out. `None` for another federation's.
    pub fn check(self, federation: FederationId) -> Option<Vec<Entrance>> {
        let mut roster = Roster::new(Some(self.founding).filter(|founding| founding.id() == federation)?);
        self.facts.iter().for_each(|fact| drop(roster.learn(fact)));
        Some(entrances(&roster))
    }
}

pub(super) fn entrances(roster: &Roster) -> Vec<Entrance> {
    let entrance = |Entry { member, contact, key, .. }: &Entry| Entrance {
        id: member.id,
        name: member.name.clone(),
        key: *key,
        addresses: contact.iter().flat_map(|contact| contact.api.clone()).collect(),
    };
    roster.entries().filter(|entry| entry.status == Status::Member).map(entrance).collect()
}
