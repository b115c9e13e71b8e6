//! A share as its site describes it, and the one matcher that origins and hosts both use.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    hardware::Shortfall,
    ids::{Label, ShareChoice, ShareName, User, Users},
    requirements::Provisions,
    resources::{CPU_STEP, CPUS, MEMORY, Quantities, Resources, describe},
    spec::{Layout, Needs},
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
    pub provides: Provisions,
    pub max_seconds: Option<u64>,
    /// The most for one element.
    pub max_cpus: Option<u64>,
    /// Whether a job may have several machines.
    pub spans_machines: bool,
    /// Used only by jobs that name it, or that fit no other share of its manager.
    pub spare: bool,
    pub lend_percent: u8,
    /// Who may use it. Empty means every member's users.
    pub users: Vec<Users>,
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
    /// An account of the user's own, or one from a pool.
    Account,
    /// No confinement, and so only these users.
    Trusted(BTreeSet<User>),
}

impl Isolation {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
            Self::Account => "account",
            Self::Trusted(_) => "trusted",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Open,
    /// The batch system is not answering. Jobs wait for it.
    Stale(String),
    /// It is drained, down or short of disk. Jobs wait for it.
    Paused(String),
    /// The share takes no job until its admin acts.
    Closed(String),
}

impl Health {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Open => None,
            Self::Stale(reason) | Self::Paused(reason) | Self::Closed(reason) => Some(reason),
        }
    }
}

/// What one element holds in a share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fit {
    /// The request, with the default memory if it states none.
    pub grant: Quantities,
    pub machines: u32,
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
    #[error("is not open to {0}")]
    NotAllowed(User),
    #[error("has no queue {0}")]
    NotChosen(ShareChoice),
    #[error("allows {} for a job and this one needs {asked}", describe(CPUS, *limit))]
    Cpus { asked: u64, limit: u64 },
    #[error("runs a job on one machine, and this one needs {0}")]
    OneMachine(u32),
    #[error("has {most} such machines and the job needs {asked}")]
    Machines { asked: u32, most: u32 },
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
    #[error("is not the partition that the job names, {0}")]
    OtherPartition(String),
    #[error("{0}")]
    Hardware(Shortfall),
    #[error("has no module or software named {0}")]
    Software(String),
    #[error("has no data set {0}")]
    Data(Label),
    #[error("cannot start {0} tasks with srun: that takes Slurm, with account or trusted isolation")]
    NoSrun(u32),
    #[error("has no mpirun, and the job loads no module that could bring one")]
    NoMpirun,
    #[error("lends at most {} and the job needs {}", describe(name, *most), describe(name, *asked))]
    OverLent { name: String, asked: u64, most: u64 },
}

impl Share {
    /// What one element would hold here.
    pub fn fit(&self, needs: &Needs, guest: bool) -> Result<Quantities, Misfit> {
        self.place(needs, guest).map(|fit| fit.grant)
    }

    pub fn place(&self, needs: &Needs, guest: bool) -> Result<Fit, Misfit> {
        self.admit(needs, guest)?;
        // Until a batch system has answered, its hardware is not known.
        match self.meet_requirements(needs, guest) {
            Err(Misfit::Hardware(_)) if self.environments.is_empty() => {}
            met => met?,
        }
        let mut misfit = Misfit::NoMachines;
        let mut environments: Vec<&Environment> = self.environments.iter().collect();
        // The largest goes last, so that its shortfall is the one reported.
        environments.sort_by_key(|environment| &environment.each.quantities);
        for environment in environments {
            match environment.fit(&needs.resources, needs.layout, self.spans_machines) {
                Ok(fit) if guest => return self.within_lent(fit, needs),
                Ok(fit) => return Ok(fit),
                Err(reason) => misfit = reason,
            }
        }
        Err(misfit)
    }

