//! A `[[manager]]` of the site file: one batch system.

use std::{collections::BTreeMap, num::NonZero, ops::Range, path::PathBuf, time::Duration};

use gridmoot_protocol::{
    ids::Label,
    resources::{GPUS, Resources},
};
use toml::Spanned;

use super::{
    Locator, ManagerKind, Modules, Share,
    share::{WrittenShare, with_share_settings},
    software::{self, SoftwareName},
    value,
    words::AbsolutePath,
};
use crate::{
    resources::ResourceTable,
    source::{FileError, List, Parsed, Source},
    units::{Count, Size, Span},
};

/// A batch system behind the site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manager {
    pub name: Label,
    /// The only queues to use. With none listed, every queue is a share under `defaults`.
    pub shares: BTreeMap<Label, Share>,
    pub defaults: Share,
    /// `None` if it is to offer none.
    pub modules: Option<Modules>,
    pub driver: Driver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    Local(Local),
    Batch(Batch),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    /// By default, the machine's CPUs.
    pub slots: Option<u64>,
    /// By default, most of the machine's.
    pub memory: Option<u64>,
    pub resources: Resources,
}

/// A batch system that is driven through its commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub system: System,
    /// Where its commands are looked for before the node's `PATH`.
    pub commands: Option<PathBuf>,
    /// Which cluster the commands speak to.
    pub locators: BTreeMap<Locator, String>,
    pub poll: Duration,
    pub command_timeout: Duration,
    pub grace: Duration,
    /// The most jobs in one native array.
    pub max_array: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum System {
    Slurm { memory_per_cpu: bool },
    HtCondor,
    GridEngine(GridEngine),
    Pbs,
    Script(PathBuf),
}

/// Each site names these itself. What is left out is discovered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GridEngine {
    pub parallel_environment: Option<Label>,
    pub memory_resource: Option<Label>,
    pub gpu_resource: Option<Label>,
}

with_share_settings! {
    pub(super) struct WrittenManager {
        kind: Parsed<ManagerKind>,
        name: Option<Parsed<Label>>,
        #[serde(default)]
        share: Vec<Spanned<WrittenShare>>,

        modules: Option<bool>,
        module_init: Option<Parsed<AbsolutePath>>,
        #[serde(default)]
        module_path: List<AbsolutePath>,
        #[serde(default)]
        aliases: BTreeMap<String, Parsed<SoftwareName>>,

        slots: Option<Parsed<Count>>,
        memory: Option<Parsed<Size>>,
        gpus: Option<Parsed<Count>>,
        resources: Option<ResourceTable>,

        commands: Option<Parsed<AbsolutePath>>,
        poll: Option<Parsed<Span>>,
        command_timeout: Option<Parsed<Span>>,
        grace: Option<Parsed<Span>>,
        max_array: Option<Parsed<NonZero<u32>>>,

        slurm_conf: Option<Parsed<AbsolutePath>>,
        memory_per_cpu: Option<bool>,

        condor_config: Option<Parsed<AbsolutePath>>,

        sge_root: Option<Parsed<AbsolutePath>>,
        sge_cell: Option<Parsed<Label>>,
        sge_qmaster_port: Option<Parsed<NonZero<u16>>>,
        parallel_environment: Option<Parsed<Label>>,
        memory_resource: Option<Parsed<Label>>,
        gpu_resource: Option<Parsed<Label>>,

        pbs_conf: Option<Parsed<AbsolutePath>>,
        pbs_server: Option<Parsed<String>>,

        script: Option<Parsed<AbsolutePath>>,
    }
}

impl Manager {
    /// Whether both drive the same cluster, whatever else differs.
    pub fn is_same_system(&self, other: &Manager) -> bool {
        match (&self.driver, &other.driver) {
            (Driver::Batch(one), Driver::Batch(two)) => {
                let is_script = matches!(one.system, System::Script(_));
                self.kind() == other.kind()
                    && one.locators == two.locators
                    && (!is_script || one.system == two.system)
            }
            _ => self.kind() == other.kind(),
        }
    }

