//! Reads what `sbatch`, `squeue` and `sinfo` print.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use gridmoot_config::units::clock_seconds;
use gridmoot_protocol::{
    ids::{AttemptId, Label},
    outcome::Kill,
    resources::{CPUS, GPUS, MEMORY, Quantities, Resources},
    share::Health,
    step::BatchState,
};

use super::request::NAME_PREFIX;
use crate::drivers::inventory::{Inventory, Machine, Queue};

pub const JOB_FORMAT: &str = "%j|%T|%r";
pub const NODE_FORMAT: &str =
    "Partition:|,Available:|,Time:|,StateLong:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,GresUsed:|,NodeList:|";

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

pub fn jobs(listing: &str) -> BTreeMap<AttemptId, BatchState> {
    let job = |line: &str| {
        let mut fields = line.trim().strip_prefix(NAME_PREFIX)?.splitn(3, '|');
        Some((fields.next()?.parse().ok()?, state(fields.next()?, fields.next()?)))
    };
    listing.lines().filter_map(job).collect()
}

fn state(name: &str, reason: &str) -> BatchState {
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

/// `sinfo --Node` lists a machine once for each of its partitions.
pub fn inventory(listing: &str) -> anyhow::Result<Inventory> {
    let (mut queues, mut machines) = (BTreeMap::new(), BTreeMap::new());
    for line in listing.lines().filter(|line| line.contains('|')) {
        let (queue, name, machine) =
            machine(line).with_context(|| format!("cannot read this line from sinfo: {line}"))?;
        machines.entry(name).or_insert(machine).queues.push(queue.name.clone());
        queues.insert(queue.name.clone(), queue);
    }
    ensure!(!machines.is_empty(), "sinfo lists no machines");
    Ok(Inventory { queues: queues.into_values().collect(), machines: machines.into_values().collect() })
}

fn machine(line: &str) -> Option<(Queue, &str, Machine)> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let &[partition, available, time, state, cpus, memory, memory_used, gres, gres_used, name, ..] =
        fields.as_slice()
    else {
        return None;
    };
    let &[_allocated, idle_cpus, _other, cpus] =
        cpus.split('/').map(|count| count.parse().ok()).collect::<Option<Vec<u64>>>()?.as_slice()
    else {
        return None;
    };
    // A machine whose memory is not configured reports 1 MiB.
    let memory =
        memory.parse::<u64>().ok().map(|mebibytes| if mebibytes > 1 { mebibytes << 20 } else { 0 })?;
    let has = Quantities::from_iter([(CPUS, cpus), (MEMORY, memory), (GPUS, gpus(gres))]);
    let mut idle = Quantities::default();
    // `~` and `#` mark machines that power up on demand; other marks mean that it takes no work.
    if matches!(state.trim_end_matches(['~', '#', '+', '-']), "idle" | "mixed" | "allocated" | "completing") {
        idle = has.clone();
        idle.set(CPUS, idle_cpus);
        idle.subtract(
            &Quantities::from_iter([
                (MEMORY, memory_used.parse::<u64>().ok()? << 20),
                (GPUS, gpus(gres_used)),
            ]),
            1,
        );
    }
    let queue = Queue {
        name: partition.trim_end_matches('*').parse().ok()?,
        is_default: partition.ends_with('*'),
        health: match available {
            "up" => Health::Open,
            _ => Health::Paused(format!("the partition is {available}")),
        },
        max_seconds: clock_seconds(time),
    };
    let has = Resources { quantities: has, ..Resources::default() };
    Some((queue, name, Machine { queues: Vec::new(), has, idle: Some(idle) }))
}

/// Counts the GPUs in a list such as `gpu:a100:4(S:0,1),gpu:2,mps:400`.
fn gpus(gres: &str) -> u64 {
    let outside_brackets: String = gres.split(['(', ')']).step_by(2).collect();
    let counts = outside_brackets
        .split(',')
        .filter_map(|item| item.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<u64>().ok());
    counts.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn like_machines_are_grouped_and_drained_ones_are_not_idle() {
        let listing = "gpu*|up|2-00:00:00|mixed|4/28/0/32|64000|8000|gpu:a100:4(S:0,1)|gpu:a100:1(IDX:0,2)|g1|\n\
                       gpu*|up|2-00:00:00|drained|0/0/32/32|64000|0|gpu:a100:4(S:0,1)|gpu:a100:0(IDX:N/A)|g2|\n\
                       long|up|infinite|idle|0/8/0/8|1|0|(null)|(null)|c1|\n";
        let found = &inventory(listing).unwrap().capacity("slurm".parse().unwrap()).queues[0];
        assert_eq!((found.name.as_str(), found.max_seconds), ("gpu", Some(172_800)));
        assert_eq!(found.environments.iter().map(|kind| kind.machines).collect::<Vec<_>>(), [2]);
        assert_eq!(found.idle, Some(Quantities::from_iter([(CPUS, 28), (MEMORY, 56_000 << 20), (GPUS, 3)])));
    }
}
