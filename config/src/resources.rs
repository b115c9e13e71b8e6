//! The `[resources]` table of site and job files: numbers are quantities, and words are attributes.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    ids::Label,
    resources::{CPUS, GPUS, MEMORY, Resources},
};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<Label, toml::Value>")]
pub(crate) struct ResourceTable(pub Resources);

impl TryFrom<BTreeMap<Label, toml::Value>> for ResourceTable {
    type Error = String;

    fn try_from(table: BTreeMap<Label, toml::Value>) -> Result<Self, String> {
        let mut resources = Resources::default();
        for (written, value) in table {
            let name = written.as_str().to_ascii_lowercase();
            let label: Label = name.parse().expect("a label in lower case is a label");
            if [CPUS, MEMORY, GPUS].contains(&name.as_str()) {
                return Err(format!("`{name}` has a setting of its own: move it out of [resources]"));
            }
            if resources.quantities.get(&name) > 0 || resources.attributes.contains_key(&label) {
                return Err(format!("`{name}` is set twice, in different spellings"));
            }
            match value {
                toml::Value::Integer(amount @ 0..) => resources.quantities.set(&name, amount as u64),
                toml::Value::String(word) => drop(resources.attributes.insert(label, word.trim().to_owned())),
                _ => return Err(format!("`{written}` must be a whole number, or a word in quotes")),
            }
        }
        Ok(Self(resources))
    }
}
