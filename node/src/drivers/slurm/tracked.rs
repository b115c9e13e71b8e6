//! What `squeue` and `sacct` say of jobs that their owners have submitted.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use gridmoot_protocol::{
    origin::{Seen, Sighting, Tracked, Whereabouts},
    outcome::{Ending, Kill},
    step::BatchState,
};

use super::jobs::state;
pub use super::jobs::submitted as accepted;
use crate::drivers::{
    command::Commands,
    tracking::{Entries, cluster_option},
};

/// None of these is a user's own text, which could pass for further lines.
const QUEUE_FORMAT: &str = "--Format=ArrayJobID:|,ArrayTaskID:|,UserName:|,State:|,exit_code:|,TimeUsed:|,JobID:|,BatchHost:|,Reason:|";
const HISTORY_FORMAT: &str = "--format=JobID,User,State,ExitCode,Elapsed,JobIDRaw,NodeList";

pub async fn queue(commands: &Commands, jobs: &[Tracked]) -> anyhow::Result<Entries> {
    let options = ["--noheader", "--all", "--array", "--states=all", QUEUE_FORMAT];
    let answer = commands.run("squeue", &about(jobs, &options)).await;
    Ok(answer.or_else(|failure| failure.excuse(&["Invalid job id"]))?.lines().filter_map(queued).collect())
}

pub async fn history(commands: &Commands, jobs: &[Tracked]) -> anyhow::Result<Entries> {
    let options = ["--noheader", "--allusers", "--allocations", "--parsable2", HISTORY_FORMAT];
    let answer = commands.run("sacct", &about(jobs, &options)).await;
    Ok(answer.or_else(|failure| failure.excuse(&["is disabled"]))?.lines().filter_map(recorded).collect())
}

fn about(jobs: &[Tracked], options: &[&str]) -> Vec<String> {
    let numbers = Vec::from_iter(jobs.iter().map(|job| job.batch.number.to_string()));
    let cluster = jobs.iter().take(1).flat_map(|job| cluster_option(&job.batch));
    let options = options.iter().map(ToString::to_string);
    options.chain(cluster).chain([format!("--jobs={}", numbers.join(","))]).collect()
}

fn queued(line: &str) -> Option<(u64, Sighting)> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let &[number, indices, user, word, status, ran, id, host, reason, ..] = fields.as_slice() else {
        return None;
    };
    let seen = seen(word, reason, ExitStatus::from_raw(status.parse().ok()?), ran);
    Some((number.parse().ok()?, sighting(user, indices, seen, id, host)))
}

/// Only endings, since accounting can lag behind the queue, or miss an end for good.
fn recorded(line: &str) -> Option<(u64, Sighting)> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let &[job, user, word, status, ran, id, hosts] = fields.as_slice() else { return None };
    let ((number, indices), (code, signal)) =
        (job.split_once('_').unwrap_or((job, "")), status.split_once(':')?);
    let status = ExitStatus::from_raw(i32::from(code.parse::<u8>().ok()?) << 8 | signal.parse::<i32>().ok()?);
    let seen = Some(seen(word, "None", status, ran)).filter(|seen| matches!(seen, Seen::Ended { .. }))?;
    Some((number.parse().ok()?, sighting(user, indices, seen, id, hosts)))
}

fn sighting(user: &str, indices: &str, seen: Seen, id: &str, host: &str) -> Sighting {
    let indices = indices.trim_matches(['[', ']']).split('%').next().and_then(|list| list.parse().ok());
    let host = host.split('.').next().unwrap_or_default().to_owned();
    Sighting {
        user: user.to_owned(),
        indices,
        seen,
        whereabouts: Some(Whereabouts { id: id.to_owned(), host }),
    }
}

fn seen(word: &str, reason: &str, status: ExitStatus, ran: &str) -> Seen {
    let ending = match (state(word, reason), status.code(), status.signal()) {
        (BatchState::Queued { reason }, ..) => return Seen::Queued { reason },
        (BatchState::Running, ..) => return Seen::Running,
        (BatchState::Killed(Kill::Removed), ..) => Ending::Cancelled,
        (BatchState::Killed(kill), ..) => Ending::Killed(kill),
        // Slurm gives this reason for a death by a signal too. Its own error codes read as higher signals.
        (.., None | Some(32..)) if reason == "JobLaunchFailure" => Ending::NotStarted(
            "Slurm could not launch it; do its directory and those of its logs exist?".to_owned(),
        ),
        (_, _, Some(signal)) => Ending::Signalled(signal as u8),
        (_, Some(code @ 1..), _) | (BatchState::Gone, Some(code), _) => Ending::Exited(code as u8),
        _ => Ending::Lost(format!("Slurm says only that it is {word} ({reason})")),
    };
    let fields = ran.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let seconds = fields.map(|(field, unit)| field.parse::<u64>().unwrap_or(0) * unit).sum();
    Seen::Ended { ending, wall: Duration::from_secs(seconds) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(entry: Option<(u64, Sighting)>) -> Option<(Ending, u64)> {
        let Seen::Ended { ending, wall } = entry?.1.seen else { return None };
        Some((ending, wall.as_secs()))
    }

    #[test]
    fn only_a_completed_job_with_exit_code_0_has_succeeded() {
        let listed = |word, status| ending(queued(&format!("812|3|ada|{word}|{status}|1:02|815|n1|None|")));
        assert_eq!(listed("COMPLETED", 0), Some((Ending::Exited(0), 62)));
        assert_eq!(listed("FAILED", 3 << 8), Some((Ending::Exited(3), 62)));
        assert_eq!(listed("FAILED", 11), Some((Ending::Signalled(11), 62)));
        assert_eq!(listed("TIMEOUT", 0), Some((Ending::Killed(Kill::TimeLimit), 62)));
        assert!(matches!(listed("FAILED", 0), Some((Ending::Lost(_), _))));
        assert_eq!(listed("COMPLETING", 0), None);
        let unlaunched =
            |status| ending(queued(&format!("812|N/A|ada|FAILED|{status}|0:00|812|n1|JobLaunchFailure|")));
        assert_eq!(unlaunched(11), Some((Ending::Signalled(11), 0)));
        assert!(matches!(unlaunched(4021), Some((Ending::NotStarted(_), _))));
    }

    #[test]
    fn accounting_gives_endings_and_ranges() {
        assert_eq!(
            ending(recorded("812_3|ada|FAILED|7:0|1-00:00:01|815|n1")),
            Some((Ending::Exited(7), 86_401))
        );
        assert_eq!(recorded("812|ada|RUNNING|0:0|00:00:01|812|n1"), None);
        let (_, rest) = recorded("812_[4-9%2]|ada|CANCELLED by 1001|0:0|00:00:00|812|None assigned").unwrap();
        assert_eq!(rest.indices, "4-9".parse().ok());
    }
}
