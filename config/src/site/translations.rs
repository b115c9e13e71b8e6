//! `[partitions]` and `[constraints]`: what the words of this site's scripts mean at other sites.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    hardware::{Hardware, architecture},
    ids::Label,
    requirements::Requirements,
    share::Share,
};
use serde::Deserialize;

use super::{value, words::GpuName};
use crate::{
    source::{List, Parsed},
    units::Size,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Translations {
    pub partitions: BTreeMap<String, Hardware>,
    pub constraints: BTreeMap<String, Hardware>,
}

/// What a script asks for in the words of its own batch system.
pub struct LocalWords<'a> {
    pub partitions: &'a [String],
    pub constraints: &'a [String],
    pub wants_gpus: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { gpu_model = "a100" }, or {} for any machine"#)]
pub(super) struct WrittenHardware {
    arch: Option<Parsed<Label>>,
    gpu_vendor: Option<Parsed<GpuName>>,
    gpu_model: Option<Parsed<GpuName>>,
    gpu_memory: Option<Parsed<Size>>,
    scratch: Option<Parsed<Size>>,
    #[serde(default)]
    features: List<Label>,
}

pub(super) fn table(written: BTreeMap<String, WrittenHardware>) -> BTreeMap<String, Hardware> {
    let hardware = |written: WrittenHardware| Hardware {
        arch: value(&written.arch).map(|name| architecture(name.as_str())),
        gpu_vendor: value(&written.gpu_vendor).map(|name| name.0),
        gpu_model: value(&written.gpu_model).map(|name| name.0),
        gpu_memory_bytes: value(&written.gpu_memory).map(|size| size.0),
        scratch_bytes: value(&written.scratch).map(|size| size.0),
        features: written.features.0.iter().map(|word| word.as_str().to_ascii_lowercase()).collect(),
    };
    written.into_iter().map(|(name, written)| (folded(&name), hardware(written))).collect()
}

/// As every key of the site file is.
fn folded(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

impl Translations {
    /// Adds what the words stand for, and returns those that have no translation.
    pub fn apply(&self, words: &LocalWords, home: &[Share], requirements: &mut Requirements) -> Vec<String> {
        let partition = &mut requirements.partition;
        for name in words.partitions {
            // PBS and Grid Engine may put a server or a machine after the queue.
            let queue = name.split('@').next().unwrap_or(name).trim();
            let own = home.iter().filter(|share| share.name.queue.as_str().eq_ignore_ascii_case(queue));
            partition.home_queues.extend(own.clone().map(|share| share.name.queue.clone()));
            let meanings = match self.partitions.get(&folded(queue)) {
                Some(stated) => vec![stated.clone()],
                None => own.map(implied_by).collect(),
            };
            let relevant = |it: Hardware| if words.wants_gpus { it } else { it.without_gpus() };
            partition.hardware.extend(meanings.into_iter().map(relevant));
        }
        let mut unknown = Vec::new();
        if partition.hardware.is_empty() {
            unknown.extend(words.partitions.iter().map(|name| format!("the partition {name}")));
        }
        for constraint in words.constraints {
            let choices = constraint.split('|').map(|word| self.constraints.get(&folded(word)).cloned());
            if let Some(choices) = choices.collect() {
                requirements.hardware.push(choices);
            } else {
                unknown.push(format!("the constraint {constraint}"));
                requirements.home_constraints.push(constraint.clone());
            }
        }
        unknown
    }
}

fn implied_by(share: &Share) -> Hardware {
    let Hardware { arch, gpu_vendor, gpu_model, .. } = share.provides.hardware.clone();
    // A model says enough, and other sites may not state their vendor.
    Hardware {
        arch,
        gpu_vendor: gpu_vendor.filter(|_| gpu_model.is_none()),
        gpu_model,
        ..Hardware::default()
    }
}
