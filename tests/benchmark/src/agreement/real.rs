//! Runs a workload as sleeping jobs, through nodes with their default settings, each on its own Slurm.

use std::{
    thread::{self, sleep},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use gridmoot_replay::{Job, Schedule, Start, Workload};
use gridmoot_testbed::{
    Bed, Site,
    cluster::{Cluster, System},
};

use super::slice::MARGIN;

/// As near to EASY as Slurm comes: it backfills every second, around one reservation. Finished
/// jobs stay listed, so that they can be counted.
const SLURM_SETTINGS: &str = "SchedulerType=sched/backfill\nMinJobAge=86400\n\
    SchedulerParameters=bf_interval=1,bf_resolution=1,bf_job_part_count_reserve=1,sched_interval=1,batch_sched_delay=0,sched_min_interval=0";

pub fn run(workload: &Workload) -> Schedule {
    let bed = Bed::default();
    let clusters = Vec::from_iter(workload.sites.iter().map(|(name, cpus)| {
        Cluster::start(&bed, System::Slurm, &format!("{name}-slurm"), *cpus as u32, SLURM_SETTINGS)
    }));
    let in_front =
        |(slurm, (name, _)): (&Cluster, &(String, u64))| slurm.behind(bed.site(name), "slurm").start();
    let sites = Vec::from_iter(clusters.iter().zip(&workload.sites).map(in_front));
    bed.await_mesh(&Vec::from_iter(&sites));
    // A new cluster takes three seconds to start its first job.
    let warm_ups =
        Vec::from_iter(sites.iter().map(|site| site.submit(&format!("--site {}", site.name), "true")));
    sites.iter().zip(warm_ups).for_each(|(site, id)| _ = site.wait(&id).ok());

    let began = SystemTime::now();
    let ids = thread::scope(|scope| {
        // Each in a thread, so that a burst is not held up.
        let submissions = Vec::from_iter(workload.jobs.iter().map(|job| {
            sleep(job.submit.saturating_sub(began.elapsed().unwrap()));
            scope.spawn(|| submit(&sites[job.home], job))
        }));
        Vec::from_iter(submissions.into_iter().map(|submission| submission.join().unwrap()))
    });
    let jobs = || workload.jobs.iter().zip(&ids);
    jobs().for_each(|(job, id)| _ = sites[job.home].wait(id).ok());

    // A submission's name holds its job's id.
    let names = "squeue --noheader --array --states=all --format=%j";
    let submitted = String::from_iter(clusters.iter().map(|slurm| slurm.shell(names).ok()));
    let start = |(job, id): (&Job, &String)| {
        let printed = sites[job.home].cli(&format!("logs {id}")).ok();
        let (site, clock) = printed.split_once(' ').unwrap();
        Start {
            site: sites.iter().position(|it| it.name == site).unwrap(),
            at: (UNIX_EPOCH + Duration::from_secs_f64(clock.parse().unwrap())).duration_since(began).unwrap(),
            submissions: submitted.matches(id).count() as u32,
        }
    };
    Schedule { starts: jobs().map(start).collect(), messages: 0 }
}

fn submit(home: &Site, job: &Job) -> String {
    let options = format!("--cpus {} --time {}s", job.cpus, (job.limit - MARGIN).as_secs());
    home.submit(&options, &format!("echo $GRIDMOOT_SITE $(date +%s.%N); exec sleep {}", job.run.as_secs()))
}
