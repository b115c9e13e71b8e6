//! A share as its site describes it, and the one matcher that origins and hosts both use.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    ids::{Label, ShareName, User},
    resources::{CPUS, GPUS, MEMORY, Quantities, Resources, describe},
    spec::Needs,
    time::describe_seconds,
};

const MEBIBYTE: u64 = 1 << 20;

/// A queue with its policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub name: ShareName,
    /// The kind of batch system, such as `slurm`.
    pub kind: String,
    pub environments: Vec<Environment>,
    pub max_seconds: Option<u64>,
    pub lend_percent: u8,
    pub isolation: Isolation,
    pub health: Health,
    /// What could start now. A hint: only an offer holds capacity.
    pub free: Quantities,
}

/// A set of like machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    pub machines: u32,
    pub each: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    Sandbox,
    /// No confinement, and so only these users.
    Trusted(BTreeSet<User>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Open,
    /// The batch system is not answering. Jobs wait for it.
    Stale(String),
    /// The share takes no job until its admin acts.
    Closed(String),
}

/// Why a share can never run a job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("takes no jobs: {0}")]
    Closed(String),
    #[error("lends nothing (its admin can set `lend` in gridmoot.toml)")]
    LendsNothing,
    #[error("runs jobs unconfined, and only for the users that its admin names")]
    NotTrusted,
    #[error("has no machines")]
    NoMachines,
    #[error("allows {} and the job asks for {}", describe_seconds(*limit), describe_seconds(*asked))]
    Time { asked: u64, limit: u64 },
    #[error("has no {name}")]
    Unknown { name: String },
    #[error("has at most {} on a machine and the job needs {}", describe(name, *most), describe(name, *asked))]
    Quantity { name: String, asked: u64, most: u64 },
    #[error("has no machine whose {name} is {value}")]
    Attribute { name: Label, value: String },
    #[error("lends at most {} and the job needs {}", describe(name, *most), describe(name, *asked))]
    OverLent { name: String, asked: u64, most: u64 },
}

impl Share {
    /// What one element would hold here: its request, with the default memory if it states none.
    pub fn fit(&self, needs: &Needs, guest: bool) -> Result<Quantities, Misfit> {
        self.admit(needs, guest)?;
        let mut misfit = Misfit::NoMachines;
        let mut environments: Vec<&Environment> = self.environments.iter().collect();
        // The largest goes last, so that its shortfall is the one reported.
        environments.sort_by_key(|environment| &environment.each.quantities);
        for environment in environments {
            match environment.fit(&needs.resources) {
                Ok(grant) if guest => return self.check_lent(grant),
                Ok(grant) => return Ok(grant),
                Err(reason) => misfit = reason,
            }
        }
        Err(misfit)
    }

    /// Whether a job should wait for this share: it fits, or the machines are not yet known.
    pub fn may_fit(&self, needs: &Needs, guest: bool) -> Result<(), Misfit> {
        match self.fit(needs, guest) {
            Err(Misfit::NoMachines) if matches!(self.health, Health::Stale(_)) => Ok(()),
            other => other.map(drop),
        }
    }

    pub fn total(&self) -> Quantities {
        let mut total = Quantities::default();
        for environment in &self.environments {
            total.add(&environment.each.quantities, environment.machines.into());
        }
        total
    }

    /// The most that guests may hold at once. CPUs and GPUs are capped, rounding down.
    pub fn lent(&self) -> Quantities {
        let mut lent = self.total();
        for name in [CPUS, GPUS] {
            lent.set(name, lent.get(name).saturating_mul(self.lend_percent.into()) / 100);
        }
        lent
    }

    fn admit(&self, needs: &Needs, guest: bool) -> Result<(), Misfit> {
        if let Health::Closed(reason) = &self.health {
            return Err(Misfit::Closed(reason.clone()));
        }
        if guest && self.lend_percent == 0 {
            return Err(Misfit::LendsNothing);
        }
        if matches!(&self.isolation, Isolation::Trusted(users) if !users.contains(&needs.owner)) {
            return Err(Misfit::NotTrusted);
        }
        match (needs.time_seconds, self.max_seconds) {
            (Some(asked), Some(limit)) if asked > limit => Err(Misfit::Time { asked, limit }),
            _ => Ok(()),
        }
    }

    fn check_lent(&self, grant: Quantities) -> Result<Quantities, Misfit> {
        let lent = self.lent();
        if let Some((name, asked)) = grant.iter().find(|(name, asked)| *asked > lent.get(name)) {
            return Err(Misfit::OverLent { name: name.to_owned(), asked, most: lent.get(name) });
        }
        Ok(grant)
    }
}

impl Environment {
    fn fit(&self, wanted: &Resources) -> Result<Quantities, Misfit> {
        for (name, value) in &wanted.attributes {
            if !self.each.attributes.get(name).is_some_and(|has| has.eq_ignore_ascii_case(value)) {
                return Err(Misfit::Attribute { name: name.clone(), value: value.clone() });
            }
        }
        let has = &self.each.quantities;
        for (name, asked) in wanted.quantities.iter() {
            match has.get(name) {
                0 => return Err(Misfit::Unknown { name: name.to_owned() }),
                most if most < asked => return Err(Misfit::Quantity { name: name.to_owned(), asked, most }),
                _ => {}
            }
        }
        let mut grant = wanted.quantities.clone();
        if grant.get(MEMORY) == 0 {
            let per_cpu = has.get(MEMORY) / has.get(CPUS).max(1) / MEBIBYTE * MEBIBYTE;
            grant.set(MEMORY, per_cpu * grant.get(CPUS));
        }
        Ok(grant)
    }
}
