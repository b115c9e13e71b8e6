//! Who is offered capacity as it frees, and what the others are told.

use std::{cell::OnceCell, collections::BTreeMap, time::Duration};

use super::{
    Host,
    admission::ATTEMPTS_PER_ORIGIN_MAX,
    habits::HORIZON_MAX,
    line::{Claimant, FIRST, Rank},
    market::{Hold, Want},
    outlook::{Load, Outlook, Plan},
    room::{QUEUE_DEPTH, Rooms},
    send,
};
use crate::{
    ids::{Label, ShapeId, ShareName, SiteId},
    ledger::Ledger,
    message::{HOLD_FOR, Offer, Start, ToOrigin},
    placement::{Obstacle, Prospect, QUEUE_LANES_MAX, Standing},
    resources::{CPUS, Quantities},
    share::{self, Health, Share},
    step::Step,
    time::Moment,
};

/// Where no batch system's queue protects it, a request passed over for this long stops those
/// behind it from taking what it waits for.
const PATIENCE: Duration = Duration::from_secs(30);
/// No start is promised sooner than this without an offer.
const SOON: Duration = Duration::from_secs(30);

/// How much of the line a request is weighed against, which keeps a pass linear.
const WIDE_IN_VIEW: usize = 32;
const RIVALS_IN_VIEW: usize = 256;

/// One pass down the line.
struct Round<'a> {
    host: &'a Host,
    rooms: Rooms<'a>,
    line: Vec<(Claimant<'a>, &'a Want)>,
    /// The requests ahead that are too wide for what is idle.
    too_wide: BTreeMap<&'a ShareName, Vec<Claimant<'a>>>,
    /// For the managers whose drivers list no jobs.
    own_plans: BTreeMap<&'a Label, OnceCell<Plan>>,
    now: Moment,
}

/// A request's chances in one share.
struct Chance<'a> {
    share: &'a Share,
    grant: &'a Quantities,
    /// How many could start now.
    lanes: u64,
    lanes_within_limits: u64,
    obstacle: Option<Obstacle>,
    stands_back_for: Duration,
}

enum Answer {
    Offer(Offer, Quantities),
    Prospect(Prospect),
}

impl Host {
    /// With a ledger, it favours the origins that have lent to this site.
    pub(crate) fn make_offers(&mut self, ledger: Option<&Ledger>, now: Moment, step: &mut Step) {
        if !self.market.settle() {
            return;
        }
        for (origin, wants) in &mut self.market.wants {
            for want in wants.values_mut().filter(|want| want.fits.is_none()) {
                let shares = self.managers.values().flat_map(|manager| &manager.shares);
                let fits = share::fitting(
                    shares,
                    &want.request.needs,
                    want.request.needs.is_guest_at(&self.me, *origin),
                );
                want.fits =
                    Some(fits.into_iter().map(|(share, grant)| (share.name.clone(), grant)).collect());
            }
        }
        for (origin, shape, answer) in self.answers(ledger, now) {
            let want = self.market.wants.get_mut(&origin).and_then(|wants| wants.get_mut(&shape));
            let want = want.expect("it was in line");
            want.request.wants_prospect = false;
            let message = match answer {
                Answer::Prospect(prospect) => ToOrigin::Prospect { shape, prospect },
                Answer::Offer(offer, grant) => {
                    self.market.offers_made += 1;
                    let (number, share) = (self.market.offers_made, offer.share.clone());
                    let hold =
                        Hold { offer: number, share, grant, lanes: offer.lanes, expires: now + HOLD_FOR };
                    (want.hold, want.last_served) = (Some(hold), now);
                    ToOrigin::Offer(Offer { number, ..offer })
                }
            };
            send(step, origin, message);
        }
    }

