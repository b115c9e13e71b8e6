//! Reads what `sinfo --Node` prints: a line for each machine in each of its partitions.

use std::collections::BTreeMap;

use anyhow::Context;
use gridmoot_config::units::clock_seconds;
use gridmoot_protocol::{
    ids::Label,
    resources::{CPU_STEP, CPUS},
    share::Health,
};

use crate::drivers::inventory::{Machine, Queue, amounts};

pub const FORMAT: &str = "Partition:|,Available:|,Time:|,StateLong:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,GresUsed:|,NodeList:|,Sockets:|,Cores:|,OverSubscribe:|";

/// `whole_machines` is for a Slurm that shares no machine between jobs.
pub fn queues(listing: &str, whole_machines: bool) -> anyhow::Result<Vec<Queue>> {
    let mut queues: BTreeMap<Label, Queue> = BTreeMap::new();
    for line in listing.lines().filter(|line| line.contains('|')) {
        let unreadable = || format!("cannot read this line from sinfo: {line}");
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let (&[partition, available, time], rest) = fields.split_first_chunk().with_context(unreadable)?;
        // No job could name it.
        let Ok(name) = partition.trim_end_matches('*').parse::<Label>() else { continue };
        let queue = queues.entry(name.clone()).or_insert_with(|| Queue {
            is_default: partition.ends_with('*'),
            health: match available {
                "up" => Health::Open,
                _ => Health::Paused(format!("the partition is {available}")),
            },
            max_seconds: clock_seconds(time),
            ..Queue::open(name, Vec::new())
        });
        let (mut machine, gres) = machine(rest).with_context(unreadable)?;
        if let Some(step @ 2..) = cpu_step(rest, machine.has.quantities.get(CPUS), whole_machines) {
            machine.has.attributes.insert(CPU_STEP.parse()?, step.to_string());
        }
        queue.machines.push(machine);
        queue.gpu_models.extend(gpu_kinds(gres).into_iter().map(|(model, _)| model));
    }
    Ok(queues.into_values().collect())
}

/// Slurm never puts two jobs on the threads of one core.
fn cpu_step(fields: &[&str], cpus: u64, whole_machines: bool) -> Option<u64> {
    let &[sockets, cores, sharing] = fields.get(7..)?.first_chunk()?;
    if whole_machines || sharing == "EXCLUSIVE" {
        return Some(cpus);
    }
    cpus.checked_div(sockets.parse::<u64>().ok()?.checked_mul(cores.parse().ok()?)?)
}

/// With its list of generic resources.
fn machine<'a>(fields: &[&'a str]) -> Option<(Machine, &'a str)> {
    let &[state, cpus, memory, memory_used, gres, gres_used, name] = fields.first_chunk()?;
    let counts = cpus.split('/').map(|count| count.parse().ok()).collect::<Option<Vec<u64>>>()?;
    let &[_allocated, idle_cpus, _other, cpus] = counts.first_chunk()?;
    // A machine whose memory is not configured reports 1 MiB.
    let memory =
        memory.parse::<u64>().ok().map(|mebibytes| if mebibytes > 1 { mebibytes << 20 } else { 0 })?;
    let idle_memory = memory.saturating_sub(memory_used.parse::<u64>().unwrap_or(0) << 20);
    let idle = amounts(idle_cpus, idle_memory, gpus(gres).saturating_sub(gpus(gres_used)));
    // `~` and `#` mark machines that power up on demand; other marks mean that it takes no work.
    let state = state.trim_end_matches(['~', '#', '+', '-']);
    let in_service = matches!(state, "idle" | "mixed" | "allocated" | "completing" | "planned");
    Some((Machine::shared(name, amounts(cpus, memory, gpus(gres)), idle, in_service), gres))
}

fn gpus(gres: &str) -> u64 {
    gpu_kinds(gres).iter().map(|(_, count)| count).sum()
}

/// Each model and its count in a list such as `gpu:a100:4(S:0,1),gpu:2,mps:400`.
fn gpu_kinds(gres: &str) -> Vec<(Option<String>, u64)> {
    let outside_brackets: String = gres.split(['(', ')']).step_by(2).collect();
    let kind = |item: &str| {
        let mut fields = item.strip_prefix("gpu:")?.split(':');
        let count = fields.next_back()?.parse().ok()?;
        Some((fields.next().map(str::to_lowercase), count))
    };
    outside_brackets.split(',').filter_map(kind).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::inventory::Inventory;

    #[test]
    fn cpus_go_by_the_core_or_by_the_machine() {
        let step = |layout: &str, whole| {
            let found = queues(&format!("p|up|infinite|idle|0/8/0/8|9|0|||n|{layout}|"), whole).unwrap();
            found[0].machines[0].has.attributes.values().next().cloned().unwrap_or_default()
        };
        let steps = [
            step("2|4|NO", false),
            step("2|2|NO", false),
            step("2|4|EXCLUSIVE", false),
            step("2|4|NO", true),
        ];
        assert_eq!(steps, ["", "2", "8", "8"]);
    }

    #[test]
    fn a_partition_has_a_gpu_model_only_if_all_its_gpus_are_of_it() {
        let model = |lists: [&str; 2]| {
            let listing = lists.map(|gres| format!("p|up|infinite|idle|0/1/0/1|9|0|{gres}||n|\n")).concat();
            let found =
                Inventory { queues: queues(&listing, false).unwrap() }.capacity("slurm".parse().unwrap());
            found.queues[0].gpu_model.clone()
        };
        assert_eq!(model(["gpu:A100:4(S:0,1)", "(null)"]).as_deref(), Some("a100"));
        assert_eq!([model(["gpu:a100:4", "gpu:v100:2"]), model(["gpu:a100:4", "gpu:2"])], [None, None]);
    }

    #[test]
    fn like_machines_are_grouped_and_drained_ones_are_not_idle() {
        let listing = "gpu*|up|2-00:00:00|mixed|4/28/0/32|64000|8000|gpu:a100:4(S:0,1)|gpu:a100:1(IDX:0,2)|g1|\n\
                       gpu*|up|2-00:00:00|drained|0/0/32/32|64000|0|gpu:a100:4(S:0,1)|gpu:a100:0(IDX:N/A)|g2|\n\
                       long|up|infinite|drained|0/0/32/32|64000|0|gpu:a100:4(S:0,1)|gpu:a100:0(IDX:N/A)|g2|\n";
        let found = Inventory { queues: queues(listing, false).unwrap() }.capacity("slurm".parse().unwrap());
        let [gpu, long] = found.queues.as_slice() else { panic!("{found:?}") };
        assert_eq!((gpu.name.as_str(), gpu.max_seconds, gpu.is_default), ("gpu", Some(172_800), true));
        assert_eq!(gpu.environments.iter().map(|kind| kind.machines).collect::<Vec<_>>(), [2]);
        assert_eq!(gpu.idle, Some(amounts(28, 56_000 << 20, 3)));
        assert!(matches!(long.health, Health::Paused(_)));
        assert_eq!(found.total, amounts(64, 128_000 << 20, 8));
    }
}
