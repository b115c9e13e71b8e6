//! The sites that an origin has in view. In a large federation those are the few that searches have found.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Origin, Peer};
use crate::{
    ids::{ShapeId, SiteId, SiteName},
    spec::{Needs, Permitted},
    step::{Effect, Step},
    time::Moment,
};

/// A shape that goes on waiting is searched for less and less often, between these bounds.
const SEEK_AGAIN_AFTER: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(15)];
const KNOWN_HOSTS_HAVE: Duration = Duration::from_secs(1);
const WITNESSES_MAX: usize = 128;

/// The hosts that a job could use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wish {
    pub needs: Needs,
    pub permitted: Permitted,
    /// How many are of use.
    pub hosts: u8,
}

impl Origin {
    pub(crate) fn update_horizon(&mut self, sees_all: bool) {
        self.sees_all = sees_all;
        self.demand.review_all();
    }

    /// `None` if a search could add nothing to what is known.
    pub fn wish(&self, needs: &Needs, permitted: &Permitted, now: Moment) -> Option<Wish> {
        let hosts = self.reach(permitted, now) as u8;
        let may_leave = permitted.only.is_empty() || permitted.only.iter().any(|site| *site != self.me);
        if self.sees_all || !may_leave || hosts == 0 {
            return None;
        }
        let mut permitted = permitted.clone();
        if !self.controls.banned.is_empty() {
            permitted.except.extend(self.members().filter(|site| self.bar_on(*site).is_some()));
        }
        Some(Wish { needs: needs.clone(), permitted, hosts })
    }

    pub(super) fn seek(&mut self, id: ShapeId, now: Moment, step: &mut Step) {
        let shape = self.demand.get(id).expect("the caller found it");
        let Some((since, _)) = shape.oldest().filter(|_| !self.sees_all && shape.seek_at <= now) else {
            return;
        };
        let has_room = |peer: &Peer| self.room_at(shape, peer, now).is_some_and(|(lanes, _)| lanes > 0);
        // The sites in view are tried first, since they are mostly linked already.
        if now.since(since) < KNOWN_HOSTS_HAVE
            && self.described().any(|it| it.member.id != self.me && has_room(it))
        {
            return;
        }
        let mut wish = self.wish(&shape.needs, &shape.permitted, now);
        // A host whose advert shows room, and that gives none, would end every search.
        let is_of_no_use = |site: &SiteId| {
            let has_refused =
                shape.hosts.get(site).is_some_and(|with| with.fault().is_some() || with.is_unwilling(now));
            has_refused || self.is_paused(shape, *site, now)
        };
        wish.iter_mut().for_each(|wish| {
            wish.permitted.except.extend(self.described.iter().copied().filter(is_of_no_use))
        });
        step.effects.extend(wish.map(|wish| Effect::Seek(id, wish.into())));
        let [least, most] = SEEK_AGAIN_AFTER;
        self.demand.shape(id).seek_at = now + (now.since(since) / 4).clamp(least, most);
    }

    pub(super) fn described(&self) -> impl Iterator<Item = &Peer> {
        self.described.iter().map(|site| &self.peers[site])
    }

    /// The sites that there is something to say of, which include those `named`.
    pub(super) fn in_view(&self, named: impl Iterator<Item = SiteId>) -> Vec<&Peer> {
        if self.sees_all {
            return self.peers.values().collect();
        }
        let sites = BTreeSet::from_iter(self.described.iter().copied().chain(named));
        sites.iter().filter_map(|site| self.peers.get(site)).collect()
    }

    /// The sites to stay linked to even while there is nothing to tell them: the hosts of attempts, and the broker.
    pub fn partners(&self) -> BTreeSet<SiteId> {
        let attempts = self.active.iter().flat_map(|job| self.jobs[job].attempts.values());
        let hosts = attempts.filter(|attempt| attempt.is_at_host()).map(|attempt| attempt.placed.host);
        let named = |name: &SiteName| self.peers.values().find(|peer| peer.member.name == *name);
        // Before old jobs are placed, past hosts get the chance to show that the store is an old copy.
        let is_unsure = !self.resumed && !self.jobs.is_empty();
        let witnesses = self.awards_made.keys().copied().filter(|_| is_unsure).take(WITNESSES_MAX);
        hosts
            .chain(witnesses)
            .chain(self.placement.broker.as_ref().and_then(named).map(|peer| peer.member.id))
            .collect()
    }
}
