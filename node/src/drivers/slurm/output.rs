//! Reads what `sbatch`, `squeue` and `sinfo` print.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use gridmoot_config::units::clock_seconds;
use gridmoot_protocol::{
    host::Capacity,
    ids::{AttemptId, Label},
    outcome::{Kill, brief},
    resources::{CPUS, GPUS, MEMORY, Quantities, Resources},
    share::{Environment, Health},
    step::BatchState,
};

use super::request::NAME_PREFIX;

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

struct Machine<'a> {
    partition: &'a str,
    is_default: bool,
    partition_up: bool,
    max_seconds: Option<u64>,
    has: Quantities,
    idle: Quantities,
}

/// The capacity of the named partition, or of the default one.
pub fn capacity(manager: &Label, partition: Option<&Label>, listing: &str) -> anyhow::Result<Capacity> {
    let lines = listing.lines().filter(|line| line.contains('|'));
    let machines: Vec<Machine> = lines
        .map(|line| machine(line).with_context(|| format!("cannot read this line from sinfo: {line}")))
        .collect::<Result<_, _>>()?;
    ensure!(!machines.is_empty(), "sinfo lists no machines");
    let wanted =
        |machine: &&Machine| partition.map_or(machine.is_default, |name| machine.partition == name.as_str());
    let mut capacity = Capacity::unknown(manager.clone());
    let Some(first) = machines.iter().find(wanted) else {
        let known: BTreeSet<&str> = machines.iter().map(|machine| machine.partition).collect();
        let missing = partition.map_or("default partition".to_owned(), |name| format!("partition {name}"));
        let advice =
            format!("Slurm has no {missing}: set `queue` to one of {}", Vec::from_iter(known).join(", "));
        return Ok(Capacity { health: Health::Closed(brief(advice)), ..capacity });
    };
    capacity.queue = first.partition.parse()?;
    capacity.max_seconds = first.max_seconds;
    capacity.health = if first.partition_up {
        Health::Open
    } else {
        Health::Stale(format!("the partition {} is not up", first.partition))
    };
    let mut kinds: BTreeMap<&Quantities, u32> = BTreeMap::new();
    for machine in machines.iter().filter(wanted) {
        *kinds.entry(&machine.has).or_default() += 1;
        capacity.idle.get_or_insert_default().add(&machine.idle, 1);
    }
    let environment = |(has, machines): (&Quantities, u32)| Environment {
        machines,
        each: Resources { quantities: has.clone(), ..Resources::default() },
    };
    capacity.environments = kinds.into_iter().map(environment).collect();
    Ok(capacity)
}

fn machine(line: &str) -> Option<Machine<'_>> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let &[partition, available, time, state, cpus, memory, memory_used, gres, gres_used, ..] =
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
    Some(Machine {
        partition: partition.trim_end_matches('*'),
        is_default: partition.ends_with('*'),
        partition_up: available == "up",
        max_seconds: clock_seconds(time),
        has,
        idle,
    })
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
        let manager = "slurm".parse().unwrap();
        let found = capacity(&manager, None, listing).unwrap();
        assert_eq!((found.queue.as_str(), found.max_seconds), ("gpu", Some(172_800)));
        assert_eq!(found.environments.iter().map(|kind| kind.machines).collect::<Vec<_>>(), [2]);
        assert_eq!(found.idle, Some(Quantities::from_iter([(CPUS, 28), (MEMORY, 56_000 << 20), (GPUS, 3)])));

        let missing = capacity(&manager, Some(&"debug".parse().unwrap()), listing).unwrap();
        assert_eq!(
            missing.health,
            Health::Closed("Slurm has no partition debug: set `queue` to one of gpu, long".into())
        );
    }
}
