//! How much of each share is left. Queues may have machines in common, so their manager counts too.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Hosted,
    market::Hold,
    shares::{Manager, Seen},
};
use crate::{
    ids::{Label, ShareName, SiteId, User, UserName},
    resources::{CPUS, MEMORY, Quantities},
    share::{self, Health, Share},
    step::Assignment,
};

/// Where a batch system has a queue and all is lent, guests may have this many times its size in it.
pub(super) const QUEUE_DEPTH: u64 = 4;

/// What the attempts at a host hold, counted as they come and go.
#[derive(Default)]
pub(super) struct Held {
    /// For guests and for the site's own users, until the attempt ends.
    capacity: BTreeMap<(ShareName, bool), Quantities>,
    cpus_by_origin: BTreeMap<SiteId, u64>,
    cpus_by_user: BTreeMap<User, u64>,
    /// Until its directory is gone.
    by_origin: BTreeMap<SiteId, usize>,
    by_account: BTreeMap<UserName, usize>,
}

impl Held {
    pub fn enter(&mut self, Hosted { assignment, owner, .. }: &Hosted) {
        self.in_share(assignment).add(&assignment.grant, 1);
        self.counts(assignment).for_each(|count| *count += 1);
        *self.cpus_by_origin.entry(assignment.origin).or_default() += assignment.grant.get(CPUS);
        *self.cpus_by_user.entry(owner.clone()).or_default() += assignment.grant.get(CPUS);
    }

    pub fn end(&mut self, Hosted { assignment, owner, .. }: &Hosted) {
        self.in_share(assignment).subtract(&assignment.grant, 1);
        give_back(&mut self.cpus_by_origin, &assignment.origin, assignment.grant.get(CPUS));
        give_back(&mut self.cpus_by_user, owner, assignment.grant.get(CPUS));
    }

    pub fn cpus_of_origin(&self, origin: SiteId) -> u64 {
        self.cpus_by_origin.get(&origin).copied().unwrap_or(0)
    }

    pub fn cpus_of_user(&self, user: &User) -> u64 {
        self.cpus_by_user.get(user).copied().unwrap_or(0)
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

fn give_back<K: Ord>(held: &mut BTreeMap<K, u64>, by: &K, cpus: u64) {
    match held.get_mut(by) {
        Some(left) if *left > cpus => *left -= cpus,
        _ => drop(held.remove(by)),
    }
}

pub(super) struct Rooms<'a> {
    in_managers: BTreeMap<&'a Label, Left>,
    in_shares: BTreeMap<&'a ShareName, (&'a Share, Left)>,
    /// By manager, and the queues whose guests count against it.
    unlent: Vec<(&'a Label, &'a BTreeSet<Label>, Quantities)>,
}

struct Left {
    /// What could start at once.
    idle: Quantities,
    /// What guests may yet hold, running or queued.
    unlent: Quantities,
    has_queue: bool,
}

