//! What `qstat` says of jobs that their owners have submitted.

use std::{collections::BTreeSet, time::Duration};

use gridmoot_protocol::{
    index_set::IndexSet,
    origin::{BatchJob, Seen, Sighting, Tracked, Whereabouts},
    outcome::Ending,
    step::BatchState,
};

use super::{
    ENDED_MEANWHILE,
    jobs::{ending, submitted},
    text::{Record, records},
};
use crate::drivers::{
    command::{Commands, Failure},
    tracking::Entries,
};

pub fn accepted(printed: &str) -> Option<u64> {
    number(submitted(printed)?)
}

pub fn id(job: &BatchJob, is_array: bool) -> String {
    format!("{}{}", job.number, if is_array { "[]" } else { "" })
}

pub async fn queue(commands: &Commands, jobs: &[Tracked]) -> anyhow::Result<Entries> {
    Ok(ask(commands, &["-f", "-t"], jobs).await?)
}

pub async fn history(commands: &Commands, jobs: &[Tracked]) -> anyhow::Result<Entries> {
    match ask(commands, &["-x", "-f", "-t"], jobs).await {
        Err(failure) if failure.says_any(&["not configured to maintain job history"]) => Ok(Entries::new()),
        answer => Ok(answer?),
    }
}

/// A job's variables are printed as they are, and can pass for further records. So an answer that has
/// a record too many is asked for again in halves, and an answer about one job counts only for that job.
/// `-F json` is no way out: common variables make it invalid, and some versions list only the first job.
async fn ask(commands: &Commands, options: &[&str], jobs: &[Tracked]) -> Result<Entries, Failure> {
    let ids = BTreeSet::from_iter(jobs.iter().map(|job| id(&job.batch, job.is_array)));
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    let (mut questions, mut entries) = (vec![ids.as_slice()], Entries::new());
    while let Some(asked) = questions.pop() {
        let answer = commands.run("qstat", &[options, asked].concat()).await;
        let absent = answer.as_ref().err().map_or(0, Failure::complaints);
        let records = records(&answer.or_else(|failure| failure.excuse(&ENDED_MEANWHILE))?, "Job Id:");
        let found = records.iter().filter_map(entry);
        match asked {
            [only] => entries.extend(found.filter(|(job, _)| Some(*job) == number(only))),
            _ if whole_jobs(&records).is_some_and(|listed| listed + absent == asked.len()) => {
                entries.extend(found)
            }
            _ => questions.extend(asked.chunks(asked.len().div_ceil(2).max(1))),
        }
    }
    Ok(entries)
}

/// How many records are not of subjobs. `None` if a subjob stands anywhere but under its own array.
fn whole_jobs(records: &[Record]) -> Option<usize> {
    let jobs = records.chunk_by(|_, next| index(&next.name).is_some());
    let is_one_job = |job: &[Record]| {
        index(&job[0].name).is_none() && job.iter().all(|it| number(&it.name) == number(&job[0].name))
    };
    jobs.map(|job| is_one_job(job).then_some(1)).sum()
}

fn index(id: &str) -> Option<IndexSet> {
    id.split(['[', ']']).nth(1).filter(|index| !index.is_empty())?.parse().ok()
}

fn number(id: &str) -> Option<u64> {
    id.split(['.', '[']).next()?.parse().ok()
}

fn entry(record: &Record) -> Option<(u64, Sighting)> {
    let wall = Duration::from_secs(record.seconds("resources_used.walltime").unwrap_or(0));
    let seen = match record.get("job_state")? {
        "H" | "Q" | "W" | "T" | "M" => {
            Seen::Queued { reason: record.get("comment").map(|comment| format!("waiting in PBS: {comment}")) }
        }
        // A job that was deleted while it waited has no exit status.
        "F" if record.get("exit_status").is_none() => Seen::Ended { ending: Ending::Cancelled, wall },
        "F" | "X" | "C" => Seen::Ended { ending: outcome(record)?, wall },
        _ => Seen::Running,
    };
    let host = record.get("exec_host").and_then(|hosts| hosts.split('/').next()).unwrap_or_default();
    let sighting = Sighting {
        user: record.get("job_owner")?.split('@').next()?.to_owned(),
        indices: index(&record.name),
        seen,
        whereabouts: Some(Whereabouts { id: record.name.clone(), host: host.to_owned() }),
    };
    Some((number(&record.name)?, sighting))
}

fn outcome(record: &Record) -> Option<Ending> {
    let status = record.get("exit_status")?;
    Some(match (ending(record)?, status.parse()) {
        (BatchState::Killed(kill), _) => Ending::Killed(kill),
        (_, Ok(code)) => Ending::Exited(code),
        _ => Ending::NotStarted(format!("PBS gave it the exit status {status}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subjob_has_its_owner_index_and_exit_code() {
        let printed =
            "Job Id: 812[3].head\n    Job_Owner = ada@login\n    job_state = X\n    Exit_status = 7\n";
        let (number, sighting) = entry(&records(printed, "Job Id:")[0]).unwrap();
        assert_eq!((number, sighting.user.as_str(), sighting.indices), (812, "ada", "3".parse().ok()));
        assert_eq!(sighting.seen, Seen::Ended { ending: Ending::Exited(7), wall: Duration::ZERO });
    }
}
