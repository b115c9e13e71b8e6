//! The host: it offers capacity, and sees each attempt that it accepts through to a report.

mod attempt;
mod market;
mod room;
mod shares;

use std::{collections::BTreeMap, time::Duration};

pub use attempt::{Hosted, HostedPhase};
use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};
pub use shares::{Capacity, ManagerPolicy, QueueCapacity, SharePolicy};

use self::{
    attempt::Attempt,
    market::Market,
    room::{Held, Rooms},
    shares::Manager,
};
use crate::{
    codec::MIB,
    enveloped,
    ids::{AttemptId, FederationId, Label, SiteId},
    membership::Member,
    message::{Award, Message, ToHost, ToOrigin},
    outcome::{PACK_MAX, Report},
    record::{Records, Table},
    share::{Isolation, Share},
    spec::Spec,
    step::{Assignment, Effect, HostEvent, Step},
    time::Now,
};

/// What a batch system is asked for beyond the elements' own time, to copy files in and out.
const ALLOCATION_MARGIN: Duration = Duration::from_secs(60);

pub struct Host {
    me: Member,
    federation: FederationId,
    managers: BTreeMap<Label, Manager>,
    market: Market,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// Every award ever answered. These are the tombstones: a late copy of one starts nothing.
    seen: BTreeMap<SiteId, RangeInclusiveSet<u64>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SeenAwards {
    origin: SiteId,
    ranges: Vec<(u64, u64)>,
}

enveloped!(SeenAwards, SeenAwards, version 1, max 16 * MIB);

fn send(step: &mut Step, to: SiteId, message: ToOrigin) {
    step.effects.push(Effect::Send { to, message: Message::ToOrigin(message) });
}

impl Host {
    pub(crate) fn restore<R: Records>(
        me: Member,
        federation: FederationId,
        policies: Vec<ManagerPolicy>,
        records: &R,
        step: &mut Step,
    ) -> Result<Self, R::Error> {
        let seen = records
            .all::<SeenAwards>(&Table::AwardsSeen.key())?
            .into_iter()
            .map(|seen| (seen.origin, seen.ranges.into_iter().map(|(first, last)| first..=last).collect()));
        let attempts = records.all::<Hosted>(&Table::Hosted.key())?.into_iter();
        Ok(Self {
            me,
            federation,
            managers: policies
                .into_iter()
                .map(|policy| {
                    let mut manager = Manager::new(policy);
                    manager.describe(|_| None);
                    (manager.policy.name.clone(), manager)
                })
                .collect(),
            market: Market::default(),
            attempts: attempts
                .map(|hosted| (hosted.assignment.attempt, Attempt::resume(hosted, step)))
                .collect(),
            seen: seen.collect(),
        })
    }

    pub(crate) fn receive(&mut self, from: &Member, message: ToHost, now: Now, step: &mut Step) {
        match message {
            ToHost::Request(request) => self.market.take_request(from, request, now.moment),
            ToHost::Award(award) => self.take_award(from, award, now, step),
            // A stop that overtakes its award is repeated until the origin has a report.
            ToHost::Stop { attempt, cancel } => {
                if let Some(attempt) =
                    self.attempts.get_mut(&attempt).filter(|attempt| attempt.is_from(from.id))
                {
                    attempt.stop(&cancel, now, step);
                    self.market.stir();
                }
            }
            ToHost::Release { attempt: id } => {
                if self
                    .attempts
                    .get(&id)
                    .is_some_and(|attempt| attempt.is_from(from.id) && attempt.report().is_some())
                {
                    self.attempts.remove(&id);
                    step.batch.remove(Table::Hosted.key().attempt(id));
                    step.effects.push(Effect::Clean(id));
                }
            }
        }
    }