    /// Whether a job should wait for this share: it fits, or the machines are not yet known.
    pub fn may_fit(&self, needs: &Needs, guest: bool) -> Result<(), Misfit> {
        match self.fit(needs, guest) {
            Err(Misfit::NoMachines) if self.health != Health::Open => Ok(()),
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

    /// The most that guests may hold at once.
    pub fn lent(&self) -> Quantities {
        lent(self.total(), self.lend_percent)
    }

    fn without_load(&self) -> impl PartialEq {
        let Self {
            name,
            kind,
            environments,
            provides,
            max_seconds,
            max_cpus,
            spans_machines,
            spare,
            lend_percent,
            users,
            isolation,
            health,
            free: _,
        } = self;
        (
            name,
            kind,
            environments,
            provides,
            max_seconds,
            max_cpus,
            spans_machines,
            spare,
            lend_percent,
            users,
            isolation,
            health,
        )
    }

    fn admit(&self, needs: &Needs, guest: bool) -> Result<(), Misfit> {
        if !needs.share.allows(&self.name) {
            return Err(Misfit::NotChosen(needs.share.clone()));
        }
        if let Health::Closed(reason) = &self.health {
            return Err(Misfit::Closed(reason.clone()));
        }
        if guest && self.lend_percent == 0 {
            return Err(Misfit::LendsNothing);
        }
        if matches!(&self.isolation, Isolation::Trusted(users) if !users.contains(&needs.owner)) {
            return Err(Misfit::NotTrusted);
        }
        if !self.users.is_empty() && !self.users.iter().any(|users| users.include(&needs.owner)) {
            return Err(Misfit::NotAllowed(needs.owner.clone()));
        }
        let asked = needs.resources.quantities.get(CPUS);
        if let Some(limit) = self.max_cpus.filter(|limit| asked > *limit) {
            return Err(Misfit::Cpus { asked, limit });
        }
        match (needs.time_seconds, self.max_seconds) {
            (Some(asked), Some(limit)) if asked > limit => Err(Misfit::Time { asked, limit }),
            _ => Ok(()),
        }
    }

    fn within_lent(&self, mut fit: Fit, needs: &Needs) -> Result<Fit, Misfit> {
        let (lent, grant) = (self.lent(), &mut fit.grant);
        if needs.resources.quantities.get(MEMORY) == 0 {
            grant.set(MEMORY, grant.get(MEMORY).min(memory_for(grant.get(CPUS), &lent)));
        }
        if let Some((name, asked)) = grant.iter().find(|(name, asked)| *asked > lent.get(name)) {
            return Err(Misfit::OverLent { name: name.to_owned(), asked, most: lent.get(name) });
        }
        Ok(fit)
    }
}

/// The fair part of `whole`'s memory for this many of its CPUs.
fn memory_for(cpus: u64, whole: &Quantities) -> u64 {
    (whole.get(MEMORY) / whole.get(CPUS).max(1) / MEBIBYTE * MEBIBYTE).saturating_mul(cpus)
}

/// Rounded down. Memory is capped too, or one guest on one CPU could shut the site's own users out.
pub fn lent(total: Quantities, percent: u8) -> Quantities {
    total
        .iter()
        .map(|(name, amount)| (name, (u128::from(amount) * u128::from(percent.min(100)) / 100) as u64))
        .collect()
}

pub fn differ_only_in_load(old: &[Share], new: &[Share]) -> bool {
    old.iter().map(Share::without_load).eq(new.iter().map(Share::without_load))
}

/// The shares that a job may go to, with what it would hold in each.
pub fn fitting<'a>(
    shares: impl IntoIterator<Item = &'a Share>,
    needs: &Needs,
    guest: bool,
) -> Vec<(&'a Share, Quantities)> {
    let mut found: Vec<_> =
        shares.into_iter().filter_map(|share| Some((share, share.fit(needs, guest).ok()?))).collect();
    let served: Vec<&Label> =
        found.iter().filter(|(share, _)| !share.spare).map(|(share, _)| &share.name.manager).collect();
    found.retain(|(share, _)| !share.spare || !served.contains(&&share.name.manager));
    found
}

/// When a job that fits could start, going by what these shares last showed to be free.
pub fn describe_start(shares: &[Share], needs: &Needs, guest: bool) -> Option<String> {
    let open = shares.iter().filter(|share| share.health == Health::Open);
    let fits = fitting(open, needs, guest);
    let (share, grant) = fits.iter().max_by_key(|(share, grant)| share.free.holds(grant))?;
    Some(match grant.iter().find(|(name, asked)| *asked > share.free.get(name)) {
        None => format!("{} has room now", share.name),
        Some((name, asked)) => format!(
            "it would wait behind the jobs in {}, which has {} free and needs {} for it",
            share.name,
            describe(name, share.free.get(name)),
            describe(name, asked)
        ),
    })
}

impl Environment {
    fn fit(&self, wanted: &Resources, layout: Layout, may_span: bool) -> Result<Fit, Misfit> {
        for (name, value) in &wanted.attributes {
            if !self.each.attributes.get(name).is_some_and(|has| has.eq_ignore_ascii_case(value)) {
                return Err(Misfit::Attribute { name: name.clone(), value: value.clone() });
            }
        }
        let has = &self.each.quantities;
        let machines = match layout.machines {
            Some(machines @ 2..) if !may_span => return Err(Misfit::OneMachine(machines)),
            Some(machines) => machines,
            None if may_span => self.fewest_machines(&wanted.quantities, layout.tasks),
            None => 1,
        };
        for (name, asked) in per_machine(&wanted.quantities, layout.tasks, machines).iter() {
            match has.get(name) {
                0 => return Err(Misfit::Unknown { name: name.to_owned() }),
                most if most < asked => return Err(Misfit::Quantity { name: name.to_owned(), asked, most }),
                _ => {}
            }
        }
        if machines > self.machines {
            return Err(Misfit::Machines { asked: machines, most: self.machines });
        }
        let mut grant = wanted.quantities.clone();
        let step = self.each.attributes.iter().find(|(name, _)| name.as_str() == CPU_STEP);
        if let Some(step @ 2..) = step.and_then(|(_, step)| step.parse::<u64>().ok()) {
            let on_each =
                per_machine(&grant, layout.tasks, machines).get(CPUS).div_ceil(step).saturating_mul(step);
            grant.set(CPUS, on_each.saturating_mul(machines.into()));
        }
        if grant.get(MEMORY) == 0 {
            grant.set(MEMORY, memory_for(grant.get(CPUS), has));
        }
        Ok(Fit { grant, machines })
    }

    fn fewest_machines(&self, wanted: &Quantities, tasks: u32) -> u32 {
        let (has, tasks) = (&self.each.quantities, u64::from(tasks.max(1)));
        let tasks_on_each = has.get(CPUS) / (wanted.get(CPUS) / tasks).max(1);
        let by_amount = wanted.iter().map(|(name, amount)| amount.div_ceil(has.get(name).max(1)));
        by_amount.fold(tasks.div_ceil(tasks_on_each.max(1)), u64::max).min(tasks) as u32
    }
}

/// What the fullest of a job's machines holds.
pub fn per_machine(total: &Quantities, tasks: u32, machines: u32) -> Quantities {
    let (tasks, machines) = (u64::from(tasks.max(1)), u64::from(machines.max(1)));
    let share = |name, amount: u64| match name {
        CPUS => amount / tasks * tasks.div_ceil(machines),
        _ => amount.div_ceil(machines),
    };
    total.iter().map(|(name, amount)| (name, share(name, amount))).collect()
}
