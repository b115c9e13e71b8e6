//! A site in the GLUE 2.0 information model (OGF GFD.147): one model, rendered as XML or as JSON.

mod activities;
mod ids;
mod json;
mod machines;
mod model;
mod policies;
mod service;
mod xml;

use std::time::Duration;

use gridmoot_protocol::{ids::FederationId, membership::Member, share::Share};

pub use self::activities::Activity;
use self::{ids::Ids, model::Document};

/// What a document says.
pub struct Site {
    pub federation: FederationId,
    pub member: Member,
    pub addresses: Vec<String>,
    pub version: Option<String>,
    pub reachable: bool,
    /// How much longer the rest of this holds.
    pub validity: Duration,
    pub shares: Vec<Share>,
    pub activities: Vec<Activity>,
    /// Whether there were too many activities to list them all.
    pub activities_omitted: bool,
}

impl Site {
    pub fn describe(mut self, created: jiff::Timestamp) -> Document {
        // A peer can advertise a name twice, and ids must be unique.
        self.shares.sort_by(|a, b| a.name.cmp(&b.name));
        self.shares.dedup_by(|a, b| a.name == b.name);
        let ids = Ids::new(self.federation, self.member.id);
        let mut entities = service::entities(&self, &ids);
        entities.extend(machines::entities(&self.shares, &ids));
        entities.extend(policies::entities(&self, &ids));
        entities.extend(self.activities.iter().map(|activity| activity.entity(&ids)));
        entities.sort_by_key(|entity| entity.class);
        Document { created, validity: self.validity, entities }
    }
}
