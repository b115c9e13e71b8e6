//! A site's signed, numbered, expiring description of itself.

use std::time::Duration;

use gridmoot_protocol::{
    codec::{self, KIB, MIB},
    continuity::Stamp,
    enveloped,
    membership::{Certificate, Revocation},
    share::{self, Share},
    signed::Signed,
    time::Moment,
};
use serde::{Deserialize, Serialize};

/// How long an advert counts, on the clock of each site that receives it.
pub const LIFETIME: Duration = Duration::from_secs(90);
const RENEW_AFTER: Duration = Duration::from_secs(30);
/// Free capacity changes with every job, and is only a hint.
const FREE_CAPACITY_AFTER: Duration = Duration::from_secs(1);
/// Far above any federation. It bounds the memory and the signature checks that a snapshot costs.
pub const SITES_MAX: usize = 1 << 16;

/// The generation at which the node began, then its count of adverts since. No clock is involved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence {
    pub start: u64,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advert {
    pub sequence: Sequence,
    /// So that every member can tell the site if it is ever restored from an older copy.
    pub stamp: Stamp,
    pub lifetime: Duration,
    /// Where the site listens, as `HOST:PORT`.
    pub addresses: Vec<String>,
    #[serde(with = "crate::pooled")]
    pub shares: Vec<Share>,
    pub version: String,
}

enveloped!(Advert, Advert, version 1, max 48 * KIB);

impl Advert {
    /// Whether two adverts differ in no more than load.
    pub fn offers_the_same(&self, other: &Advert) -> bool {
        (&self.addresses, &self.version) == (&other.addresses, &other.version)
            && share::differ_only_in_load(&self.shares, &other.shares)
    }
}

/// An advert with the proof that its site is a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub certificate: Certificate,
    /// `None` for a site that has joined and not yet started.
    pub advert: Option<Signed<Advert>>,
    pub revocation: Option<Signed<Revocation>>,
}

enveloped!(Card, Card, version 1, max 56 * KIB);

/// All that a site knows, each card with the life that it has left. Gossip keeps no history, so
/// this goes first on every link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot(
    #[serde(deserialize_with = "codec::at_most::<SITES_MAX, _, _>")] pub Vec<(Card, Duration)>,
);

enveloped!(Snapshot, Snapshot, version 1, max 32 * MIB);

/// Decides when this site's own advert is due.
pub struct Advertiser {
    last: Advert,
    published: Option<Moment>,
}

impl Advertiser {
    pub fn new(addresses: Vec<String>, version: String) -> Self {
        let (sequence, stamp) = Default::default();
        let last = Advert { sequence, stamp, lifetime: LIFETIME, addresses, shares: Vec::new(), version };
        Self { last, published: None }
    }

    pub fn next(&mut self, shares: Vec<Share>, stamp: Stamp, now: Moment) -> Option<&Advert> {
        let mut advert = Advert { shares, stamp, ..self.last.clone() };
        let wait = if advert == self.last {
            RENEW_AFTER
        } else if advert.offers_the_same(&self.last) && stamp.began == self.last.stamp.began {
            FREE_CAPACITY_AFTER
        } else {
            Duration::ZERO
        };
        if self.published.is_some_and(|published| now.since(published) < wait) {
            return None;
        }
        advert.sequence = Sequence { start: stamp.began, count: advert.sequence.count + 1 };
        (self.last, self.published) = (advert, Some(now));
        Some(&self.last)
    }
}
