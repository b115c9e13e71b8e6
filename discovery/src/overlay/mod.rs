//! A site's place in the federation, as a pure state machine beside [`Site`].

mod adverts;
mod gossip;
mod linking;
mod links;
mod routing;
mod searching;
mod serving;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use gridmoot_protocol::{
    ids::{Digest, SiteId},
    membership::{Certificate, Member},
    message::{Body, REFRESH_AFTER},
    peering::Peering,
    record::{Batch, Records},
    signed::SiteKey,
    site::Site,
    step::{Effect, Event, Step},
    time::{Moment, Now},
};

pub use self::{gossip::stored_roster, links::Use, searching::Found};
use self::{links::Links, routing::Routing, searching::Searches, serving::Service};
use crate::{
    advert::Advertiser,
    card::{Contact, Fact, Reach},
    directory::Directory,
    election::Answering,
    note::Note,
    roster::Roster,
};

/// How often a site compares its roster with one neighbour's, and a super-peer its summaries.
const REPAIR_EVERY: Duration = Duration::from_secs(10);

/// Who a site is.
pub struct Credentials {
    pub me: Member,
    pub key: SiteKey,
    pub certificate: Certificate,
}

#[derive(Debug)]
pub enum Input {
    /// Due every [`gridmoot_protocol::site::TICK`].
    Tick,
    Linked(SiteId),
    Unlinked(SiteId),
    /// With the reason, in words for `sites`.
    DialFailed(SiteId, String),
    Received(SiteId, Note),
    /// Link to this site, and stay linked for a while.
    Need(SiteId, Use),
    Reach(Reach),
    /// The site file has been read again.
    Peering(Peering),
}

/// Work for the network. It is released only once the write of its step is on disk.
#[derive(Debug)]
pub enum Order {
    /// Serve this site the members' protocols.
    Admit(Member),
    /// A site's status or key has changed: close its connections, and serve it nothing unless it is admitted again.
    CutOff(SiteId),
    /// This site's own status or key has changed.
    OwnStatus,
    /// Try once. Answered by [`Input::Linked`] or [`Input::DialFailed`].
    Dial(Route),
    HangUp(SiteId),
    Send(SiteId, Note),
    /// The other sites that this one is attached to, which may relay for it.
    SuperPeers(Vec<SiteId>),
    /// The outcome of [`Overlay::search`].
    Found(u64, Found),
    /// A member sent what no honest one would.
    Warn(SiteId, String),
}

/// What a site has said of how to dial it.
#[derive(Debug)]
pub struct Route {
    pub site: SiteId,
    pub contact: Contact,
    /// Each of its relays, or else of its likely super-peers, with that one's addresses.
    pub relays: Vec<(SiteId, Vec<String>)>,
}

pub struct Overlay {
    credentials: Credentials,
    me: SiteId,
    peering: Peering,
    /// Shared, so that a reader takes it without a copy.
    roster: Arc<Roster>,
    /// What this site's card should say.
    contact: Contact,
    card_at: Moment,
    /// To be passed on, each with the site that it came from.
    rumours: Vec<(SiteId, Fact)>,
    directory: Directory,
    advertiser: Advertiser,
    /// The members that the origin has been told it can reach.
    reachable: BTreeSet<SiteId>,
    sees_all: bool,
    links: Links,
    /// This site may be one of its own.
    super_peers: Vec<SiteId>,
    /// While this site is a super-peer.
    service: Option<Service>,
    summaries_made: u64,
    routing: Routing,
    searches: Searches,
    /// Notes from this site to itself.
    inbox: VecDeque<Note>,
    /// Whether anything has happened that links or notes may follow from.
    stirred: bool,
    may_owe_witness: bool,
    /// When it is this site's turn to say each word of witness that it owes.
    witness_turns: BTreeMap<Digest, Moment>,
    advert_may_be_due: bool,
    charter_is_news: bool,
    repair_at: Moment,
    repairs: u64,
    partners_at: Moment,
    events: Vec<Event>,
    batch: Batch,
    orders: Vec<Order>,
}

impl Overlay {
    /// `boot` is random. Follow it with [`Self::restore`].
    pub fn new(
        credentials: Credentials,
        roster: Arc<Roster>,
        contact: Contact,
        peering: Peering,
        boot: u64,
    ) -> Self {
        Self {
            me: credentials.me.id,
            credentials,
            peering,
            roster,
            contact,
            card_at: Moment::default(),
            rumours: Vec::new(),
            directory: Directory::default(),
            advertiser: Advertiser::default(),
            reachable: BTreeSet::new(),
            sees_all: true,
            links: Links::default(),
            super_peers: Vec::new(),
            service: None,
            summaries_made: 0,
            routing: Routing::new(boot),
            searches: Searches::new(boot),
            inbox: VecDeque::new(),
            stirred: true,
            may_owe_witness: true,
            witness_turns: BTreeMap::new(),
            advert_may_be_due: true,
            charter_is_news: true,
            repair_at: Moment::default() + REPAIR_EVERY,
            repairs: boot >> 1,
            partners_at: Moment::default(),
            events: Vec::new(),
            batch: Batch::default(),
            orders: Vec::new(),
        }
    }

    /// Takes up the stored adverts, and makes the members known to the site and the network.
    pub fn restore<R: Records>(&mut self, records: &R) -> Result<(), R::Error> {
        self.restore_adverts(records)?;
        let roster = self.roster.clone();
        roster.entries().for_each(|entry| self.introduce(entry.member.id, Moment::default()));
        Ok(())
    }

