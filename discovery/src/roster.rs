//! The members of the federation and its decrees, with the sums by which two rosters are compared.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use gridmoot_protocol::{
    charter::{Charter, Decree, Status},
    codec,
    ids::{Digest, SiteId, SiteName},
    membership::{Founding, Member},
    signed::Signed,
};

use crate::{
    card::{Card, Contact, Fact, SITES_MAX},
    election::{self, Candidacy},
};

/// Facts are summed in so many parts, so that only those that differ are sent.
pub const PARTS: usize = 256;

#[derive(Clone)]
pub struct Roster {
    charter: Arc<Charter>,
    entries: BTreeMap<SiteId, Entry>,
    /// In the order of enactment, since one may rest on another.
    decrees: Vec<(Digest, Signed<Decree>)>,
    enacted: BTreeSet<Digest>,
    /// The decrees that are neither summed nor passed on.
    withheld: BTreeSet<Digest>,
    /// Only those in good standing.
    members: usize,
    sums: [u64; PARTS],
    /// The sites whose status or key the last fact changed.
    changed: Vec<SiteId>,
    /// For each cell. They are worked out when first asked for.
    rankings: Vec<OnceLock<Vec<SiteId>>>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub member: Member,
    pub card: Card,
    pub contact: Option<Contact>,
    pub status: Status,
    /// The one that it has now.
    pub key: SiteId,
    /// Whether its certificate stands. If not, its card is neither summed nor passed on.
    is_vouched: bool,
}

/// What a fact told the roster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Member(SiteId),
    Contact(SiteId),
    /// With its place in the order of enactment.
    Decree(u64),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forgery {
    #[error("the certificate was not signed by an admin of this federation")]
    Certificate,
    #[error("the contact was not signed by the site that it describes")]
    Contact,
    #[error("the decree was not signed by a site that may make it")]
    Decree,
}

impl Roster {
    pub fn new(founding: Founding) -> Self {
        Self::with_charter(Charter::new(founding, []))
    }

    fn with_charter(charter: Charter) -> Self {
        Self {
            charter: charter.into(),
            entries: BTreeMap::new(),
            decrees: Vec::new(),
            enacted: BTreeSet::new(),
            withheld: BTreeSet::new(),
            members: 0,
            sums: [0; PARTS],
            changed: Vec::new(),
            rankings: vec![OnceLock::new()],
        }
    }

    /// From facts that were checked when they were learned. Of a site's cards, the last counts.
    pub fn restore(founding: Founding, facts: Vec<Fact>) -> Result<Self, Forgery> {
        let decrees =
            facts.iter().filter_map(|fact| if let Fact::Decree(signed) = fact { Some(signed) } else { None });
        let mut roster = Self::with_charter(Charter::new(founding, decrees));
        for fact in facts {
            match fact {
                Fact::Decree(signed) => _ = roster.file(signed),
                Fact::Card(card) => {
                    let member = card.certificate.peek().map_err(|_| Forgery::Certificate)?;
                    let contact = card.contact.as_ref().map(Signed::peek).transpose();
                    roster.take_card(member, card, contact.map_err(|_| Forgery::Contact)?);
                }
            }
        }
        roster.withhold();
        Ok(roster)
    }

    /// Whether it is known to the byte, as most that are gossiped are. Such a fact needs no check.
    pub fn knows(&self, fact: &Fact) -> bool {
        match fact {
            Fact::Decree(signed) => self.enacted.contains(&signed.digest()),
            Fact::Card(card) => {
                let entry = card.certificate.peek().ok().and_then(|member| self.entries.get(&member.id));
                entry.is_some_and(|entry| entry.card == *card)
            }
        }
    }

