//! A site's batch system: first come, first served, with EASY backfilling on users' time limits.
//! It knows nothing of any broker.

use std::time::Duration;

use gridmoot_protocol::host::{Load, Outlook};

pub struct Cluster {
    pub free: u64,
    /// With the end of its time limit, soonest first.
    running: Vec<(Duration, Submission)>,
    queue: Vec<Submission>,
}

#[derive(Clone, Copy)]
pub struct Submission {
    /// Its place in the workload.
    pub job: usize,
    pub cpus: u64,
    pub limit: Duration,
}

impl Cluster {
    pub fn new(cpus: u64) -> Self {
        Self { free: cpus, running: Vec::new(), queue: Vec::new() }
    }

    pub fn submit(&mut self, submission: Submission) {
        self.queue.push(submission);
    }

    /// Says whether it was in the queue.
    pub fn withdraw(&mut self, job: usize) -> bool {
        self.queue.iter().position(|queued| queued.job == job).map(|at| self.queue.remove(at)).is_some()
    }

    pub fn finish(&mut self, job: usize) {
        let at = self.running.iter().position(|(_, running)| running.job == job).expect("it runs");
        self.free += self.running.remove(at).1.cpus;
    }

    /// Starts what it can, and returns those jobs.
    pub fn schedule(&mut self, now: Duration) -> Vec<usize> {
        let (mut queue, mut started) = (std::mem::take(&mut self.queue), Vec::new());
        // When the first job that must wait can start, and the CPUs that it will leave over.
        let mut reserved: Option<(Duration, u64)> = None;
        queue.retain(|next| {
            let end = now + next.limit;
            let outlasted = reserved.as_mut().filter(|(at, _)| end > *at).map(|(_, spare)| spare);
            if next.cpus > self.free || outlasted.as_ref().is_some_and(|spare| next.cpus > **spare) {
                reserved.get_or_insert_with(|| self.reserve(next.cpus, now));
                return true;
            }
            outlasted.into_iter().for_each(|spare| *spare -= next.cpus);
            self.free -= next.cpus;
            self.running.insert(self.running.partition_point(|(other, _)| *other <= end), (end, *next));
            started.push(next.job);
            false
        });
        self.queue = queue;
        started
    }

    fn reserve(&self, cpus: u64, now: Duration) -> (Duration, u64) {
        let (mut at, mut free) = (now, self.free);
        for (end, running) in &self.running {
            if free >= cpus && *end > at {
                break;
            }
            (at, free) = (*end, free + running.cpus);
        }
        (at, free - cpus)
    }

    /// What `squeue` would show: sizes and limits, and never how long a job will really run.
    pub fn outlook(&self, now: Duration) -> Outlook {
        let load = |job: &Submission, time| Load { cpus: job.cpus, time: Some(time) };
        Outlook {
            running: self.running.iter().map(|(end, job)| load(job, end.saturating_sub(now))).collect(),
            queued: self.queue.iter().map(|job| load(job, job.limit)).collect(),
        }
    }
}