    pub fn all_shares(&self) -> impl Iterator<Item = &Share> {
        self.shares.values().chain(self.shares.is_empty().then_some(&self.defaults))
    }

    pub fn share(&self, queue: &Label) -> &Share {
        self.shares.get(queue).unwrap_or(&self.defaults)
    }

    pub fn kind(&self) -> ManagerKind {
        let Driver::Batch(batch) = &self.driver else { return ManagerKind::Local };
        match batch.system {
            System::Slurm { .. } => ManagerKind::Slurm,
            System::HtCondor => ManagerKind::HtCondor,
            System::GridEngine(_) => ManagerKind::GridEngine,
            System::Pbs => ManagerKind::Pbs,
            System::Script(_) => ManagerKind::Script,
        }
    }
}

impl WrittenManager {
    pub fn check(&self, source: &Source, place: Range<usize>) -> Result<Manager, FileError> {
        let kind = self.kind.0;
        let error = |message: String| source.error(Some(place.clone()), message);
        let defaults = self.share_settings(&Share::default()).map_err(error)?;
        refuse_foreign(kind, self.particular_settings().chain(charging(&defaults))).map_err(error)?;
        let mut shares = BTreeMap::from_iter(value(&self.queue).map(|queue| (queue, defaults.clone())));
        for written in &self.share {
            let error = |message: String| source.error(Some(written.span()), message);
            let queue =
                value(&written.get_ref().queue).ok_or_else(|| error("a share needs a `queue`".to_owned()))?;
            let share = written.get_ref().share_settings(&defaults).map_err(error)?;
            refuse_foreign(kind, charging(&share)).map_err(error)?;
            if shares.insert(queue.clone(), share).is_some() {
                return Err(error(format!("this manager lists the queue {queue} twice")));
            }
        }
        Ok(Manager {
            name: value(&self.name).unwrap_or_else(|| kind.to_string().parse().expect("a plain word")),
            shares,
            defaults,
            modules: self.modules().map_err(error)?,
            driver: self.driver().map_err(error)?,
        })
    }

    /// The settings written here that only some kinds can honour.
    fn particular_settings(&self) -> impl Iterator<Item = Particular> {
        use ManagerKind::{GridEngine, Local, Script, Slurm};
        let settings: [(&str, &[ManagerKind], bool); _] = [
            ("slots", &[Local], self.slots.is_some()),
            ("memory", &[Local], self.memory.is_some()),
            ("gpus", &[Local], self.gpus.is_some()),
            ("resources", &[Local], self.resources.is_some()),
            ("commands", BATCH_KINDS, self.commands.is_some()),
            ("poll", BATCH_KINDS, self.poll.is_some()),
            ("command_timeout", BATCH_KINDS, self.command_timeout.is_some()),
            ("grace", BATCH_KINDS, self.grace.is_some()),
            ("max_array", BATCH_KINDS, self.max_array.is_some()),
            ("memory_per_cpu", &[Slurm], self.memory_per_cpu.is_some()),
            ("parallel_environment", &[GridEngine], self.parallel_environment.is_some()),
            ("memory_resource", &[GridEngine], self.memory_resource.is_some()),
            ("gpu_resource", &[GridEngine], self.gpu_resource.is_some()),
            ("script", &[Script], self.script.is_some()),
        ];
        let written = settings.into_iter().filter_map(|(name, kinds, set)| set.then_some((name, kinds)));
        let locators = self.locators().into_keys().map(|locator| (locator.setting, locator.kind));
        let locators = locators.map(|(name, kind)| (name, vec![kind]));
        written.map(|(name, kinds)| (name, kinds.to_vec())).chain(locators)
    }

    fn modules(&self) -> Result<Option<Modules>, String> {
        let modules = Modules {
            init: value(&self.module_init).map(|path| path.0),
            path: self.module_path.0.iter().map(|path| path.0.clone()).collect(),
            aliases: software::aliases(&self.aliases)?,
        };
        match self.modules {
            Some(false) if modules.is_described() => {
                Err("with modules = false, remove `module_init`, `module_path` and `aliases`".to_owned())
            }
            Some(false) => Ok(None),
            _ => Ok(Some(modules)),
        }
    }

