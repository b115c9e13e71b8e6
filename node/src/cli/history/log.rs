//! A history in the Standard Workload Format, with numbers in place of its users and its jobs.

use std::{collections::HashMap, fmt};

use serde::Serialize;

use crate::drivers::history::{History, PastJob};

const WEEK_SECONDS: i64 = 7 * 86_400;
/// 1970 began on a Thursday.
const FIRST_MONDAY: i64 = 4 * 86_400;

#[derive(Serialize)]
pub struct Log {
    cpus: u64,
    /// A Monday's midnight in UTC, so that the days and weekends of several sites' logs line up.
    unix_start_time: i64,
    jobs_without_limit: usize,
    pub jobs: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    number: usize,
    submit_seconds: i64,
    wait_seconds: i64,
    run_seconds: u64,
    cpus: u64,
    limit_seconds: u64,
    succeeded: bool,
    user: usize,
}

impl Log {
    /// Of the jobs submitted from `since`, in seconds from 1970.
    pub fn of(History { cpus, mut jobs }: History, since: i64) -> Self {
        jobs.retain(|job| job.submitted >= since);
        jobs.sort_by_key(|job| (job.submitted, job.started));
        let unix_start_time = since - (since - FIRST_MONDAY).rem_euclid(WEEK_SECONDS);
        // A scheduler needs a limit. Each job's own run time would give it foresight that it never had.
        let unlimited = || jobs.iter().filter(|job| job.limit_seconds.is_none());
        let stand_in = unlimited().map(|job| job.run_seconds).max().unwrap_or(0).max(1);
        let mut users = HashMap::new();
        let row = |(number, job): (usize, &PastJob)| {
            let next_user = users.len() + 1;
            Row {
                number,
                submit_seconds: job.submitted - unix_start_time,
                wait_seconds: (job.started - job.submitted).max(0),
                // Zero would be read as a job that never ran.
                run_seconds: job.run_seconds.max(1),
                cpus: job.cpus,
                limit_seconds: job.limit_seconds.unwrap_or(stand_in).max(1),
                succeeded: job.succeeded,
                user: *users.entry(job.user.clone()).or_insert(next_user),
            }
        };
        Self {
            cpus,
            unix_start_time,
            jobs_without_limit: unlimited().count(),
            jobs: (1..).zip(&jobs).map(row).collect(),
        }
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpus, unix_start_time, jobs_without_limit, jobs } = self;
        writeln!(f, "; Version: 2.2\n; Conversion: gridmoot {}", crate::VERSION)?;
        writeln!(f, "; MaxJobs: {0}\n; MaxRecords: {0}\n; MaxProcs: {cpus}", jobs.len())?;
        writeln!(f, "; UnixStartTime: {unix_start_time}\n; TimeZoneString: UTC")?;
        if *jobs_without_limit > 0 {
            writeln!(
                f,
                "; Note: the jobs with no time limit ({jobs_without_limit}) have the longest run among them as one"
            )?;
        }
        for Row { number, submit_seconds, wait_seconds, run_seconds, cpus, limit_seconds, succeeded, user } in
            jobs
        {
            write!(
                f,
                "{number} {submit_seconds} {wait_seconds} {run_seconds} {cpus} -1 -1 {cpus} {limit_seconds} -1 "
            )?;
            writeln!(f, "{} {user} -1 -1 -1 -1 -1 -1", u8::from(*succeeded))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_numbered_as_they_come_and_unlimited_jobs_get_their_longest_run() {
        let tuesday = FIRST_MONDAY + 100 * WEEK_SECONDS + 86_400;
        let job = |(user, after, run_seconds, limit_seconds): (&str, i64, u64, Option<u64>)| PastJob {
            user: user.to_owned(),
            submitted: tuesday + after,
            started: tuesday + after + 7,
            run_seconds,
            limit_seconds,
            cpus: 2,
            succeeded: true,
        };
        let jobs = [
            ("ada", 20, 0, None),
            ("zoe", 10, 900, Some(3600)),
            ("zoe", 30, 50, None),
            ("early", -1, 99, None),
        ];
        let log = Log::of(History { cpus: 8, jobs: jobs.map(job).into() }, tuesday).to_string();
        assert_eq!(
            Vec::from_iter(log.lines().filter(|line| !line.starts_with(';'))),
            [
                "1 86410 7 900 2 -1 -1 2 3600 -1 1 1 -1 -1 -1 -1 -1 -1",
                "2 86420 7 1 2 -1 -1 2 50 -1 1 2 -1 -1 -1 -1 -1 -1",
                "3 86430 7 50 2 -1 -1 2 50 -1 1 1 -1 -1 -1 -1 -1 -1",
            ]
        );
    }
}
