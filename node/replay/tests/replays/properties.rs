//! What holds of every replay, on generated workloads. A failure names its seed and conditions.

use std::{path::Path, time::Duration};

use fastrand::Rng;
use gridmoot_protocol::placement::Strategy;
use gridmoot_replay::{Conditions, Schedule, Workload, baseline, replay, swf};
use gridmoot_testbed::workloads;

const STRATEGIES: [Strategy; 5] = [
    Strategy::LateBinding,
    Strategy::Isolated,
    Strategy::EarliestStart,
    Strategy::BestRank,
    Strategy::QueuedAt(2),
];
const SIZES: [u64; 4] = [8, 16, 32, 4];

fn logs(seed: u64, jobs_each: usize, load: f64) -> Vec<swf::Log> {
    let log = |(site, cpus): (u64, u64)| {
        let text = workloads::generate(seed * 10 + site, cpus, jobs_each, load);
        swf::read(Path::new("generated"), format!("log{site}"), text.as_bytes(), swf::JOBS_MAX).unwrap()
    };
    (0..).zip(SIZES).map(log).collect()
}

/// Up to the limits that `gridmoot simulate` allows.
fn any_conditions(random: &mut Rng, strategy: Strategy, has_broker: bool) -> Conditions {
    let mut millis = |choices: [u64; 3]| Duration::from_millis(random.choice(choices).unwrap());
    Conditions {
        strategy,
        delay: millis([0, 50, 500]),
        poll: millis([10, 30_000, 600_000]),
        staging: millis([0, 30_000, 3_600_000]),
        fan_out: random.choice([1, 2, 8]).unwrap(),
        broker: has_broker.then(|| random.usize(..SIZES.len())),
    }
}

#[track_caller]
fn assert_possible(workload: &Workload, schedule: &Schedule, case: &str) {
    assert_eq!(schedule.starts.len(), workload.jobs.len(), "{case}");
    let mut changes = Vec::new();
    for (job, start) in workload.jobs.iter().zip(&schedule.starts) {
        assert!(start.submissions >= 1 && start.at >= job.submit, "{job:?} {start:?}: {case}");
        assert!(
            !job.bypasses || (start.site, start.submissions) == (job.home, 1),
            "{job:?} {start:?}: {case}"
        );
        changes.extend([
            (start.at, job.cpus as i64, start.site),
            (start.at + job.run, -(job.cpus as i64), start.site),
        ]);
    }
    changes.sort();
    let mut free = Vec::from_iter(workload.sites.iter().map(|(_, cpus)| *cpus as i64));
    for (at, cpus, site) in changes {
        free[site] -= cpus;
        assert!(free[site] >= 0, "site {site} is overfilled at {at:?}: {case}");
    }
}

/// The replay itself stops at a job that starts twice or never.
fn replays_are_possible_and_repeat(has_broker: bool) {
    for (seed, strategy) in (0..30).zip(STRATEGIES.into_iter().cycle()) {
        let mut random = Rng::with_seed(seed + 1000 * u64::from(has_broker));
        let conditions = any_conditions(&mut random, strategy, has_broker);
        let bypass = random.choice([0, 50, 90]).unwrap();
        let workload = Workload::new(&logs(seed, 15, 1.5), bypass, 0);
        let case = format!("seed {seed}, bypass {bypass}, {conditions:?}");
        println!("{case}");
        let schedule = replay(&workload, &conditions);
        assert_possible(&workload, &schedule, &case);
        assert!(seed >= 10 || replay(&workload, &conditions) == schedule, "it did not repeat: {case}");
    }
}

#[test]
fn every_strategy_starts_each_job_once_where_there_is_room() {
    replays_are_possible_and_repeat(false);
}

#[test]
fn every_strategy_does_so_through_a_broker_too() {
    replays_are_possible_and_repeat(true);
}

#[test]
fn the_baselines_are_possible_schedules() {
    for seed in 0..20 {
        let workload = Workload::new(&logs(seed, 100, 1.0), (seed * 5) as u8, seed as u32);
        let staging = Duration::from_secs(seed % 2 * 30);
        for schedule in [baseline::alone(&workload), baseline::copies_everywhere(&workload, staging)] {
            assert_possible(&workload, &schedule, &format!("seed {seed}"));
        }
    }
}

#[test]
fn isolated_sites_are_each_site_alone() {
    for seed in 0..4 {
        let workload = Workload::new(&logs(seed, 40, 1.0), seed as u8 % 2 * 50, 0);
        let isolated =
            replay(&workload, &Conditions { strategy: Strategy::Isolated, ..Conditions::default() });
        assert_eq!(isolated.starts, baseline::alone(&workload).starts, "seed {seed}");
    }
}

#[test]
fn loaded_sites_wait_less_together_than_alone() {
    for seed in 0..3 {
        let workload = Workload::new(&logs(seed, 60, 0.8), 0, 0);
        let [together, alone] = [replay(&workload, &Conditions::default()), baseline::alone(&workload)]
            .map(|schedule| schedule.figures(&workload, |_| true).mean_wait_seconds);
        assert!(together < 0.7 * alone, "seed {seed}: {together} against {alone}");
    }
}

#[test]
fn a_rotation_keeps_each_jobs_time_of_the_week() {
    let logs = logs(1, 200, 0.05);
    let times = |rotation, period| {
        let jobs = Workload::new(&logs, 0, rotation).jobs;
        let mut times =
            Vec::from_iter(jobs.iter().map(|job| (job.home, job.number, job.submit.as_secs() % period)));
        times.sort();
        times
    };
    assert_eq!(times(3, 7 * 86_400), times(0, 7 * 86_400));
    assert_ne!(times(3, u64::MAX), times(0, u64::MAX));
}

#[test]
fn two_weeks_from_midweek_rotate_within_two_weeks() {
    let days = String::from_iter((3..17).map(|day| format!("{day} {} 0 9 1 0 0 1 9 0 1 1\n", day * 86_400)));
    let log = swf::read(Path::new("daily"), "daily".into(), format!("; MaxProcs: 1\n{days}").as_bytes(), 99);
    let logs = [log.unwrap()];
    for rotation in 0..10 {
        let jobs = Workload::new(&logs, 0, rotation).jobs;
        assert!(jobs.iter().map(|job| job.submit.as_secs() / 86_400).eq(3..17), "rotation {rotation}");
    }
}
