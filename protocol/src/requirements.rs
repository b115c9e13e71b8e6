//! What a job needs beside amounts, and what a share provides to meet it.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    catalogue::Catalogue,
    hardware::Hardware,
    ids::Label,
    share::{Isolation, Misfit, Share},
    spec::{BadSpec, Needs},
};

pub const NAMES_MAX: usize = 256;
pub const NAME_BYTES_MAX: usize = 128;
/// The software that a host lists if jobs find that program with no module loaded.
pub const MPIRUN: &str = "mpirun";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requirements {
    /// Those that the job loads itself.
    pub modules: Vec<String>,
    /// What is a module of these is loaded before the command, in this order.
    pub software: Vec<String>,
    pub data: BTreeSet<Label>,
    /// A share must meet one of each list.
    pub hardware: Vec<Vec<Hardware>>,
    pub partition: Partition,
    /// Features in the words of home's own Slurm, which is given them as they stand.
    pub home_constraints: Vec<String>,
    pub launchers: BTreeSet<Launcher>,
}

/// The partitions that a script names. Any one will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    /// Those that are queues at home. If there are any, the job uses no other there.
    pub home_queues: Vec<Label>,
    /// What they stand for in any other queue.
    pub hardware: Vec<Hardware>,
}

/// A program with which a job starts its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    Srun,
    Mpirun,
}

/// The catalogues are large and common to many shares, so an advert carries them apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provisions {
    /// Modules, their aliases, and other named software.
    #[serde(skip)]
    pub software: Arc<Catalogue>,
    #[serde(skip)]
    pub data: Arc<Catalogue>,
    pub hardware: Hardware,
}

/// Such a name means nothing but itself to a shell or to Tcl, and is no option or path.
pub fn is_software_name(name: &str) -> bool {
    name.len() <= NAME_BYTES_MAX
        && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-/@:=".contains(c))
}

impl Requirements {
    pub fn all_software(&self) -> impl Iterator<Item = &String> {
        self.modules.iter().chain(&self.software)
    }

    pub(crate) fn validate(&self) -> Result<(), BadSpec> {
        if let Some(name) = self.all_software().find(|name| !is_software_name(name)) {
            return Err(BadSpec::Software(name.chars().take(NAME_BYTES_MAX).collect()));
        }
        let hardware = Vec::from_iter(self.hardware.iter().flatten().chain(&self.partition.hardware));
        let words = Vec::from_iter(hardware.iter().flat_map(|it| it.names()).chain(&self.home_constraints));
        let lists = self.hardware.len() + hardware.len() + self.partition.home_queues.len();
        let is_plain = |word: &&String| {
            word.len() <= NAME_BYTES_MAX
                && word.contains(char::is_alphanumeric)
                && !word.contains(char::is_control)
        };
        if self.all_software().count() + self.data.len() + words.len() + lists > NAMES_MAX
            || !words.iter().all(is_plain)
        {
            return Err(BadSpec::Requirements);
        }
        Ok(())
    }
}

impl Share {
    pub(crate) fn meet_requirements(&self, needs: &Needs, guest: bool) -> Result<(), Misfit> {
        let (wanted, has) = (&needs.requirements, &self.provides);
        let Partition { home_queues, hardware } = &wanted.partition;
        if guest || home_queues.is_empty() {
            meet_any(&has.hardware, hardware)?;
        } else if !home_queues.contains(&self.name.queue) {
            let names = Vec::from_iter(home_queues.iter().map(Label::as_str));
            return Err(Misfit::OtherPartition(names.join(" or ")));
        }
        wanted.hardware.iter().try_for_each(|choices| meet_any(&has.hardware, choices))?;
        let lacking = Vec::from_iter(wanted.all_software().filter(|name| !has.software.has(name)).cloned());
        if !lacking.is_empty() {
            return Err(Misfit::Software(lacking.join(", ")));
        }
        if let Some(name) = wanted.data.iter().find(|name| !has.data.has(name.as_str())) {
            return Err(Misfit::Data(name.clone()));
        }
        let reaches_slurm = self.kind == "slurm" && self.isolation != Isolation::Sandbox;
        if wanted.launchers.contains(&Launcher::Srun) && needs.layout.tasks > 1 && !reaches_slurm {
            return Err(Misfit::NoSrun(needs.layout.tasks));
        }
        // Any module may bring an MPI with it, as toolchains and applications do.
        let may_bring_mpi = wanted.all_software().next().is_some();
        if wanted.launchers.contains(&Launcher::Mpirun) && !may_bring_mpi && !has.software.has(MPIRUN) {
            return Err(Misfit::NoMpirun);
        }
        Ok(())
    }
}

fn meet_any(has: &Hardware, choices: &[Hardware]) -> Result<(), Misfit> {
    if choices.iter().any(|wanted| has.meets(wanted).is_ok()) {
        return Ok(());
    }
    choices.first().map_or(Ok(()), |wanted| has.meets(wanted).map_err(Misfit::Hardware))
}