    pub fn handle(&mut self, input: Input, now: Moment) {
        match input {
            Input::Tick => self.tick(now),
            Input::Linked(site) => self.linked(site, now),
            Input::Unlinked(site) => self.unlinked(site, now),
            Input::DialFailed(site, reason) => {
                self.links.fail(site, reason, now);
                self.stirred = true;
            }
            Input::Received(from, note) if self.roster.member(from).is_some() => {
                self.receive(from, note, now)
            }
            Input::Received(..) => {}
            Input::Need(site, purpose) => self.need(site, purpose, now),
            Input::Reach(reach) => (self.contact.reach, self.stirred) = (reach, true),
            Input::Peering(peering) => {
                (self.peering, self.stirred) = (peering, true);
                self.service.iter_mut().for_each(Service::reshape);
            }
        }
    }

    /// The site's shares may have changed, and that should not wait for a tick.
    pub fn review_advert(&mut self) {
        self.advert_may_be_due = true;
    }

    fn tick(&mut self, now: Moment) {
        (self.stirred, self.advert_may_be_due) = (true, true);
        self.age_adverts(now);
        self.age_searches(now);
        self.age_routing(now);
        if self.repair_at <= now {
            (self.repair_at, self.repairs) = (now + REPAIR_EVERY, self.repairs + 1);
            self.repair_roster();
            self.repair_summaries();
        }
    }

    fn receive(&mut self, from: SiteId, note: Note, now: Moment) {
        match note {
            Note::Greeting(tie) => self.greeted(from, tie, now),
            Note::Tie(tie) => self.take_tie(from, tie, now),
            Note::Advert(advert) => self.take_advert(from, advert, now),
            Note::Hearsay(all) => all.into_iter().for_each(|hearsay| self.take_hearsay(from, hearsay, now)),
            Note::Sum(sum) => self.compare_sum(from, sum),
            Note::Sums { parts, wants_yours } => self.compare_sums(from, &parts, wants_yours),
            Note::Facts(facts) => self.take_facts(from, facts, now),
            Note::Summary(summary) => self.take_summary(from, summary, now),
            Note::Update { from: base, to, changes } => self.take_update(from, (base, to), changes, now),
            Note::Holdings(holdings) => self.fill_holdings(from, holdings, now),
            Note::Ask { search, question } => self.lead_search(from, search, question, now),
            Note::Reply { search, page } => self.take_reply(from, search, page, now),
            Note::Query { errand, hops_left, question } => {
                self.take_query(from, errand, hops_left, question, now)
            }
            Note::Answer { errand, page } => self.take_answer(from, errand, page, now),
        }
    }

    /// Tells the site what has been learned. It is to follow each input, ahead of any message from a peer.
    pub fn brief(&mut self, site: &mut Site, now: Now) {
        if std::mem::take(&mut self.charter_is_news) {
            site.handle(Event::Charter(self.roster.charter().clone()), now);
        }
        self.events.drain(..).for_each(|event| site.handle(event, now));
    }

    /// Finishes a step of both state machines. Take another at once if there is [`Self::more_to_do`].
    pub fn commit<R: Records>(
        &mut self,
        site: &mut Site,
        records: &R,
        now: Now,
    ) -> Result<(Step, Vec<Order>), R::Error> {
        let moment = now.moment;
        if self.partners_at <= moment {
            self.partners_at = moment + REFRESH_AFTER;
            site.origin().partners().into_iter().for_each(|host| self.need(host, Use::Follow, moment));
        }
        self.attend(moment);
        self.brief(site, now);
        let mut step = site.commit(records, now)?;
        for effect in &step.effects {
            match effect {
                Effect::Send { to, message } => match message.body {
                    Body::Hello => {}
                    Body::ToOrigin(_) | Body::ToLedger(_) => self.need(*to, Use::Link, moment),
                    Body::ToHost(_) | Body::ToBroker(_) => self.need(*to, Use::Follow, moment),
                },
                Effect::Seek(shape, wish) => self.seek(*shape, wish, moment),
                _ => {}
            }
        }
        if std::mem::take(&mut self.advert_may_be_due) {
            self.advertise(site, moment);
        }
        self.attend(moment);
        step.batch.0.append(&mut self.batch.0);
        Ok((step, std::mem::take(&mut self.orders)))
    }

    pub fn more_to_do(&self) -> bool {
        !self.events.is_empty()
    }

    fn attend(&mut self, now: Moment) {
        loop {
            if let Some(note) = self.inbox.pop_front() {
                self.receive(self.me, note, now);
            } else if std::mem::take(&mut self.stirred) {
                self.renew_card(now);
                self.bear_witness(now);
                self.keep_links(now);
                self.pass_on_rumours();
                self.send_adverts();
                self.share_summary(now);
                self.start_searches(now);
            } else {
                return;
            }
        }
    }

    fn send(&mut self, to: SiteId, note: Note) {
        if to == self.me {
            self.inbox.push_back(note);
        } else if self.links.is_up(to) {
            self.orders.push(Order::Send(to, note));
        }
    }

    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Whether the directory follows every member, so that nothing need be searched for.
    pub fn sees_all(&self) -> bool {
        self.sees_all
    }

    pub fn reach(&self) -> &Reach {
        &self.contact.reach
    }

    pub fn super_peers(&self) -> &[SiteId] {
        &self.super_peers
    }

    /// Whether a site is a super-peer, as far as this one can tell.
    pub fn is_serving(&self, site: SiteId) -> bool {
        if site == self.me { self.service.is_some() } else { self.links.theirs(site).serves }
    }

    pub fn is_linked(&self, site: SiteId) -> bool {
        self.links.is_up(site)
    }

    /// Whether it is being dialled, and does not answer.
    pub fn is_silent(&self, site: SiteId, now: Moment) -> bool {
        self.answering(site, now) == Answering::No
    }

    /// Why the last try to link to a site failed.
    pub fn failure(&self, site: SiteId) -> Option<&str> {
        self.links.failure(site)
    }
}
