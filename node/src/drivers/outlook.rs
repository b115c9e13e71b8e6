//! From a listing of everybody's jobs to what each queue can expect, where queues may share machines.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use gridmoot_protocol::{
    host::{Load, Outlook},
    resources::CPUS,
};

use super::inventory::{Machine, Queue};

/// In each queue. A host plans with these at every look, on the thread that makes its decisions.
const RUNNING_MAX: usize = 1000;
const QUEUED_MAX: usize = 4000;

/// Jobs that wait only for room, all alike.
pub struct Pending<'a> {
    /// One that waits in several queues has the same id in each.
    pub id: &'a str,
    /// Its place among the queues.
    pub queue: usize,
    pub each: Load,
    pub count: u64,
}

/// How many of `1-99:2,200%5` may run at once. Slurm cuts a long list short, and then the rest is not counted.
pub fn array_size(indices: &str) -> u64 {
    let (ranges, throttle) = indices.split_once('%').unwrap_or((indices, ""));
    let size = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-')?;
        let span = last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?;
        Some(u64::from(span.checked_div(step.parse().ok()?)?) + 1)
    };
    let all: u64 = ranges.split(',').map(|range| size(range).unwrap_or(1)).sum();
    all.min(throttle.parse().unwrap_or(u64::MAX))
}

pub struct Survey<'a> {
    /// Each machine's CPUs, and the queues that it is in service for.
    machines: HashMap<&'a str, (u64, Vec<usize>)>,
    tallies: Vec<Tally<'a>>,
}

#[derive(Default)]
struct Tally<'a> {
    outlook: Outlook,
    /// In service.
    cpus: u64,
    busy_cpus: u64,
    /// How many of its CPUs each queue has too, itself included.
    overlaps: BTreeMap<usize, u64>,
    counted: BTreeSet<&'a str>,
    /// The fraction of a CPU that is left over from the jobs of other queues.
    carried: f64,
}

impl<'a> Survey<'a> {
    pub fn new(queues: &'a [Queue]) -> Self {
        let mut machines: HashMap<_, (u64, Vec<usize>)> = HashMap::new();
        let mut tallies = Vec::from_iter(queues.iter().map(|_| Tally::default()));
        for (place, (queue, tally)) in queues.iter().zip(&mut tallies).enumerate() {
            for Machine { name, has, idle, in_service } in &queue.machines {
                let cpus = has.quantities.get(CPUS);
                let (_, served) = machines.entry(name.as_str()).or_insert((cpus, Vec::new()));
                if *in_service {
                    served.push(place);
                    tally.cpus += cpus;
                    tally.busy_cpus += cpus.saturating_sub(idle.as_ref().map_or(0, |idle| idle.get(CPUS)));
                }
            }
        }
        for (cpus, served) in machines.values() {
            for (one, other) in served.iter().flat_map(|one| served.iter().map(move |other| (one, other))) {
                *tallies[*one].overlaps.entry(*other).or_default() += cpus;
            }
        }
        Self { machines, tallies }
    }

    /// It counts in every queue that has its machines, and is taken to lie on them by their size.
    /// What it frees on a drained machine is of use to nobody.
    pub fn add_running(&mut self, job: Load, machines: &[impl AsRef<str>]) {
        let (mut whole, mut parts) = (0, BTreeMap::<usize, u64>::new());
        for (cpus, served) in machines.iter().filter_map(|name| self.machines.get(name.as_ref())) {
            whole += cpus;
            served.iter().for_each(|queue| *parts.entry(*queue).or_default() += cpus);
        }
        for (queue, part) in parts {
            let cpus = job.cpus.saturating_mul(part) / whole.max(1);
            self.tallies[queue].outlook.running.push(Load { cpus, ..job });
        }
    }

    /// In the scheduler's order. Another queue bears as much of the job as it has of that one's CPUs.
    pub fn add_pending(&mut self, Pending { id, queue, each, count }: Pending<'a>) {
        let whole = self.tallies[queue].cpus;
        if each.cpus > whole {
            return;
        }
        for tally in self.tallies.iter_mut().filter(|tally| tally.outlook.queued.len() < QUEUED_MAX) {
            let Some(shared) = tally.overlaps.get(&queue).filter(|_| !tally.counted.contains(id)) else {
                continue;
            };
            tally.counted.insert(id);
            let borne = each.cpus as f64 * *shared as f64 / whole as f64;
            for _ in 0..count.min((QUEUED_MAX - tally.outlook.queued.len()) as u64) {
                let cpus = (tally.carried + borne) as u64;
                tally.carried = (tally.carried + borne).fract();
                tally.outlook.queued.extend((cpus > 0).then_some(Load { cpus, ..each }));
            }
        }
    }

    /// One for each queue.
    pub fn finish(self) -> Vec<Outlook> {
        self.tallies.into_iter().map(Tally::finish).collect()
    }
}

impl Tally<'_> {
    fn finish(self) -> Outlook {
        let Outlook { mut running, queued } = self.outlook;
        running.sort_by_key(|load| load.time.unwrap_or(Duration::MAX));
        // Jobs may share CPUs, and are listed a moment after the machines, so the two need not add up.
        // Whatever is in doubt comes free late.
        let mut unexplained = self.busy_cpus;
        for load in running.iter_mut().rev() {
            load.cpus = load.cpus.min(unexplained);
            unexplained -= load.cpus;
        }
        running.retain(|load| load.cpus > 0);
        let last = running.last().and_then(|load| load.time);
        running.extend((unexplained > 0).then_some(Load { cpus: unexplained, time: last }));
        let (limited, unlimited) = running.split_at(running.partition_point(|load| load.time.is_some()));
        let groups = limited.chunks(limited.len().div_ceil(RUNNING_MAX).max(1)).chain([unlimited]);
        let merge = |group: &[Load]| {
            Some(Load { cpus: group.iter().map(|load| load.cpus).sum(), time: group.last()?.time })
        };
        Outlook { running: groups.filter_map(merge).collect(), queued }
    }
}