    /// `None` if it is no newer than what is known.
    pub fn learn(&mut self, fact: &Fact) -> Result<Option<News>, Forgery> {
        self.changed.clear();
        match fact {
            _ if self.knows(fact) => Ok(None),
            Fact::Card(card) => self.learn_card(card),
            Fact::Decree(signed) => {
                let decree = Arc::make_mut(&mut self.charter).enact(signed).ok_or(Forgery::Decree)?;
                if !matches!(decree, Decree::RevokeUser(_)) {
                    self.review(Vec::from_iter(self.entries.keys().copied()));
                }
                let place = self.file(signed.clone());
                self.withhold();
                Ok(Some(News::Decree(place)))
            }
        }
    }

    /// The sites whose status or key the last fact changed, other than one that it made known.
    pub fn changed(&self) -> &[SiteId] {
        &self.changed
    }

    /// Returns its place.
    fn file(&mut self, signed: Signed<Decree>) -> u64 {
        let digest = signed.digest();
        self.toggle(digest);
        self.enacted.insert(digest);
        self.decrees.push((digest, signed));
        self.decrees.len() as u64 - 1
    }

    fn withhold(&mut self) {
        let withheld = self.charter.unsound_witness();
        let before = std::mem::replace(&mut self.withheld, withheld.clone());
        before.symmetric_difference(&withheld).for_each(|digest| self.toggle(*digest));
    }

    /// Adds a decree to the sums, or takes it out.
    fn toggle(&mut self, decree: Digest) {
        self.sums[usize::from(decree.0[0])] ^= sum(decree);
    }

    fn learn_card(&mut self, card: &Card) -> Result<Option<News>, Forgery> {
        let claimed = card.certificate.peek().map_err(|_| Forgery::Certificate)?;
        let (site, known) = (claimed.id, self.entries.get(&claimed.id));
        let member = match known {
            Some(known) if known.is_vouched && known.card.certificate == card.certificate => claimed,
            _ => self.charter.certified(&card.certificate).ok_or(Forgery::Certificate)?,
        };
        let check = |signed| self.charter.word_of(site, signed).ok_or(Forgery::Contact);
        let contact: Option<Contact> = card.contact.as_ref().map(check).transpose()?;
        // The bytes settle a tie, so that every roster ends up with the same card.
        let rank = |contact: &Option<Contact>, card| (contact.as_ref().map(|it| it.number), card_sum(card));
        let news = match known {
            Some(known) if known.is_vouched && rank(&contact, card) <= rank(&known.contact, &known.card) => {
                return Ok(None);
            }
            Some(_) => News::Contact(site),
            None if self.entries.len() >= SITES_MAX => return Ok(None),
            None => News::Member(site),
        };
        self.take_card(member, card.clone(), contact);
        Ok(Some(news))
    }

    fn take_card(&mut self, member: Member, card: Card, contact: Option<Contact>) {
        let known = self.entries.get(&member.id);
        let mut namesakes = Vec::new();
        if known.is_none_or(|known| known.card.certificate != card.certificate) {
            let names = [&member].into_iter().chain(known.map(|known| &known.member)).map(|it| &it.name);
            namesakes.extend(names.flat_map(|name| self.charter.named(name)));
            Arc::make_mut(&mut self.charter).admit(&member, &card.certificate);
        }
        self.enter(member, card, contact);
        self.review(namesakes);
    }

    fn review(&mut self, sites: Vec<SiteId>) {
        for site in sites {
            let (entry, charter) = (&self.entries[&site], &self.charter);
            if (entry.status, entry.key, entry.is_vouched)
                != (charter.status(site), charter.key_of(site), charter.is_vouched(site))
            {
                self.enter(entry.member.clone(), entry.card.clone(), entry.contact.clone());
            }
        }
    }

