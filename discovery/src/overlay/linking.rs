//! Whom a site links to: its super-peers, its fellows if it is one, and whoever its jobs need.

use std::collections::BTreeSet;

use gridmoot_protocol::{ids::SiteId, step::Event, time::Moment};

use super::{Order, Overlay, Route, Use, links::Link};
use crate::{
    election::{self, Answering},
    note::{Note, Tie},
};

impl Overlay {
    pub(super) fn need(&mut self, site: SiteId, purpose: Use, now: Moment) {
        self.stirred |= site != self.me && self.links.need(site, purpose, now);
    }

    pub(super) fn linked(&mut self, site: SiteId, now: Moment) {
        if self.roster.member(site).is_some() {
            self.links.come_up(site);
            self.stirred = true;
            self.tell_origin(site, now);
            self.events.push(Event::Linked(site));
        }
    }

    pub(super) fn unlinked(&mut self, site: SiteId, now: Moment) {
        self.links.go_down(site, now);
        self.stirred = true;
        self.lose_fellow(site, now);
        self.lose_ward(site);
        self.lose_route(site, now);
        self.lose_leader(site, now);
        self.tell_origin(site, now);
    }

    /// The other end has a new link, and may have dropped all that it heard on the old.
    pub(super) fn greeted(&mut self, from: SiteId, tie: Tie, now: Moment) {
        if let Some(link) = self.links.up.get_mut(&from) {
            *link = Link { is_greeted: link.is_greeted, ..Link::default() };
        }
        self.take_tie(from, tie, now);
    }

    pub(super) fn take_tie(&mut self, from: SiteId, tie: Tie, now: Moment) {
        self.links.hear(from, tie);
        self.stirred = true;
        if !tie.serves {
            self.lose_fellow(from, now);
        }
    }

    pub(super) fn keep_links(&mut self, now: Moment) {
        self.links.age(now);
        let sees_all = self.roster.members() <= self.peering.link_all_up_to;
        if std::mem::replace(&mut self.sees_all, sees_all) != sees_all {
            self.events.push(Event::SeesAll(sees_all));
        }
        let mut wanted = BTreeSet::from_iter(self.elect(now));
        self.review_service(now);
        if self.service.is_some() {
            wanted.extend((0..self.roster.cells()).flat_map(|cell| self.contenders(cell, now)));
            wanted.extend(self.fellows());
        }
        let everyone = sees_all.then(|| self.roster.entries().map(|entry| entry.member.id));
        let urgent = BTreeSet::from_iter(everyone.into_iter().flatten().chain(self.links.needed()));
        wanted.extend(&urgent);
        let is_shut_out = self.is_shut_out();
        wanted.retain(|site| !is_shut_out && *site != self.me && self.roster.member(*site).is_some());
        let is_attached = self.super_peers.len() == election::SUPER_PEERS_EACH;
        for site in self.links.due(self.me, &wanted, |site| is_attached && !urgent.contains(&site), now) {
            self.dial(site, now);
        }
        for site in Vec::from_iter(self.links.up.keys().copied()) {
            self.tie(site, wanted.contains(&site), now);
        }
    }

    /// Returns the candidates to be linked to.
    fn elect(&mut self, now: Moment) -> Vec<SiteId> {
        let contenders = self.contenders(election::cell_of(self.me, self.roster.cells()), now).to_vec();
        let answers = |site: &SiteId| self.answering(*site, now) == Answering::Yes;
        // Those that it has are kept until better ones have answered, so it is never without.
        let kept = self.super_peers.iter().filter(|site| !contenders.contains(site));
        let is_settled = contenders.iter().all(|site| self.answering(*site, now) != Answering::Perhaps);
        let elected = contenders.iter().chain(kept.filter(|_| !is_settled)).copied().filter(answers);
        let elected = Vec::from_iter(elected.take(election::SUPER_PEERS_EACH));
        if elected != self.super_peers {
            self.orders
                .push(Order::SuperPeers(elected.iter().copied().filter(|site| *site != self.me).collect()));
            self.super_peers.clone_from(&elected);
        }
        [contenders, elected].concat()
    }

    pub(super) fn contenders(&self, cell: usize, now: Moment) -> &[SiteId] {
        election::contenders(self.roster.candidates(cell), |site| self.answering(site, now))
    }

    pub(super) fn answering(&self, site: SiteId, now: Moment) -> Answering {
        if site == self.me { Answering::Yes } else { self.links.answering(site, now) }
    }

    fn dial(&mut self, site: SiteId, now: Moment) {
        let contact_of = |site| self.roster.member(site)?.contact.as_ref();
        let Some(contact) = contact_of(site) else {
            return self.links.fail(
                site,
                "it has joined, but its node has never been heard from".to_owned(),
                now,
            );
        };
        let mut relays = contact.reach.relays.clone();
        // A site that names none may still be behind a firewall from here, and its super-peers reach it.
        if relays.is_empty() {
            let likely = self.contenders(election::cell_of(site, self.roster.cells()), now).iter().copied();
            let is_of_use = |relay: &SiteId| {
                ![site, self.me].contains(relay) && self.answering(*relay, now) != Answering::No
            };
            relays.extend(likely.filter(is_of_use).take(election::SUPER_PEERS_EACH));
        }
        let relays =
            relays.into_iter().filter_map(|relay| Some((relay, contact_of(relay)?.addresses.clone())));
        self.orders.push(Order::Dial(Route { site, relays: relays.collect(), contact: contact.clone() }));
    }

    fn tie(&mut self, site: SiteId, keeps: bool, now: Moment) {
        let tie = Tie {
            keeps,
            follows: self.sees_all || self.links.is_followed(site),
            sees_all: self.sees_all,
            attached: self.super_peers.contains(&site),
            serves: self.service.is_some(),
        };
        let is_over = !keeps && self.links.has_let_go(site);
        let link = self.links.up.get_mut(&site).expect("the caller found it");
        let (told, is_new) = (link.tie.replace(tie), !std::mem::replace(&mut link.is_greeted, true));
        let hangs_up = is_over && !std::mem::replace(&mut link.is_closing, true);
        if told != Some(tie) {
            self.send(site, if is_new { Note::Greeting(tie) } else { Note::Tie(tie) });
        }
        // Each end does this once it has both the link and the other's greeting.
        if told.is_none() && self.links.has_heard(site) {
            self.send(site, Note::Sum(self.roster.sum()));
            self.send_hearsay(site, now);
        }
        self.orders.extend(hangs_up.then_some(Order::HangUp(site)));
    }
}
