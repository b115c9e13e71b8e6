//! How the roster spreads: news is pushed along links, and neighbours compare sums to mend what was lost.

use std::{sync::Arc, time::Duration};

use gridmoot_protocol::{
    charter::{Decree, Status},
    codec::{self, CodecError, Kind},
    ids::{Digest, SiteId},
    membership::Founding,
    origin::Peer,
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
/// Up to so many members bear witness at once. More take turns, which are this far apart on average.
const WITNESSES_AT_ONCE: usize = 8;
const WITNESS_EVERY: Duration = Duration::from_millis(100);

/// `given` are the facts with which the site joined.
pub fn stored_roster<R: Records>(
    founding: Founding,
    given: Vec<Fact>,
    records: &R,
) -> Result<Roster, R::Error> {
    let facts = [given, records.all(&Table::Decrees.key())?, records.all(&Table::Sites.key())?].concat();
    let malformed =
        |forgery: Forgery| CodecError::Malformed { kind: Kind::Fact, detail: forgery.to_string() };
    Ok(Roster::restore(founding, facts).map_err(malformed)?)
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
            News::Decree(place) => Table::Decrees.key().number(*place),
        };
        self.batch.put(key, &fact);
        self.rumours.push((from, fact));
        self.stirred = true;
        self.charter_is_news |= !matches!(news, News::Contact(_));
        let mut changed = self.roster.changed().to_vec();
        if changed.contains(&self.me) {
            changed = self.roster.entries().map(|entry| entry.member.id).collect();
            self.orders.push(Order::OwnStatus);
        }
        let me = self.me;
        for site in self.roster.changed().to_vec().into_iter().filter(|site| *site != me) {
            self.orders.push(Order::CutOff(site));
            self.forget_advert(site);
            self.unlinked(site, now);
        }
        match news {
            News::Member(site) => changed.push(site),
            News::Contact(site) => {
                self.links.retry(site, now);
                if self.is_reachable(site, now) != self.reachable.contains(&site) {
                    self.tell_origin(site, now);
                }
            }
            News::Decree(_) => self.may_owe_witness = true,
        }
        changed.into_iter().for_each(|site| self.introduce(site, now));
        Ok(())
    }

    /// Makes a site's standing known to the origin and the network.
    pub(super) fn introduce(&mut self, site: SiteId, now: Moment) {
        let Some(entry) = self.roster.get(site).filter(|_| site != self.me) else { return };
        let member = entry.member.clone();
        if entry.status == Status::Member {
            self.orders.push(Order::Admit(member.clone()));
        }
        if entry.status.is_gone() || self.is_out() {
            self.events.push(Event::Gone(member));
        } else if entry.status == Status::Disputed {
            self.events.push(Event::Peer(Peer { member, shares: None, reachable: false }));
        } else {
            self.tell_origin(site, now);
        }
    }

    /// Whether this site has left, or been put out.
    pub(super) fn is_out(&self) -> bool {
        self.roster.get(self.me).is_some_and(|entry| entry.status.is_gone())
    }

    /// Whether it signs with a key that is not its site's latest, as after the restore of an old backup.
    pub fn has_stale_key(&self) -> bool {
        self.roster.charter().key_of(self.me) != self.credentials.key.id()
    }

    /// Whether there is no point in dialling. A site that leaves goes on until someone has heard.
    pub(super) fn is_shut_out(&self) -> bool {
        let charter = self.roster.charter();
        let is_unheard =
            charter.status(self.me) == Status::Left && charter.heard_departure(self.me).next().is_none();
        (self.is_out() && !is_unheard) || self.has_stale_key()
    }

    /// Every member keeps each witness for good, so most are to find at their turn that there are enough.
    pub(super) fn bear_witness(&mut self, now: Moment) {
        let is_due = self.witness_turns.values().any(|turn| *turn <= now);
        if !std::mem::take(&mut self.may_owe_witness) && !is_due {
            return;
        }
        let turns = std::mem::take(&mut self.witness_turns);
        if self.is_out() || self.has_stale_key() {
            return;
        }
        let round = WITNESS_EVERY * self.roster.members().saturating_sub(WITNESSES_AT_ONCE) as u32;
        for word in self.roster.charter().testimony(&self.credentials.certificate, self.me) {
            // It names both the decree and this site.
            let lot = Digest::of(&codec::fingerprint(&word));
            let delay = round * u32::from(u16::from_le_bytes([lot.0[0], lot.0[1]])) / (1 << 16);
            let turn = turns.get(&lot).copied().unwrap_or(now + delay);
            if turn <= now {
                // Others will, if this site cannot.
                let _ = self.decree(&word, now);
            } else {
                self.witness_turns.insert(lot, turn);
            }
        }
    }

    /// The card in the roster is another after a change of settings, or a restore from a backup.
    pub(super) fn renew_card(&mut self, now: Moment) {
        let known = self.roster.get(self.me).and_then(|entry| entry.contact.as_ref());
        self.contact.super_peer = self.peering.super_peer;
        self.contact.number = known.map_or(0, |known| known.number);
        let may_speak = !self.is_out() && !self.has_stale_key();
        if may_speak && known != Some(&self.contact) && self.card_at.since(now) < CARD_BURST {
            self.card_at = self.card_at.max(now) + CARD_EVERY;
            let contact = Contact { number: self.contact.number.saturating_add(1), ..self.contact.clone() };
            let contact = self.credentials.key.sign(self.roster.charter().federation(), &contact);
            let certificate = self.credentials.certificate.clone();
            let card = Card { certificate, contact: Some(contact.expect("its addresses are few")) };
            // It is refused only if the certificate has not been upheld, which the members will say.
            let _ = self.publish(Fact::Card(card), now);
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
