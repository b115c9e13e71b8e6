//! What a federation is measured against. No state machine takes part, and nothing is delayed.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use crate::{
    Schedule, Workload,
    cluster::{Cluster, Submission},
};

/// Each site on its own.
pub fn alone(workload: &Workload) -> Schedule {
    Copies::new(workload, false, Duration::ZERO).run()
}

/// The way of Slurm's federation: a copy in every queue, and the first to start cancels the rest.
/// Away from home a job holds its CPUs for `staging` before it runs, since no site has its files sooner.
pub fn copies_everywhere(workload: &Workload, staging: Duration) -> Schedule {
    Copies::new(workload, true, staging).run()
}

struct Copies<'a> {
    workload: &'a Workload,
    everywhere: bool,
    staging: Duration,
    clusters: Vec<Cluster>,
    /// The clusters whose schedulers must run.
    stirred: Vec<bool>,
    ends: BinaryHeap<Reverse<(Duration, usize)>>,
    schedule: Schedule,
}

impl<'a> Copies<'a> {
    fn new(workload: &'a Workload, everywhere: bool, staging: Duration) -> Self {
        Self {
            workload,
            everywhere,
            staging,
            clusters: workload.sites.iter().map(|(_, cpus)| Cluster::new(*cpus)).collect(),
            stirred: vec![false; workload.sites.len()],
            ends: BinaryHeap::new(),
            schedule: Schedule::new(workload),
        }
    }

    fn run(mut self) -> Schedule {
        for (number, job) in self.workload.jobs.iter().enumerate() {
            self.finish_until(job.submit);
            let may_leave = self.everywhere && !job.bypasses;
            let fits =
                |site: &usize| may_leave && *site != job.home && job.cpus <= self.workload.sites[*site].1;
            let sites = Vec::from_iter([job.home].into_iter().chain((0..self.clusters.len()).filter(fits)));
            self.schedule.starts[number].submissions = sites.len() as u32;
            for &site in &sites {
                let limit = job.limit + self.staging_at(number, site);
                self.clusters[site].submit(Submission { job: number, cpus: job.cpus, limit });
            }
            sites.into_iter().for_each(|site| self.schedule_at(site, job.submit));
            self.settle(job.submit);
        }
        self.finish_until(Duration::MAX);
        self.schedule
    }

    fn staging_at(&self, job: usize, site: usize) -> Duration {
        if site == self.workload.jobs[job].home { Duration::ZERO } else { self.staging }
    }

    fn finish_until(&mut self, until: Duration) {
        while let Some(&Reverse((now, job))) = self.ends.peek().filter(|next| next.0.0 <= until) {
            self.ends.pop();
            let site = self.schedule.starts[job].site;
            self.clusters[site].finish(job);
            self.stirred[site] = true;
            if self.ends.peek().is_none_or(|next| next.0.0 > now) {
                self.settle(now);
            }
        }
    }

    fn settle(&mut self, now: Duration) {
        while let Some(site) = self.stirred.iter().position(|stirred| *stirred) {
            self.schedule_at(site, now);
        }
    }

    fn schedule_at(&mut self, site: usize, now: Duration) {
        self.stirred[site] = false;
        for job in self.clusters[site].schedule(now) {
            let at = now + self.staging_at(job, site);
            (self.schedule.starts[job].site, self.schedule.starts[job].at) = (site, at);
            self.ends.push(Reverse((at + self.workload.jobs[job].run, job)));
            for (cluster, stirred) in self.clusters.iter_mut().zip(&mut self.stirred) {
                *stirred |= cluster.withdraw(job);
            }
        }
    }
}
