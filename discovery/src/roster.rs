//! The members of the federation and its decrees, with the sums by which two rosters are compared.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::OnceLock,
};

use gridmoot_protocol::{
    charter::{Charter, Decree},
    codec,
    ids::{Digest, SiteId, SiteName},
    membership::{Founding, Member},
    peering::Willingness,
    signed::Signed,
};

use crate::{
    card::{Card, Contact, Fact, SITES_MAX},
    election,
};

/// Facts are summed in so many parts, so that only those that differ are sent.
pub const PARTS: usize = 256;

#[derive(Clone)]
pub struct Roster {
    charter: Charter,
    entries: BTreeMap<SiteId, Entry>,
    names: BTreeMap<SiteName, SiteId>,
    /// In the order of enactment, since one may rest on another.
    decrees: Vec<(Digest, Signed<Decree>)>,
    enacted: BTreeSet<Digest>,
    /// Not counting those that were expelled.
    members: usize,
    sums: [u64; PARTS],
    /// For each cell. They are worked out when first asked for.
    rankings: Vec<OnceLock<Vec<SiteId>>>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub member: Member,
    pub card: Card,
    pub contact: Option<Contact>,
    pub is_expelled: bool,
}

/// What a fact told the roster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Member(SiteId),
    Contact(SiteId),
    /// With its place in the order of enactment.
    Decree(u64, Decree),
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
        Self {
            charter: Charter::new(founding),
            entries: BTreeMap::new(),
            names: BTreeMap::new(),
            decrees: Vec::new(),
            enacted: BTreeSet::new(),
            members: 0,
            sums: [0; PARTS],
            rankings: vec![OnceLock::new()],
        }
    }

    /// Whether it is known to the byte, as most that are gossiped are. Such a fact needs no check.
    pub fn knows(&self, fact: &Fact) -> bool {
        match fact {
            Fact::Decree(_) => self.enacted.contains(&digest(fact)),
            Fact::Card(card) => {
                let entry = card.certificate.peek().ok().and_then(|member| self.entries.get(&member.id));
                entry.is_some_and(|entry| entry.card == *card)
            }
        }
    }

    /// `None` if it is no newer than what is known.
    pub fn learn(&mut self, fact: &Fact) -> Result<Option<News>, Forgery> {
        match fact {
            _ if self.knows(fact) => Ok(None),
            Fact::Card(card) => self.learn_card(card),
            Fact::Decree(signed) => {
                let decree = self.charter.enact(signed).ok_or(Forgery::Decree)?;
                let (digest, place) = (digest(fact), self.decrees.len());
                self.sums[usize::from(digest.0[0])] ^= sum(digest);
                self.enacted.insert(digest);
                self.decrees.push((digest, signed.clone()));
                if let Decree::Expel(site) = decree
                    && let Some(entry) = self.entries.get(&site)
                {
                    self.enter(entry.member.clone(), entry.card.clone(), entry.contact.clone());
                }
                Ok(Some(News::Decree(place as u64, decree)))
            }
        }
    }

    /// Takes a fact from this site's own store. A card there was checked when it was learned.
    pub fn remember(&mut self, fact: Fact) -> Result<(), Forgery> {
        let Fact::Card(card) = fact else { return self.learn(&fact).map(drop) };
        let member = card.certificate.peek().map_err(|_| Forgery::Certificate)?;
        let contact = card.contact.as_ref().map(Signed::peek).transpose().map_err(|_| Forgery::Contact)?;
        self.enter(member, card, contact);
        Ok(())
    }

    fn learn_card(&mut self, card: &Card) -> Result<Option<News>, Forgery> {
        let claimed = card.certificate.peek().map_err(|_| Forgery::Certificate)?;
        let (site, known) = (claimed.id, self.entries.get(&claimed.id));
        let member = match known {
            Some(known) if known.card.certificate == card.certificate => claimed,
            _ => self.charter.check(&card.certificate).ok_or(Forgery::Certificate)?,
        };
        let check = |signed| self.charter.word_of(site, signed).ok_or(Forgery::Contact);
        let contact: Option<Contact> = card.contact.as_ref().map(check).transpose()?;
        // The bytes settle a tie, so that every roster ends up with the same card.
        let rank = |contact: &Option<Contact>, card| (contact.as_ref().map(|it| it.number), card_sum(card));
        let news = match known {
            Some(known) if rank(&contact, card) <= rank(&known.contact, &known.card) => return Ok(None),
            Some(_) => News::Contact(site),
            None if self.entries.len() >= SITES_MAX => return Ok(None),
            None => News::Member(site),
        };
        self.enter(member, card.clone(), contact);
        Ok(Some(news))
    }

    fn enter(&mut self, member: Member, card: Card, contact: Option<Contact>) {
        let site = member.id;
        self.names.insert(member.name.clone(), site);
        let new = Entry { member, card, contact, is_expelled: self.charter.is_expelled(site) };
        let old = self.entries.insert(site, new);
        let (old, new) = (old.as_ref(), &self.entries[&site]);
        self.sums[part_of(site)] ^= old.map_or(0, |old| card_sum(&old.card)) ^ card_sum(&new.card);
        self.members += usize::from(!new.is_expelled);
        self.members -= usize::from(old.is_some_and(|old| !old.is_expelled));
        let cells = election::cells(self.members);
        if cells != self.rankings.len() || old.map_or(Willingness::Never, Entry::candidacy) != new.candidacy()
        {
            self.rankings = vec![OnceLock::new(); cells];
        }
    }

    pub fn charter(&self) -> &Charter {
        &self.charter
    }

    pub fn get(&self, site: SiteId) -> Option<&Entry> {
        self.entries.get(&site)
    }

    /// One that has not been expelled.
    pub fn member(&self, site: SiteId) -> Option<&Entry> {
        self.get(site).filter(|entry| !entry.is_expelled)
    }

    pub fn named(&self, name: &SiteName) -> Option<&Entry> {
        self.get(*self.names.get(name)?)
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
        let standing = self.entries().map(|entry| (entry.member.id, entry.candidacy()));
        self.rankings[cell].get_or_init(|| election::rank(cell, standing))
    }

    pub fn sums(&self) -> &[u64; PARTS] {
        &self.sums
    }

    pub fn sum(&self) -> u64 {
        self.sums.iter().fold(0, |all, sum| all ^ sum)
    }

    /// The facts in the parts that are `wanted`. Decrees go first, since a card may rest on one.
    pub fn facts(&self, wanted: impl Fn(usize) -> bool) -> Vec<Fact> {
        let decrees = self.decrees.iter().filter(|(digest, _)| wanted(digest.0[0].into()));
        let cards = self.entries().filter(|entry| wanted(part_of(entry.member.id)));
        let decrees = decrees.map(|(_, signed)| Fact::Decree(signed.clone()));
        decrees.chain(cards.map(|entry| Fact::Card(entry.card.clone()))).collect()
    }
}

impl Entry {
    fn candidacy(&self) -> Willingness {
        let reachable = self.contact.as_ref().filter(|it| !self.is_expelled && !it.reach.only_dials_out);
        reachable.map_or(Willingness::Never, |contact| contact.super_peer)
    }
}

fn part_of(site: SiteId) -> usize {
    site.0[8].into()
}

fn digest(fact: &Fact) -> Digest {
    Digest::of(&codec::encode(fact))
}

fn card_sum(card: &Card) -> u64 {
    sum(Digest::of(&codec::fingerprint(card)))
}

fn sum(digest: Digest) -> u64 {
    u64::from_le_bytes(*digest.0.last_chunk().expect("32 bytes"))
}
