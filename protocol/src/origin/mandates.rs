//! The jobs of other sites' users, which start only for as long as their owner's login backs them.

use std::{collections::BTreeMap, time::Duration};

use super::Origin;
use crate::{
    charter::Charter,
    ids::JobId,
    login::{Pass, Refusal},
    step::Step,
    time::{Moment, Now},
};

/// Between decrees, only the date can change a verdict.
const JUDGE_EVERY: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Mandates {
    pub passes: BTreeMap<JobId, Pass>,
    void: BTreeMap<JobId, Refusal>,
    judge_at: Moment,
}

impl Origin {
    pub(crate) fn doubt_mandates(&mut self) {
        self.mandates.judge_at = Moment::default();
    }

    /// What no host would take is cancelled, also when it comes back unstarted. What has started runs on.
    pub(crate) fn review_mandates(&mut self, charter: &Charter, now: Now, step: &mut Step) {
        let Mandates { passes, void, judge_at } = &mut self.mandates;
        if *judge_at <= now.moment {
            *judge_at = now.moment + JUDGE_EVERY;
            // Many jobs share a pass, and its signatures are checked once.
            let mut verdicts = BTreeMap::new();
            let judge = |(job, pass): (&JobId, &Pass)| {
                let verdict =
                    verdicts.entry(pass.digest()).or_insert_with(|| pass.backs_jobs(charter, now.wall));
                Some((*job, verdict.clone().err()?))
            };
            *void = passes.iter().filter_map(judge).collect();
        }
        void.retain(|job, _| passes.contains_key(job));
        let waits = |(id, _): &(&JobId, &Refusal)| {
            let record = &self.jobs[id].record;
            !record.waiting.is_empty() && !record.is_recalling()
        };
        for (id, why) in Vec::from_iter(void.iter().filter(waits).map(|(id, why)| (*id, why.to_string()))) {
            let job = self.jobs.get_mut(&id).expect("a pass goes with its job");
            job.record.remark(format!("no more of it starts, because {why}"));
            let waiting = job.record.waiting.clone();
            self.cancel(id, waiting, now, step);
        }
    }
}
