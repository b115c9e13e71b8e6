//! Reads what `condor_submit` and `condor_q` print.

use gridmoot_protocol::{outcome::Kill, step::BatchState};
use serde::Deserialize;

use crate::drivers::{batch::Listed, submission::Tag};

pub const ATTRIBUTES: &str =
    "GridmootTag,ClusterId,ProcId,JobStatus,NumJobStarts,LastVacateTime,HoldReasonCode,HoldReason";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    gridmoot_tag: String,
    cluster_id: u64,
    proc_id: u32,
    job_status: u8,
    #[serde(default)]
    num_job_starts: u32,
    last_vacate_time: Option<u64>,
    #[serde(default)]
    hold_reason_code: u32,
    #[serde(default)]
    hold_reason: String,
}

/// The cluster of `812.0 - 812.9`.
pub fn submitted(printed: &str) -> Option<u64> {
    printed.lines().rev().find_map(|line| line.split_once(" - ")?.0.trim().strip_suffix(".0")?.parse().ok())
}

pub fn listed(jobs: Vec<Job>) -> Vec<Listed> {
    let listed = |job: Job| {
        let attempt = job.gridmoot_tag.parse::<Tag>().ok()?.attempt_at(job.proc_id.checked_add(1))?;
        let (state, is_stuck) = job.state();
        Some(Listed { attempt, id: format!("{}.{}", job.cluster_id, job.proc_id), state, is_stuck })
    };
    jobs.into_iter().filter_map(listed).collect()
}

impl Job {
    /// With whether it is stuck. A runner starts only once, so a job that has lost its slot has ended.
    fn state(&self) -> (BatchState, bool) {
        const IDLE: u8 = 1;
        const COMPLETED: u8 = 4;
        const HELD: u8 = 5;
        match self.job_status {
            IDLE if self.num_job_starts == 0 => (BatchState::Queued { reason: None }, false),
            IDLE if self.last_vacate_time.is_some() => (BatchState::Killed(Kill::Preempted), true),
            IDLE => (BatchState::Killed(Kill::NodeFailure), true),
            COMPLETED => (BatchState::Gone, false),
            HELD => self.held(),
            // A removed job is listed until its processes are dead.
            _ => (BatchState::Running, false),
        }
    }

    fn held(&self) -> (BatchState, bool) {
        const USER_REQUEST: u32 = 1;
        const SUBMITTED_ON_HOLD: u32 = 15;
        const OUT_OF_RESOURCES: u32 = 34;
        const DURATION_EXCEEDED: [u32; 2] = [46, 47];
        // The job's, the machine's and the pool's. Only their words say which limit was passed.
        const POLICIES: [u32; 3] = [3, 21, 26];
        let (code, started) = (self.hold_reason_code, self.num_job_starts > 0);
        let reason = format!("held in HTCondor: {} (code {code})", self.hold_reason);
        let names = |word| self.hold_reason.to_lowercase().contains(word);
        let by_policy = started && POLICIES.contains(&code);
        let ending = match code {
            USER_REQUEST | SUBMITTED_ON_HOLD if !started => {
                return (BatchState::Queued { reason: Some(reason) }, false);
            }
            OUT_OF_RESOURCES if !names("disk") => BatchState::Killed(Kill::OutOfMemory),
            _ if DURATION_EXCEEDED.contains(&code) => BatchState::Killed(Kill::TimeLimit),
            _ if by_policy && names("memory") => BatchState::Killed(Kill::OutOfMemory),
            _ if by_policy && names("time") => BatchState::Killed(Kill::TimeLimit),
            _ if by_policy || [USER_REQUEST, OUT_OF_RESOURCES].contains(&code) => {
                BatchState::Killed(Kill::Removed)
            }
            _ => BatchState::Declined(reason),
        };
        (ending, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::*;

    fn job(rest: &str) -> Listed {
        let ad =
            format!(r#"[{{"GridmootTag": "gridmoot-{JOB}-7-9", "ClusterId": 12, "ProcId": 1, {rest}}}]"#);
        listed(serde_json::from_str(&ad).unwrap()).remove(0)
    }

    #[test]
    fn the_cluster_is_found_behind_a_banner() {
        assert_eq!(submitted("Queue 3.0 - busy\n812.0 - 812.9\n"), Some(812));
        assert_eq!(submitted("16 CPUs granted\n"), None);
    }

    #[test]
    fn a_job_that_cannot_go_on_is_stuck_with_its_cause() {
        assert_eq!(job(r#""JobStatus": 2"#), Listed::new(attempt(8), "12.1", BatchState::Running));
        for (ad, kill) in [
            (r#""JobStatus": 5, "HoldReasonCode": 34"#, Kill::OutOfMemory),
            (r#""JobStatus": 5, "HoldReasonCode": 47"#, Kill::TimeLimit),
            (
                r#""JobStatus": 5, "HoldReasonCode": 26, "HoldReason": "Memory use too high""#,
                Kill::OutOfMemory,
            ),
            (r#""JobStatus": 5, "HoldReasonCode": 1"#, Kill::Removed),
            (r#""JobStatus": 1, "LastVacateTime": 1800000000"#, Kill::Preempted),
            (r#""JobStatus": 1"#, Kill::NodeFailure),
        ] {
            let found = job(&format!(r#""NumJobStarts": 1, {ad}"#));
            assert_eq!((found.state, found.is_stuck), (BatchState::Killed(kill), true), "{ad}");
        }
        let unstartable = job(r#""JobStatus": 5, "HoldReasonCode": 6, "HoldReason": "no such file""#);
        assert_eq!(unstartable.state, BatchState::Declined("held in HTCondor: no such file (code 6)".into()));
    }
}
