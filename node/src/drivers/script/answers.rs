//! Reads what a site's program prints. A line that makes no sense fails the whole query, since a
//! job that is left out would be taken for ended.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use gridmoot_protocol::{
    ids::{AttemptId, Label},
    outcome::Kill,
    step::BatchState,
};

use crate::drivers::{
    batch::Listed,
    inventory::{Inventory, Machine, Queue, amounts},
    submission::Tag,
};

const CAPACITY_FIELDS: [&str; 12] = [
    "queue",
    "default",
    "seconds",
    "machine",
    "count",
    "drained",
    "cpus",
    "memory_mib",
    "gpus",
    "idle_cpus",
    "idle_memory_mib",
    "idle_gpus",
];
/// Far above any cluster. It bounds what a slip in a `count` costs.
const MACHINES_IN_A_LINE_MAX: u64 = 100_000;

fn lines(printed: &str) -> impl Iterator<Item = &str> {
    printed.lines().map(str::trim).filter(|line| !line.is_empty())
}

/// Lines of `name=value` fields, each about like machines in one queue.
pub fn capacity(printed: &str) -> anyhow::Result<Inventory> {
    let mut queues = BTreeMap::new();
    for (number, line) in lines(printed).enumerate() {
        add_machines(&mut queues, number, line).with_context(|| format!("in the line {line:?}"))?;
    }
    Ok(Inventory { queues: queues.into_values().collect() })
}

fn add_machines(queues: &mut BTreeMap<Label, Queue>, line_number: usize, line: &str) -> anyhow::Result<()> {
    let mut fields = BTreeMap::new();
    for field in line.split_whitespace() {
        let known = field.split_once('=').filter(|(name, _)| CAPACITY_FIELDS.contains(name));
        let (name, value) =
            known.with_context(|| format!("{field} is not one of {}", CAPACITY_FIELDS.join(", ")))?;
        fields.extend((!value.is_empty()).then_some((name, value)));
    }
    let number = |name: &str| {
        let parsed = fields.get(name).map(|text| text.parse::<u32>().map(u64::from));
        parsed.transpose().with_context(|| format!("{name} is not a whole number"))
    };
    let (cpus, gpus) = (number("cpus")?.context("cpus is missing")?, number("gpus")?.unwrap_or(0));
    let (memory, idle_cpus) =
        (number("memory_mib")?.unwrap_or(0) << 20, number("idle_cpus")?.unwrap_or(cpus));
    let idle_memory = number("idle_memory_mib")?.map_or(memory, |mebibytes| mebibytes << 20);
    let idle = amounts(idle_cpus, idle_memory, number("idle_gpus")?.unwrap_or(gpus));

    let name: Label = fields.get("queue").unwrap_or(&"default").parse()?;
    let (is_default, max_seconds) = (fields.get("default") != Some(&"no"), number("seconds")?);
    let queue = queues.entry(name.clone()).or_insert(Queue {
        is_default,
        max_seconds,
        ..Queue::open(name, Vec::new())
    });
    let machine =
        fields.get("machine").map_or_else(|| format!("line {line_number}"), |name| name.to_string());
    let in_service = fields.get("drained") != Some(&"yes");
    for copy in 0..number("count")?.unwrap_or(1).min(MACHINES_IN_A_LINE_MAX) {
        let has = amounts(cpus, memory, gpus);
        queue.machines.push(Machine::shared(format!("{machine} {copy}"), has, idle.clone(), in_service));
    }
    Ok(())
}

/// Lines of `ID TAG [POSITION]`. The account's other jobs may be among them.
pub fn found(printed: &str) -> anyhow::Result<BTreeMap<&str, AttemptId>> {
    let mut found = BTreeMap::new();
    for line in lines(printed) {
        let mut words = line.split_whitespace();
        let (Some(id), Some(name)) = (words.next(), words.next()) else {
            bail!("find printed {line:?}, which is not ID TAG")
        };
        let position = words.next().and_then(|position| position.parse().ok());
        found.extend(name.parse::<Tag>().ok().and_then(|tag| Some((id, tag.attempt_at(position)?))));
    }
    Ok(found)
}

/// Lines of `ID STATE [REASON]`.
pub fn states(printed: &str, found: &BTreeMap<&str, AttemptId>) -> anyhow::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for line in lines(printed) {
        let mut words = line.split_whitespace();
        let (id, word) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let reason = Some(words.collect::<Vec<_>>().join(" ")).filter(|reason| !reason.is_empty());
        let state = match word {
            "queued" => BatchState::Queued { reason },
            "running" => BatchState::Running,
            "done" => BatchState::Gone,
            "failed" | "stuck" => {
                BatchState::Declined(reason.unwrap_or_else(|| "the batch system failed it".to_owned()))
            }
            "time_limit" => BatchState::Killed(Kill::TimeLimit),
            "out_of_memory" => BatchState::Killed(Kill::OutOfMemory),
            "node_failure" => BatchState::Killed(Kill::NodeFailure),
            "preempted" => BatchState::Killed(Kill::Preempted),
            "removed" => BatchState::Killed(Kill::Removed),
            _ => bail!("status printed {line:?}, which has no known state"),
        };
        let is_stuck = word == "stuck";
        listed.extend(found.get(id).map(|&attempt| Listed { attempt, id: id.to_owned(), state, is_stuck }));
    }
    Ok(listed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::*;

    #[test]
    fn capacity_may_be_one_fixed_line_or_a_line_for_each_machine() {
        let total = |printed| capacity(printed).unwrap().capacity("script".parse().unwrap());
        assert_eq!(total("count=10 cpus=8 memory_mib=1024 gpus=1\n").total, amounts(80, 10 << 30, 10));
        let found = total(
            "queue=a machine=m cpus=8 idle_cpus=3 seconds=60\nqueue=b machine=m cpus=8 idle_cpus=3 seconds=\n",
        );
        assert_eq!((found.total, found.idle), (amounts(8, 0, 0), Some(amounts(3, 0, 0))));
        assert_eq!(Vec::from_iter(found.queues.iter().map(|queue| queue.max_seconds)), [Some(60), None]);
        assert!(["cpu=8", "cpus=many", "queue=a"].iter().all(|line| capacity(line).is_err()));
    }

    #[test]
    fn an_unknown_state_fails_the_query_instead_of_ending_the_job() {
        let printed = format!("5.2 gridmoot-{JOB}-7-9 2\n6 analysis\n");
        let found = found(&printed).unwrap();
        let held = BatchState::Queued { reason: Some("held by root".into()) };
        assert_eq!(
            states("5.2 queued held by root\n", &found).unwrap(),
            [Listed::new(attempt(8), "5.2", held)]
        );
        assert!(states("5.2 RUN\n", &found).is_err());
    }
}
