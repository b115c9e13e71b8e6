//! A site's signed, numbered, expiring description of itself.

use std::time::Duration;

use gridmoot_protocol::{
    codec::KIB,
    continuity::Stamp,
    enveloped,
    share::{self, Share},
    time::Moment,
};
use serde::{Deserialize, Serialize};

/// How long an advert counts, on the clock of each site that receives it.
pub const LIFETIME: Duration = Duration::from_secs(90);
pub(crate) const RENEW_AFTER: Duration = Duration::from_secs(30);
/// Free capacity changes with every job, and is only a hint.
const FREE_CAPACITY_AFTER: Duration = Duration::from_secs(1);
/// With many followers it waits longer, so that they cost the site no more than a few.
const FOR_EACH_FOLLOWER: Duration = Duration::from_millis(30);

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
    #[serde(with = "crate::pooled")]
    pub shares: Vec<Share>,
}

enveloped!(Advert, Advert, version 1, max 48 * KIB);

impl Advert {
    /// Whether two adverts differ in no more than load.
    pub fn offers_the_same(&self, other: &Advert) -> bool {
        share::differ_only_in_load(&self.shares, &other.shares)
    }
}

/// Decides when this site's own advert is due.
#[derive(Default)]
pub struct Advertiser {
    last: Option<(Advert, Moment)>,
}

impl Advertiser {
    pub fn next(&mut self, shares: Vec<Share>, stamp: Stamp, followers: u32, now: Moment) -> Option<&Advert> {
        let sequence = self.last.as_ref().map_or_else(Sequence::default, |(last, _)| last.sequence);
        let mut advert = Advert { sequence, stamp, lifetime: LIFETIME, shares };
        if let Some((last, published)) = &self.last {
            let wait = if advert == *last {
                RENEW_AFTER
            } else if advert.offers_the_same(last) && stamp.began == last.stamp.began {
                (FOR_EACH_FOLLOWER * followers).clamp(FREE_CAPACITY_AFTER, RENEW_AFTER)
            } else {
                Duration::ZERO
            };
            if now.since(*published) < wait {
                return None;
            }
        }
        advert.sequence = Sequence { start: stamp.began, count: sequence.count + 1 };
        Some(&self.last.insert((advert, now)).0)
    }
}
