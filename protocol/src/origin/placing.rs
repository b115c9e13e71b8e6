//! From hosts' answers to awards.

use std::time::Duration;

use super::{
    Origin, Phase, Placed,
    dealings::Tabled,
    demand::{LANES_MAX, Parking, Shape},
    job::Attempt,
    records::AwardsMade,
};
use crate::{
    ids::{AttemptId, JobId, ShapeId, SiteId},
    index_set::IndexSet,
    message::{Offer, Start},
    outcome::brief,
    placement::{self, Bid, Move, Prospect, QUEUE_LANES_MAX},
    record::Table,
    step::Step,
    time::{Moment, Now},
};

/// How long an offer waits for a better one from a host that has not answered.
const ANSWER_WITHIN: Duration = Duration::from_millis(400);
/// How long such a host keeps a job out of another's queue.
const QUEUE_AFTER: Duration = Duration::from_secs(2);

impl Origin {
    pub(crate) fn has_shapes_to_review(&self) -> bool {
        !self.demand.to_review.is_empty()
    }

    /// Decides what can be decided, and asks other sites about the rest.
    pub(crate) fn place(&mut self, now: Now, step: &mut Step) {
        for id in std::mem::take(&mut self.demand.to_review) {
            self.settle_kept_offers(id, now, step);
            let shortlist = self.shortlist(self.demand.get(id).expect("reviewed before removal"), now.moment);
            if !self.demand.to_review.contains(&id) {
                self.decide(id, &shortlist, now, step);
            }
            // What has just changed goes round again, so that each host hears of it once.
            if !self.demand.to_review.contains(&id) {
                self.ask_others(id, &shortlist, now.moment, step);
                self.seek(id, now.moment, step);
            }
            self.demand.drop_if_unused(id);
        }
    }

    fn settle_kept_offers(&mut self, id: ShapeId, now: Now, step: &mut Step) {
        let offers = self
            .demand
            .shape(id)
            .hosts
            .iter()
            .filter_map(|(host, with)| Some((*host, with.offer.as_ref()?.kept)));
        for (host, kept) in Vec::from_iter(offers) {
            let shape = self.demand.shape(id);
            let is_withdrawing = shape.is_withdrawing();
            if kept > 0 && shape.elements > 0 {
                self.use_offer(id, host, now, step);
            } else if shape.with(host).drop_stale_offer(is_withdrawing, now.moment) {
                self.demand.touch(id);
            }
        }
    }

    fn decide(&mut self, id: ShapeId, shortlist: &[SiteId], now: Now, step: &mut Step) {
        if self.awaits_verdict(id, now.moment) {
            return;
        }
        let shape = self.demand.get(id).expect("the caller found it");
        let awaits = |within| {
            let mut asked = shortlist.iter().filter(|host| shape.lanes_for(**host) > 0);
            asked.any(|host| shape.hosts.get(host).is_none_or(|with| with.is_awaited(within, now.moment)))
        };
        let is_stranded = shortlist.is_empty() && shape.elements > 0 && self.is_strategy_old(now.moment);
        if !shape.has_news && !is_stranded {
            return;
        }
        let bids = Vec::from_iter(shortlist.iter().filter_map(|host| self.bid(shape, *host)));
        // With more to place than is offered, there is nothing to choose.
        let offered: u64 = bids.iter().map(|bid| u64::from(bid.lanes)).sum();
        if awaits(ANSWER_WITHIN) && !(1..shape.elements).contains(&offered) {
            return;
        }
        let jobs =
            shape.situation(self.experience.expected_run(&shape.needs), awaits(QUEUE_AFTER), now.moment);
        let (expects_more, is_open) =
            (jobs.expects_more, offered > 0 || (jobs.elements > 0 && !bids.is_empty()));
        self.demand.shape(id).has_news = expects_more;
        match self.broker(now.moment) {
            _ if !is_open && !is_stranded => {}
            Some(broker) => self.consult(broker, id, (jobs, bids), now.moment, step),
            None => {
                let moves = placement::decide(&*self.placement.strategy.policy(), &jobs, &bids);
                self.make_moves(id, &moves, now, step);
            }
        }
    }

