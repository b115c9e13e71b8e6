//! How much of each share is left. Queues may have machines in common, so their manager counts too.

use std::collections::{BTreeMap, BTreeSet};

use super::{market::Hold, shares::Manager};
use crate::{
    ids::{Label, ShareName, SiteId, UserName},
    resources::Quantities,
    share::{self, Health, Share},
    step::Assignment,
};

/// What the attempts at a host hold, counted as they come and go.
#[derive(Default)]
pub(super) struct Held {
    /// For guests and for the site's own users, until the attempt ends.
    capacity: BTreeMap<(ShareName, bool), Quantities>,
    /// Until its directory is gone.
    by_origin: BTreeMap<SiteId, usize>,
    by_account: BTreeMap<UserName, usize>,
}

impl Held {
    pub fn enter(&mut self, assignment: &Assignment) {
        self.in_share(assignment).add(&assignment.grant, 1);
        self.counts(assignment).for_each(|count| *count += 1);
    }

    pub fn end(&mut self, assignment: &Assignment) {
        self.in_share(assignment).subtract(&assignment.grant, 1);
    }

    pub fn leave(&mut self, assignment: &Assignment) {
        self.counts(assignment).for_each(|count| *count -= 1);
    }

    pub fn attempts_of(&self, origin: SiteId) -> usize {
        self.by_origin.get(&origin).copied().unwrap_or(0)
    }

    pub fn uses_account(&self, account: &UserName) -> bool {
        self.by_account.get(account).is_some_and(|count| *count > 0)
    }

    fn in_share(&mut self, assignment: &Assignment) -> &mut Quantities {
        // An award that is turned down may name any share, and must not grow this table.
        self.capacity.retain(|_, held| held.iter().next().is_some());
        self.capacity.entry((assignment.share.clone(), assignment.guest)).or_default()
    }

    fn counts(&mut self, assignment: &Assignment) -> impl Iterator<Item = &mut usize> {
        let account = assignment.account.clone().map(|account| self.by_account.entry(account).or_default());
        account.into_iter().chain([self.by_origin.entry(assignment.origin).or_default()])
    }
}

pub(super) struct Rooms<'a> {
    pub managers: &'a BTreeMap<Label, Manager>,
    in_managers: BTreeMap<&'a Label, Left>,
    in_shares: BTreeMap<&'a ShareName, Left>,
    /// By manager, and the queues whose guests count against it.
    unlent: Vec<(&'a Label, &'a BTreeSet<Label>, Quantities)>,
}

struct Left {
    /// What could start at once.
    idle: Quantities,
    /// gridmoot never has more in a batch system than that system could run at once.
    unassigned: Quantities,
    unlent: Quantities,
    /// The site's own limit. Where there is a queue, guests in it do not count, so that it can pass them.
    unassigned_to_own: Quantities,
    has_queue: bool,
}

impl Left {
    /// What gridmoot runs counts as idle here, because all that it holds is taken off afterwards.
    fn new<'a>(
        total: Quantities,
        idle: Option<&Quantities>,
        running: impl Iterator<Item = &'a Quantities>,
        lend_percent: u8,
    ) -> Self {
        let mut busy_elsewhere = total.clone();
        busy_elsewhere.subtract(idle.unwrap_or(&total), 1);
        running.for_each(|ours| busy_elsewhere.subtract(ours, 1));
        let (has_queue, mut idle) = (idle.is_some(), total.clone());
        idle.subtract(&busy_elsewhere, 1);
        Self {
            idle,
            unlent: share::lent(total.clone(), lend_percent),
            unassigned_to_own: total.clone(),
            unassigned: total,
            has_queue,
        }
    }

    fn take(&mut self, grant: &Quantities, lanes: u64, guest: bool) {
        self.idle.subtract(grant, lanes);
        self.unassigned.subtract(grant, lanes);
        if guest {
            self.unlent.subtract(grant, lanes);
        }
        if !(guest && self.has_queue) {
            self.unassigned_to_own.subtract(grant, lanes);
        }
    }
}

impl<'a> Rooms<'a> {
    /// `holds` says of each whether it is for a guest.
    pub fn new<'b>(
        managers: &'a BTreeMap<Label, Manager>,
        held: &Held,
        holds: impl Iterator<Item = (&'b Hold, bool)>,
    ) -> Self {
        let mut rooms =
            Self { managers, in_managers: BTreeMap::new(), in_shares: BTreeMap::new(), unlent: Vec::new() };
        for (name, Manager { capacity, shares, lending, running, .. }) in managers {
            rooms.unlent.extend(lending.iter().map(|(queues, cap)| (name, queues, cap.clone())));
            let left = Left::new(capacity.total.clone(), capacity.idle.as_ref(), running.values(), 100);
            rooms.in_managers.insert(name, left);
            for share in shares {
                let queue = &share.name.queue;
                let idle = managers[name].found(queue).and_then(|found| found.idle.as_ref());
                let left = Left::new(share.total(), idle, running.get(queue).into_iter(), share.lend_percent);
                rooms.in_shares.insert(&share.name, left);
            }
        }
        held.capacity.iter().for_each(|((share, guest), grant)| rooms.take(share, grant, 1, *guest));
        holds.for_each(|(hold, guest)| rooms.take(&hold.share, &hold.grant, hold.lanes.into(), guest));
        rooms
    }

    pub fn shares(&self) -> impl Iterator<Item = &'a Share> + use<'a> {
        self.managers.values().flat_map(|manager| &manager.shares)
    }

    pub fn take(&mut self, share: &ShareName, grant: &Quantities, lanes: u64, guest: bool) {
        let both = self.in_managers.get_mut(&share.manager).into_iter().chain(self.in_shares.get_mut(share));
        both.for_each(|left| left.take(grant, lanes, guest));
        for (manager, queues, unlent) in self.unlent.iter_mut().filter(|_| guest) {
            if **manager == share.manager && queues.contains(&share.queue) {
                unlent.subtract(grant, lanes);
            }
        }
    }

    /// The hard limits: the share's size and, for a guest, what is lent.
    pub fn lanes_within_limits(&self, share: &Share, grant: &Quantities, guest: bool) -> u64 {
        if !guest {
            return self.least(share, |left| left.unassigned_to_own.holds(grant));
        }
        let name = &share.name;
        let caps = self
            .unlent
            .iter()
            .filter(|(manager, queues, _)| **manager == name.manager && queues.contains(&name.queue));
        let in_share = self.least(share, |left| left.unassigned.holds(grant).min(left.unlent.holds(grant)));
        caps.map(|(.., unlent)| unlent.holds(grant)).fold(in_share, u64::min)
    }

    pub fn lanes_idle(&self, share: &Share, grant: &Quantities, guest: bool) -> u64 {
        self.least(share, |left| left.idle.holds(grant)).min(self.lanes_within_limits(share, grant, guest))
    }

    pub fn idle(&self, share: &Share) -> Quantities {
        let names = self.in_shares[&share.name].idle.iter().map(|(name, _)| name);
        names.map(|name| (name, self.least(share, |left| left.idle.get(name)))).collect()
    }

    fn least(&self, share: &Share, amount: impl Fn(&Left) -> u64) -> u64 {
        match share.health {
            Health::Open => {
                amount(&self.in_shares[&share.name]).min(amount(&self.in_managers[&share.name.manager]))
            }
            _ => 0,
        }
    }
}
