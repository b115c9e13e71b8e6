//! From requests and offers to awards.

use super::{Origin, Phase, Placed, job::Attempt, records::AwardsMade};
use crate::{
    ids::{AttemptId, JobId, SiteId},
    index_set::IndexSet,
    message::{Offer, Progress, Start},
    record::Table,
    step::Step,
    time::Now,
};

impl Origin {
    pub(crate) fn ask_home(&mut self, now: Now, step: &mut Step) {
        self.demand.ask_home(&self.peers[&self.me], now.moment, step);
    }

    pub(crate) fn ask_others(&mut self, now: Now, step: &mut Step) {
        self.demand.ask_others(self.me, &self.peers, now.moment, step);
    }

    pub(super) fn take_offer(&mut self, host: SiteId, offer: Offer, now: Now, step: &mut Step) {
        // An offer for a shape that has gone is left to lapse: its request was ended already.
        let Some(shape) = self.demand.get(offer.shape) else { return };
        if !shape.permitted.allows(host) {
            return;
        }
        let usable = if shape.may_go_to(host, now.moment) { offer.lanes } else { 0 };
        self.demand.touch(offer.shape).answer(host, offer.number);
        for lanes_left in (1..=usable).rev() {
            let shape = self.demand.touch(offer.shape);
            if let Some(job) = shape.next_job() {
                if offer.start == Start::Now {
                    shape.served(now.moment);
                }
                self.award(job, host, &offer, lanes_left, now, step);
            } else if offer.start == Start::Now
                && let Some(attempt) = shape.claim_queued(host)
            {
                self.withdraw(attempt, now, step);
            } else {
                break;
            }
        }
    }

    fn award(&mut self, id: JobId, host: SiteId, offer: &Offer, lanes_left: u32, now: Now, step: &mut Step) {
        let job = self.jobs.get_mut(&id).expect("a job in line is unfinished");
        let size = job.pack_size(offer.pack_for, lanes_left);
        let indices = job.record.waiting.take(size);
        self.demand.remove(job.shape, &job.record, indices.len());

        let count = self.awards_made.entry(host).or_default();
        *count += 1;
        step.batch.put(Table::AwardsMade.key().site(host), &AwardsMade { host, count: *count });

        job.record.attempts_made += 1;
        let number = job.record.attempts_made;
        let placed = Placed {
            attempt: AttemptId { job: id, number },
            host,
            sequence: *count,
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
        self.changed.insert(id);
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