    pub(crate) fn handle(&mut self, id: AttemptId, event: HostEvent, now: Now, step: &mut Step) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.handle(event, now, step);
            self.market.stir();
        }
    }

    pub(crate) fn tick(&mut self, now: Now, step: &mut Step) {
        self.market.expire(now.moment);
        self.attempts.values_mut().for_each(|attempt| attempt.repeat_due(now, step));
    }

    pub(crate) fn linked(&mut self, origin: SiteId, now: Now, step: &mut Step) {
        self.market.drop_holds(origin);
        let theirs = self.attempts.values_mut().filter(|attempt| attempt.is_from(origin));
        theirs.for_each(|attempt| attempt.tell_origin(now, step));
    }

    pub(crate) fn update_capacity(&mut self, capacity: Capacity) {
        let running = self.attempts.values().filter(|attempt| attempt.is_running());
        let running = running.map(|attempt| &attempt.hosted.assignment);
        if let Some(manager) = self.managers.get_mut(&capacity.manager) {
            manager.update(capacity, running);
            manager.describe(|_| None);
            self.market.stir();
        }
    }

    pub(crate) fn make_offers(&mut self, now: Now, step: &mut Step) {
        if self.market.is_stirred() {
            let rooms = rooms(self.me.id, &self.managers, &self.attempts, &self.market);
            self.market.make_offers(self.me.id, rooms, now.moment, step);
        }
    }

    fn take_award(&mut self, from: &Member, award: Award, now: Now, step: &mut Step) {
        if let Some(attempt) = self.attempts.get_mut(&award.attempt) {
            if attempt.is_from(from.id) {
                attempt.tell_origin(now, step);
            }
            return;
        }
        if self.seen.get(&from.id).is_some_and(|seen| seen.contains(&award.sequence))
            || award.sequence == u64::MAX
        {
            return;
        }
        let spec = self.authenticate(from, &award);
        let seen = self.seen.entry(from.id).or_default();
        seen.insert(award.sequence..=award.sequence);
        let ranges = seen.iter().map(|range| (*range.start(), *range.end())).collect();
        step.batch.put(Table::AwardsSeen.key().site(from.id), &SeenAwards { origin: from.id, ranges });

        self.market.use_lane(from.id, award.shape);
        let mut assignment = Assignment {
            attempt: award.attempt,
            origin: from.id,
            guest: from.id != self.me.id,
            spec: award.spec,
            indices: award.indices,
            share: award.share,
            grant: Default::default(),
            tasks: 1,
            machines: 1,
            account: None,
            time_seconds: None,
            allocation_seconds: None,
            pack_for: Duration::ZERO,
            confined: true,
        };
        // A refusal is journalled like an acceptance, because the origin will place the job elsewhere.
        let phase = match spec.and_then(|spec| self.admit(&spec, &mut assignment)) {
            Ok(()) => HostedPhase::Staging,
            Err(reason) => HostedPhase::Ended(Report::unstarted(Some(reason))),
        };
        let hosted = Hosted { assignment, phase, stop: None };
        self.attempts.insert(award.attempt, Attempt::begin(hosted, now, step));
    }

    fn authenticate(&self, from: &Member, award: &Award) -> Result<Spec, String> {
        let spec = award.spec.verify(self.federation).map_err(|error| error.to_string())?;
        spec.validate().map_err(|error| error.to_string())?;
        let genuine = award.spec.signer() == from.id
            && spec.owner.site == from.name
            && spec.id(from.id) == award.attempt.job
            && spec.permitted.allows(self.me.id)
            && (1..=PACK_MAX as u64).contains(&award.indices.len())
            && award.indices.is_within(&spec.indices());
        if genuine { Ok(spec) } else { Err("the award does not agree with the job's signed spec".to_owned()) }
    }

    /// Checks the share's limits afresh, since the hold may have lapsed, and sets the terms.
    fn admit(&self, spec: &Spec, assignment: &mut Assignment) -> Result<(), String> {
        let rooms = rooms(self.me.id, &self.managers, &self.attempts, &self.market);
        let share = rooms.shares().find(|share| share.name == assignment.share);
        let share = share.ok_or_else(|| format!("it has no share {}", assignment.share))?;
        let fit = share.place(&spec.needs(), assignment.guest).map_err(|misfit| format!("it {misfit}"))?;
        if rooms.lanes_within_limits(share, &fit.grant, assignment.guest) == 0 {
            return Err("it filled up before the award arrived".to_owned());
        }
        let limit = share.max_seconds;
        (assignment.grant, assignment.machines, assignment.tasks) =
            (fit.grant, fit.machines, spec.part().layout.tasks);
        assignment.pack_for = self.managers[&share.name.manager].pack_for(share, spec.time_seconds);
        assignment.time_seconds = spec.time_seconds.or(limit);
        assignment.allocation_seconds = spec.time_seconds.map(|seconds| {
            let packing = if assignment.indices.len() > 1 { assignment.pack_for } else { Duration::ZERO };
            (seconds + (packing + ALLOCATION_MARGIN).as_secs()).min(limit.unwrap_or(u64::MAX))
        });
        assignment.confined = share.isolation == Isolation::Sandbox;
        Ok(())
    }

    /// The shares as they should be advertised now.
    pub(crate) fn shares(&self) -> Vec<Share> {
        let rooms = rooms(self.me.id, &self.managers, &self.attempts, &self.market);
        rooms.shares().map(|share| Share { free: rooms.idle(share), ..share.clone() }).collect()
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Hosted> {
        self.attempts.values().map(|attempt| &attempt.hosted)
    }

    /// An attempt whose logs and bundle a site may read, because it is the origin.
    pub fn attempt_from(&self, origin: SiteId, id: AttemptId) -> Option<&Hosted> {
        self.attempts.get(&id).filter(|attempt| attempt.is_from(origin)).map(|attempt| &attempt.hosted)
    }
}

fn rooms<'a>(
    me: SiteId,
    managers: &'a BTreeMap<Label, Manager>,
    attempts: &BTreeMap<AttemptId, Attempt>,
    market: &Market,
) -> Rooms<'a> {
    let mut held = Held::default();
    for attempt in attempts.values() {
        held.add(&attempt.hosted.assignment);
        if !attempt.holds_capacity() {
            held.remove(&attempt.hosted.assignment);
        }
    }
    let mut rooms = Rooms::new(managers, &held);
    market
        .holds()
        .for_each(|(origin, hold)| rooms.take(&hold.share, &hold.grant, hold.lanes.into(), origin != me));
    rooms
}
