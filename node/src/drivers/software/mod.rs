//! The software and data sets of a share: what its advert lists, and what each job is given.

mod modules;
mod names;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::ensure;
use gridmoot_config::site::{self, data_variable};
use gridmoot_protocol::{
    catalogue::Catalogue,
    ids::Label,
    requirements::{MPIRUN, Requirements},
    share::Isolation,
};
use gridmoot_runner::{Confinement, JOB_PATH, Modules, Software};

pub use self::modules::ModuleSystem;
use self::names::Names;

#[derive(Default)]
pub struct Stock {
    pub software: Arc<Catalogue>,
    system: Option<Arc<ModuleSystem>>,
    names: Names,
    data: BTreeMap<Label, PathBuf>,
}

impl Stock {
    /// Leaves out, with a warning, whatever a job in this share could not use.
    pub fn take(
        share: &site::Share,
        system: Option<Arc<ModuleSystem>>,
        aliases: &BTreeMap<String, String>,
        hidden: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let sandbox = (share.policy.isolation == Isolation::Sandbox)
            .then(|| Confinement { expose: share.expose.clone(), hide: hidden.to_vec() });
        let needed = system.iter().flat_map(|system| files_of(system)).chain(share.data.values());
        for path in needed {
            ensure!(
                sandbox.as_ref().is_none_or(|sandbox| sandbox.could_show(path)),
                "{} cannot be shown to sandboxed jobs: keep modules and data sets out of /tmp, /job and the site's own directories",
                path.display()
            );
        }
        let usable = system.as_ref().map(|system| usable_modules(system, sandbox)).unwrap_or_default();
        let names = Names::new(usable, aliases);
        for (alias, module) in aliases.iter().filter(|(alias, _)| !names.aliases().contains_key(*alias)) {
            tracing::warn!("the alias {alias} is not offered: jobs have no module {module}");
        }
        let mut data = share.data.clone();
        for (name, path) in data.extract_if(.., |_, path| !path.exists()) {
            tracing::warn!("the data set {name} is not offered: {} is not there", path.display());
        }
        let has_mpirun = JOB_PATH.split(':').any(|directory| Path::new(directory).join(MPIRUN).is_file());
        let others = share.software.iter().map(String::as_str).chain(has_mpirun.then_some(MPIRUN));
        Ok(Self { software: Catalogue::of(names.all().chain(others)).into(), system, names, data })
    }

    pub fn data_sets(&self) -> Catalogue {
        Catalogue::of(self.data.keys().map(Label::as_str))
    }

    /// Also adds to the confinement what the job must see. One that `lacks_modules` gets the module
    /// system although it names no software.
    pub fn supply(
        &self,
        wanted: &Requirements,
        lacks_modules: bool,
        confinement: &mut Confinement,
    ) -> Software {
        let lost = wanted.all_software().find(|name| !self.software.has(name)).cloned();
        let mut software = Software { lost, ..Software::default() };
        for name in &wanted.data {
            match self.data.iter().find(|(known, _)| known.as_str().eq_ignore_ascii_case(name.as_str())) {
                Some((_, path)) => {
                    software.data.insert(data_variable(name), path.display().to_string());
                    confinement.show(path);
                }
                None => software.lost = Some(format!("the data set {name}")),
            }
        }
        if let Some(system) =
            self.system.as_ref().filter(|_| lacks_modules || wanted.all_software().next().is_some())
        {
            files_of(system).for_each(|path| confinement.show(path));
            let mut aliases = self.names.aliases().clone();
            let resolved = |name: &String| Some((name.clone(), self.names.resolve(name)?));
            aliases.extend(wanted.all_software().filter_map(resolved));
            aliases.retain(|alias, module| alias != module);
            software.modules = Some(Modules {
                init: system.init.clone(),
                path: system.path.clone(),
                aliases,
                loads: wanted.software.iter().filter_map(|name| self.names.resolve(name)).collect(),
            });
        }
        software
    }
}

fn files_of(system: &ModuleSystem) -> impl Iterator<Item = &PathBuf> {
    system.homes.iter().chain(&system.path).chain([&system.init])
}

/// A module whose software a sandbox hides would load, and leave the job with the wrong programs.
fn usable_modules(system: &ModuleSystem, mut sandbox: Option<Confinement>) -> BTreeSet<String> {
    if let Some(sandbox) = &mut sandbox {
        files_of(system).for_each(|path| sandbox.show(path));
    }
    let is_unseen = |path: &&PathBuf| sandbox.as_ref().is_some_and(|sandbox| !sandbox.shows(path));
    let mut unusable = BTreeMap::new();
    for module in &system.modules {
        unusable.extend(module.directories.iter().find(is_unseen).map(|path| (&module.name, path)));
    }
    if let Some((name, path)) = unusable.first_key_value() {
        tracing::warn!(
            "sandboxed jobs are not offered {} of the modules: add their software's directories to `expose`. For one, {name} needs {}",
            unusable.len(),
            path.display()
        );
    }
    let names = system.modules.iter().map(|module| &module.name);
    names.filter(|name| !unusable.contains_key(name)).cloned().collect()
}
