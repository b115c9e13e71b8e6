//! What a batch system will do next, going by its jobs' time limits.
//!
//! The model is backfilling with one reservation, for the first job that cannot start. It counts only
//! CPUs. Where a scheduler does otherwise an offer may end in its queue, from which the job can move.

use std::{cell::OnceCell, time::Duration};

use crate::time::Moment;

/// Jobs further back in a queue are left out of a start's estimate.
const QUEUE_IN_VIEW: usize = 2000;
/// Stands for no time limit, in seconds.
const NEVER: f64 = 1e12;
/// A running job uses, on average, about this much of the time that it has left.
const USED_OF_LIMIT: f64 = 0.5;

/// Every job in one queue, whoever submitted it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    pub running: Vec<Load>,
    /// Those that wait only for room, in the order in which the scheduler will try them.
    pub queued: Vec<Load>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub cpus: u64,
    /// The most that it has yet to run for, if it has a limit.
    pub time: Option<Duration>,
}

/// Times are seconds on the host's clock.
pub(super) struct Plan {
    /// The idle CPUs that no queued job is about to take.
    pub free: u64,
    /// In order: a time limit's end, and the CPUs that all up to it give back.
    releases: Vec<(f64, u64)>,
    reservation: Option<Reservation>,
    queued: Vec<Load>,
    looked: f64,
    /// The CPUs that are free from each time on, with every queued job given its place.
    profile: OnceCell<Vec<(f64, u64)>>,
}

/// A start that leaves some CPUs over.
#[derive(Clone, Copy)]
struct Reservation {
    at: f64,
    spare: u64,
}

fn seconds(time: Option<Duration>) -> f64 {
    time.map_or(NEVER, |time| time.as_secs_f64())
}

fn accumulate(mut ends: Vec<(f64, u64)>) -> Vec<(f64, u64)> {
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut sum: u64 = 0;
    for (_, cpus) in &mut ends {
        sum = sum.saturating_add(*cpus);
        *cpus = sum;
    }
    ends
}

impl Plan {
    pub fn new(outlook: &Outlook, mut free: u64, now: Moment) -> Self {
        let looked = now.0.as_secs_f64();
        let end = |load: &Load| (looked + seconds(load.time), load.cpus);
        let mut ends = Vec::from_iter(outlook.running.iter().map(end));
        let (mut reservation, mut queued) = (None, Vec::new());
        for load in &outlook.queued {
            let spare = reservation.as_mut().filter(|first: &&mut Reservation| end(load).0 > first.at);
            if load.cpus <= free && spare.as_ref().is_none_or(|first| load.cpus <= first.spare) {
                spare.into_iter().for_each(|first| first.spare -= load.cpus);
                free -= load.cpus;
                ends.push(end(load));
                continue;
            }
            if reservation.is_none() {
                // One that can never start, as when machines are down, reserves nothing.
                reservation = reserve(&accumulate(ends.clone()), free, load.cpus);
            }
            queued.extend((queued.len() < QUEUE_IN_VIEW).then_some(*load));
        }
        Self { free, releases: accumulate(ends), reservation, queued, looked, profile: OnceCell::new() }
    }

    /// How many of `idle` CPUs a job could have at once without delaying the first in the queue.
    pub fn backfill(&self, idle: u64, limit: Option<Duration>, now: Moment) -> u64 {
        match self.reservation {
            Some(first) if !self.ends_before_reservation(limit, now) => {
                first.spare.saturating_sub(self.free.saturating_sub(idle)).min(idle)
            }
            _ => idle,
        }
    }

    pub fn ends_before_reservation(&self, limit: Option<Duration>, now: Moment) -> bool {
        self.reservation.is_some_and(|first| now.0.as_secs_f64() + seconds(limit) <= first.at)
    }

    /// The seconds until so many CPUs are likely to be free, if nothing more is started.
    pub fn likely_free(&self, idle: u64, cpus: u64, now: Moment) -> f64 {
        if cpus <= idle {
            return 0.0;
        }
        let enough = self.releases.partition_point(|(_, freed)| *freed < cpus - idle);
        let at = self.releases.get(enough).map_or(NEVER, |(at, _)| *at);
        (at - now.0.as_secs_f64()).max(0.0) * USED_OF_LIMIT
    }

