//! Reads what `condor_status` prints. A job runs within one slot, so each slot counts as a machine.

use std::fmt;

use serde_json::Value;

use crate::drivers::inventory::{Machine, amounts};

pub const ATTRIBUTES: &str = "Name,SlotType,State,Start,Draining,Offline,Arch,OpSys,FileSystemDomain,\
                              Cpus,Memory,GPUs,TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs";

pub struct Home {
    domain: String,
    arch: String,
}

impl Home {
    pub fn read(printed: &str) -> Option<Self> {
        let mut lines = printed.lines().map(|line| line.trim().to_owned());
        Some(Self { domain: lines.next()?, arch: lines.next()? })
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.arch, self.domain)
    }
}

pub fn machines(slots: Vec<Value>, home: &Home) -> Vec<Machine> {
    slots.iter().filter_map(|slot| machine(&Slot(slot), home)).collect()
}

/// Any attribute may be missing or an expression, and its name may be in any case.
struct Slot<'a>(&'a Value);

impl Slot<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    fn is(&self, name: &str, text: &str) -> bool {
        self.get(name).and_then(Value::as_str).is_some_and(|value| value.eq_ignore_ascii_case(text))
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.as_bool()
    }

    fn count(&self, name: &str) -> Option<u64> {
        self.get(name)?.as_f64().map(|amount| amount as u64)
    }
}

fn machine(slot: &Slot, home: &Home) -> Option<Machine> {
    let is_usable =
        slot.is("FileSystemDomain", &home.domain) && slot.is("Arch", &home.arch) && slot.is("OpSys", "LINUX");
    // A dynamic slot is the used part of a partitionable one, which shows what is left.
    if !is_usable || slot.is("SlotType", "Dynamic") {
        return None;
    }
    let read = |prefix: &str| {
        let count = |name| slot.count(&format!("{prefix}{name}")).or(slot.count(name)).unwrap_or(0);
        amounts(count("Cpus"), count("Memory") << 20, count("GPUs"))
    };
    let is_free = slot.is("State", "Unclaimed") || slot.is("State", "Backfill");
    let in_service = !slot.is("State", "Drained")
        && !slot.is("State", "Owner")
        && slot.flag("Start") != Some(false)
        && slot.flag("Draining") != Some(true)
        && slot.flag("Offline") != Some(true);
    let idle = if is_free { read("") } else { amounts(0, 0, 0) };
    Some(Machine::shared(slot.get("Name")?.as_str()?, read("TotalSlot"), idle, in_service))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_partitionable_slot_is_one_machine_and_other_domains_are_left_out() {
        let slot = |domain: &str, kind: &str, state: &str| {
            json!({
                "Name": "slot1@a", "FileSystemDomain": domain, "Arch": "X86_64", "OpSys": "LINUX",
                "SlotType": kind, "State": state, "Start": "/Expr(KeyboardIdle > 60)/",
                "Cpus": 6, "Memory": 100, "Gpus": 1, "TotalSlotCpus": 8.0, "TotalSlotMemory": 400, "TotalSlotGPUs": 2,
            })
        };
        let slots = vec![
            slot("north", "Partitionable", "Unclaimed"),
            slot("north", "Dynamic", "Claimed"),
            slot("south", "Partitionable", "Unclaimed"),
            slot("north", "Partitionable", "Drained"),
        ];
        let found = machines(slots, &Home::read("North\nX86_64\n").unwrap());
        let [open, drained] = found.as_slice() else { panic!("{found:?}") };
        assert_eq!(
            (&open.has.quantities, &open.idle),
            (&amounts(8, 400 << 20, 2), &Some(amounts(6, 100 << 20, 1)))
        );
        assert_eq!((drained.in_service, &drained.idle), (false, &Some(amounts(0, 0, 0))));
    }
}
