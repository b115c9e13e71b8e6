//! From requests and offers to awards.

use super::{Origin, Peer, Phase, Placed, demand::LANES_MAX, job::Attempt, records::AwardsMade};
use crate::{
    ids::{AttemptId, JobId, ShapeId, SiteId},
    index_set::IndexSet,
    message::{Offer, Progress, Start},
    outcome::brief,
    record::Table,
    step::Step,
    time::Now,
};

impl Origin {
    pub(crate) fn ask_home(&mut self, now: Now, step: &mut Step) {
        self.demand.ask_home(&self.peers[&self.me], now.moment, step);
    }

    pub(crate) fn ask_others(&mut self, now: Now, step: &mut Step) {
        let usable = |peer: &&Peer| peer.member.id != self.me && !self.controls.bans_site(&peer.member.name);
        let recalled =
            |peer: &&Peer| self.recovery.as_ref().is_none_or(|recovery| recovery.has_heard(peer.member.id));
        self.demand.ask_others(
            self.me,
            self.peers.values().filter(usable).filter(recalled),
            now.moment,
            step,
        );
    }

    pub(super) fn take_offer(
        &mut self,
        host: SiteId,
        generation: u64,
        offer: Offer,
        now: Now,
        step: &mut Step,
    ) {
        // An offer for a shape that has gone is left to lapse: its request was ended already.
        let Some(shape) = self.demand.get(offer.shape) else { return };
        if !shape.permitted.allows(host) || self.awaits_recall(host) || self.bar_on(host).is_some() {
            return;
        }
        let usable = if shape.may_go_to(host, now.moment) { offer.lanes } else { 0 };
        self.demand.touch(offer.shape).answer(host, offer.number);
        for lanes_left in (1..=usable.min(LANES_MAX as u32)).rev() {
            let shape = self.demand.touch(offer.shape);
            if let Some(job) = shape.next_job() {
                if offer.start == Start::Now {
                    shape.served(now.moment);
                }
                self.award(job, (host, generation), &offer, lanes_left, now, step);
            } else if offer.start == Start::Now
                && let Some(attempt) = shape.claim_queued(host)
            {
                self.withdraw(attempt, now, step);
            } else {
                break;
            }
        }
    }

    fn award(
        &mut self,
        id: JobId,
        (host, host_generation): (SiteId, u64),
        offer: &Offer,
        lanes_left: u32,
        now: Now,
        step: &mut Step,
    ) {
        let job = self.jobs.get_mut(&id).expect("a job in line is unfinished");
        let size = job.pack_size(offer.pack_for, lanes_left);
        let indices = job.record.waiting.take(size);

        let count = self.awards_made.entry(host).or_default();
        *count += 1;
        step.batch.put(Table::AwardsMade.key().site(host), &AwardsMade { host, count: *count });

        job.record.attempts_made += 1;
        let number = job.record.attempts_made;
        let placed = Placed {
            attempt: AttemptId { job: id, number },
            host,
            sequence: *count,
            host_generation,
            share: offer.share.clone(),
            indices,
            phase: Phase::Awarded,
            stop: None,
        };
        let attempt = Attempt::restored(placed, now);
        attempt.save(step);
        job.attempts.insert(number, attempt);
        job.press(number, now, step);
        self.active.insert(id);
        self.reckon(id, now);
    }

    pub(super) fn take_refusal(&mut self, host: SiteId, shape: ShapeId, reason: String, now: Now) {
        if self.demand.get(shape).is_some() {
            self.demand.touch(shape).blame(host, brief(format!("turns the job away: {reason}")), now.moment);
        }
    }

    /// Asks for an attempt back. Its elements wait again only if the host reports them unstarted.
    fn withdraw(&mut self, id: AttemptId, now: Now, step: &mut Step) {
        if let Some(job) = self.jobs.get_mut(&id.job)
            && job
                .attempts
                .get(&id.number)
                .is_some_and(|attempt| attempt.placed.phase == Phase::Accepted(Progress::Queued))
        {
            job.stop(id.number, &IndexSet::default(), now, step);
        }
    }
}
