//! Sending this site's advert, keeping others', and telling the origin of them.

use std::time::Duration;

use gridmoot_protocol::{
    ids::SiteId,
    origin::Peer,
    record::{Records, Table},
    signed::Signed,
    site::Site,
    step::Event,
    time::Moment,
};

use super::{Order, Overlay};
use crate::{
    advert::{Advert, LIFETIME},
    directory::{Change, Hearsay},
    election::Answering,
    note::{Note, paged},
};

impl Overlay {
    pub(super) fn restore_adverts<R: Records>(&mut self, records: &R) -> Result<(), R::Error> {
        for hearsay in records.all::<Hearsay>(&Table::Adverts.key())? {
            // One that no longer verifies is only a hint that is missed.
            let _ = self.directory.learn(hearsay, self.roster.charter(), Moment::default());
        }
        Ok(())
    }

    pub(super) fn advertise(&mut self, site: &Site, now: Moment) {
        if self.has_stale_key() {
            return;
        }
        let followers = self.links.up.keys().filter(|site| self.links.theirs(**site).follows).count();
        let Some(advert) = self.advertiser.next(site.shares(), site.stamp(), followers as u32, now) else {
            return;
        };
        match self.credentials.key.sign(self.roster.charter().federation(), advert) {
            Ok(advert) => {
                self.learn_advert(self.me, Hearsay { site: self.me, advert, life_left: LIFETIME }, now)
            }
            Err(error) => self.orders.push(Order::Warn(self.me, format!("it cannot advertise: {error}"))),
        }
        self.stirred = true;
    }

    pub(super) fn send_adverts(&mut self) {
        let Some(own) = self.directory.get(self.me) else { return };
        let wants = |site: &SiteId| self.super_peers.contains(site) || self.links.theirs(*site).follows;
        for site in Vec::from_iter(self.links.up.keys().copied().filter(wants)) {
            let sent = &mut self.links.up.get_mut(&site).expect("just found").advert;
            if sent.replace(own.advert.sequence) != Some(own.advert.sequence) {
                self.orders.push(Order::Send(site, Note::Advert(own.signed.clone())));
            }
        }
    }

    /// A site that sees all also learns what those that are down could run.
    pub(super) fn send_hearsay(&mut self, to: SiteId, now: Moment) {
        let wants_all = self.sees_all && self.links.theirs(to).sees_all;
        let all = wants_all.then(|| {
            self.directory.listings().map(|(site, _)| site).filter(|site| ![self.me, to].contains(site))
        });
        let hearsay =
            all.into_iter().flatten().chain([to]).filter_map(|site| self.directory.hearsay(site, now));
        paged(hearsay.collect()).into_iter().for_each(|page| self.send(to, Note::Hearsay(page)));
    }

    pub(super) fn take_advert(&mut self, from: SiteId, advert: Signed<Advert>, now: Moment) {
        self.learn_advert(from, Hearsay { site: from, advert, life_left: LIFETIME }, now);
    }

    pub(super) fn take_hearsay(&mut self, from: SiteId, hearsay: Hearsay, now: Moment) {
        if hearsay.site == self.me {
            let own = self.roster.charter().word_of(self.me, &hearsay.advert);
            self.events.extend(own.map(|advert| Event::Echoed(advert.stamp)));
        } else if self.roster.member(hearsay.site).is_some() {
            self.learn_advert(from, hearsay, now);
        }
    }

    fn learn_advert(&mut self, from: SiteId, hearsay: Hearsay, now: Moment) {
        let (site, stored) = (hearsay.site, Hearsay { life_left: Duration::ZERO, ..hearsay.clone() });
        match self.directory.learn(hearsay, self.roster.charter(), now) {
            Err(forged) => self.orders.push(Order::Warn(from, forged.to_string())),
            Ok(Change::Nothing) => {}
            Ok(change) => {
                if change == Change::Lasting && self.sees_all && site != self.me {
                    self.batch.put(Table::Adverts.key().site(site), &stored);
                }
                self.note_ward(site, change);
                self.tell_origin(site, now);
            }
        }
    }

    pub(super) fn forget_advert(&mut self, site: SiteId) {
        // Only a site that sees all, or did before this start, has stored it.
        if self.directory.get(site).is_some_and(|listing| self.sees_all || listing.heard == Moment::default())
        {
            self.batch.remove(Table::Adverts.key().site(site));
        }
        self.directory.forget(site);
    }

    pub(super) fn age_adverts(&mut self, now: Moment) {
        let is_kept =
            |site| self.sees_all || site == self.me || self.is_ward(site) || self.links.is_followed(site);
        let old = self
            .directory
            .listings()
            .filter(|(site, listing)| now.since(listing.heard) > LIFETIME && !is_kept(*site));
        for site in Vec::from_iter(old.map(|(site, _)| site)) {
            self.forget_advert(site);
            self.tell_origin(site, now);
        }
        let others = self.directory.listings().map(|(site, _)| site).filter(|site| *site != self.me);
        let changed = others.filter(|site| self.is_reachable(*site, now) != self.reachable.contains(site));
        Vec::from_iter(changed).into_iter().for_each(|site| self.tell_origin(site, now));
    }

    /// In a large federation a site that has a live advert counts as such until a dial has failed.
    pub fn is_reachable(&self, site: SiteId, now: Moment) -> bool {
        let answers = match self.links.answering(site, now) {
            Answering::Yes => true,
            Answering::Perhaps => !self.sees_all && !self.has_lapsed(site, now),
            Answering::No => false,
        };
        // An advert can overtake its site's card, without which nobody could dial it again.
        let has_contact = self.roster.get(site).is_some_and(|entry| entry.contact.is_some());
        answers && has_contact && self.directory.get(site).is_some_and(|listing| now < listing.expires)
    }

    pub(super) fn tell_origin(&mut self, site: SiteId, now: Moment) {
        let Some(entry) = self.roster.member(site).filter(|_| site != self.me && !self.is_out()) else {
            return;
        };
        let reachable = self.is_reachable(site, now);
        if reachable {
            self.reachable.insert(site);
        } else {
            self.reachable.remove(&site);
        }
        let shares = self.directory.get(site).map(|listing| listing.advert.shares.clone());
        self.events.push(Event::Peer(Peer { member: entry.member.clone(), shares, reachable }));
    }
}