    fn bid(&self, shape: &Shape, host: SiteId) -> Option<Bid> {
        let (dealings, is_home) = (shape.hosts.get(&host)?, host == self.me);
        let input_bytes = shape.oldest().map_or(0, |(_, bytes)| bytes);
        let offer = dealings.offer.as_ref();
        let (prospect, _) = dealings.prospect.filter(|_| offer.is_none_or(|tabled| tabled.kept == 0))?;
        Some(Bid {
            host,
            is_home,
            lanes: offer.map_or(0, |tabled| tabled.offer.lanes.max(prospect.lanes)),
            prospect,
            queued: shape.parked.values().filter(|parked| parked.host == host).count() as u64,
            transfer: if is_home {
                Duration::ZERO
            } else {
                self.experience.transfer(&shape.needs, host, input_bytes)
            },
            slowdown_percent: self.experience.slowdown_percent(host),
        })
    }

    pub(super) fn make_moves(&mut self, id: ShapeId, moves: &[Move], now: Now, step: &mut Step) {
        let mut changed = false;
        for (host, dealings) in &mut self.demand.shape(id).hosts {
            let lanes = moves.iter().find_map(|it| match it {
                Move::Queue(at, lanes) if at == host && dealings.is_asked() => {
                    Some(QUEUE_LANES_MAX.min(*lanes))
                }
                _ => None,
            });
            changed |= std::mem::replace(&mut dealings.queue_lanes, lanes.unwrap_or(0)) != lanes.unwrap_or(0);
        }
        if changed {
            self.demand.touch(id);
        }
        for chosen in moves {
            if let Move::Take(host) = chosen {
                self.use_offer(id, *host, now, step);
            }
        }
    }

    pub(super) fn take_prospect(&mut self, host: SiteId, id: ShapeId, prospect: Prospect, now: Moment) {
        let dealings = self.demand.get(id).and_then(|shape| shape.hosts.get(&host));
        // One that an offer has overtaken is out of date.
        if dealings.is_some_and(|dealings| dealings.is_asked() && dealings.offer.is_none()) {
            let shape = self.demand.touch(id);
            shape.with(host).hear(prospect, now);
            shape.has_news = true;
        }
    }

    pub(super) fn take_offer(
        &mut self,
        host: SiteId,
        host_generation: u64,
        offer: Offer,
        now: Now,
        step: &mut Step,
    ) {
        // An offer for a shape that has gone is left to lapse: its request was ended already.
        let id = offer.shape;
        if !self.demand.get(id).is_some_and(|shape| shape.permitted.allows(host)) || !self.may_award_to(host)
        {
            return;
        }
        let (shape, start) = (self.demand.touch(id), offer.start);
        shape.has_news = true;
        let dealings = shape.with(host);
        if !dealings.is_asked() {
            return dealings.answer(offer.number);
        }
        dealings.hear(offer.prospect, now.moment);
        dealings.offer = Some(Tabled { offer, host_generation, since: now.moment, kept: 0 });
        if start == Start::Queued || self.takes_at_once(id, host, now.moment) {
            self.use_offer(id, host, now, step);
        }
    }

    fn takes_at_once(&self, id: ShapeId, host: SiteId, now: Moment) -> bool {
        let shape = self.demand.get(id).expect("the caller found it");
        let jobs = shape.situation(self.experience.expected_run(&shape.needs), true, now);
        let is_good = |bid| self.placement.strategy.policy().takes_at_once(&jobs, &bid);
        self.broker(now).is_none() && self.bid(shape, host).is_some_and(is_good)
    }

    pub(super) fn may_award_to(&self, host: SiteId) -> bool {
        !self.awaits_recall(host) && self.bar_on(host).is_none()
    }

