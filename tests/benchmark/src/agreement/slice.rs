//! Cuts a slice from a workload, and scales it down to what one machine runs in a few minutes.

use std::{error::Error, path::Path, time::Duration};

use gridmoot_replay::{
    Job, Workload,
    swf::{self, JOBS_MAX, Log, LogError},
};
use gridmoot_testbed::workloads;

use super::Options;

/// What a node adds to a job's time limit when it submits it. A slice's limits include it, so that
/// the simulated scheduler sees what Slurm sees.
pub const MARGIN: Duration = Duration::from_mins(1);
/// A shorter job would be mostly overhead.
const RUN_SECONDS_MIN: f64 = 3.0;
/// Within that of the clusters' default partition.
const LIMIT_MINUTES_MAX: f64 = 28.0;

pub fn cut(options: &Options) -> Result<Workload, Box<dyn Error>> {
    let (sites, count) = (usize::from(options.sites), usize::from(options.jobs));
    let logs = match &options.logs {
        Some(directory) => swf::read_directory(directory)?,
        None => (0..options.sites).map(|site| generated(options, site)).collect::<Result<_, _>>()?,
    };
    let whole = Workload::new(logs.get(..sites).ok_or("there are fewer logs than --sites")?, 0, 0);
    let jobs = whole.jobs.get(options.skip..).and_then(|rest| rest.get(..count));
    let jobs = jobs.ok_or("the logs have fewer jobs than --skip and --jobs")?;
    let (first, span) = (jobs[0].submit, (jobs[count - 1].submit - jobs[0].submit).as_secs_f64().max(1.0));
    let (cpus, seconds) = (u64::from(options.cpus), options.seconds as f64);
    let scaled = |job: &Job, pace: f64| {
        // A longer job would outlast the slice, and only keep the run from ending.
        let run = (job.run.as_secs_f64() * pace).clamp(RUN_SECONDS_MIN, seconds / 3.0).round();
        let limit_minutes = (run * job.limit.div_duration_f64(job.run) / 60.0).ceil().min(LIMIT_MINUTES_MAX);
        Job {
            submit: (job.submit - first).mul_f64(seconds / span),
            run: Duration::from_secs_f64(run),
            limit: Duration::from_mins(limit_minutes as u64) + MARGIN,
            cpus: (job.cpus * cpus).div_ceil(whole.sites[job.home].1),
            // One account submits them all.
            user: 0,
            ..*job
        }
    };
    // Sizes are rounded up and the slice begins on empty sites, so run times are fitted to the load.
    let wanted = (sites as u64 * cpus) as f64 * seconds * f64::from(options.load) / 100.0;
    let work = |job: Job| job.cpus as f64 * job.run.as_secs_f64();
    let mut paces =
        std::iter::successors(Some(1e-7), |pace| Some(pace * 1.01)).take_while(|pace| *pace < 100.0);
    let pace = paces.find(|pace| jobs.iter().map(|job| work(scaled(job, *pace))).sum::<f64>() >= wanted);
    let pace = pace.ok_or("so few jobs cannot make that load: raise --jobs")?;
    Ok(Workload {
        sites: (0..sites).map(|site| (format!("site{site}"), cpus)).collect(),
        jobs: jobs.iter().map(|job| scaled(job, pace)).collect(),
    })
}

fn generated(options: &Options, site: u8) -> Result<Log, LogError> {
    let seed = u64::from(options.seed) << 8 | u64::from(site);
    let text = workloads::generate(seed, options.cpus.into(), options.skip + usize::from(options.jobs), 0.9);
    swf::read(Path::new("generated"), site.to_string(), text.as_bytes(), JOBS_MAX)
}
