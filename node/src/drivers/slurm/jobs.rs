//! Reads what `sbatch` and `squeue` print.

use gridmoot_protocol::{ids::Label, outcome::Kill, step::BatchState};

use crate::drivers::batch::{Listed, positions};

/// The name, the id of the job or its array, the position, the state and the reason.
pub const FORMAT: &str = "%j|%F|%K|%T|%r";

/// The job id and cluster. A site's wrapper may print a banner, or ignore `--parsable`.
pub fn submitted(printed: &str) -> Option<(u64, Option<Label>)> {
    printed.lines().rev().map(str::trim).find_map(|line| {
        let (line, separator) =
            line.strip_prefix("Submitted batch job ").map_or((line, ";"), |rest| (rest, " on cluster "));
        match line.split_once(separator) {
            Some((id, cluster)) => Some((id.parse().ok()?, Some(cluster.parse().ok()?))),
            None => Some((line.parse().ok()?, None)),
        }
    })
}

/// Ids are written as sbatch writes them: `812_3;north`.
pub fn listed(listing: &str, cluster: Option<&str>) -> Vec<Listed> {
    let suffix = cluster.map(|cluster| format!(";{cluster}")).unwrap_or_default();
    let mut listed = Vec::new();
    for line in listing.lines() {
        let fields: Vec<&str> = line.trim().splitn(5, '|').collect();
        let &[name, id, list, word, reason] = fields.as_slice() else { continue };
        let Ok(tag) = name.parse() else { continue };
        for (attempt, position) in positions(tag, list) {
            let position = position.map(|position| format!("_{position}")).unwrap_or_default();
            let job = Listed::new(attempt, format!("{id}{position}{suffix}"), state(word, reason));
            listed.push(unless_held_for_good(job, reason));
        }
    }
    listed
}

pub fn split_id(id: &str) -> (&str, Option<&str>) {
    id.split_once(';').map_or((id, None), |(id, cluster)| (id, Some(cluster)))
}

/// Slurm holds a job whose launch has failed, and nobody is there to release it.
fn unless_held_for_good(job: Listed, reason: &str) -> Listed {
    if matches!(job.state, BatchState::Queued { .. }) && reason.replace('_', " ").contains("requeued held") {
        return Listed {
            state: BatchState::Declined(format!("Slurm holds it: {reason}")),
            is_stuck: true,
            ..job
        };
    }
    job
}

pub fn state(name: &str, reason: &str) -> BatchState {
    match name.split_whitespace().next().unwrap_or_default() {
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD" | "RESV_DEL_HOLD"
        | "SPECIAL_EXIT" => {
            BatchState::Queued { reason: (reason != "None").then(|| format!("pending in Slurm ({reason})")) }
        }
        "COMPLETED" => BatchState::Gone,
        // The runner's own record says what became of the job, if the runner started at all.
        "FAILED" | "REVOKED" => BatchState::Declined(format!(
            "Slurm could not start the runner ({name}, {reason}); can its compute nodes reach the spool?"
        )),
        "TIMEOUT" | "DEADLINE" => BatchState::Killed(Kill::TimeLimit),
        "OUT_OF_MEMORY" => BatchState::Killed(Kill::OutOfMemory),
        "NODE_FAIL" | "BOOT_FAIL" => BatchState::Killed(Kill::NodeFailure),
        "PREEMPTED" => BatchState::Killed(Kill::Preempted),
        "CANCELLED" => BatchState::Killed(Kill::Removed),
        // A state that is not known to be final is waited out.
        _ => BatchState::Running,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::*;

    #[test]
    fn the_job_id_is_found_in_every_form_of_answer() {
        let answer =
            |printed| submitted(printed).map(|(id, cluster)| (id, cluster.map(|name| name.to_string())));
        assert_eq!(answer("812\n"), Some((812, None)));
        assert_eq!(answer("812;north\n"), Some((812, Some("north".into()))));
        assert_eq!(answer("Submitted batch job 812 on cluster n2\n"), Some((812, Some("n2".into()))));
        assert_eq!(answer("You asked for 16 CPUs\n812\n16 jobs are ahead\n"), Some((812, None)));
        assert_eq!(answer("16 CPUs granted\n"), None);
    }

    #[test]
    fn only_final_states_end_a_job() {
        assert_eq!(state("COMPLETING", "None"), BatchState::Running);
        assert_eq!(state("SOME_NEW_STATE", "None"), BatchState::Running);
        assert_eq!(state("CANCELLED by 1001", "None"), BatchState::Killed(Kill::Removed));
        assert_eq!(state("OUT_OF_MEMORY", "None"), BatchState::Killed(Kill::OutOfMemory));
    }

    #[test]
    fn each_job_of_an_array_is_its_own_attempt() {
        let listing = format!(
            "CLUSTER: north\ngridmoot-{JOB}-7-9|812|2|RUNNING|None\ngridmoot-{JOB}-7-9|812|N/A|CANCELLED|None\n\
             gridmoot-{JOB}-4|813|N/A|TIMEOUT|TimeLimit\nanalysis|814|N/A|RUNNING|None\n"
        );
        let expected = [
            Listed::new(attempt(8), "812_2;north", BatchState::Running),
            Listed::new(attempt(4), "813;north", BatchState::Killed(Kill::TimeLimit)),
        ];
        assert_eq!(listed(&listing, Some("north")), expected);
    }
}
