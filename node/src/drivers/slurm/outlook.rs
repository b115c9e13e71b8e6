//! Reads what `squeue` prints of everybody's jobs.

use std::{collections::HashMap, time::Duration};

use anyhow::Context;
use gridmoot_config::units::clock_seconds;
use gridmoot_protocol::{
    host::{Load, Outlook},
    resources::{CPU_STEP, CPUS, GPUS},
};

use super::hostlist;
use crate::drivers::{
    inventory::{Machine, Queue},
    outlook::{Pending, Survey, array_size},
};

/// `--priority` with this order is the scheduler's own, and lists a job once for each of its partitions.
/// An array's pending jobs stay on one line, and a suspended job has given up its CPUs.
pub const OPTIONS: [&str; 7] = [
    "--local",
    "--all",
    "--noheader",
    "--priority",
    "--sort=-p,i",
    "--states=PENDING,CONFIGURING,RUNNING,STOPPED,COMPLETING",
    "--Format=StateCompact:|,JobID:|,Partition:|,NumCPUs:|,NumNodes:|,OverSubscribe:|,TimeLeft:|,ArrayTaskID:|,\
     NodeList:|,Reason:|,tres-per-node:|,tres-per-job:|,tres-per-task:|",
];

/// How the reasons begin of the jobs that wait only for room.
const WAITS_FOR_ROOM: [&str; 5] =
    ["None", "Priority", "Resources", "WaitingForScheduling", "Nodes required for job"];

/// What a partition makes of a job that it has yet to start.
struct Allotment {
    place: usize,
    cpu_step: u64,
    machine_cpus: u64,
    has_idle_gpus: bool,
    max_seconds: Option<u64>,
}

/// One for each of `queues`, which are all the partitions, whoever may use them.
pub fn read(listing: &str, queues: &[Queue]) -> anyhow::Result<Vec<Outlook>> {
    let places = queues.iter().enumerate();
    let partitions =
        places.map(|(place, queue)| (queue.name.as_str(), Allotment::of(place, queue))).collect();
    let mut survey = Survey::new(queues);
    // A site's wrapper may print a banner.
    for line in listing.lines().filter(|line| line.contains('|')) {
        add(&mut survey, &partitions, line).with_context(|| format!("cannot read this line: {line:.200}"))?;
    }
    Ok(survey.finish())
}

fn add<'a>(survey: &mut Survey<'a>, partitions: &HashMap<&str, Allotment>, line: &'a str) -> Option<()> {
    let fields = Vec::from_iter(line.split('|').map(str::trim));
    let (&[state, id, partition, cpus, machine_count, sharing, left, indices, machines, reason], others) =
        fields.split_first_chunk()?;
    let (cpus, time) = (cpus.parse::<u64>().ok()?, time_left(left)?);
    if state != "PD" {
        let time = if state == "CG" { Some(Duration::ZERO) } else { time };
        survey.add_running(Load { cpus, time }, &hostlist::expand(machines)?);
        return Some(());
    }
    let waits_for_room = WAITS_FOR_ROOM.iter().any(|words| reason.replace('_', " ").starts_with(words));
    let wants_gpus = others.iter().any(|list| list.contains("gpu"));
    for partition in partition.split(',').filter_map(|name| partitions.get(name)) {
        // One that waits for a GPU leaves the idle CPUs to others.
        if !waits_for_room || (wants_gpus && !partition.has_idle_gpus) {
            continue;
        }
        // `NO` is for a job that asked for its machines to itself.
        let whole_machines = if sharing == "NO" { machine_count.parse::<u64>().unwrap_or(1) } else { 0 };
        let cpus = cpus.checked_next_multiple_of(partition.cpu_step)?;
        let each = Load {
            cpus: cpus.max(whole_machines.saturating_mul(partition.machine_cpus)),
            time: time.or(partition.max_seconds.map(Duration::from_secs)),
        };
        survey.add_pending(Pending { id, queue: partition.place, each, count: array_size(indices) });
    }
    Some(())
}

fn time_left(text: &str) -> Option<Option<Duration>> {
    match text {
        "UNLIMITED" | "NOT_SET" => Some(None),
        // It is past its limit.
        "INVALID" => Some(Some(Duration::ZERO)),
        _ => Some(Some(Duration::from_secs(clock_seconds(text)?))),
    }
}

