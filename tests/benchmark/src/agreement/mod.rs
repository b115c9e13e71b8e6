//! How closely the simulator agrees with real nodes in front of real Slurm, on one slice of a workload.

mod real;
mod slice;

use std::{path::PathBuf, time::Duration};

use clap::{Args, value_parser};
use comfy_table::{Table, presets};
use gridmoot_replay::{Conditions, Schedule, Workload, baseline, replay};

/// Replays in which each job holds its CPUs up to a second longer, as real ones do.
const DISTURBED_REPLAYS: u64 = 20;

#[derive(Args)]
pub struct Options {
    /// A directory of SWF logs, of which the first are used [default: a generated workload]
    logs: Option<PathBuf>,
    /// Of the generated workload
    #[arg(long, default_value_t = 1, conflicts_with = "logs")]
    seed: u32,
    /// How many of the logs' jobs come before the slice
    #[arg(long, default_value_t = 0)]
    skip: usize,
    /// How many jobs are in the slice
    #[arg(long, default_value_t = 90, value_parser = value_parser!(u16).range(10..))]
    jobs: u16,
    /// How many sites, each with a Slurm of its own
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(2..=8))]
    sites: u8,
    /// The size that each site is scaled to
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..=256))]
    cpus: u32,
    /// The time that the submissions are compressed into
    #[arg(long, default_value_t = 150, value_parser = value_parser!(u64).range(30..=3600))]
    seconds: u64,
    /// The work submitted in that time, as a percentage of what the sites can do in it
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u8).range(10..=200))]
    load: u8,
    /// List each job's place and wait too
    #[arg(long)]
    each: bool,
}

pub fn compare(options: &Options) {
    let workload = slice::cut(options).unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    });
    let simulated = replay(&workload, &Conditions::default());
    let real = real::run(&workload);
    if options.each {
        list_jobs(&workload, &real, &simulated);
    }
    let row = |schedule: &Schedule| measures(&workload, schedule, &simulated);
    let disturbed =
        Vec::from_iter((0..DISTURBED_REPLAYS).map(|seed| row(&disturbed_replay(&workload, seed))));
    let range = |column: usize| {
        let all = || disturbed.iter().map(|row| row[column]);
        format!("{:.2} to {:.2}", all().fold(f64::MAX, f64::min), all().fold(f64::MIN, f64::max))
    };
    let columns = [row(&real), row(&simulated), row(&baseline::alone(&workload))];
    let mut table = Table::new();
    let jobs = format!("{} jobs", workload.jobs.len());
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        &jobs,
        "real",
        "simulated",
        "simulated, disturbed",
        "alone",
    ]);
    for (measure, name) in MEASURES.into_iter().enumerate() {
        let [real, simulated, alone] = columns.map(|column| format!("{:.2}", column[measure]));
        table.add_row([name, &real, &simulated, &range(measure), &alone]);
    }
    println!("{table}");
}

const MEASURES: [&str; 7] = [
    "mean wait, s",
    "median wait, s",
    "mean bounded slowdown",
    "longest wait, s",
    "share moved",
    "batch submissions per job",
    "correlation with the simulated waits",
];

fn measures(workload: &Workload, schedule: &Schedule, simulated: &Schedule) -> [f64; MEASURES.len()] {
    let figures = schedule.figures(workload, |_| true);
    let mut sorted = waits(workload, schedule);
    sorted.sort_by(f64::total_cmp);
    [
        figures.mean_wait_seconds,
        sorted[sorted.len() / 2],
        figures.mean_bounded_slowdown,
        figures.longest_wait_seconds,
        figures.moved,
        figures.submissions_per_job,
        correlation(&waits(workload, schedule), &waits(workload, simulated)),
    ]
}

/// A small change sends a schedule another way, so this shows how close any agreement can be.
fn disturbed_replay(workload: &Workload, seed: u64) -> Schedule {
    let (mut workload, mut random) = (workload.clone(), fastrand::Rng::with_seed(seed));
    workload.jobs.iter_mut().for_each(|job| job.run += Duration::from_millis(random.u64(..1000)));
    replay(&workload, &Conditions::default())
}

fn waits(workload: &Workload, schedule: &Schedule) -> Vec<f64> {
    workload
        .jobs
        .iter()
        .zip(&schedule.starts)
        .map(|(job, start)| (start.at - job.submit).as_secs_f64())
        .collect()
}

/// Pearson's.
fn correlation(one: &[f64], other: &[f64]) -> f64 {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let covariance = |xs: &[f64], ys: &[f64]| {
        let (x_mean, y_mean) = (mean(xs), mean(ys));
        xs.iter().zip(ys).map(|(x, y)| (x - x_mean) * (y - y_mean)).sum::<f64>()
    };
    covariance(one, other) / (covariance(one, one) * covariance(other, other)).sqrt()
}

fn list_jobs(workload: &Workload, real: &Schedule, simulated: &Schedule) {
    println!("home submit cpus  run limit | real: site  wait | simulated: site  wait");
    for (job, (real, simulated)) in workload.jobs.iter().zip(real.starts.iter().zip(&simulated.starts)) {
        let [submit, run, limit, real_wait, simulated_wait] =
            [job.submit, job.run, job.limit, real.at - job.submit, simulated.at - job.submit]
                .map(|it| it.as_secs_f64());
        println!(
            "{:4} {submit:6.1} {:4} {run:4.0} {limit:5.0} | {:10} {real_wait:5.1} | {:15} {simulated_wait:5.1}",
            job.home, job.cpus, real.site, simulated.site
        );
    }
}
