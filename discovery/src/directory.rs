//! The members of the federation and the last advert of each, as a pure state machine.

use std::{collections::BTreeMap, time::Duration};

use gridmoot_protocol::{
    ids::{SiteId, SiteName},
    membership::{Founding, Member},
    origin::Peer,
    time::Moment,
};

use crate::advert::{Advert, Card, LIFETIME, Snapshot};

pub struct Directory {
    founding: Founding,
    sites: BTreeMap<SiteId, Listing>,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub member: Member,
    pub card: Card,
    /// Kept after it expires, for its addresses and to say what the site could run.
    pub advert: Option<Advert>,
    pub expires: Moment,
    pub linked: bool,
}

/// What a card told the directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// It was known, or is older than what is known.
    Nothing,
    /// Only the site's load, or that it is still there.
    Load(SiteId),
    /// A new member, address, share or revocation: worth keeping across a restart.
    Lasting(SiteId),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forgery {
    #[error("the certificate was not signed by an admin of this federation")]
    Certificate,
    #[error("the advert was not signed by the site that it describes")]
    Advert,
    #[error("the revocation was not signed by an admin of this federation")]
    Revocation,
}

impl Directory {
    pub fn new(founding: Founding) -> Self {
        Self { founding, sites: BTreeMap::new() }
    }

    /// Takes a card that has at most `life_left` to live.
    pub fn learn(&mut self, card: Card, life_left: Duration, now: Moment) -> Result<News, Forgery> {
        let claimed = card.certificate.peek().map_err(|_| Forgery::Certificate)?;
        let known = self.sites.get(&claimed.id);
        // Most cards in a snapshot are known to the byte, and need no signature check.
        let member = match known {
            Some(known) if known.card.certificate == card.certificate => claimed,
            _ => self.founding.check(&card.certificate).ok_or(Forgery::Certificate)?,
        };
        let site = member.id;
        if known.is_some_and(Listing::is_revoked) {
            return Ok(News::Nothing);
        }
        if let Some(revocation) = &card.revocation {
            if !self.founding.revokes(revocation, site) {
                return Err(Forgery::Revocation);
            }
            let card = Card { advert: None, ..card };
            self.sites.insert(
                site,
                Listing { member, card, advert: None, expires: Moment::default(), linked: false },
            );
            return Ok(News::Lasting(site));
        }
        let advert = match &card.advert {
            Some(signed) if known.is_some_and(|known| known.card.advert.as_ref() == Some(signed)) => {
                // A restart forgets how long adverts had left, and a snapshot says it again.
                return Ok(self.revive(site, life_left, now));
            }
            Some(signed) if signed.signer() == site => {
                Some(signed.verify(self.founding.id()).map_err(|_| Forgery::Advert)?)
            }
            Some(_) => return Err(Forgery::Advert),
            None => None,
        };
        let news = match (known.map(|known| &known.advert), &advert) {
            (Some(_), None) => return Ok(News::Nothing),
            (Some(Some(old)), Some(new)) if new.sequence <= old.sequence => return Ok(News::Nothing),
            (Some(Some(old)), Some(new)) if new.offers_the_same(old) => News::Load(site),
            _ => News::Lasting(site),
        };
        let expires = expiry(advert.as_ref(), life_left, now);
        let linked = known.is_some_and(|known| known.linked);
        self.sites.insert(site, Listing { member, card, advert, expires, linked });
        Ok(news)
    }

    fn revive(&mut self, site: SiteId, life_left: Duration, now: Moment) -> News {
        match self.sites.get_mut(&site) {
            Some(listing) if listing.expires == Moment::default() && !life_left.is_zero() => {
                listing.expires = expiry(listing.advert.as_ref(), life_left, now);
                News::Load(site)
            }
            _ => News::Nothing,
        }
    }

    /// Takes a card from this site's own store, where its age is unknown.
    pub fn remember(&mut self, card: Card) -> Result<News, Forgery> {
        self.learn(card, Duration::ZERO, Moment::default())
    }

    pub fn snapshot(&self, now: Moment) -> Snapshot {
        Snapshot(
            self.sites.values().map(|listing| (listing.card.clone(), listing.expires.since(now))).collect(),
        )
    }

    pub fn set_linked(&mut self, site: SiteId, linked: bool) {
        if let Some(listing) = self.sites.get_mut(&site) {
            listing.linked = linked;
        }
    }

    pub fn get(&self, site: SiteId) -> Option<&Listing> {
        self.sites.get(&site)
    }

    pub fn named(&self, name: &SiteName) -> Option<&Listing> {
        self.sites.values().find(|listing| listing.member.name == *name)
    }

    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.sites.values()
    }
}

/// A card that comes with no life counts as never timed, so that a better-informed site can revive it.
fn expiry(advert: Option<&Advert>, life_left: Duration, now: Moment) -> Moment {
    match advert {
        Some(advert) if !life_left.is_zero() => now + advert.lifetime.min(life_left).min(LIFETIME),
        _ => Moment::default(),
    }
}

impl Listing {
    pub fn is_revoked(&self) -> bool {
        self.card.revocation.is_some()
    }

    pub fn is_reachable(&self, now: Moment) -> bool {
        self.linked && now < self.expires
    }

    /// The site as an origin needs to know it.
    pub fn peer(&self, now: Moment) -> Peer {
        Peer {
            member: self.member.clone(),
            shares: self.advert.as_ref().map(|advert| advert.shares.clone()),
            reachable: self.is_reachable(now),
        }
    }
}