    fn answers(&self, ledger: Option<&Ledger>, now: Moment) -> Vec<(SiteId, ShapeId, Answer)> {
        let mut round = Round {
            host: self,
            rooms: self.rooms(),
            line: Vec::new(),
            too_wide: BTreeMap::new(),
            own_plans: self.managers.keys().map(|name| (name, OnceCell::new())).collect(),
            now,
        };
        let wants =
            self.market.wants.iter().flat_map(|(origin, wants)| wants.values().map(|want| (*origin, want)));
        let open = || wants.clone().filter(|(_, want)| want.hold.is_none());
        if !open().any(|(_, want)| round.may_have_answer(want)) {
            return Vec::new();
        }
        let has_queue = self.managers.values().any(|manager| manager.capacity.idle.is_some());
        let site_cpus = self.managers.values().map(|manager| manager.capacity.total.get(CPUS)).sum();
        let horizon =
            self.managers.values().map(|manager| manager.habits.horizon()).max().unwrap_or(HORIZON_MAX);
        let mut line: Vec<(Rank, Claimant, &Want)> = Vec::new();
        for (origin, want) in open() {
            let request = &want.request;
            let guest = request.needs.is_guest_at(&self.me, origin);
            let claimant = Claimant {
                origin,
                owner: &request.needs.owner,
                guest,
                indebtedness: ledger.filter(|_| guest).map_or(0.0, |ledger| ledger.indebtedness(origin)),
                cpus: request.needs.resources.quantities.get(CPUS),
                lanes: request.lanes.min(QUEUE_LANES_MAX),
                standing: Standing { waited: want.waited(now), ..request.standing },
                horizon,
            };
            let rank = match has_queue {
                true if claimant.has_only_home() && round.has_room_for(want) => FIRST,
                true => claimant.rank_by_size(&self.held, site_cpus),
                false => claimant.rank_in_turn(&self.held, want.last_served, now),
            };
            line.push((rank, claimant, want));
        }
        line.sort_by(|(a, ..), (b, ..)| a.partial_cmp(b).expect("ranks are finite"));
        round.line = line.iter().map(|(_, claimant, want)| (*claimant, *want)).collect();
        line.into_iter()
            .filter_map(|(_, claimant, want)| {
                Some((claimant.origin, want.request.shape, round.serve(claimant, want)?))
            })
            .collect()
    }
}

impl<'a> Round<'a> {
    /// Most stirs free nothing that anybody could use, and need no line.
    fn may_have_answer(&self, want: &Want) -> bool {
        want.request.wants_prospect || want.request.queue_lanes > 0 || self.has_room_for(want)
    }

    fn has_room_for(&self, want: &Want) -> bool {
        want.fits.iter().flatten().any(|(share, grant)| self.rooms.idle_cpus(share) >= grant.get(CPUS))
    }

    /// A user's jobs that could yet go elsewhere do not flood the queue, however many shapes they have.
    fn places_in_queue(&self, chance: &Chance, claimant: &Claimant) -> u64 {
        let most = chance.share.total().get(CPUS).saturating_mul(QUEUE_DEPTH);
        let fair =
            most.saturating_sub(self.host.held.cpus_of_user(claimant.owner)) / chance.grant.get(CPUS).max(1);
        let places = chance.lanes_within_limits.min(QUEUE_LANES_MAX.into());
        match self.rooms.has_queue(chance.share) {
            false => 0,
            true if claimant.standing.by_arrival && !claimant.guest => places,
            true => places.min(fair),
        }
    }

    fn serve(&mut self, claimant: Claimant<'a>, want: &'a Want) -> Option<Answer> {
        let (request, guest) = (&want.request, claimant.guest);
        let fits = want.fits.iter().flatten();
        let chances =
            fits.filter_map(|(share, grant)| self.chance(&claimant, want, self.rooms.share(share)?, grant));
        let best = chances.max_by_key(|chance| (chance.lanes, chance.lanes_within_limits));
        let Some(chance @ Chance { share, grant, .. }) = best else {
            let prospect = Prospect { obstacle: Some(Obstacle::Unavailable), ..Prospect::default() };
            return request.wants_prospect.then_some(Answer::Prospect(prospect));
        };
        let manager = &self.host.managers[&share.name.manager];
        let (lanes, start) = match chance.lanes {
            0 if request.queue_lanes > 0 => {
                (self.places_in_queue(&chance, &claimant).min(request.queue_lanes.into()), Start::Queued)
            }
            idle => (idle, Start::Now),
        };
        let lanes = lanes.min(request.lanes.into());
        if lanes > 0 {
            let offer = Offer {
                number: 0,
                shape: request.shape,
                share: share.name.clone(),
                lanes: lanes as u32,
                start,
                pack_for: manager.pack_for(share, request.needs.time_seconds),
                prospect: self.prospect(&chance, &claimant, want),
            };
            self.rooms.take(&share.name, grant, lanes, guest);
            return Some(Answer::Offer(offer, grant.clone()));
        }
        let answer =
            request.wants_prospect.then(|| Answer::Prospect(self.prospect(&chance, &claimant, want)));
        if self.now.since(want.last_served) >= PATIENCE && chance.lanes_within_limits == 0 {
            self.rooms.keep_for(share, grant, guest);
        }
        let is_too_wide = grant.get(CPUS) > self.rooms.idle_cpus(&share.name);
        if is_too_wide && !claimant.standing.is_queued && chance.lanes_within_limits > 0 {
            let ahead = self.too_wide.entry(&share.name).or_default();
            ahead.extend((ahead.len() < WIDE_IN_VIEW).then_some(claimant));
        }
        answer
    }

