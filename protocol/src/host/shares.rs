//! A host's shares: what its admin has decided, joined with what its drivers have found.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::lending;
use crate::{
    ids::{Label, ShareName, SiteName, User, UserName, Users},
    outcome::brief,
    requirements::Provisions,
    resources::Quantities,
    share::{Environment, Health, Isolation, Share},
    step::Assignment,
};

/// What the admin has decided for one batch system.
#[derive(Clone, Debug)]
pub struct ManagerPolicy {
    pub name: Label,
    pub kind: String,
    /// How long one batch submission goes on starting elements.
    pub pack_for: Duration,
    /// Whether its driver can ask for several machines.
    pub spans_machines: bool,
    /// The only queues to use. With none listed, every queue is a share under `defaults`.
    pub shares: BTreeMap<Label, SharePolicy>,
    pub defaults: SharePolicy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharePolicy {
    pub lend_percent: u8,
    pub users: Vec<Users>,
    pub isolation: Isolation,
    /// Under account isolation: the users who have an account here, and the accounts for the rest.
    pub mapped: BTreeMap<User, UserName>,
    pub pool: Vec<UserName>,
    /// Root and the node's own account. Their jobs, too, run under the pool.
    pub privileged: Vec<UserName>,
    pub max_seconds: Option<u64>,
    pub max_cpus: Option<u64>,
    pub provides: Provisions,
}

impl Default for SharePolicy {
    fn default() -> Self {
        Self {
            lend_percent: 0,
            users: Vec::new(),
            isolation: Isolation::Sandbox,
            mapped: BTreeMap::new(),
            pool: Vec::new(),
            privileged: Vec::new(),
            max_seconds: None,
            max_cpus: None,
            provides: Provisions::default(),
        }
    }
}

/// What a driver has found in its batch system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub manager: Label,
    pub health: Health,
    pub queues: Vec<QueueCapacity>,
    /// Each machine once, however many queues it serves.
    pub total: Quantities,
    /// The same, by the queues that the machines serve.
    pub machines: BTreeMap<BTreeSet<Label>, Quantities>,
    /// What nobody is using. `None` where gridmoot is the only user.
    pub idle: Option<Quantities>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueCapacity {
    pub name: Label,
    pub is_default: bool,
    pub health: Health,
    pub environments: Vec<Environment>,
    /// Only if all its GPUs are of one.
    pub gpu_model: Option<String>,
    pub max_seconds: Option<u64>,
    pub idle: Option<Quantities>,
}

impl Capacity {
    /// What is known of a batch system that has never answered.
    pub fn unknown(manager: Label) -> Self {
        let health = Health::Stale("it has not answered yet".to_owned());
        Self {
            manager,
            health,
            queues: Vec::new(),
            total: Quantities::default(),
            machines: BTreeMap::new(),
            idle: None,
        }
    }
}

pub(super) struct Manager {
    pub policy: ManagerPolicy,
    pub capacity: Capacity,
    pub shares: Vec<Share>,
    pub lending: lending::Caps,
    /// What gridmoot was running in each queue when the driver looked.
    pub running: BTreeMap<Label, Quantities>,
}

impl Manager {
    pub fn new(policy: ManagerPolicy) -> Self {
        let capacity = Capacity::unknown(policy.name.clone());
        Self { policy, capacity, shares: Vec::new(), lending: BTreeMap::new(), running: BTreeMap::new() }
    }

    pub fn update<'a>(&mut self, capacity: Capacity, running: impl Iterator<Item = &'a Assignment>) {
        self.running.clear();
        for ours in running.filter(|assignment| assignment.share.manager == capacity.manager) {
            self.running.entry(ours.share.queue.clone()).or_default().add(&ours.grant, 1);
        }
        self.capacity = capacity;
    }

    /// `pause` gives the reason, if there is one, why the site itself takes no jobs in a share.
    pub fn describe(&mut self, home: &SiteName, pause: impl Fn(&ShareName) -> Option<String>) {
        let mut names: Vec<Label> = self.policy.shares.keys().cloned().collect();
        if names.is_empty() {
            names.extend(self.capacity.queues.iter().map(|queue| queue.name.clone()));
        }
        if names.is_empty() {
            names.push("default".parse().expect("a plain word"));
        }
        self.shares = names.into_iter().map(|queue| self.share(queue)).collect();
        self.lending = lending::caps(&self.capacity, &self.shares, home);
        for share in self.shares.iter_mut().filter(|share| !matches!(share.health, Health::Closed(_))) {
            if let Some(reason) = pause(&share.name) {
                share.health = Health::Paused(reason);
            }
        }
    }

    fn share(&self, queue: Label) -> Share {
        let (policy, found) = (self.policy_of(&queue), self.found(&queue));
        let health = match found {
            _ if self.capacity.health != Health::Open => self.capacity.health.clone(),
            Some(found) => found.health.clone(),
            None => {
                let known: Vec<&str> = self.capacity.queues.iter().map(|queue| queue.name.as_str()).collect();
                Health::Closed(brief(format!(
                    "the batch system has no queue {queue}: set `queue` to one of {}",
                    known.join(", ")
                )))
            }
        };
        let mut provides = policy.provides.clone();
        provides.hardware.gpu_model = provides.hardware.gpu_model.or_else(|| found?.gpu_model.clone());
        let mut environments = found.map(|found| found.environments.clone()).unwrap_or_default();
        if let Some(arch) = &provides.hardware.arch {
            for environment in &mut environments {
                environment.each.attributes.insert("arch".parse().expect("a plain word"), arch.clone());
            }
        }
        Share {
            kind: self.policy.kind.clone(),
            environments,
            provides,
            max_seconds: found
                .and_then(|found| found.max_seconds)
                .into_iter()
                .chain(policy.max_seconds)
                .min(),
            max_cpus: policy.max_cpus,
            // A sandbox cannot reach the scheduler, and so cannot start tasks on other machines.
            spans_machines: self.policy.spans_machines && policy.isolation != Isolation::Sandbox,
            spare: self.policy.shares.is_empty() && found.is_some_and(|found| !found.is_default),
            lend_percent: policy.lend_percent,
            users: policy.users.clone(),
            isolation: policy.isolation.clone(),
            health,
            free: Quantities::default(),
            name: ShareName { queue, manager: self.policy.name.clone() },
        }
    }

    pub fn policy_of(&self, queue: &Label) -> &SharePolicy {
        self.policy.shares.get(queue).unwrap_or(&self.policy.defaults)
    }

    pub fn found(&self, queue: &Label) -> Option<&QueueCapacity> {
        self.capacity.queues.iter().find(|found| found.name == *queue)
    }

    /// Elements are packed only if the last to start still gets all its time.
    pub fn pack_for(&self, share: &Share, time_seconds: Option<u64>) -> Duration {
        match (time_seconds, share.max_seconds) {
            (Some(asked), Some(limit)) if asked + self.policy.pack_for.as_secs() > limit => Duration::ZERO,
            _ => self.policy.pack_for,
        }
    }
}
