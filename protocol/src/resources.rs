//! Resources: an open set of named quantities and attributes.

use std::{collections::BTreeMap, fmt};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize, Serializer};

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

const COMMON: [&str; 3] = [CPUS, GPUS, MEMORY];

/// Countable resources. A name that is absent counts as zero.
///
/// It is a map, and is sent as one. The common entries lie apart only because matching does little but
/// add and compare them.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "BTreeMap<String, u64>")]
pub struct Quantities {
    common: [u64; COMMON.len()],
    others: BTreeMap<String, u64>,
}

fn common_position(name: &str) -> Option<usize> {
    COMMON.iter().position(|common| *common == name)
}

impl Quantities {
    #[inline]
    pub fn get(&self, name: &str) -> u64 {
        match common_position(name) {
            Some(position) => self.common[position],
            None => self.others.get(name).copied().unwrap_or(0),
        }
    }

    pub fn set(&mut self, name: &str, amount: u64) {
        match common_position(name) {
            Some(position) => self.common[position] = amount,
            None if amount == 0 => drop(self.others.remove(name)),
            None => drop(self.others.insert(name.to_owned(), amount)),
        }
    }

    /// The common ones first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let common = COMMON.into_iter().zip(self.common).filter(|(_, amount)| *amount > 0);
        common.chain(self.others.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    pub fn add(&mut self, other: &Quantities, times: u64) {
        self.combine(other, |mine, theirs| mine.saturating_add(theirs.saturating_mul(times)));
    }

    /// Stops at zero.
    pub fn subtract(&mut self, other: &Quantities, times: u64) {
        self.combine(other, |mine, theirs| mine.saturating_sub(theirs.saturating_mul(times)));
    }

    pub fn limit_to(&mut self, most: &Quantities) {
        self.others.retain(|name, _| most.others.contains_key(name));
        self.combine(most, u64::min);
    }

    fn combine(&mut self, other: &Quantities, how: impl Fn(u64, u64) -> u64) {
        self.common = std::array::from_fn(|position| how(self.common[position], other.common[position]));
        for (name, amount) in &other.others {
            self.set(name, how(self.get(name), *amount));
        }
    }

    /// How many of `each` fit in these.
    pub fn holds(&self, each: &Quantities) -> u64 {
        let others = each.others.iter().map(|(name, amount)| (self.get(name), *amount));
        let pairs = self.common.into_iter().zip(each.common).chain(others);
        pairs.filter_map(|(has, needs)| has.checked_div(needs)).min().unwrap_or(u64::MAX)
    }
}

impl Serialize for Quantities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Vec::from_iter(self.iter()))
    }
}

impl fmt::Debug for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl From<BTreeMap<String, u64>> for Quantities {
    fn from(mut others: BTreeMap<String, u64>) -> Self {
        others.retain(|_, amount| *amount > 0);
        Self {
            common: COMMON.map(|name| others.remove(name).unwrap_or(0)),
            others: others.into_iter().collect(),
        }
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
