//! Describes many machines as a few environments. Like machines seldom report the very same memory.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    resources::{Quantities, Resources},
    share::Environment,
};

/// By how many percent an environment may understate a machine. The first that gives few enough is used.
const TOLERANCES: [u64; 7] = [3, 10, 25, 50, 75, 99, 100];

/// An environment has the least of its machines, so a job that fits it fits every one of them.
pub fn group(machines: impl Iterator<Item = Environment>, most: usize) -> Vec<Environment> {
    let mut kinds: BTreeMap<Resources, u32> = BTreeMap::new();
    machines.for_each(|kind| *kinds.entry(kind.each).or_default() += kind.machines);
    let grouped = TOLERANCES.into_iter().find_map(|tolerance| group_within(&kinds, tolerance, most));
    grouped.expect("with all tolerated there is one environment")
}

struct Group {
    least: Environment,
    greatest: Quantities,
}

fn group_within(kinds: &BTreeMap<Resources, u32>, tolerance: u64, most: usize) -> Option<Vec<Environment>> {
    let mut groups: Vec<Group> = Vec::new();
    for (each, &machines) in kinds {
        let takes = |group: &&mut Group| {
            (tolerance == 100 || group.least.each.attributes == each.attributes)
                && group.with(each, machines).is_within(tolerance)
        };
        if let Some(group) = groups.iter_mut().find(takes) {
            *group = group.with(each, machines);
        } else if groups.len() < most.max(1) {
            let least = Environment { machines, each: each.clone() };
            groups.push(Group { least, greatest: each.quantities.clone() });
        } else {
            return None;
        }
    }
    Some(groups.into_iter().map(|group| group.least).collect())
}

impl Group {
    fn with(&self, other: &Resources, machines: u32) -> Self {
        let Resources { quantities, attributes } = &self.least.each;
        let mut each = Resources {
            quantities: quantities
                .iter()
                .map(|(name, has)| (name, has.min(other.quantities.get(name))))
                .collect(),
            attributes: attributes.clone(),
        };
        each.attributes.retain(|name, value| other.attributes.get(name) == Some(value));
        let mut greatest = self.greatest.clone();
        other.quantities.iter().for_each(|(name, has)| greatest.set(name, has.max(greatest.get(name))));
        Self { least: Environment { machines: self.least.machines.saturating_add(machines), each }, greatest }
    }

    fn is_within(&self, tolerance: u64) -> bool {
        self.greatest.iter().all(|(name, greatest)| {
            let understated = greatest - self.least.each.quantities.get(name);
            u128::from(understated) * 100 <= u128::from(greatest) * u128::from(tolerance)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{super::inventory::amounts, *};

    fn machine(cpus: u64, mebibytes: u64, gpus: u64) -> Environment {
        let quantities = amounts(cpus, mebibytes << 20, gpus);
        Environment { machines: 1, each: Resources { quantities, ..Resources::default() } }
    }

    #[test]
    fn hundreds_of_nearly_like_machines_are_one_environment_and_odd_ones_keep_their_own() {
        let plain = (0..600).map(|number| machine(64, 256_000 + number, 0));
        let found = group(plain.chain([machine(64, 2_000_000, 0), machine(64, 256_100, 4)]), 8);
        assert_eq!(found.len(), 3);
        assert!(found.contains(&Environment { machines: 600, ..machine(64, 256_000, 0) }));
        assert!(found.contains(&machine(64, 2_000_000, 0)) && found.contains(&machine(64, 256_100, 4)));
    }

    #[test]
    fn machines_that_all_differ_are_never_overstated_and_gpus_stay_visible() {
        let machines: Vec<_> =
            (1..=500).map(|number| machine(number % 61 + 4, 4000 + number * 997, number % 2)).collect();
        let found = group(machines.iter().cloned(), 8);
        assert!(found.len() <= 8);
        let total = |kinds: &[Environment], name| -> u64 {
            kinds.iter().map(|kind| kind.each.quantities.get(name) * u64::from(kind.machines)).sum()
        };
        assert_eq!(found.iter().map(|kind| kind.machines).sum::<u32>(), 500);
        assert_eq!(total(&found, "gpus"), 250);
        assert!(["cpus", "memory"].iter().all(|name| total(&found, name) <= total(&machines, name)));
    }
}