    fn enter(&mut self, member: Member, mut card: Card, mut contact: Option<Contact>) {
        let site = member.id;
        let (status, key) = (self.charter.status(site), self.charter.key_of(site));
        // A site that learned of the new key first would have refused it.
        if card.contact.take_if(|signed| signed.signer() != key).is_some() {
            contact = None;
        }
        let new = Entry { member, card, contact, status, key, is_vouched: self.charter.is_vouched(site) };
        let old = self.entries.insert(site, new);
        let (old, new) = (old.as_ref(), &self.entries[&site]);
        self.sums[part_of(site)] ^= old.map_or(0, Entry::sum) ^ new.sum();
        self.members += usize::from(status == Status::Member);
        self.members -= usize::from(old.is_some_and(|old| old.status == Status::Member));
        if old.is_some_and(|old| (old.status, old.key, &old.member) != (status, key, &new.member)) {
            self.changed.push(site);
        }
        let cells = election::cells(self.members);
        if cells != self.rankings.len() || old.and_then(Entry::candidacy) != new.candidacy() {
            self.rankings = vec![OnceLock::new(); cells];
        }
    }

    pub fn charter(&self) -> &Arc<Charter> {
        &self.charter
    }

    pub fn get(&self, site: SiteId) -> Option<&Entry> {
        self.entries.get(&site)
    }

    /// One in good standing.
    pub fn member(&self, site: SiteId) -> Option<&Entry> {
        self.get(site).filter(|entry| entry.status == Status::Member)
    }

    /// Of several, one that still claims the name.
    pub fn named(&self, name: &SiteName) -> Option<&Entry> {
        self.get(self.charter.claimants(name).chain(self.charter.named(name)).next()?)
    }

    /// Former members too.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn members(&self) -> usize {
        self.members
    }

    pub fn cells(&self) -> usize {
        self.rankings.len()
    }

    /// The sites that could be a cell's super-peers, best first.
    pub fn candidates(&self, cell: usize) -> &[SiteId] {
        let standing = self.entries().filter_map(|entry| Some((entry.member.id, entry.candidacy()?)));
        self.rankings[cell].get_or_init(|| election::rank(cell, standing))
    }

    /// What shows a site where it stands, or shows another: its card and its rivals', and the decrees that bear on them.
    pub fn papers(&self, site: SiteId) -> Vec<Fact> {
        let cards = [site].into_iter().chain(self.charter.rivals(site)).filter_map(|site| self.get(site));
        let bearing = self.charter.bearing_on(site);
        let decrees = self.decrees.iter().filter(|(digest, _)| bearing.contains(digest));
        let decrees = decrees.map(|(_, signed)| Fact::Decree(signed.clone()));
        decrees.chain(cards.map(|entry| Fact::Card(entry.card.clone()))).collect()
    }

    pub fn sums(&self) -> &[u64; PARTS] {
        &self.sums
    }

    pub fn sum(&self) -> u64 {
        self.sums.iter().fold(0, |all, sum| all ^ sum)
    }

    /// The facts in the parts that are `wanted`. Decrees go first, since a card may rest on one.
    pub fn facts(&self, wanted: impl Fn(usize) -> bool) -> Vec<Fact> {
        let decrees = self
            .decrees
            .iter()
            .filter(|(digest, _)| wanted(digest.0[0].into()) && !self.withheld.contains(digest));
        let cards = self.entries().filter(|entry| entry.is_vouched && wanted(part_of(entry.member.id)));
        let decrees = decrees.map(|(_, signed)| Fact::Decree(signed.clone()));
        decrees.chain(cards.map(|entry| Fact::Card(entry.card.clone()))).collect()
    }
}

impl Entry {
    fn sum(&self) -> u64 {
        if self.is_vouched { card_sum(&self.card) } else { 0 }
    }

    fn candidacy(&self) -> Option<Candidacy> {
        let reachable =
            self.contact.as_ref().filter(|it| self.status == Status::Member && !it.reach.only_dials_out);
        reachable.and_then(Candidacy::of)
    }
}

fn part_of(site: SiteId) -> usize {
    site.0[8].into()
}

fn card_sum(card: &Card) -> u64 {
    sum(Digest::of(&codec::fingerprint(card)))
}

fn sum(digest: Digest) -> u64 {
    u64::from_le_bytes(*digest.0.last_chunk().expect("32 bytes"))
}
