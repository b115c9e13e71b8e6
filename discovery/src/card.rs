//! What every member knows of every other. It changes seldom.

use gridmoot_protocol::{
    charter::Decree,
    codec::{self, KIB},
    enveloped,
    ids::SiteId,
    membership::Certificate,
    peering::Willingness,
    signed::Signed,
};
use serde::{Deserialize, Serialize};

/// Far above any federation. It bounds the memory and the signature checks that a roster costs.
pub const SITES_MAX: usize = 1 << 16;
const RELAYS_MAX: usize = 4;

/// A site's own word on how to reach it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// The highest counts. A site that meets a higher one of its own outbids it.
    pub number: u64,
    /// Where the site listens, as `HOST:PORT`.
    pub addresses: Vec<String>,
    /// Where its API speaks TLS, for users' own machines.
    pub api: Vec<String>,
    /// Whether all of those are private ones.
    pub is_secluded: bool,
    pub reach: Reach,
    pub super_peer: Willingness,
    pub version: String,
}

enveloped!(Contact, Contact, version 1, max 4 * KIB);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// Whether it accepts no connection.
    pub only_dials_out: bool,
    /// The members through which it can be dialled.
    #[serde(deserialize_with = "codec::at_most::<RELAYS_MAX, _, _>")]
    pub relays: Vec<SiteId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub certificate: Certificate,
    /// `None` for a site that has joined and not yet started.
    pub contact: Option<Signed<Contact>>,
}

/// One entry of the roster, as it is stored and gossiped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    Card(Card),
    Decree(Signed<Decree>),
}

enveloped!(Fact, Fact, version 1, max 776 * KIB);