    fn chance(
        &self,
        claimant: &Claimant,
        want: &Want,
        share: &'a Share,
        grant: &'a Quantities,
    ) -> Option<Chance<'a>> {
        let (host, guest) = (self.host, claimant.guest);
        let manager = &host.managers[&share.name.manager];
        if share.health != Health::Open || host.held.attempts_of(claimant.origin) >= ATTEMPTS_PER_ORIGIN_MAX {
            return None;
        }
        host.accounts.choose(manager.policy_of(&share.name.queue), claimant.owner, guest, &host.held).ok()?;
        let (idle, lanes_within_limits) =
            (self.rooms.lanes_idle(share, grant), self.rooms.lanes_within_limits(share, grant, guest));
        let mut chance = Chance {
            share,
            grant,
            lanes: idle.min(lanes_within_limits),
            lanes_within_limits,
            obstacle: Some(if idle == 0 { Obstacle::Busy } else { Obstacle::Lent }),
            stands_back_for: Duration::ZERO,
        };
        if let Some(plan) = manager.plans.get(&share.name.queue).filter(|_| chance.lanes > 0) {
            let (idle, cpus) = (self.rooms.idle_cpus(&share.name), grant.get(CPUS).max(1));
            let limit = manager.allocation(share, want.request.needs.time_seconds, want.request.lanes > 1);
            chance.lanes = chance.lanes.min(plan.backfill(idle, limit, self.now) / cpus);
            chance.obstacle = Some(Obstacle::Reserved);
            let ahead = self.too_wide.get(&share.name).map_or(&[][..], Vec::as_slice);
            let mut lanes =
                (0..chance.lanes.min(want.request.lanes.into())).take_while(|_| !ahead.is_empty());
            let yields =
                |lane| Some((lane, claimant.should_yield_to(ahead, plan, idle - lane * cpus, self.now)?));
            if let Some((lane, time)) = lanes.find_map(yields) {
                (chance.lanes, chance.obstacle, chance.stands_back_for) =
                    (lane, Some(Obstacle::HeldBack), time);
            }
        }
        chance.obstacle.take_if(|_| chance.lanes > 0);
        Some(chance)
    }

    fn prospect(&self, chance: &Chance, claimant: &Claimant, want: &Want) -> Prospect {
        let Chance { share, grant, obstacle, .. } = *chance;
        let (manager, free_cpus) =
            (&self.host.managers[&share.name.manager], self.rooms.idle_cpus(&share.name));
        let has_queue = self.rooms.has_queue(share);
        let time = manager.allocation(share, want.request.needs.time_seconds, false);
        let plan = manager.plans.get(&share.name.queue);
        let start_within = match obstacle {
            None => Some(Duration::ZERO),
            // A plan knows only of CPUs, and of no lending cap.
            Some(Obstacle::Lent | Obstacle::Unavailable) => None,
            Some(Obstacle::Busy)
                if manager.has_unplanned || self.rooms.lacks_more_than_cpus(share, grant) =>
            {
                None
            }
            Some(_) => {
                let plan = plan.unwrap_or_else(|| self.own_plan(share));
                let start = plan.start_within(Load { cpus: grant.get(CPUS), time }, self.now);
                start.map(|start| start.max(chance.stands_back_for).max(SOON))
            }
        };
        let fits_here = |want: &Want| want.fits.iter().flatten().any(|(name, _)| *name == share.name);
        let line = self
            .line
            .iter()
            .take(RIVALS_IN_VIEW)
            .filter(|(_, want)| fits_here(want))
            .map(|(claimant, _)| claimant);
        let total_cpus = share.total().get(CPUS);
        Prospect {
            obstacle,
            lanes: chance.lanes.try_into().unwrap_or(u32::MAX),
            fills_a_gap: plan.is_some_and(|plan| plan.ends_before_reservation(time, self.now)),
            rivals: claimant.turns_of_rivals(line, total_cpus),
            horizon: manager.habits.horizon(),
            start_within,
            free_cpus,
            total_cpus,
            has_queue,
            queue_lanes: self.places_in_queue(chance, claimant) as u32,
            bypass_percent: manager.habits.bypass_percent(),
        }
    }

    /// From the host's own attempts alone. Others' jobs never end in it.
    fn own_plan(&self, share: &Share) -> &Plan {
        let name = &share.name.manager;
        self.own_plans[name].get_or_init(|| {
            let ours = self
                .host
                .attempts
                .values()
                .filter(|attempt| attempt.hosted.assignment.share.manager == *name);
            let mut outlook = Outlook::default();
            for attempt in ours.filter(|attempt| attempt.holds_capacity()) {
                let list = if attempt.is_running() { &mut outlook.running } else { &mut outlook.queued };
                list.push(attempt.load(self.now));
            }
            let capacity = &self.host.managers[name].capacity;
            let running: u64 = outlook.running.iter().map(|load| load.cpus).sum();
            let unused = capacity.total.get(CPUS).saturating_sub(running);
            Plan::new(&outlook, capacity.idle.as_ref().map_or(unused, |idle| idle.get(CPUS)), self.now)
        })
    }
}
