//! What a site has chosen to call things: how a job asks for CPUs, memory and GPUs.

use std::collections::BTreeMap;

use anyhow::Context;
use gridmoot_config::site;
use gridmoot_protocol::ids::Label;

use super::text::records;
use crate::drivers::command::Commands;

/// In the order of preference. `h_vmem` is late because it counts address space, not memory.
const MEMORY_NAMES: [&str; 6] = ["m_mem_free", "mem_free", "virtual_free", "h_rss", "h_vmem", "h_data"];
const GPU_NAMES: [&str; 5] = ["gpu", "gpus", "ngpus", "gpu_card", "cuda"];

#[derive(Debug, Default)]
pub struct Setup {
    pub memory: Option<Resource>,
    pub gpus: Option<Resource>,
    /// For each queue that has one, the parallel environment that keeps a job on one machine.
    pub one_machine: BTreeMap<String, String>,
    /// Each machine's `complex_values`. `qstat` shows only what is left of them.
    pub capacities: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Resource {
    pub name: String,
    /// Whether a request is multiplied by the job's slots.
    pub per_slot: bool,
}

impl Setup {
    pub async fn read(commands: &Commands, names: &site::GridEngine) -> anyhow::Result<Self> {
        let complexes = commands.run("qconf", &["-sc"]).await?;
        let memory = resource(&complexes, names.memory_resource.as_ref(), &MEMORY_NAMES)?;
        let gpus = resource(&complexes, names.gpu_resource.as_ref(), &GPU_NAMES)?;
        let environments = match &names.parallel_environment {
            Some(name) => vec![name.to_string()],
            None => one_machine_environments(commands).await?,
        };
        let one_machine = by_queue(&commands.run("qconf", &["-sq", "*"]).await?, &environments);
        let mut capacities = BTreeMap::new();
        if memory.is_some() || gpus.is_some() {
            for host in commands.run("qconf", &["-sel"]).await?.split_whitespace() {
                let record = records(&commands.run("qconf", &["-se", host]).await?, "hostname").pop();
                let values = record.and_then(|mut record| record.remove("complex_values"));
                capacities.extend(values.map(|values| (host.to_owned(), values)));
            }
        }
        Ok(Self { memory, gpus, one_machine, capacities })
    }
}

async fn one_machine_environments(commands: &Commands) -> anyhow::Result<Vec<String>> {
    let names = commands
        .run("qconf", &["-spl"])
        .await
        .or_else(|failure| failure.excuse(&["no parallel environment"]))?;
    let mut found = Vec::new();
    for name in names.split_whitespace() {
        let record =
            records(&commands.run("qconf", &["-sp", name]).await?, "pe_name").pop().unwrap_or_default();
        if record.get("allocation_rule").is_some_and(|rule| rule == "$pe_slots") {
            found.push(name.to_owned());
        }
    }
    Ok(found)
}

fn by_queue(queues: &str, environments: &[String]) -> BTreeMap<String, String> {
    let chosen = |queue: &BTreeMap<String, String>| {
        let offered: Vec<&str> = queue.get("pe_list")?.split([' ', ',', '[', ']', '=']).collect();
        let environment = environments.iter().find(|name| offered.contains(&name.as_str()))?;
        Some((queue.get("qname")?.clone(), environment.clone()))
    };
    records(queues, "qname").iter().filter_map(chosen).collect()
}

/// The one that the admin names, or else the first of the usual ones that is consumable here.
fn resource(complexes: &str, named: Option<&Label>, usual: &[&str]) -> anyhow::Result<Option<Resource>> {
    let find = |wanted: &str| {
        complexes.lines().find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let &[name, _shortcut, _type, _relation, requestable, consumable] = fields.first_chunk()?;
            // Grid Engine multiplies a limit by the slots even where it is not consumable.
            let per_slot = !matches!(consumable, "JOB" | "HOST");
            (name == wanted && requestable != "NO")
                .then(|| (Resource { name: name.to_owned(), per_slot }, consumable))
        })
    };
    let Some(name) = named else {
        let mut present = usual.iter().filter_map(|name| find(name));
        return Ok(present.find(|(_, consumable)| *consumable != "NO").map(|(resource, _)| resource));
    };
    let (resource, _) =
        find(name.as_str()).with_context(|| format!("`qconf -sc` has no requestable {name}"))?;
    Ok(Some(resource))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_consumable_resource_is_chosen_unless_one_is_named() {
        let complexes = "#name shortcut type relop requestable consumable default urgency\n\
                         h_vmem h_vmem MEMORY <= YES JOB 0 0\nmem_free mf MEMORY <= YES NO 0 0\n";
        let found = |named: &str| resource(complexes, named.parse().ok().as_ref(), &MEMORY_NAMES);
        assert_eq!(found("").unwrap(), Some(Resource { name: "h_vmem".into(), per_slot: false }));
        assert_eq!(found("mem_free").unwrap(), Some(Resource { name: "mem_free".into(), per_slot: true }));
        assert!(found("ram").is_err());
        assert_eq!(resource(complexes, None, &GPU_NAMES).unwrap(), None);
    }

    #[test]
    fn each_queue_gets_an_environment_that_it_offers() {
        let queues = "qname a\npe_list make mpi \\\n  smp\nqname b\npe_list NONE\n";
        assert_eq!(by_queue(queues, &["smp".into()]), [("a".into(), "smp".into())].into());
    }
}