impl Left {
    /// `ours` is what the driver saw of gridmoot's. That counts as idle here, because all that gridmoot
    /// holds is taken off afterwards.
    fn new<'a>(
        total: &Quantities,
        idle: Option<&Quantities>,
        ours: impl Iterator<Item = &'a Seen> + Clone,
        unlent: Quantities,
    ) -> Self {
        let mut left = idle.unwrap_or(total).clone();
        ours.clone().for_each(|seen| left.add(&seen.running, 1));
        left.limit_to(total);
        ours.for_each(|seen| left.add(&seen.queued, 1));
        Self { idle: left, unlent, has_queue: idle.is_some() }
    }

    fn take(&mut self, grant: &Quantities, lanes: u64, guest: bool) {
        self.idle.subtract(grant, lanes);
        if guest {
            self.unlent.subtract(grant, lanes);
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
        let mut rooms = Self { in_managers: BTreeMap::new(), in_shares: BTreeMap::new(), unlent: Vec::new() };
        for (name, manager @ Manager { capacity, shares, lending, seen, .. }) in managers {
            // With all lent, the batch system itself keeps guests to the cap.
            let is_deep = capacity.idle.is_some() && shares.iter().all(|share| share.lend_percent >= 100);
            let deepen = |mut cap: Quantities| {
                if is_deep {
                    cap.add(&cap.clone(), QUEUE_DEPTH - 1);
                }
                cap
            };
            rooms.unlent.extend(lending.iter().map(|(queues, cap)| (name, queues, deepen(cap.clone()))));
            let left = Left::new(
                &capacity.total,
                capacity.idle.as_ref(),
                seen.values(),
                deepen(capacity.total.clone()),
            );
            rooms.in_managers.insert(name, left);
            for share in shares {
                let (queue, total) = (&share.name.queue, share.total());
                let idle = manager.found(queue).and_then(|found| found.idle.as_ref());
                let lent = deepen(share::lent(total.clone(), share.lend_percent));
                rooms
                    .in_shares
                    .insert(&share.name, (share, Left::new(&total, idle, seen.get(queue).into_iter(), lent)));
            }
        }
        held.capacity.iter().for_each(|((share, guest), grant)| rooms.take(share, grant, 1, *guest));
        holds.for_each(|(hold, guest)| rooms.take(&hold.share, &hold.grant, hold.lanes.into(), guest));
        rooms
    }

    pub fn share(&self, name: &ShareName) -> Option<&'a Share> {
        Some(self.in_shares.get(name)?.0)
    }

    pub fn has_queue(&self, share: &Share) -> bool {
        self.in_shares[&share.name].1.has_queue
    }

    pub fn take(&mut self, share: &ShareName, grant: &Quantities, lanes: u64, guest: bool) {
        self.both(share).for_each(|left| left.take(grant, lanes, guest));
        if guest {
            self.take_lent(share, grant, lanes);
        }
    }

    /// Keeps from others what a request lacks. Where there is a queue, that is only its part of what is lent.
    pub fn keep_for(&mut self, share: &Share, grant: &Quantities, guest: bool) {
        if !self.has_queue(share) {
            self.take(&share.name, grant, 1, guest);
        } else if guest {
            self.both(&share.name).for_each(|left| left.unlent.subtract(grant, 1));
            self.take_lent(&share.name, grant, 1);
        }
    }

    fn both(&mut self, share: &ShareName) -> impl Iterator<Item = &mut Left> {
        let in_share = self.in_shares.get_mut(share).map(|(_, left)| left);
        self.in_managers.get_mut(&share.manager).into_iter().chain(in_share)
    }

    fn take_lent(&mut self, share: &ShareName, grant: &Quantities, lanes: u64) {
        for (manager, queues, unlent) in &mut self.unlent {
            if **manager == share.manager && queues.contains(&share.queue) {
                unlent.subtract(grant, lanes);
            }
        }
    }

    /// The hard limits: what is idle where there is no queue and, for a guest, what is lent.
    pub fn lanes_within_limits(&self, share: &Share, grant: &Quantities, guest: bool) -> u64 {
        let room = self.least(share, |left| if left.has_queue { u64::MAX } else { left.idle.holds(grant) });
        if !guest {
            return room;
        }
        let name = &share.name;
        let caps = self
            .unlent
            .iter()
            .filter(|(manager, queues, _)| **manager == name.manager && queues.contains(&name.queue));
        let in_share = room.min(self.least(share, |left| left.unlent.holds(grant)));
        caps.map(|(.., unlent)| unlent.holds(grant)).fold(in_share, u64::min)
    }

    pub fn lanes_idle(&self, share: &Share, grant: &Quantities) -> u64 {
        self.least(share, |left| left.idle.holds(grant))
    }

    pub fn idle_cpus(&self, share: &ShareName) -> u64 {
        self.share(share).map_or(0, |share| self.least(share, |left| left.idle.get(CPUS)))
    }

    /// Whether CPUs coming free would not be enough. Memory comes free with them.
    pub fn lacks_more_than_cpus(&self, share: &Share, grant: &Quantities) -> bool {
        let lacks = |name: &str| grant.get(name) > self.least(share, |left| left.idle.get(name));
        grant.iter().any(|(name, _)| name != CPUS && lacks(name) && !(name == MEMORY && lacks(CPUS)))
    }

    pub fn idle(&self, share: &Share) -> Quantities {
        let names = self.in_shares[&share.name].1.idle.iter().map(|(name, _)| name);
        names.map(|name| (name, self.least(share, |left| left.idle.get(name)))).collect()
    }

    fn least(&self, share: &Share, amount: impl Fn(&Left) -> u64) -> u64 {
        match share.health {
            Health::Open => {
                amount(&self.in_shares[&share.name].1).min(amount(&self.in_managers[&share.name.manager]))
            }
            _ => 0,
        }
    }
}
