//! Which batch system is set up on this machine, for `init`.

use std::{collections::BTreeMap, env, path::Path};

use gridmoot_config::site::{Locator, ManagerKind};

/// A client alone is often installed where there is no cluster, so a configuration must be there too.
pub fn batch_system() -> Option<ManagerKind> {
    let slurm_confs = [
        "/etc/slurm/slurm.conf",
        "/etc/slurm-llnl/slurm.conf",
        "/usr/local/etc/slurm.conf",
        "/run/slurm/conf/slurm.conf",
    ];
    let signs: [(ManagerKind, &str, Locator, &[&str]); _] = [
        (ManagerKind::Slurm, "sbatch", Locator::SLURM_CONF, &slurm_confs),
        (ManagerKind::Pbs, "pbsnodes", Locator::PBS_CONF, &["/etc/pbs.conf"]),
        (
            ManagerKind::GridEngine,
            "qconf",
            Locator::SGE_ROOT,
            &["/var/lib/gridengine/default/common/act_qmaster"],
        ),
        (ManagerKind::HtCondor, "condor_submit", Locator::CONDOR_CONFIG, &["/etc/condor/condor_config"]),
    ];
    let installed = || signs.iter().filter(|(_, command, ..)| is_on_path(command));
    // One that the user's environment names goes before one that merely has its files here.
    let named = installed().find(|(_, _, locator, _)| env::var_os(locator.variable).is_some());
    let configured = || installed().find(|(.., files)| files.iter().any(|file| Path::new(file).is_file()));
    named.or_else(configured).map(|(kind, ..)| *kind)
}

/// What this process's environment says of where the cluster is. The node's may not say it.
pub fn locators(kind: ManagerKind) -> BTreeMap<Locator, String> {
    let value = |locator: Locator| {
        let text = env::var(locator.variable).ok().filter(|text| !text.is_empty())?;
        if locator.is_path() {
            Some(std::path::absolute(text).ok()?.display().to_string())
        } else {
            Some(text)
        }
    };
    Locator::of(kind).filter_map(|locator| Some((locator, value(locator)?))).collect()
}

fn is_on_path(command: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(command).is_file())
}
