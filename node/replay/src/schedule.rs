//! Where and when each job started, and what that comes to.

use std::time::Duration;

use serde::Serialize;

use crate::{Job, Workload};

/// In a slowdown, a shorter job counts as this long.
const BOUND_SECONDS: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// One for each job of the workload.
    pub starts: Vec<Start>,
    /// Between sites, adverts aside.
    pub messages: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Start {
    pub site: usize,
    pub at: Duration,
    /// How many times it was put in a batch system's queue.
    pub submissions: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub jobs: usize,
    pub mean_wait_seconds: f64,
    pub longest_wait_seconds: f64,
    pub mean_bounded_slowdown: f64,
    pub submissions_per_job: f64,
    /// The part that ran at another site.
    pub moved: f64,
}

impl Schedule {
    pub(crate) fn new(workload: &Workload) -> Self {
        Self { starts: vec![Start::default(); workload.jobs.len()], messages: 0 }
    }

    pub fn figures(&self, workload: &Workload, counts: impl Fn(&Job) -> bool) -> Figures {
        let jobs = Vec::from_iter(workload.jobs.iter().zip(&self.starts).filter(|(job, _)| counts(job)));
        let mean = |of: &dyn Fn(&Job, &Start) -> f64| {
            jobs.iter().fold(0.0, |sum, (job, start)| sum + of(job, start)) / jobs.len().max(1) as f64
        };
        let wait = |job: &Job, start: &Start| (start.at - job.submit).as_secs_f64();
        let slowdown = |job: &Job, start: &Start| {
            let run = job.run.as_secs_f64();
            ((wait(job, start) + run) / run.max(BOUND_SECONDS)).max(1.0)
        };
        Figures {
            jobs: jobs.len(),
            mean_wait_seconds: mean(&wait),
            longest_wait_seconds: jobs.iter().map(|(job, start)| wait(job, start)).fold(0.0, f64::max),
            mean_bounded_slowdown: mean(&slowdown),
            submissions_per_job: mean(&|_, start| start.submissions.into()),
            moved: mean(&|job, start| (start.site != job.home).into()),
        }
    }
}

impl Figures {
    /// Over rotations of one workload.
    pub fn mean(all: &[Figures]) -> Self {
        let mean = |of: fn(&Figures) -> f64| all.iter().map(of).sum::<f64>() / all.len().max(1) as f64;
        Self {
            jobs: all.first().map_or(0, |first| first.jobs),
            mean_wait_seconds: mean(|it| it.mean_wait_seconds),
            longest_wait_seconds: mean(|it| it.longest_wait_seconds),
            mean_bounded_slowdown: mean(|it| it.mean_bounded_slowdown),
            submissions_per_job: mean(|it| it.submissions_per_job),
            moved: mean(|it| it.moved),
        }
    }
}
