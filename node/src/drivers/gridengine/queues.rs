//! Reads what `qstat -xml -f -F` prints: each queue on each of its machines.

use std::collections::BTreeMap;

use anyhow::ensure;
use gridmoot_protocol::ids::Label;
use roxmltree::{Document, Node};

use super::{
    setup::{Resource, Setup},
    text::{amount, assigned, child, seconds},
};
use crate::drivers::inventory::{Machine, Queue, amounts};

/// The states in which a queue takes no job for longer than its load lasts: unknown, disabled,
/// suspended, in error, misconfigured or orphaned.
const OUT_OF_SERVICE: [char; 8] = ['u', 'd', 'D', 's', 'C', 'E', 'c', 'o'];
/// A load alarm, or suspension in favour of another queue.
const BUSY: [char; 3] = ['a', 'A', 'S'];

/// What `-F` should show.
pub fn resources(setup: &Setup) -> String {
    let chosen = setup.memory.iter().chain(&setup.gpus).map(|resource| resource.name.as_str());
    Vec::from_iter(["slots", "mem_total", "h_rt", "s_rt"].into_iter().chain(chosen)).join(",")
}

pub fn read(listing: &str, setup: &Setup) -> anyhow::Result<Vec<Queue>> {
    let document = Document::parse(listing)?;
    ensure!(document.root_element().has_tag_name("job_info"), "it is no list of queues");
    let mut queues: BTreeMap<Label, Queue> = BTreeMap::new();
    for instance in document.descendants().filter(|node| node.has_tag_name("Queue-List")) {
        let Some((name, host)) = child(instance, "name").and_then(|name| name.split_once('@')) else {
            continue;
        };
        let takes_batch_jobs = child(instance, "qtype").is_some_and(|kinds| kinds.contains('B'));
        let (Ok(name), true) = (name.parse::<Label>(), takes_batch_jobs) else { continue };
        let Some(machine) = machine(instance, host, setup) else { continue };
        let limit = ["h_rt", "s_rt"].into_iter().filter_map(|name| seconds(resource(instance, name)?)).min();
        let queue = queues.entry(name.clone()).or_insert_with(|| Queue {
            joins_cpus: setup.one_machine.contains_key(name.as_str()),
            max_seconds: limit,
            ..Queue::open(name, Vec::new())
        });
        // Grid Engine sends a job to those of a queue's machines that allow its time.
        queue.max_seconds = queue.max_seconds.zip(limit).map(|(known, limit)| known.max(limit));
        queue.machines.push(machine);
    }
    Ok(queues.into_values().collect())
}

fn machine(instance: Node, host: &str, setup: &Setup) -> Option<Machine> {
    let count = |name| child(instance, name).and_then(amount);
    let left = |name: &str| resource(instance, name).and_then(amount);
    let slots = count("slots_total").filter(|slots| *slots > 0)?;
    let state = child(instance, "state").unwrap_or_default();
    let unused = slots.saturating_sub(count("slots_used")? + count("slots_resv").unwrap_or(0));
    let idle_slots = if state.contains(BUSY) { 0 } else { unused.min(left("slots").unwrap_or(unused)) };
    // All of a consumable, and what is left of it.
    let stock = |resource: &Option<Resource>| {
        let name = &resource.as_ref()?.name;
        let all = amount(assigned(setup.capacities.get(host)?, name)?)?;
        Some((all, left(name).unwrap_or(0)))
    };
    let fitted = left("mem_total").unwrap_or(0);
    let (memory, idle_memory) = stock(&setup.memory).unwrap_or((fitted, fitted.div_ceil(slots) * idle_slots));
    let (gpus, idle_gpus) = stock(&setup.gpus).unwrap_or_default();
    let (has, idle) = (amounts(slots, memory, gpus), amounts(idle_slots, idle_memory, idle_gpus));
    Some(Machine::shared(host, has, idle, !state.contains(OUT_OF_SERVICE)))
}

fn resource<'a>(instance: Node<'a, '_>, name: &str) -> Option<&'a str> {
    instance
        .children()
        .find(|node| node.has_tag_name("resource") && node.attribute("name") == Some(name))?
        .text()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::inventory::Inventory;

    fn instance(name: &str, state: &str) -> String {
        format!(
            r#"<Queue-List><name>{name}</name><qtype>BIP</qtype><slots_used>1</slots_used>
               <slots_resv>0</slots_resv><slots_total>8</slots_total><state>{state}</state>
               <resource name="mem_total" type="hl">16.000G</resource><resource name="slots" type="hc">5</resource>
               <resource name="gpu" type="hc">1</resource><resource name="h_rt" type="qf">00:30:00</resource>
               <resource name="s_rt" type="qf">infinity</resource></Queue-List>"#
        )
    }

    #[test]
    fn capacity_comes_from_slots_and_consumables_and_a_queue_without_an_environment_has_single_cpus() {
        let setup = Setup {
            gpus: Some(Resource { name: "gpu".into(), per_slot: false }),
            one_machine: [("wide".into(), "smp".into())].into(),
            capacities: [("a".into(), "slots=8,gpu=2".into())].into(),
            ..Setup::default()
        };
        let instances = [instance("wide@a", ""), instance("wide@b", "d"), instance("narrow@b", "")].concat();
        let queues =
            read(&format!("<job_info><queue_info>{instances}</queue_info></job_info>"), &setup).unwrap();
        let found = Inventory { queues }.capacity("gridengine".parse().unwrap());
        let [narrow, wide] = found.queues.as_slice() else { panic!("{found:?}") };
        assert_eq!((wide.max_seconds, &wide.idle), (Some(1800), &Some(amounts(5, 10 << 30, 1))));
        assert_eq!(found.total, amounts(16, 32 << 30, 2));
        let [single] = narrow.environments.as_slice() else { panic!("{narrow:?}") };
        assert_eq!((single.machines, &single.each.quantities), (8, &amounts(1, 2 << 30, 0)));
    }
}
