//! The host: it offers capacity, and sees each attempt that it accepts through to a report.

mod accounts;
mod admission;
mod attempt;
mod habits;
mod in_place;
mod lending;
mod line;
mod market;
mod memory;
mod offering;
mod outlook;
mod room;
mod shares;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use accounts::Tenancy;
pub use attempt::{Hosted, HostedPhase};
pub use memory::{AuditRecord, SeenAwards};
pub use outlook::{Load, Outlook};
pub use shares::{Capacity, ManagerPolicy, QueueCapacity, SharePolicy};

use self::{
    accounts::Accounts,
    attempt::Attempt,
    market::Market,
    memory::Memory,
    room::{Held, Rooms},
    shares::Manager,
};
use crate::{
    charter::Charter,
    controls::Controls,
    ids::{AttemptId, FederationId, Label, SiteId},
    index_set::IndexSet,
    membership::Member,
    message::{Body, ToHost, ToOrigin},
    record::{Records, Table},
    share::Share,
    step::{HostEvent, Step},
    time::Now,
};

pub struct Host {
    me: Member,
    federation: FederationId,
    /// `None` until the node has passed it on.
    pub(crate) charter: Option<Arc<Charter>>,
    managers: BTreeMap<Label, Manager>,
    controls: Controls,
    shortage: Option<String>,
    market: Market,
    attempts: BTreeMap<AttemptId, Attempt>,
    held: Held,
    accounts: Accounts,
    memory: Memory,
    /// Origins that are no longer members, and so will release nothing.
    expelled: BTreeSet<SiteId>,
}

fn send(step: &mut Step, to: SiteId, message: ToOrigin) {
    step.outbox.push((to, Body::ToOrigin(message)));
}

impl Host {
    pub(crate) fn restore<R: Records>(
        me: Member,
        federation: FederationId,
        records: &R,
    ) -> Result<Self, R::Error> {
        let mut host = Self {
            me,
            federation,
            charter: None,
            managers: BTreeMap::new(),
            controls: Controls::default(),
            shortage: None,
            market: Market::default(),
            attempts: BTreeMap::new(),
            held: Held::default(),
            accounts: Accounts::restore(records)?,
            memory: Memory::restore(records)?,
            expelled: BTreeSet::new(),
        };
        for hosted in records.all::<Hosted>(&Table::Hosted.key())? {
            host.insert(Attempt::restored(hosted));
        }
        Ok(host)
    }

    /// Takes up the attempts from before this start.
    pub(crate) fn resume(&mut self, step: &mut Step) {
        self.attempts.values_mut().for_each(|attempt| attempt.resume(step));
    }

    pub(crate) fn recover(&mut self, generation: u64, step: &mut Step) {
        self.memory.doubt(generation, step);
        self.accounts.doubt(step);
        self.attempts.values_mut().for_each(|attempt| attempt.doubt(step));
    }

    pub(crate) fn receive(&mut self, from: &Member, message: ToHost, now: Now, step: &mut Step) {
        let theirs = |id| self.attempt_from(from.id, id).is_some();
        match message {
            ToHost::Request(request) => self.take_request(from, *request, now, step),
            ToHost::Award(award) => self.take_award(from, award, now, step),
            // A stop that overtakes its award is repeated until the origin has a report.
            ToHost::Stop { attempt, cancel } if theirs(attempt) => {
                self.change(attempt, |attempt| attempt.stop(&cancel, now, step));
            }
            ToHost::Release { attempt, .. } if theirs(attempt) => {
                self.change(attempt, |attempt| attempt.release(step))
            }
            ToHost::Stop { .. } | ToHost::Release { .. } => {}
            ToHost::Recall { from: sequence } => self.memory.note_recall(from.id, sequence),
        }
    }

    pub(crate) fn handle(&mut self, id: AttemptId, event: HostEvent, now: Now, step: &mut Step) {
        match (event, self.attempts.get(&id).map(|attempt| &attempt.hosted)) {
            (HostEvent::Cleaned, Some(Hosted { phase: HostedPhase::Released, assignment, .. })) => {
                self.held.leave(assignment);
                self.attempts.remove(&id);
                self.market.stir();
                step.unhurried.remove(Table::Hosted.key().attempt(id));
            }
            (event, Some(_)) => self.change(id, |attempt| attempt.handle(event, now, step)),
            (_, None) => {}
        }
    }

    pub(crate) fn tick(&mut self, now: Now, step: &mut Step) {
        self.market.expire(now.moment);
        for attempt in self.attempts.values_mut() {
            if self.expelled.contains(&attempt.hosted.assignment.origin) {
                attempt.release(step);
            }
            attempt.repeat_due(now, step);
        }
    }

    pub(crate) fn linked(&mut self, origin: SiteId, now: Now, step: &mut Step) {
        self.market.drop_holds(origin);
        let theirs = self.attempts.values_mut().filter(|attempt| attempt.hosted.assignment.origin == origin);
        theirs.for_each(|attempt| attempt.tell_origin(now, step));
    }

