//! What `qstat` and `qacct` say of jobs that their owners have submitted.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use anyhow::ensure;
use gridmoot_protocol::{
    origin::{Seen, Sighting, Tracked, Whereabouts},
    outcome::{Ending, brief},
    step::BatchState,
};
use roxmltree::{Document, Node};

use super::{
    accounting::{Record, kill},
    jobs::state,
    text::{child, records, seconds},
};
use crate::drivers::{command::Commands, tracking::Entries};

/// `812`, `812.3-9:3`, or the sentence that a wrapper which drops `-terse` lets through.
pub fn accepted(printed: &str) -> Option<u64> {
    printed.lines().rev().map(str::trim).find_map(|line| {
        let id = line.strip_prefix("Your job").map_or(Some(line), |sentence| sentence.split(' ').nth(1))?;
        id.split_once('.')
            .filter(|(_, range)| range.contains(':'))
            .map_or(id, |(number, _)| number)
            .parse()
            .ok()
    })
}

pub async fn queue(commands: &Commands, jobs: &[Tracked]) -> anyhow::Result<Entries> {
    let owners = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|job| job.owner.as_str())));
    let listing = commands.run("qstat", &["-xml", "-u", &owners.join(","), "-s", "prs"]).await?;
    let document = Document::parse(&listing)?;
    // With its master down, qstat prints the error as XML.
    ensure!(document.root_element().has_tag_name("job_info"), "qstat gave no list of jobs");
    Ok(document.descendants().filter(|node| node.has_tag_name("job_list")).filter_map(queued).collect())
}

/// Each call reads the whole accounting file, so there is one, however many jobs it is about.
pub async fn history(commands: &Commands, jobs: &[Tracked]) -> anyhow::Result<Entries> {
    let oldest = jobs.iter().filter_map(|job| SystemTime::from(job.submitted).elapsed().ok()).max();
    // Numbers wrap around, so older records may be of other jobs.
    let mut options = vec!["-d".to_owned(), (oldest.unwrap_or_default().as_secs() / 86_400 + 2).to_string()];
    let numbers = BTreeSet::from_iter(jobs.iter().map(|job| job.batch.number));
    options.extend(match jobs {
        [only] => vec!["-j".to_owned(), only.batch.number.to_string()],
        [first, ..] if jobs.iter().all(|job| job.owner == first.owner) => {
            vec!["-o".to_owned(), first.owner.to_string(), "-j".to_owned()]
        }
        _ => vec!["-j".to_owned()],
    });
    let answer = commands.run("qacct", &options).await;
    let printed =
        answer.or_else(|failure| failure.excuse(&["not found", "no jobs running", "No such file"]))?;
    let is_asked = |(number, _): &(u64, Sighting)| numbers.contains(number);
    Ok(records(&printed, "qname").iter().filter_map(recorded).filter(is_asked).collect())
}

fn queued(job: Node) -> Option<(u64, Sighting)> {
    let number = child(job, "JB_job_number")?;
    let seen = match state(child(job, "state")?) {
        BatchState::Queued { reason } => Seen::Queued { reason },
        BatchState::Declined(fault) => Seen::Queued {
            reason: Some(format!(
                "{fault}: `qstat -j {number}` says why, and `qmod -cj {number}` tries again"
            )),
        },
        _ => Seen::Running,
    };
    let host = child(job, "queue_name").and_then(|queue| Some(queue.split_once('@')?.1));
    let sighting = Sighting {
        user: child(job, "JB_owner")?.to_owned(),
        indices: child(job, "tasks").and_then(|list| list.parse().ok()),
        seen,
        whereabouts: host.map(|host| Whereabouts { id: number.to_owned(), host: host.to_owned() }),
    };
    Some((number.parse().ok()?, sighting))
}

fn recorded(record: &Record) -> Option<(u64, Sighting)> {
    // The tasks that a parallel job starts on other machines have records of their own.
    if record.get("pe_taskid").is_some_and(|task| task != "NONE") {
        return None;
    }
    let (number, failed) = (record.get("jobnumber")?, record.get("failed")?);
    let code = record.get("exit_status")?.split(' ').next()?.parse::<u8>().ok();
    let ending = match (kill(record), code) {
        (Some(kill), _) => Ending::Killed(kill),
        (None, Some(code)) if failed.starts_with('0') => Ending::Exited(code),
        _ => Ending::Lost(brief(format!("Grid Engine says that it failed ({failed})"))),
    };
    let wall = Duration::from_secs(record.get("ru_wallclock").and_then(|ran| seconds(ran)).unwrap_or(0));
    let sighting = Sighting {
        user: record.get("owner")?.clone(),
        indices: record.get("taskid")?.parse().ok(),
        seen: Seen::Ended { ending, wall },
        whereabouts: record
            .get("hostname")
            .map(|host| Whereabouts { id: number.clone(), host: host.clone() }),
    };
    Some((number.parse().ok()?, sighting))
}
