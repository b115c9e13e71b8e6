//! Resources: an open set of named quantities and attributes.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::ids::Label;

pub const CPUS: &str = "cpus";
/// In bytes.
pub const MEMORY: &str = "memory";
pub const GPUS: &str = "gpus";
/// An attribute of a machine whose CPUs are allotted only so many at a time.
pub const CPU_STEP: &str = "cpu_step";

/// What a job asks of one machine, or what one machine has.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub quantities: Quantities,
    pub attributes: BTreeMap<Label, String>,
}

/// Countable resources. A name that is absent counts as zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Quantities(BTreeMap<String, u64>);

impl Quantities {
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn set(&mut self, name: &str, amount: u64) {
        if amount == 0 {
            self.0.remove(name);
        } else if let Some(entry) = self.0.get_mut(name) {
            *entry = amount;
        } else {
            self.0.insert(name.to_owned(), amount);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn add(&mut self, other: &Quantities, times: u64) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).saturating_add(amount.saturating_mul(times)));
        }
    }

    /// Stops at zero.
    pub fn subtract(&mut self, other: &Quantities, times: u64) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).saturating_sub(amount.saturating_mul(times)));
        }
    }

    pub fn limit_to(&mut self, most: &Quantities) {
        self.0.retain(|name, amount| {
            *amount = most.get(name).min(*amount);
            *amount > 0
        });
    }

    /// How many of `each` fit in these.
    pub fn holds(&self, each: &Quantities) -> u64 {
        let times = each.iter().filter_map(|(name, amount)| self.get(name).checked_div(amount));
        times.min().unwrap_or(u64::MAX)
    }
}

impl<'a> FromIterator<(&'a str, u64)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(entries: I) -> Self {
        let mut quantities = Self::default();
        entries.into_iter().for_each(|(name, amount)| quantities.set(name, amount));
        quantities
    }
}

/// An amount in words: `4 CPUs`, `1.5 GiB of memory`.
pub fn describe(name: &str, amount: u64) -> String {
    let plural = if amount == 1 { "" } else { "s" };
    match name {
        CPUS => format!("{amount} CPU{plural}"),
        GPUS => format!("{amount} GPU{plural}"),
        MEMORY => format!("{} of memory", ByteSize(amount)),
        _ => format!("{amount} {name}"),
    }
}
