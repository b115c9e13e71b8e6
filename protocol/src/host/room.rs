//! How much of a share is left.

use std::time::Duration;

use crate::{
    ids::{Label, ShareName},
    resources::Quantities,
    share::{Environment, Health, Isolation, Share},
    step::Assignment,
};

/// What the admin has decided for a manager's share.
#[derive(Clone, Debug)]
pub struct SharePolicy {
    pub manager: Label,
    pub kind: String,
    pub lend_percent: u8,
    pub isolation: Isolation,
    pub max_seconds: Option<u64>,
    /// How long one batch submission goes on starting elements.
    pub pack_for: Duration,
}

/// What a driver has found in its batch system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub manager: Label,
    pub queue: Label,
    pub environments: Vec<Environment>,
    pub max_seconds: Option<u64>,
    /// What nobody is using. `None` where gridmoot is the only user.
    pub idle: Option<Quantities>,
    pub health: Health,
}

impl Capacity {
    /// What is known of a batch system that has never answered.
    pub fn unknown(manager: Label) -> Self {
        Self {
            manager,
            queue: "default".parse().expect("a plain word"),
            environments: Vec::new(),
            max_seconds: None,
            idle: None,
            health: Health::Stale("it has not answered yet".to_owned()),
        }
    }
}

pub(super) struct Queue {
    pub share: Share,
    policy: SharePolicy,
    /// In use by work that did not come through gridmoot, or out of service.
    busy_elsewhere: Quantities,
}

pub(super) struct Room<'a> {
    pub queue: &'a Queue,
    /// What could start at once.
    pub idle: Quantities,
    /// gridmoot never has more in a batch system than that system could run at once.
    unassigned: Quantities,
    unlent: Quantities,
}

impl Queue {
    pub fn new(policy: SharePolicy) -> Self {
        let Capacity { manager, queue, health, .. } = Capacity::unknown(policy.manager.clone());
        let share = Share {
            name: ShareName { queue, manager },
            kind: policy.kind.clone(),
            environments: Vec::new(),
            max_seconds: policy.max_seconds,
            lend_percent: policy.lend_percent,
            isolation: policy.isolation.clone(),
            health,
            free: Quantities::default(),
        };
        Self { share, policy, busy_elsewhere: Quantities::default() }
    }

    pub fn update<'a>(&mut self, capacity: Capacity, running: impl Iterator<Item = &'a Assignment>) {
        self.share.name.queue = capacity.queue;
        self.share.environments = capacity.environments;
        self.share.max_seconds = capacity.max_seconds.into_iter().chain(self.policy.max_seconds).min();
        self.share.health = capacity.health;
        self.busy_elsewhere = Quantities::default();
        if let Some(idle) = capacity.idle {
            self.busy_elsewhere = self.share.total();
            self.busy_elsewhere.subtract(&idle, 1);
            for ours in running.filter(|assignment| assignment.share.manager == capacity.manager) {
                self.busy_elsewhere.subtract(&ours.grant, 1);
            }
        }
    }

    pub fn room(&self) -> Room<'_> {
        let total = self.share.total();
        let mut idle = if self.share.health == Health::Open { total.clone() } else { Quantities::default() };
        idle.subtract(&self.busy_elsewhere, 1);
        Room { queue: self, idle, unassigned: total, unlent: self.share.lent() }
    }

    /// Elements are packed only if the last to start still gets all its time.
    pub fn pack_for(&self, time_seconds: Option<u64>) -> Duration {
        match (time_seconds, self.share.max_seconds) {
            (Some(asked), Some(limit)) if asked + self.policy.pack_for.as_secs() > limit => Duration::ZERO,
            _ => self.policy.pack_for,
        }
    }
}

impl Room<'_> {
    pub fn take(&mut self, grant: &Quantities, lanes: u64, guest: bool) {
        self.idle.subtract(grant, lanes);
        self.unassigned.subtract(grant, lanes);
        if guest {
            self.unlent.subtract(grant, lanes);
        }
    }

    /// The hard limits: the share's size and, for a guest, what is lent.
    pub fn lanes_within_limits(&self, grant: &Quantities, guest: bool) -> u64 {
        self.unassigned.holds(grant).min(if guest { self.unlent.holds(grant) } else { u64::MAX })
    }

    pub fn lanes_idle(&self, grant: &Quantities, guest: bool) -> u64 {
        self.idle.holds(grant).min(self.lanes_within_limits(grant, guest))
    }
}
