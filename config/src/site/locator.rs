//! The settings that say which cluster a manager's commands speak to.

use super::ManagerKind::{self, GridEngine, HtCondor, Pbs, Slurm};

/// A setting of the site file that stands for one of a batch system's own variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Locator {
    pub kind: ManagerKind,
    pub setting: &'static str,
    pub variable: &'static str,
    pub example: &'static str,
}

impl Locator {
    pub const SLURM_CONF: Self = Self::new(Slurm, "slurm_conf", "SLURM_CONF", "/etc/slurm/slurm.conf");
    pub const CONDOR_CONFIG: Self =
        Self::new(HtCondor, "condor_config", "CONDOR_CONFIG", "/etc/condor/condor_config");
    pub const SGE_ROOT: Self = Self::new(GridEngine, "sge_root", "SGE_ROOT", "/var/lib/gridengine");
    pub const SGE_CELL: Self = Self::new(GridEngine, "sge_cell", "SGE_CELL", "default");
    pub const SGE_QMASTER_PORT: Self = Self::new(GridEngine, "sge_qmaster_port", "SGE_QMASTER_PORT", "6444");
    pub const PBS_CONF: Self = Self::new(Pbs, "pbs_conf", "PBS_CONF_FILE", "/etc/pbs.conf");
    pub const PBS_SERVER: Self = Self::new(Pbs, "pbs_server", "PBS_SERVER", "pbs.example.org");

    const fn new(
        kind: ManagerKind,
        setting: &'static str,
        variable: &'static str,
        example: &'static str,
    ) -> Self {
        Self { kind, setting, variable, example }
    }

    pub fn of(kind: ManagerKind) -> impl Iterator<Item = Self> {
        let all = [
            Self::SLURM_CONF,
            Self::CONDOR_CONFIG,
            Self::SGE_ROOT,
            Self::SGE_CELL,
            Self::SGE_QMASTER_PORT,
            Self::PBS_CONF,
            Self::PBS_SERVER,
        ];
        all.into_iter().filter(move |locator| locator.kind == kind)
    }

    pub fn is_path(&self) -> bool {
        self.example.starts_with('/')
    }
}
