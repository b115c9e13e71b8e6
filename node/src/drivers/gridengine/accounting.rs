//! Reads from `qacct -j` why jobs ended. The codes are those of sge_status(5).

use std::collections::BTreeMap;

use gridmoot_protocol::{ids::AttemptId, outcome::Kill, step::BatchState};

use super::text::{amount, assigned, records, seconds};
use crate::drivers::submission::Tag;

pub type Record = BTreeMap<String, String>;

pub fn endings(printed: &str) -> BTreeMap<AttemptId, BatchState> {
    let ending = |record: &Record| {
        let attempt =
            record.get("jobname")?.parse::<Tag>().ok()?.attempt_at(record.get("taskid")?.parse().ok())?;
        Some((attempt, kill(record).map_or(BatchState::Gone, BatchState::Killed)))
    };
    records(printed, "qname").iter().filter_map(ending).collect()
}

pub fn kill(record: &Record) -> Option<Kill> {
    match record.get("failed")?.split([' ', ':']).next()?.parse::<u32>().ok()? {
        // The shepherd died, or the execution daemon has lost the job.
        18..=22 => Some(Kill::NodeFailure),
        24 | 25 => Some(Kill::Preempted),
        37 if is_over_memory(record) => Some(Kill::OutOfMemory),
        37 => Some(Kill::TimeLimit),
        100 => Some(Kill::Removed),
        _ => None,
    }
}

/// One code stands for every limit, so the job's use must tell which it passed.
fn is_over_memory(record: &Record) -> bool {
    let field = |name| record.get(name).map_or("", String::as_str);
    let asked = |name| assigned(field("category"), name);
    if let (Some(limit), Some(ran)) = (asked("h_rt").and_then(seconds), seconds(field("ru_wallclock"))) {
        return ran + 1 < limit;
    }
    let limit = asked("h_vmem").and_then(amount);
    limit
        .zip(amount(field("maxvmem")))
        .is_some_and(|(limit, used)| used >= limit * field("slots").parse().unwrap_or(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::*;

    #[test]
    fn the_limit_that_was_passed_is_told_from_the_jobs_use() {
        let limit = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit";
        for (failed, ran, asked, ending) in [
            (limit, "90s", "h_rt=89,h_vmem=1G", BatchState::Killed(Kill::TimeLimit)),
            (limit, "12s", "h_rt=89,h_vmem=1G", BatchState::Killed(Kill::OutOfMemory)),
            (limit, "12s", "h_vmem=1G", BatchState::Killed(Kill::OutOfMemory)),
            (limit, "1801s", "h_vmem=2G", BatchState::Killed(Kill::TimeLimit)),
            ("100 : assumedly after job", "3s", "", BatchState::Killed(Kill::Removed)),
            ("0    ", "3s", "", BatchState::Gone),
        ] {
            let printed = format!(
                "=====\nqname        short\njobname      gridmoot-{JOB}-7-9\ntaskid       2\nslots        1\n\
                 failed       {failed}\nru_wallclock {ran}\nmaxvmem      1.002GB\ncategory     -q short -l {asked}\n"
            );
            assert_eq!(endings(&printed), [(attempt(8), ending)].into(), "{printed}");
        }
    }
}