    /// Returns whether its shares have changed in more than their load.
    pub(crate) fn update_capacity(&mut self, capacity: Capacity, now: Now) -> bool {
        let Some(manager) = self.managers.get_mut(&capacity.manager) else { return false };
        let changed = manager.update(capacity, self.attempts.values_mut(), now.moment);
        if changed {
            self.describe_shares();
        }
        self.market.stir();
        changed
    }

    /// What has been accepted runs on, under the terms that it was given.
    pub(crate) fn update_policies(&mut self, policies: Vec<ManagerPolicy>) {
        let mut former = std::mem::take(&mut self.managers);
        for policy in policies {
            let manager = match former.remove(&policy.name) {
                Some(known) => Manager { policy, ..known },
                None => Manager::new(policy),
            };
            self.managers.insert(manager.policy.name.clone(), manager);
        }
        self.describe_shares();
    }

    pub(crate) fn update_shortage(&mut self, shortage: Option<String>) {
        self.shortage = shortage;
        self.describe_shares();
    }

    pub(crate) fn update_controls(&mut self, controls: Controls, now: Now, step: &mut Step) {
        self.stop_each(now, step, |hosted| match controls.drain_of(&hosted.assignment.share) {
            _ if controls.bans(&hosted.owner) || controls.bans_site(&hosted.origin_name) => {
                Some(IndexSet::everything())
            }
            drained => drained.map(|_| IndexSet::default()),
        });
        self.market.keep(|_, needs| !controls.bans(&needs.owner));
        self.controls = controls;
        self.describe_shares();
    }

    pub(crate) fn expel(&mut self, site: &Member, now: Now, step: &mut Step) {
        self.expelled.insert(site.id);
        self.market.keep(|from, _| from != site.id);
        // Users go by their site's name, which a namesake may still hold.
        let with_users = site.name != self.me.name
            && self.charter.as_ref().is_none_or(|charter| charter.is_parted_from(self.me.id, &site.name));
        self.stop_each(now, step, |hosted| {
            (hosted.assignment.origin == site.id || (with_users && hosted.owner.site == site.name))
                .then(IndexSet::everything)
        });
    }

    pub(crate) fn readmit(&mut self, origin: SiteId) {
        self.expelled.remove(&origin);
    }

    fn stop_each(&mut self, now: Now, step: &mut Step, to_cancel: impl Fn(&Hosted) -> Option<IndexSet>) {
        let orders =
            self.attempts.iter().filter_map(|(id, attempt)| Some((*id, to_cancel(&attempt.hosted)?)));
        for (id, cancel) in orders.collect::<Vec<_>>() {
            self.change(id, |attempt| attempt.stop(&cancel, now, step));
        }
    }

    fn describe_shares(&mut self) {
        for manager in self.managers.values_mut() {
            manager.describe(&self.me.name, |share| {
                self.controls.drain_of(share).or(self.shortage.as_ref()).cloned()
            });
        }
        self.market.forget_fits();
        self.market.stir();
    }

    fn insert(&mut self, attempt: Attempt) {
        self.held.enter(&attempt.hosted);
        if !attempt.holds_capacity() {
            self.held.end(&attempt.hosted);
        }
        self.attempts.insert(attempt.hosted.assignment.attempt, attempt);
    }

    /// Every change that can end an attempt goes through here, which keeps the count of what is held.
    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt)) {
        let attempt = self.attempts.get_mut(&id).expect("the caller found it");
        let held = attempt.holds_capacity();
        change(attempt);
        if held && !attempt.holds_capacity() {
            self.held.end(&attempt.hosted);
            self.managers
                .get_mut(&attempt.hosted.assignment.share.manager)
                .into_iter()
                .for_each(|manager| manager.forget(attempt));
            self.market.stir();
        }
    }

    pub(crate) fn answer_recalls<R: Records>(
        &mut self,
        records: &R,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        self.memory.answer_recalls(self.attempts.values().map(|attempt| &attempt.hosted), records, step)
    }

    pub(crate) fn drop_audit_records(&mut self, origin: SiteId, sequences: &[u64], step: &mut Step) {
        self.memory.drop_audit_records(origin, sequences, step);
    }

    /// The shares as they should be advertised now.
    pub(crate) fn shares(&self) -> Vec<Share> {
        let (rooms, shares) = (self.rooms(), self.managers.values().flat_map(|manager| &manager.shares));
        shares.map(|share| Share { free: rooms.idle(share), ..share.clone() }).collect()
    }

    fn rooms(&self) -> Rooms<'_> {
        Rooms::new(&self.managers, &self.held, self.market.holds(&self.me))
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Hosted> {
        self.attempts.values().map(|attempt| &attempt.hosted)
    }

    /// An attempt whose logs and bundle a site may read, because it is the origin.
    pub fn attempt_from(&self, origin: SiteId, id: AttemptId) -> Option<&Hosted> {
        self.attempts
            .get(&id)
            .map(|attempt| &attempt.hosted)
            .filter(|hosted| hosted.assignment.origin == origin)
    }
}