    fn driver(&self) -> Result<Driver, String> {
        let system = match self.kind.0 {
            ManagerKind::Local => return Ok(Driver::Local(self.local())),
            ManagerKind::Slurm => System::Slurm { memory_per_cpu: self.memory_per_cpu.unwrap_or(false) },
            ManagerKind::HtCondor => System::HtCondor,
            ManagerKind::GridEngine => System::GridEngine(GridEngine {
                parallel_environment: value(&self.parallel_environment),
                memory_resource: value(&self.memory_resource),
                gpu_resource: value(&self.gpu_resource),
            }),
            ManagerKind::Pbs => System::Pbs,
            ManagerKind::Script => System::Script(
                value(&self.script).ok_or("a script manager needs `script`, the program's path")?.0,
            ),
        };
        let span = |written: &Option<Parsed<Span>>, seconds| {
            value(written).map_or(Duration::from_secs(seconds), |span| span.0)
        };
        // Slurm's default limit, and the lowest of the four. A script need not know arrays.
        let max_array = if matches!(system, System::Script(_)) { 1 } else { 1000 };
        Ok(Driver::Batch(Batch {
            system,
            commands: value(&self.commands).map(|path| path.0),
            locators: self.locators(),
            poll: span(&self.poll, 1),
            command_timeout: span(&self.command_timeout, 30),
            grace: span(&self.grace, 60),
            max_array: value(&self.max_array).map_or(max_array, NonZero::get),
        }))
    }

    fn local(&self) -> Local {
        let mut resources = self.resources.as_ref().map(|table| table.0.clone()).unwrap_or_default();
        resources.quantities.set(GPUS, value(&self.gpus).map_or(0, |count| count.0));
        Local {
            slots: value(&self.slots).map(|count| count.0),
            memory: value(&self.memory).map(|size| size.0),
            resources,
        }
    }

    fn locators(&self) -> BTreeMap<Locator, String> {
        let path =
            |written: &Option<Parsed<AbsolutePath>>| value(written).map(|path| path.0.display().to_string());
        let written = [
            (Locator::SLURM_CONF, path(&self.slurm_conf)),
            (Locator::CONDOR_CONFIG, path(&self.condor_config)),
            (Locator::SGE_ROOT, path(&self.sge_root)),
            (Locator::SGE_CELL, value(&self.sge_cell).map(|cell| cell.to_string())),
            (Locator::SGE_QMASTER_PORT, value(&self.sge_qmaster_port).map(|port| port.to_string())),
            (Locator::PBS_CONF, path(&self.pbs_conf)),
            (Locator::PBS_SERVER, value(&self.pbs_server)),
        ];
        written.into_iter().filter_map(|(locator, text)| Some((locator, text?))).collect()
    }
}

/// A setting's name, and the kinds that can honour it.
type Particular = (&'static str, Vec<ManagerKind>);

const BATCH_KINDS: &[ManagerKind] = &[
    ManagerKind::Slurm,
    ManagerKind::HtCondor,
    ManagerKind::GridEngine,
    ManagerKind::Pbs,
    ManagerKind::Script,
];

fn charging(share: &Share) -> impl Iterator<Item = Particular> {
    let account = share.account.as_ref().map(|_| ("account", BATCH_KINDS.to_vec()));
    let qos = share.qos.as_ref().map(|_| ("qos", vec![ManagerKind::Slurm, ManagerKind::Script]));
    account.into_iter().chain(qos)
}

fn refuse_foreign(kind: ManagerKind, mut settings: impl Iterator<Item = Particular>) -> Result<(), String> {
    match settings.find(|(_, kinds)| !kinds.contains(&kind)) {
        Some((setting, _)) => Err(format!("`{setting}` means nothing to a {kind} manager: remove it")),
        None => Ok(()),
    }
}
