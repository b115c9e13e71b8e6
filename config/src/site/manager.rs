//! A `[[manager]]` of the site file: one batch system.

use std::{collections::BTreeMap, ops::Range, path::PathBuf, time::Duration};

use gridmoot_protocol::{
    ids::Label,
    resources::{GPUS, Resources},
};
use toml::Spanned;

use super::{
    ManagerKind, Share,
    share::{WrittenShare, with_share_settings},
    value,
    words::AbsolutePath,
};
use crate::{
    resources::ResourceTable,
    source::{FileError, Parsed, Source},
    units::{Count, Size, Span},
};

/// A batch system behind the site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manager {
    pub name: Label,
    /// The only queues to use. With none listed, every queue is a share under `defaults`.
    pub shares: BTreeMap<Label, Share>,
    pub defaults: Share,
    pub driver: Driver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    Local(Local),
    Slurm(Slurm),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    /// By default, the machine's CPUs.
    pub slots: Option<u64>,
    /// By default, most of the machine's.
    pub memory: Option<u64>,
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slurm {
    pub conf: Option<PathBuf>,
    pub memory_per_cpu: bool,
    pub poll: Duration,
    pub command_timeout: Duration,
    pub grace: Duration,
}

with_share_settings! {
    pub(super) struct WrittenManager {
        kind: Parsed<ManagerKind>,
        name: Option<Parsed<Label>>,
        #[serde(default)]
        share: Vec<Spanned<WrittenShare>>,

        slots: Option<Parsed<Count>>,
        memory: Option<Parsed<Size>>,
        gpus: Option<Parsed<Count>>,
        resources: Option<ResourceTable>,

        slurm_conf: Option<Parsed<AbsolutePath>>,
        memory_per_cpu: Option<bool>,
        poll: Option<Parsed<Span>>,
        command_timeout: Option<Parsed<Span>>,
        grace: Option<Parsed<Span>>,
    }
}

impl Manager {
    pub fn share(&self, queue: &Label) -> &Share {
        self.shares.get(queue).unwrap_or(&self.defaults)
    }

    pub fn kind(&self) -> ManagerKind {
        match self.driver {
            Driver::Local(_) => ManagerKind::Local,
            Driver::Slurm(_) => ManagerKind::Slurm,
        }
    }
}

impl WrittenManager {
    pub fn check(&self, source: &Source, place: Range<usize>) -> Result<Manager, FileError> {
        let kind = self.kind.0;
        let error = |message: String| source.error(Some(place.clone()), message);
        if let Some(setting) = self.setting_of_another_kind() {
            return Err(error(format!("`{setting}` means nothing to a {kind} manager: remove it")));
        }
        let defaults = self.share_settings(&Share::default()).map_err(error)?;
        let mut shares = BTreeMap::from_iter(value(&self.queue).map(|queue| (queue, defaults.clone())));
        for written in &self.share {
            let error = |message: String| source.error(Some(written.span()), message);
            let queue =
                value(&written.get_ref().queue).ok_or_else(|| error("a share needs a `queue`".to_owned()))?;
            let share = written.get_ref().share_settings(&defaults).map_err(error)?;
            if shares.insert(queue.clone(), share).is_some() {
                return Err(error(format!("this manager lists the queue {queue} twice")));
            }
        }
        Ok(Manager {
            name: value(&self.name).unwrap_or_else(|| kind.to_string().parse().expect("a plain word")),
            shares,
            defaults,
            driver: match kind {
                ManagerKind::Local => Driver::Local(self.local()),
                ManagerKind::Slurm => Driver::Slurm(self.slurm()),
            },
        })
    }

    fn setting_of_another_kind(&self) -> Option<&'static str> {
        use ManagerKind::{Local, Slurm};
        let settings = [
            ("slots", Local, self.slots.is_some()),
            ("memory", Local, self.memory.is_some()),
            ("gpus", Local, self.gpus.is_some()),
            ("resources", Local, self.resources.is_some()),
            ("account", Slurm, self.account.is_some()),
            ("slurm_conf", Slurm, self.slurm_conf.is_some()),
            ("memory_per_cpu", Slurm, self.memory_per_cpu.is_some()),
            ("poll", Slurm, self.poll.is_some()),
            ("command_timeout", Slurm, self.command_timeout.is_some()),
            ("grace", Slurm, self.grace.is_some()),
        ];
        settings.into_iter().find(|(_, kind, set)| *set && *kind != self.kind.0).map(|(name, ..)| name)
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

    fn slurm(&self) -> Slurm {
        let span = |written: &Option<Parsed<Span>>, seconds| {
            value(written).map_or(Duration::from_secs(seconds), |span| span.0)
        };
        Slurm {
            conf: value(&self.slurm_conf).map(|path| path.0),
            memory_per_cpu: self.memory_per_cpu.unwrap_or(false),
            poll: span(&self.poll, 1),
            command_timeout: span(&self.command_timeout, 30),
            grace: span(&self.grace, 60),
        }
    }
}