    /// Fills an offer's lanes with waiting elements, and then calls back attempts from other hosts' queues.
    fn use_offer(&mut self, id: ShapeId, host: SiteId, now: Now, step: &mut Step) {
        let may_award = self.may_award_to(host);
        let shape = self.demand.touch(id);
        let is_usable = may_award && shape.may_go_to(host, now.moment);
        let Some(dealings) = shape.hosts.get_mut(&host) else { return };
        let Some(mut tabled) = dealings.offer.take() else { return };
        let most = if tabled.offer.start == Start::Queued { dealings.queue_lanes } else { LANES_MAX as u32 };
        let mut lanes = if is_usable { tabled.offer.lanes.min(most) } else { 0 };
        while lanes > 0
            && let Some(job) = self.demand.shape(id).first_in_line().map(|first| first.job)
        {
            self.award(job, host, &tabled, lanes, now, step);
            (lanes, tabled.kept) = (lanes - 1, tabled.kept.saturating_sub(1));
        }
        if tabled.offer.start == Start::Now {
            let claimable =
                self.demand.shape(id).parked_as(Parking::Claimable).filter(|(_, parked)| parked.host != host);
            let mut claimable = Vec::from_iter(claimable.map(|(attempt, parked)| (parked.since, *attempt)));
            claimable.sort();
            for (_, attempt) in claimable.into_iter().take(lanes.saturating_sub(tabled.kept) as usize) {
                self.withdraw(attempt, now, step);
                tabled.kept += 1;
            }
        }
        let shape = self.demand.shape(id);
        if lanes > 0 && tabled.kept > 0 && shape.is_withdrawing() {
            tabled.offer.lanes = lanes;
            shape.with(host).offer = Some(tabled);
        } else {
            shape.with(host).answer(tabled.offer.number);
        }
    }

    fn award(
        &mut self,
        id: JobId,
        host: SiteId,
        tabled: &Tabled,
        lanes_left: u32,
        now: Now,
        step: &mut Step,
    ) {
        let job = self.jobs.get_mut(&id).expect("a job in line is unfinished");
        let (offer, shape) = (&tabled.offer, self.demand.shape(job.shape));
        // A host that fails whatever it is given would otherwise be given the largest packs.
        let is_on_trial = shape.hosts_asked > 1 && self.experience.suspects(&shape.needs.owner, host);
        let size = if is_on_trial { 1 } else { job.pack_size(offer.pack_for, lanes_left) };
        let indices = job.record.waiting.take(size);
        if !job.record.waiting.is_empty() {
            // An array ages from its last turn, or it would come to pass everybody.
            job.waiting_since = Some(now.moment);
        }

        let count = self.awards_made.entry(host).or_default();
        *count += 1;
        step.batch.put(Table::AwardsMade.key().site(host), &AwardsMade { host, count: *count });

        job.record.attempts_made += 1;
        let number = job.record.attempts_made;
        let placed = Placed {
            attempt: AttemptId { job: id, number },
            host,
            sequence: *count,
            host_generation: tabled.host_generation,
            awarded: now.wall,
            share: offer.share.clone(),
            indices,
            phase: Phase::Awarded,
            stop: None,
        };
        let mut attempt = Attempt::restored(placed, now);
        attempt.queued_on = (offer.start == Start::Queued).then_some(offer.prospect);
        attempt.save(step);
        job.attempts.insert(number, attempt);
        job.press(number, now, step);
        self.active.insert(id);
        self.park(AttemptId { job: id, number }, now.moment);
        self.reckon(id, now);
    }

    pub(super) fn take_refusal(&mut self, host: SiteId, shape: ShapeId, reason: String, now: Now) {
        if self.demand.get(shape).is_some() {
            let reason = brief(format!("turns the job away: {reason}"));
            self.demand.touch(shape).with(host).blame(reason, now.moment);
        }
    }

    /// Asks for an attempt back. Its elements wait again only if the host reports them unstarted.
    fn withdraw(&mut self, id: AttemptId, now: Now, step: &mut Step) {
        let job = self.jobs.get_mut(&id.job).expect("a parked attempt's job is unfinished");
        job.stop(id.number, &IndexSet::default(), now, step);
        self.park(id, now.moment);
    }

    /// Follows every change to an attempt that may be in a queue.
    pub(super) fn park(&mut self, id: AttemptId, now: Moment) {
        let (job, moves) = (&self.jobs[&id.job], self.strategy(now).policy().moves_queued());
        self.demand.park(job.shape, id, job.parked(id.number, moves, now));
    }
}
