//! The settings that say what software and data sets a manager has.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use gridmoot_protocol::{ids::Label, requirements::is_software_name, spec::BadSpec};

use super::words::AbsolutePath;
use crate::source::Parsed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Modules {
    /// The script that defines `module` for bash. By default it is looked for.
    pub init: Option<PathBuf>,
    /// By default, the module system's own `MODULEPATH`.
    pub path: Vec<PathBuf>,
    /// The module that each name, in lower case, stands for here.
    pub aliases: BTreeMap<String, String>,
}

impl Modules {
    /// Whether the admin has said anything about them.
    pub fn is_described(&self) -> bool {
        self.init.is_some() || !self.path.is_empty() || !self.aliases.is_empty()
    }
}

#[derive(Clone, Debug)]
pub(super) struct SoftwareName(pub String);

impl FromStr for SoftwareName {
    type Err = BadSpec;

    fn from_str(text: &str) -> Result<Self, BadSpec> {
        let name = text.trim().to_owned();
        if is_software_name(&name) { Ok(Self(name)) } else { Err(BadSpec::Software(name)) }
    }
}

pub(super) fn aliases(
    written: &BTreeMap<String, Parsed<SoftwareName>>,
) -> Result<BTreeMap<String, String>, String> {
    let mut aliases = BTreeMap::new();
    for (alias, Parsed(module)) in written {
        let SoftwareName(alias) = alias.parse().map_err(|error| format!("in `aliases`, {error}"))?;
        if aliases.insert(alias.to_ascii_lowercase(), module.0.clone()).is_some() {
            return Err(format!("the alias {alias} is set twice, in different spellings"));
        }
    }
    Ok(aliases)
}

pub(super) fn data_sets(
    written: &BTreeMap<Label, Parsed<AbsolutePath>>,
) -> Result<BTreeMap<Label, PathBuf>, String> {
    let mut variables = BTreeMap::new();
    for name in written.keys() {
        if let Some(other) = variables.insert(data_variable(name), name) {
            return Err(format!("the data sets {other} and {name} would both be {}", data_variable(name)));
        }
    }
    Ok(written.iter().map(|(name, path)| (name.clone(), path.0.0.clone())).collect())
}

/// The variable in which a job finds a data set's path.
pub fn data_variable(name: &Label) -> String {
    format!("GRIDMOOT_DATA_{}", name.as_str().to_ascii_uppercase().replace(['.', '-'], "_"))
}
