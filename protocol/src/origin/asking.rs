//! Which hosts hear of a shape.

use std::{cmp::Reverse, time::Duration};

use super::{Origin, Peer, dealings::Dealings, demand::Shape};
use crate::{
    ids::{ShapeId, SiteId},
    placement::Standing,
    resources::CPUS,
    share::{self, Health},
    spec::Permitted,
    step::Step,
    time::Moment,
};

impl Origin {
    /// Home is asked first, so other sites hear only of what it does not take at once.
    pub(crate) fn ask_home(&mut self, now: Moment, step: &mut Step) {
        for id in self.demand.to_review.clone() {
            let shape = self.demand.get(id).expect("reviewed before removal");
            let wanted = shape.wants_hosts()
                && self.room_at(shape, &self.peers[&self.me], now).is_some()
                && (!self.is_paused(shape, self.me, now) || self.shortlist(shape, now).contains(&self.me));
            self.tell(id, self.me, wanted, now, step);
        }
    }

    pub(super) fn ask_others(&mut self, id: ShapeId, shortlist: &[SiteId], now: Moment, step: &mut Step) {
        let shape = self.demand.shape(id);
        let asked = u8::try_from(shortlist.len()).unwrap_or(u8::MAX);
        if asked > 0 && std::mem::replace(&mut shape.hosts_asked, asked) != asked {
            self.demand.touch(id);
        }
        let known = self.demand.shape(id).hosts.iter().filter(|(_, dealings)| dealings.is_asked());
        let dropped = Vec::from_iter(known.map(|(host, _)| *host).filter(|host| !shortlist.contains(host)));
        for host in
            shortlist.iter().chain(&dropped).copied().filter(|host| *host != self.me).collect::<Vec<_>>()
        {
            self.tell(id, host, shortlist.contains(&host), now, step);
        }
    }

    fn tell(&mut self, id: ShapeId, host: SiteId, wanted: bool, now: Moment, step: &mut Step) {
        let (by_arrival, experience) = (self.strategy(now).policy().by_arrival(), &self.experience);
        let standing = |needs: &_| Standing {
            expected: experience.expected_run(needs),
            by_arrival,
            ..Standing::default()
        };
        self.demand.shape(id).tell((id, host), wanted, standing, now, step);
    }

    /// The sites worth asking: home, and those that advertise the most room, then the largest.
    pub(super) fn shortlist(&self, shape: &Shape, now: Moment) -> Vec<SiteId> {
        if !shape.wants_hosts() {
            return Vec::new();
        }
        let is_usable = |site| site == self.me || self.may_award_to(site);
        let peers = self.described().filter(|peer| is_usable(peer.member.id));
        let mut able =
            Vec::from_iter(peers.filter_map(|peer| Some((self.room_at(shape, peer, now)?, peer.member.id))));
        let reach = self.reach(&shape.permitted, now);
        able.retain(|(_, site)| *site == self.me || (reach > 0 && !self.is_too_far(shape, *site, now)));
        // If jobs fail everywhere the fault is their own, and they may as well fail soon.
        if !able.iter().all(|(_, site)| self.is_paused(shape, *site, now)) {
            able.retain(|(_, site)| !self.is_paused(shape, *site, now));
        }
        // A host that has been asked keeps its place against an equal, because the job has one in its line.
        able.sort_by_key(|&((lanes, cpus), site)| {
            let holds = |test: &dyn Fn(&Dealings) -> bool| shape.hosts.get(&site).is_some_and(test);
            let (has_offer, is_willing) =
                (holds(&|with| with.offer.is_some()), !holds(&|with| with.is_unwilling(now)));
            Reverse((site == self.me, has_offer, is_willing, lanes, holds(&Dealings::is_asked), cpus, site))
        });
        let has_home = able.first().is_some_and(|(_, site)| *site == self.me);
        let most = if has_home { reach + 1 } else { reach.max(1) };
        able.into_iter().take(most).map(|(_, site)| site).collect()
    }

    /// A job that names its sites, or rules out home, goes there whatever the strategy.
    pub(super) fn reach(&self, permitted: &Permitted, now: Moment) -> usize {
        match self.strategy(now).policy().reach(self.placement.fan_out) {
            0 if !permitted.only.is_empty() || !permitted.allows(self.me) => self.placement.fan_out,
            reach => reach,
        }
    }

    pub(super) fn is_paused(&self, shape: &Shape, host: SiteId, now: Moment) -> bool {
        self.experience.pause(&shape.needs.owner, host, now).is_some()
    }

    /// Whether home is likely to start the job before its files could get there and back.
    pub(super) fn is_too_far(&self, shape: &Shape, host: SiteId, now: Moment) -> bool {
        let at_home = shape.hosts.get(&self.me).and_then(|home| home.prospect?.0.start_within);
        let (Some(at_home), Some((since, bytes))) = (at_home, shape.oldest()) else { return false };
        let transfer = self.experience.transfer(&shape.needs, host, bytes);
        // One transfer serves all the elements that a host runs, while home takes them a few at a time.
        let is_single = shape.first_in_line().is_none_or(|first| first.elements == 1);
        is_single && transfer > Duration::from_secs(1) && transfer > (at_home / 2).max(now.since(since))
    }

    /// The lanes that a site says are free, and its CPUs, if it could run this shape at all.
    pub(super) fn room_at(&self, shape: &Shape, peer: &Peer, now: Moment) -> Option<(u64, u64)> {
        if !peer.reachable || !shape.may_go_to(peer.member.id, now) {
            return None;
        }
        let guest = shape.needs.is_guest_at(&peer.member, self.me);
        let fitting = share::fitting(peer.shares.iter().flatten(), &shape.needs, guest);
        fitting
            .into_iter()
            .filter(|(share, _)| share.health == Health::Open)
            .map(|(share, grant)| (share.free.holds(&grant), share.total().get(CPUS)))
            .max()
    }
}
