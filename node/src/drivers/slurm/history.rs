//! Every user's past jobs, from `sacct`.

use std::time::Duration;

use anyhow::{Context, bail};

use crate::drivers::{command::Commands, history::PastJob};

/// `Eligible` is when holds and dependencies let it go, so its wait from then is the queue's doing.
const FORMAT: &str = "--format=UID,Eligible,Start,End,ElapsedRaw,AllocCPUS,TimelimitRaw,State";

pub async fn read(commands: &Commands, period: Duration) -> anyhow::Result<Vec<PastJob>> {
    let since = format!("--starttime=now-{}", period.as_secs());
    // `--duplicates` lists each run of a requeued job, and jobs whose number was used again.
    let options = [
        "--local",
        "--noheader",
        "--allusers",
        "--allocations",
        "--duplicates",
        "--parsable2",
        FORMAT,
        &since,
    ];
    match commands.with_variable("SLURM_TIME_FORMAT", "%s").run("sacct", &options).await {
        Ok(printed) => jobs(&printed),
        Err(failure) if failure.says_any(&["is disabled"]) => {
            bail!(
                "this Slurm keeps no history: sacct needs slurmdbd, and says that accounting storage is disabled"
            )
        }
        Err(failure) => Err(failure.into()),
    }
}

fn jobs(printed: &str) -> anyhow::Result<Vec<PastJob>> {
    let read =
        |line| job(line).with_context(|| format!("cannot read this line from sacct: {line}")).transpose();
    printed.lines().filter(|line| line.contains('|')).filter_map(read).collect()
}

/// The inner `None` is for a job that has not both run and ended.
fn job(line: &str) -> Option<Option<PastJob>> {
    let fields = Vec::from_iter(line.split('|').map(str::trim));
    let &[user, eligible, start, end, elapsed, cpus, limit_minutes, state] = fields.as_slice() else {
        return None;
    };
    let cpus = cpus.parse().ok()?;
    if cpus == 0 || state == "REVOKED" || [start, end].iter().any(|time| matches!(*time, "Unknown" | "None"))
    {
        return Some(None);
    }
    let started = start.parse().ok()?;
    Some(Some(PastJob {
        user: user.to_owned(),
        submitted: eligible.parse().unwrap_or(started),
        started,
        run_seconds: elapsed.parse().ok()?,
        // Or `UNLIMITED`, or `Partition_Limit`.
        limit_seconds: limit_minutes.parse::<u32>().ok().map(|minutes| u64::from(minutes) * 60),
        cpus,
        succeeded: state == "COMPLETED",
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_jobs_that_have_run_and_ended_are_history() {
        let printed = "A site's banner\n\
                       1001|1000|1005|1065|60|4|10|COMPLETED\n\
                       1002|1010|1020|1030|10|1|UNLIMITED|CANCELLED by 0\n\
                       1002|1010|1020|Unknown|99|1|Partition_Limit|RUNNING\n\
                       1002|Unknown|None|1040|0|1|5|CANCELLED by 1002\n\
                       1002|1010|Unknown|Unknown|0|0|5|PENDING\n";
        let told =
            |job: &PastJob| (job.submitted, job.run_seconds, job.limit_seconds, job.cpus, job.succeeded);
        let found = Vec::from_iter(jobs(printed).unwrap().iter().map(told));
        assert_eq!(found, [(1000, 60, Some(600), 4, true), (1010, 10, None, 1, false)]);
    }

    #[test]
    fn times_in_another_form_are_not_taken_for_jobs_that_never_ran() {
        assert!(
            jobs("0|2027-01-04T10:00:00|2027-01-04T10:00:00|2027-01-04T10:01:00|60|4|10|COMPLETED").is_err()
        );
    }
}
