//! How the roster spreads: news is pushed along links, and neighbours compare sums to mend what was lost.

use std::{sync::Arc, time::Duration};

use gridmoot_protocol::{
    charter::Decree,
    codec::{CodecError, Kind},
    ids::SiteId,
    membership::Founding,
    record::{Records, Table},
    step::Event,
    time::Moment,
};

use super::{Order, Overlay};
use crate::{
    card::{Card, Contact, Fact},
    note::{Note, paged},
    roster::{Forgery, News, Roster},
};

/// Every member hears of each new card, and two running copies of one site would outbid each other for ever.
const CARD_EVERY: Duration = Duration::from_secs(5);
const CARD_BURST: Duration = Duration::from_secs(60);

pub fn stored_roster<R: Records>(founding: Founding, records: &R) -> Result<Roster, R::Error> {
    let mut roster = Roster::new(founding);
    for fact in [records.all(&Table::Decrees.key())?, records.all(&Table::Sites.key())?].into_iter().flatten()
    {
        roster
            .remember(fact)
            .map_err(|forgery| CodecError::Malformed { kind: Kind::Fact, detail: forgery.to_string() })?;
    }
    Ok(roster)
}

impl Overlay {
    /// Takes a fact that came by no link, and tells every neighbour if it is news.
    pub fn publish(&mut self, fact: Fact, now: Moment) -> Result<(), Forgery> {
        self.learn(self.me, fact, now)
    }

    /// Signs and publishes it. That fails if this site has no right to it.
    pub fn decree(&mut self, decree: &Decree, now: Moment) -> Result<(), Forgery> {
        let signed = self.credentials.key.sign(self.roster.charter().federation(), decree);
        self.publish(Fact::Decree(signed.map_err(|_| Forgery::Decree)?), now)
    }

    pub(super) fn take_facts(&mut self, from: SiteId, facts: Vec<Fact>, now: Moment) {
        let refused = Vec::from_iter(facts.into_iter().filter_map(|fact| self.learn(from, fact, now).err()));
        self.orders.extend(refused.first().map(|forgery| Order::Warn(from, forgery.to_string())));
    }

    fn learn(&mut self, from: SiteId, fact: Fact, now: Moment) -> Result<(), Forgery> {
        if self.roster.knows(&fact) {
            return Ok(());
        }
        let Some(news) = Arc::make_mut(&mut self.roster).learn(&fact)? else { return Ok(()) };
        let key = match &news {
            News::Member(site) | News::Contact(site) => Table::Sites.key().site(*site),
            News::Decree(place, _) => Table::Decrees.key().number(*place),
        };
        self.batch.put(key, &fact);
        self.rumours.push((from, fact));
        self.stirred = true;
        self.charter_is_news |= matches!(news, News::Decree(..));
        match news {
            News::Member(site) | News::Decree(_, Decree::Expel(site)) => self.introduce(site, now),
            News::Contact(site) => self.links.retry(site, now),
            News::Decree(..) => {}
        }
        Ok(())
    }

    /// Makes a site's standing known to the origin and the network.
    pub(super) fn introduce(&mut self, site: SiteId, now: Moment) {
        let Some(entry) = self.roster.get(site).filter(|_| site != self.me) else { return };
        if entry.is_expelled {
            self.events.push(Event::Revoked(entry.member.clone()));
            self.orders.push(Order::Expel(site));
            self.forget_advert(site);
            self.unlinked(site, now);
        } else {
            self.orders.push(Order::Admit(entry.member.clone()));
            self.tell_origin(site, now);
        }
    }

    /// The card in the roster is another after a change of settings, or a restore from a backup.
    pub(super) fn renew_card(&mut self, now: Moment) {
        let known = self.roster.get(self.me).and_then(|entry| entry.contact.as_ref());
        self.contact.super_peer = self.peering.super_peer;
        self.contact.number = known.map_or(0, |known| known.number);
        if known != Some(&self.contact) && self.card_at.since(now) < CARD_BURST {
            self.card_at = self.card_at.max(now) + CARD_EVERY;
            let contact = Contact { number: self.contact.number.saturating_add(1), ..self.contact.clone() };
            let contact = self.credentials.key.sign(self.roster.charter().federation(), &contact);
            let certificate = self.credentials.certificate.clone();
            let card = Card { certificate, contact: Some(contact.expect("its addresses are few")) };
            self.publish(Fact::Card(card), now).expect("this site's own card is genuine");
        }
    }

    /// A decree goes on every link. A card that comes from a super-peer has gone to its fellows
    /// already, and is passed on only to those attached here.
    pub(super) fn pass_on_rumours(&mut self) {
        let rumours = std::mem::take(&mut self.rumours);
        for to in Vec::from_iter(self.links.up.keys().copied().filter(|_| !rumours.is_empty())) {
            let is_ward = self.links.theirs(to).attached;
            let is_due = |(from, fact): &&(SiteId, Fact)| {
                *from != to
                    && (is_ward || matches!(fact, Fact::Decree(_)) || !self.links.theirs(*from).serves)
            };
            self.send_facts(to, rumours.iter().filter(is_due).map(|(_, fact)| fact.clone()).collect());
        }
    }

    pub(super) fn repair_roster(&mut self) {
        let kept = self.links.up.iter().filter(|(_, link)| link.tie.is_some_and(|tie| tie.keeps));
        if let Some(neighbour) = self.in_turn(kept.map(|(site, _)| *site)) {
            self.send(neighbour, Note::Sum(self.roster.sum()));
        }
    }

    pub(super) fn in_turn(&self, sites: impl Iterator<Item = SiteId>) -> Option<SiteId> {
        let sites = Vec::from_iter(sites);
        sites.get(self.repairs.checked_rem(sites.len() as u64)? as usize).copied()
    }

    pub(super) fn compare_sum(&mut self, from: SiteId, sum: u64) {
        if sum != self.roster.sum() {
            self.send(from, Note::Sums { parts: self.roster.sums().to_vec(), wants_yours: true });
        }
    }

    pub(super) fn compare_sums(&mut self, from: SiteId, theirs: &[u64], wants_yours: bool) {
        let ours = *self.roster.sums();
        self.send_facts(from, self.roster.facts(|part| theirs.get(part) != Some(&ours[part])));
        if wants_yours && theirs != ours {
            self.send(from, Note::Sums { parts: ours.to_vec(), wants_yours: false });
        }
    }

    fn send_facts(&mut self, to: SiteId, facts: Vec<Fact>) {
        paged(facts).into_iter().for_each(|page| self.send(to, Note::Facts(page)));
    }
}
