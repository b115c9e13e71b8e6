//! Managers, their machines, and the software on those.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    ids::Label,
    resources::{CPUS, MEMORY, Resources},
    share::{Isolation, Share},
};

use super::{
    ids::Ids,
    model::{Class, Entity, Link, Value, count, megabytes},
};

/// The attribute `app-NAME = "VERSION"` says that a machine has that software.
const APPLICATION_PREFIX: &str = "app-";
/// GLUE's stand-in for text that is required and unknown.
const UNKNOWN: &str = "UNDEFINEDVALUE";

/// Like machines of one manager, with how many of them each share has.
struct Kind<'a> {
    each: &'a Resources,
    shares: Vec<(&'a Share, u32)>,
}

pub fn entities(shares: &[Share], ids: &Ids) -> Vec<Entity> {
    let mut managers: BTreeMap<&Label, Vec<&Share>> = BTreeMap::new();
    shares.iter().for_each(|share| managers.entry(&share.name.manager).or_default().push(share));
    managers.into_iter().flat_map(|(manager, shares)| behind_manager(manager, &shares, ids)).collect()
}

fn behind_manager(manager: &Label, shares: &[&Share], ids: &Ids) -> Vec<Entity> {
    let kinds = kinds(shares);
    let mut installed: BTreeMap<(&str, &str), Vec<String>> = BTreeMap::new();
    for kind in &kinds {
        for application in kind.applications() {
            installed.entry(application).or_default().push(ids.environment(manager, kind.each));
        }
    }
    let cpus = kinds.iter().try_fold(0, |sum: u64, kind| {
        Some(sum.saturating_add(kind.each.quantities.get(CPUS).saturating_mul(kind.instances()?)))
    });
    let cpus = cpus.filter(|_| !kinds.is_empty()).map(count);
    let described = Entity::new(Class::ComputingManager, ids.manager(manager))
        .named(manager)
        .with("ProductName", product_name(&shares[0].kind))
        .with_any("TotalLogicalCPUs", cpus)
        .with_any("TotalSlots", cpus)
        .with("Homogeneous", Value::Truth((!kinds.is_empty()).then_some(kinds.len() == 1)))
        .linked(Link::Service, ids.service())
        .linked_to_all(Link::Resource, kinds.iter().map(|kind| ids.environment(manager, kind.each)))
        .linked_to_all(
            Link::ApplicationEnvironment,
            installed.keys().map(|(name, version)| ids.application(manager, name, version)),
        );
    let applications = installed.into_iter().map(|((name, version), environments)| {
        Entity::new(Class::ApplicationEnvironment, ids.application(manager, name, version))
            .with("AppName", name)
            .with_any("AppVersion", Some(version).filter(|version| !version.is_empty()))
            .with("State", "installednotverified")
            .linked_to_all(Link::Resource, environments)
            .linked(Link::Manager, ids.manager(manager))
    });
    let environments = kinds.iter().map(|kind| kind.entity(manager, ids));
    [described].into_iter().chain(environments).chain(applications).collect()
}

fn kinds<'a>(shares: &[&'a Share]) -> Vec<Kind<'a>> {
    let mut kinds: BTreeMap<&Resources, Vec<(&Share, u32)>> = BTreeMap::new();
    for &share in shares {
        for environment in &share.environments {
            kinds.entry(&environment.each).or_default().push((share, environment.machines));
        }
    }
    kinds.into_iter().map(|(each, shares)| Kind { each, shares }).collect()
}

impl<'a> Kind<'a> {
    /// Unknown for a kind in several shares, since an advert does not say whether they overlap.
    fn instances(&self) -> Option<u64> {
        match self.shares.as_slice() {
            [(_, machines)] => Some((*machines).into()),
            _ => None,
        }
    }

    fn attributes(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.each.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn attribute(&self, wanted: &str) -> Option<&'a str> {
        self.attributes().find_map(|(name, value)| (name == wanted).then_some(value))
    }

    /// Names and versions.
    fn applications(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.attributes()
            .filter_map(|(name, version)| Some((name.strip_prefix(APPLICATION_PREFIX)?, version)))
            .filter(|(name, _)| !name.is_empty())
    }

    fn entity(&self, manager: &Label, ids: &Ids) -> Entity {
        let has = &self.each.quantities;
        let other_amounts = has.iter().filter(|(name, _)| ![CPUS, MEMORY].contains(name));
        let at_least = self.shares.iter().map(|(_, machines)| machines).max();
        // Only a sandbox is known to have no network.
        let cut_off = self.shares.iter().all(|(share, _)| share.isolation == Isolation::Sandbox);
        let connectivity = Value::Truth(cut_off.then_some(false));
        Entity::new(Class::ExecutionEnvironment, ids.environment(manager, self.each))
            .extended_by(other_amounts.map(|(name, amount)| (format!("Quantity.{name}"), amount)))
            .extended_by(self.attributes().map(|(name, value)| (format!("Attribute.{name}"), value)))
            .extended_by(at_least.filter(|_| self.instances().is_none()).map(|n| ("InstancesAtLeast", n)))
            .with("Platform", self.attribute("arch").map_or(UNKNOWN.to_owned(), platform))
            .with_any("TotalInstances", self.instances())
            .with("LogicalCPUs", count(has.get(CPUS)))
            .with("MainMemorySize", megabytes(has.get(MEMORY)))
            .with("OSFamily", "linux")
            .with_any("OSName", self.attribute("os").map(str::to_lowercase))
            .with("ConnectivityIn", connectivity.clone())
            .with("ConnectivityOut", connectivity)
            .linked(Link::Manager, ids.manager(manager))
            .linked_to_all(Link::Share, self.shares.iter().map(|(share, _)| ids.share(&share.name)))
            .linked_to_all(
                Link::ApplicationEnvironment,
                self.applications().map(|(name, version)| ids.application(manager, name, version)),
            )
    }
}

fn product_name(kind: &str) -> &str {
    match kind {
        "local" => "fork",
        "htcondor" => "condor",
        other => other,
    }
}

fn platform(arch: &str) -> String {
    match arch.to_lowercase().as_str() {
        "x86_64" => "amd64",
        "x86" | "i686" => "i386",
        "powerpc64" | "ppc64" | "ppc64le" => "powerpc",
        other => other,
    }
    .to_owned()
}
