//! Reads what `qsub` and `qstat -f` print of jobs.

use gridmoot_protocol::{ids::AttemptId, outcome::Kill, step::BatchState};

use super::text::{Record, records};
use crate::drivers::{batch::Listed, submission::Tag};

/// `812.server`, or `812[].server` for an array.
pub fn submitted(printed: &str) -> Option<&str> {
    printed.lines().rev().map(str::trim).find(|line| {
        let number = line.split('.').next().unwrap_or_default().trim_end_matches("[]");
        number.parse::<u64>().is_ok() && !line.contains(char::is_whitespace)
    })
}

/// A finished job of a live array may be listed with no word of how it ended, and is left out.
pub fn listed(printed: &str) -> Vec<Listed> {
    let job = |record: Record| {
        let attempt = attempt(&record)?;
        let comment = record.get("comment");
        let queued = |what: &str| BatchState::Queued {
            reason: Some(
                comment
                    .map_or_else(|| format!("{what} in PBS"), |comment| format!("{what} in PBS: {comment}")),
            ),
        };
        // The server holds a job that it has failed to start twenty times.
        let is_stuck = record.get("job_state") == Some("H")
            && comment.is_some_and(|text| text.contains("too many failed"));
        let state = match record.get("job_state")? {
            _ if is_stuck => BatchState::Declined(format!("held in PBS: {}", comment?)),
            "H" => queued("held"),
            "Q" | "W" | "T" | "M" => queued("queued"),
            "F" | "X" => ending(&record)?,
            _ => BatchState::Running,
        };
        Some(Listed { attempt, id: record.name, state, is_stuck })
    };
    records(printed, "Job Id:").into_iter().filter_map(job).collect()
}

pub fn endings(printed: &str) -> impl Iterator<Item = (AttemptId, BatchState)> {
    records(printed, "Job Id:").into_iter().filter_map(|record| Some((attempt(&record)?, ending(&record)?)))
}

fn attempt(record: &Record) -> Option<AttemptId> {
    let position = record.name.split(['[', ']']).nth(1).and_then(|position| position.parse().ok());
    record.get("job_name")?.parse::<Tag>().ok()?.attempt_at(position)
}

/// Negative statuses are PBS's own, the `JOB_EXEC_` codes.
pub fn ending(record: &Record) -> Option<BatchState> {
    Some(match record.get("exit_status")?.parse::<i32>().ok()? {
        0 => BatchState::Gone,
        // KILL_WALLTIME and KILL_CPUT.
        -29 | -28 => BatchState::Killed(Kill::TimeLimit),
        // KILL_VMEM, KILL_MEM and KILL_HPMEM.
        -26 | -27 | -31 => BatchState::Killed(Kill::OutOfMemory),
        // INITABT, RERUN_SIS_FAIL and RERUN_MS_FAIL.
        -4 | -14 | -20 => BatchState::Killed(Kill::NodeFailure),
        // RERUN and CHKP.
        -11 | -12 => BatchState::Killed(Kill::Preempted),
        // KILL_NCPUS_BURST, KILL_NCPUS_SUM, or 256 and a signal.
        -24 | -25 | 256.. => BatchState::Killed(Kill::Removed),
        // The runner's own record says what became of the job, if the runner started at all.
        status => BatchState::Declined(format!(
            "PBS could not start the runner (exit status {status}); can its compute nodes reach the spool?"
        )),
    })
}