impl Allotment {
    fn of(place: usize, queue: &Queue) -> Self {
        let least = |amount: fn(&Machine) -> u64| queue.machines.iter().map(amount).min().unwrap_or(1).max(1);
        let step = |machine: &Machine| {
            let step = machine.has.attributes.iter().find(|(name, _)| name.as_str() == CPU_STEP);
            step.and_then(|(_, step)| step.parse().ok()).unwrap_or(1)
        };
        Self {
            place,
            cpu_step: least(step),
            machine_cpus: least(|machine| machine.has.quantities.get(CPUS)),
            has_idle_gpus: queue.machines.iter().flat_map(|it| &it.idle).any(|idle| idle.get(GPUS) > 0),
            max_seconds: queue.max_seconds,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::slurm::machines;

    /// `all` has n1 and n2, of 8 CPUs in cores of 2, and `half` has n2. n3 is drained.
    fn outlooks(busy: [u64; 2], listing: &str) -> anyhow::Result<Vec<Outlook>> {
        let machine = |partition, name, state, busy: u64| {
            format!("{partition}|up|1:00:00|{state}|{busy}/{}/0/8|9|0|||{name}|1|4|NO|\n", 8 - busy)
        };
        let sinfo = [
            machine("all", "n1", "mixed", busy[0]),
            machine("all", "n2", "mixed", busy[1]),
            machine("all", "n3", "draining", 8),
            machine("half", "n2", "mixed", busy[1]),
        ];
        read(listing, &machines::queues(&sinfo.concat(), false).unwrap())
    }

    fn plain(loads: &[Load]) -> Vec<(u64, Option<u64>)> {
        loads.iter().map(|load| (load.cpus, load.time.map(|time| time.as_secs()))).collect()
    }

    #[test]
    fn a_running_job_counts_wherever_its_machines_serve() {
        let listing = "R|1|all|8|2|OK|1-00:00:00|N/A|n[1-2]|None|N/A|N/A|N/A|\n\
                       R|2|half|2|1|OK|UNLIMITED|N/A|n2|None|N/A|N/A|N/A|\n\
                       R|3|all|2|1|OK|INVALID|N/A|n1|None|N/A|N/A|N/A|\n\
                       R|4|all|8|1|OK|5:00|N/A|n3|None|N/A|N/A|N/A|\n";
        let [all, half] = outlooks([6, 6], listing).unwrap().try_into().unwrap();
        assert_eq!(plain(&all.running), [(2, Some(0)), (8, Some(86_400)), (2, None)]);
        assert_eq!(plain(&half.running), [(4, Some(86_400)), (2, None)]);
    }

    #[test]
    fn only_jobs_that_wait_for_room_are_queued_each_once_and_as_it_will_be_allotted() {
        let listing = "PD|1|half|3|1|OK|1:00|N/A||Resources|N/A|N/A|N/A|\n\
                       PD|1|all|3|1|OK|1:00|N/A||Resources|N/A|N/A|N/A|\n\
                       PD|2|all|2|1|OK|2:00|1-99:2%2||Priority|N/A|N/A|N/A|\n\
                       PD|3|all|1|1|NO|NOT_SET|N/A||Priority|N/A|N/A|N/A|\n\
                       PD|4|all|2|1|OK|3:00|N/A||Dependency|N/A|N/A|N/A|\n\
                       PD|5|all|2|1|OK|3:00|N/A||QOSMaxCpuPerUserLimit|N/A|N/A|N/A|\n\
                       PD|6|all|2|1|OK|3:00|N/A||Resources|gres:gpu:1|N/A|N/A|\n\
                       PD|7|all|24|3|OK|3:00|N/A||Resources|N/A|N/A|N/A|\n";
        let [all, half] = outlooks([0, 0], listing).unwrap().try_into().unwrap();
        assert_eq!(plain(&all.queued), [(4, Some(60)), (2, Some(120)), (2, Some(120)), (8, Some(3600))]);
        assert_eq!(plain(&half.queued), [(4, Some(60)), (1, Some(120)), (1, Some(120)), (4, Some(3600))]);
    }

    #[test]
    fn busy_cpus_that_no_job_explains_have_no_known_end_and_nonsense_is_no_outlook() {
        assert_eq!(plain(&outlooks([2, 0], "Welcome\n").unwrap()[0].running), [(2, None)]);
        assert!(outlooks([0, 0], "R|1|all|many|1|OK|1:00|N/A|n1|None|||").is_err());
        assert!(outlooks([0, 0], "name|812|N/A|RUNNING|None").is_err());
    }

    #[test]
    fn a_hundred_thousand_jobs_make_a_small_outlook() {
        let job = |id| match id % 2 {
            0 => format!("R|{id}|all|1|1|OK|{id}:00|N/A|n1|None||||\n"),
            _ => format!("PD|{id}|all|2|1|OK|1:00|0-4000000||Priority||||\n"),
        };
        let queues = machines::queues("all|up|infinite|allocated|50000/0/0/50000|9|0|||n1|", false).unwrap();
        let all = read(&String::from_iter((0..100_000).map(job)), &queues).unwrap().remove(0);
        assert_eq!((all.running.len(), all.queued.len()), (1000, 4000));
        assert_eq!(all.running.iter().map(|load| load.cpus).sum::<u64>(), 50_000);
    }
}
