//! The adverts that a site holds: of those it follows or serves, and those that searches have found.

use std::{collections::BTreeMap, time::Duration};

use gridmoot_protocol::{charter::Charter, codec::KIB, enveloped, ids::SiteId, signed::Signed, time::Moment};
use serde::{Deserialize, Serialize};

use crate::advert::{Advert, LIFETIME};

#[derive(Default)]
pub struct Directory(BTreeMap<SiteId, Listing>);

#[derive(Clone, Debug)]
pub struct Listing {
    pub signed: Signed<Advert>,
    /// Kept after it expires, to say what the site could run.
    pub advert: Advert,
    pub expires: Moment,
    /// When it was last heard of, even as lapsed.
    pub heard: Moment,
}

/// An advert as it is passed on or stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hearsay {
    pub site: SiteId,
    pub advert: Signed<Advert>,
    /// Zero if the site is not known to be up.
    pub life_left: Duration,
}

enveloped!(Hearsay, KnownAdvert, version 1, max 56 * KIB);

/// What an advert told the directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was known, or is older than what is known.
    Nothing,
    /// Only the site's load, or that it is still there.
    Load,
    /// What the site offers.
    Lasting,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the advert was not signed by the site that it describes")]
pub struct ForgedAdvert;

impl Directory {
    pub fn learn(
        &mut self,
        hearsay: Hearsay,
        charter: &Charter,
        now: Moment,
    ) -> Result<Change, ForgedAdvert> {
        let Hearsay { site, advert: signed, life_left } = hearsay;
        if let Some(known) = self.0.get_mut(&site).filter(|known| known.signed == signed) {
            known.heard = now;
            // A restart forgets how long adverts had left, and a better-informed site says it again.
            let is_revived = known.expires == Moment::default() && !life_left.is_zero();
            if is_revived {
                known.expires = expiry(&known.advert, life_left, now);
            }
            return Ok(if is_revived { Change::Load } else { Change::Nothing });
        }
        let advert = charter.word_of(site, &signed).ok_or(ForgedAdvert)?;
        let change = match self.0.get(&site) {
            Some(known) if advert.sequence <= known.advert.sequence => return Ok(Change::Nothing),
            Some(known) if advert.offers_the_same(&known.advert) => Change::Load,
            _ => Change::Lasting,
        };
        self.0.insert(site, Listing { signed, expires: expiry(&advert, life_left, now), advert, heard: now });
        Ok(change)
    }

    pub fn forget(&mut self, site: SiteId) {
        self.0.remove(&site);
    }

    pub fn get(&self, site: SiteId) -> Option<&Listing> {
        self.0.get(&site)
    }

    pub fn listings(&self) -> impl Iterator<Item = (SiteId, &Listing)> {
        self.0.iter().map(|(site, listing)| (*site, listing))
    }

    pub fn hearsay(&self, site: SiteId, now: Moment) -> Option<Hearsay> {
        let listing = self.get(site)?;
        Some(Hearsay { site, advert: listing.signed.clone(), life_left: listing.expires.since(now) })
    }
}

fn expiry(advert: &Advert, life_left: Duration, now: Moment) -> Moment {
    if life_left.is_zero() { Moment::default() } else { now + advert.lifetime.min(life_left).min(LIFETIME) }
}
