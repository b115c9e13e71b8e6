//! The jobs of other sites' users, which start only for as long as their owner's login backs them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Origin;
use crate::{
    charter::Charter,
    ids::JobId,
    login::{Pass, Refusal},
    spec::Spec,
    step::Step,
    time::{Moment, Now},
};

/// Between decrees, only the date can change a verdict.
const JUDGE_EVERY: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Mandates {
    passes: BTreeMap<JobId, Pass>,
    unjudged: BTreeSet<JobId>,
    void: BTreeMap<JobId, Refusal>,
    judge_all_at: Moment,
}

impl Mandates {
    pub fn admit(&mut self, job: JobId, spec: &Spec) {
        if let Some(mandate) = &spec.mandate {
            self.passes.insert(job, mandate.pass.clone());
            self.unjudged.insert(job);
        }
    }

    pub fn remove(&mut self, job: JobId) {
        self.passes.remove(&job);
        self.unjudged.remove(&job);
        self.void.remove(&job);
    }

    /// Whether its login may yet back it again.
    pub fn is_suspended(&self, job: JobId) -> bool {
        matches!(self.void.get(&job), Some(Refusal::Disputed(_)))
    }

    fn suspended(&self) -> BTreeSet<JobId> {
        self.void.keys().copied().filter(|job| self.is_suspended(*job)).collect()
    }

    fn judge(&mut self, charter: &Charter, now: Now) {
        if self.judge_all_at <= now.moment {
            self.judge_all_at = now.moment + JUDGE_EVERY;
            self.unjudged.extend(self.passes.keys());
            self.void.clear();
        }
        // Many jobs share a pass, and its signatures are checked once.
        let mut verdicts = BTreeMap::new();
        for job in std::mem::take(&mut self.unjudged) {
            let pass = &self.passes[&job];
            let verdict = verdicts.entry(pass.digest()).or_insert_with(|| pass.backs_jobs(charter, now.wall));
            self.void.extend(verdict.clone().err().map(|refusal| (job, refusal)));
        }
    }
}

impl Origin {
    pub(crate) fn doubt_mandates(&mut self) {
        self.mandates.judge_all_at = Moment::default();
    }

    /// What no host would take is cancelled, also when it comes back unstarted. What has started runs on.
    /// While its owner's site is disputed, it is only held.
    pub(crate) fn review_mandates(&mut self, charter: &Charter, now: Now, step: &mut Step) {
        let suspended = self.mandates.suspended();
        self.mandates.judge(charter, now);
        for id in suspended.symmetric_difference(&self.mandates.suspended()) {
            if let Some(why @ Refusal::Disputed(_)) = self.mandates.void.get(id) {
                let job = self.jobs.get_mut(id).expect("a pass goes with its job");
                job.record.remark(format!("it was put on hold, because {why}"));
            }
            self.reckon(*id, now);
        }
        let waits = |(id, _): &(&JobId, &Refusal)| {
            let record = &self.jobs[id].record;
            !record.waiting.is_empty() && !record.is_recalling() && !self.mandates.is_suspended(**id)
        };
        for (id, why) in
            Vec::from_iter(self.mandates.void.iter().filter(waits).map(|(id, why)| (*id, why.to_string())))
        {
            let job = self.jobs.get_mut(&id).expect("a pass goes with its job");
            job.record.remark(format!("no more of it starts, because {why}"));
            let waiting = job.record.waiting.clone();
            self.cancel(id, waiting, now, step);
        }
    }
}
