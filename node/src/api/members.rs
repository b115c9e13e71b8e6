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
    ids::{FederationId, SiteId},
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
    /// Enough to tell these sites' names and all their keys.
    pub fn papers_of(sites: impl IntoIterator<Item = SiteId>, roster: &Roster) -> Self {
        let mut seen = std::collections::BTreeSet::new();
        let papers = sites.into_iter().flat_map(|site| roster.papers(site));
        let facts = papers.filter(|fact| seen.insert(codec::encode(fact))).collect();
        Self { founding: roster.charter().founding().clone(), facts }
    }

    /// What the signatures bear out.
    pub fn roster(self) -> Roster {
        let mut roster = Roster::new(self.founding);
        self.facts.iter().for_each(|fact| drop(roster.learn(fact)));
        roster
    }

    /// `None` for another federation's.
    pub fn check(self, federation: FederationId) -> Option<Vec<Entrance>> {
        (self.founding.id() == federation).then(|| entrances(&self.roster()))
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