    /// When a job at the end of the queue would start, if every job ran to its limit.
    pub fn start_within(&self, job: Load, now: Moment) -> Option<Duration> {
        let profile = self.profile.get_or_init(|| {
            let mut profile = vec![(self.looked, self.free)];
            for (at, freed) in &self.releases {
                profile.pop_if(|(last, _)| last == at);
                profile.push((*at, self.free.saturating_add(*freed)));
            }
            self.queued.iter().for_each(|load| book(&mut profile, load));
            profile
        });
        let at = profile[first_gap(profile, &job)?.start].0;
        (at < NEVER).then(|| Duration::from_secs_f64((at - now.0.as_secs_f64()).max(0.0)))
    }
}

fn reserve(releases: &[(f64, u64)], free: u64, cpus: u64) -> Option<Reservation> {
    let (at, _) = *releases.iter().find(|(_, freed)| free.saturating_add(*freed) >= cpus)?;
    let (_, freed) = releases.iter().rfind(|(end, _)| *end <= at)?;
    Some(Reservation { at, spare: free.saturating_add(*freed) - cpus })
}

/// The first steps of a profile that have room for a job from its start to its limit.
fn first_gap(profile: &[(f64, u64)], job: &Load) -> Option<std::ops::Range<usize>> {
    let mut gap = 0..0;
    while let Some((from, free)) = profile.get(gap.end)
        && (gap.is_empty() || *from < profile[gap.start].0 + seconds(job.time))
    {
        gap.end += 1;
        if *free < job.cpus {
            gap.start = gap.end;
        }
    }
    (!gap.is_empty()).then_some(gap)
}

fn book(profile: &mut Vec<(f64, u64)>, job: &Load) {
    let Some(gap) = first_gap(profile, job) else { return };
    let end = profile[gap.start].0 + seconds(job.time);
    if profile.get(gap.end).is_none_or(|(from, _)| *from > end) {
        profile.insert(gap.end, (end, profile[gap.end - 1].1));
    }
    profile[gap].iter_mut().for_each(|(_, free)| *free -= job.cpus);
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(Duration::from_secs(1000));

    fn load(cpus: u64, seconds: u64) -> Load {
        Load { cpus, time: Some(Duration::from_secs(seconds)) }
    }

    /// Of 10 CPUs, 4 are free, and the first in the queue needs 9.
    fn blocked(behind: &[Load]) -> Plan {
        let queued = [&[load(9, 500)], behind].concat();
        Plan::new(&Outlook { running: vec![load(2, 300), load(4, 100)], queued }, 4, NOW)
    }

    #[test]
    fn a_job_may_pass_the_first_in_the_queue_only_if_that_delays_nothing() {
        let usable = |plan: &Plan, limit| plan.backfill(plan.free, load(1, limit).time, NOW);
        assert_eq!([300, 301].map(|limit| usable(&blocked(&[]), limit)), [4, 1]);
        assert_eq!([300, 301].map(|limit| usable(&blocked(&[load(1, 9000)]), limit)), [3, 0]);
        assert_eq!(blocked(&[]).backfill(4, None, NOW), 1);
    }

    #[test]
    fn a_start_comes_after_the_queue_unless_it_fits_a_gap() {
        let start = |job| blocked(&[]).start_within(job, NOW).map(|within| within.as_secs());
        let jobs = [load(4, 300), load(8, 200), load(8, 201), load(11, 1)];
        assert_eq!(jobs.map(start), [Some(0), Some(100), Some(800), None]);
    }

    #[test]
    fn a_job_with_no_limit_leaves_the_start_unknown() {
        let plan =
            Plan::new(&Outlook { running: vec![Load { cpus: 2, time: None }], queued: vec![] }, 0, NOW);
        assert_eq!(plan.start_within(load(1, 60), NOW), None);
    }
}
