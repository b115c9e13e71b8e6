//! The `[resources]` table of site and job files: numbers are quantities, and words are attributes.

use std::collections::{BTreeMap, BTreeSet};

use gridmoot_protocol::{
    ids::Label,
    resources::{CPUS, GPUS, MEMORY, Resources},
};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<Label, Amount>")]
pub(crate) struct ResourceTable(pub Resources);

impl TryFrom<BTreeMap<Label, Amount>> for ResourceTable {
    type Error = String;

    fn try_from(table: BTreeMap<Label, Amount>) -> Result<Self, String> {
        let mut resources = Resources::default();
        let mut seen = BTreeSet::new();
        for (written, value) in table {
            let name = written.as_str().to_ascii_lowercase();
            let label: Label = name.parse().expect("a label in lower case is a label");
            if [CPUS, MEMORY, GPUS].contains(&name.as_str()) {
                return Err(format!("`{name}` has a setting of its own: move it out of [resources]"));
            }
            if !seen.insert(label.clone()) {
                return Err(format!("`{name}` is set twice, in different spellings"));
            }
            match value {
                Amount::Quantity(amount) => resources.quantities.set(&name, amount),
                Amount::Attribute(word) => drop(resources.attributes.insert(label, word)),
            }
        }
        Ok(Self(resources))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
enum Amount {
    Quantity(u64),
    Attribute(String),
}

impl TryFrom<toml::Value> for Amount {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::Integer(amount @ 0..) => Ok(Self::Quantity(amount as u64)),
            toml::Value::String(word) => match word.trim().parse::<u64>() {
                // Taken for a word, a quantity would go uncounted.
                Ok(number) => Err(format!(
                    "{word:?} could be a quantity or a word: write {number} without quotes, or a word such as \"v{number}\""
                )),
                Err(_) => Ok(Self::Attribute(word.trim().to_owned())),
            },
            _ => Err("a resource must be a whole number, or a word in quotes".to_owned()),
        }
    }
}
