//! The site file, `gridmoot.toml`.

mod template;
mod words;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use gridmoot_protocol::{
    ids::{Label, SiteName, User},
    resources::{GPUS, Resources},
    share::Isolation,
};
use serde::Deserialize;
pub use template::Template;
use toml::Spanned;
pub use words::{Address, LoopbackAddress, ManagerKind, Transport};

use self::words::{AbsolutePath, IsolationKind};
use crate::{
    resources::ResourceTable,
    source::{FileError, List, Parsed, Source},
    units::{Count, Percent, Size, Span},
};

pub const FILE_NAME: &str = "gridmoot.toml";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteFile {
    pub site: SiteName,
    pub listen: Address,
    /// Where other sites should dial, if not at `listen`.
    pub addresses: Vec<Address>,
    pub transports: Vec<Transport>,
    pub api: Option<SocketAddr>,
    pub spool: Option<PathBuf>,
    pub managers: Vec<Manager>,
}

/// A batch system behind the site, and the policy of its share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manager {
    pub name: Label,
    pub lend_percent: u8,
    pub isolation: Isolation,
    /// Directories that sandboxed jobs may read, beside the system's.
    pub expose: Vec<PathBuf>,
    pub max_seconds: Option<u64>,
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
    /// By default, Slurm's default partition.
    pub queue: Option<Label>,
    pub account: Option<Label>,
    pub conf: Option<PathBuf>,
    pub memory_per_cpu: bool,
    pub poll: Duration,
    pub command_timeout: Duration,
    pub grace: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSite {
    site: Parsed<SiteName>,
    listen: Parsed<Address>,
    #[serde(default)]
    addresses: List<Address>,
    #[serde(default)]
    transports: List<Transport>,
    api: Option<Parsed<LoopbackAddress>>,
    spool: Option<Parsed<AbsolutePath>>,
    #[serde(default)]
    manager: Vec<Spanned<WrittenManager>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenManager {
    kind: Parsed<ManagerKind>,
    name: Option<Parsed<Label>>,
    lend: Option<Parsed<Percent>>,
    isolation: Option<Parsed<IsolationKind>>,
    #[serde(default)]
    trusted_users: List<User>,
    #[serde(default)]
    expose: List<AbsolutePath>,
    max_time: Option<Parsed<Span>>,

    slots: Option<Parsed<Count>>,
    memory: Option<Parsed<Size>>,
    gpus: Option<Parsed<Count>>,
    resources: Option<ResourceTable>,

    #[serde(alias = "partition")]
    queue: Option<Parsed<Label>>,
    account: Option<Parsed<Label>>,
    slurm_conf: Option<Parsed<AbsolutePath>>,
    memory_per_cpu: Option<bool>,
    poll: Option<Parsed<Span>>,
    command_timeout: Option<Parsed<Span>>,
    grace: Option<Parsed<Span>>,
}

impl SiteFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&Source::read(path)?)
    }

    pub fn parse(source: &Source) -> Result<Self, FileError> {
        let written: WrittenSite = source.toml()?;
        let mut managers: Vec<Manager> = Vec::new();
        for manager in written.manager {
            let error = |message: String| source.error(Some(manager.span()), message);
            let checked = manager.get_ref().check().map_err(error)?;
            if managers.iter().any(|other| other.name == checked.name) {
                return Err(error(format!(
                    "two managers are named {}: give this one another `name`",
                    checked.name
                )));
            }
            managers.push(checked);
        }
        managers.retain(|manager| !matches!(manager.driver, Driver::Local(Local { slots: Some(0), .. })));
        Ok(Self {
            site: written.site.0,
            listen: written.listen.0,
            addresses: written.addresses.0,
            transports: if written.transports.0.is_empty() {
                Transport::ALL.to_vec()
            } else {
                written.transports.0
            },
            api: written.api.map(|api| api.0.0),
            spool: written.spool.map(|spool| spool.0.0),
            managers,
        })
    }
}

impl Manager {
    pub fn kind(&self) -> ManagerKind {
        match self.driver {
            Driver::Local(_) => ManagerKind::Local,
            Driver::Slurm(_) => ManagerKind::Slurm,
        }
    }
}

impl WrittenManager {
    fn check(&self) -> Result<Manager, String> {
        let kind = self.kind.0;
        if let Some(setting) = self.setting_of_another_kind() {
            return Err(format!("`{setting}` means nothing to a {kind} manager: remove it"));
        }
        Ok(Manager {
            name: value(&self.name).unwrap_or_else(|| kind.to_string().parse().expect("a plain word")),
            lend_percent: value(&self.lend).unwrap_or_default().0,
            isolation: self.isolation()?,
            expose: self.expose.0.iter().map(|path| path.0.clone()).collect(),
            max_seconds: value(&self.max_time).map(Span::seconds),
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
            ("queue", Slurm, self.queue.is_some()),
            ("account", Slurm, self.account.is_some()),
            ("slurm_conf", Slurm, self.slurm_conf.is_some()),
            ("memory_per_cpu", Slurm, self.memory_per_cpu.is_some()),
            ("poll", Slurm, self.poll.is_some()),
            ("command_timeout", Slurm, self.command_timeout.is_some()),
            ("grace", Slurm, self.grace.is_some()),
        ];
        settings.into_iter().find(|(_, kind, set)| *set && *kind != self.kind.0).map(|(name, ..)| name)
    }

    fn isolation(&self) -> Result<Isolation, String> {
        let users: BTreeSet<User> = self.trusted_users.0.iter().cloned().collect();
        match (value(&self.isolation).unwrap_or(IsolationKind::Sandbox), users.is_empty()) {
            (IsolationKind::Sandbox, true) => Ok(Isolation::Sandbox),
            (IsolationKind::Trusted, false) => Ok(Isolation::Trusted(users)),
            (IsolationKind::Sandbox, false) => {
                Err(r#"`trusted_users` needs isolation = "trusted""#.to_owned())
            }
            (IsolationKind::Trusted, true) => {
                Err(r#"trusted jobs run unconfined, so name their users: trusted_users = ["name@site"]"#
                    .to_owned())
            }
        }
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
            queue: value(&self.queue),
            account: value(&self.account),
            conf: value(&self.slurm_conf).map(|path| path.0),
            memory_per_cpu: self.memory_per_cpu.unwrap_or(false),
            poll: span(&self.poll, 1),
            command_timeout: span(&self.command_timeout, 30),
            grace: span(&self.grace, 60),
        }
    }
}

fn value<T: Clone>(written: &Option<Parsed<T>>) -> Option<T> {
    written.as_ref().map(|parsed| parsed.0.clone())
}
