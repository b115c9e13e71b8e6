//! A host's shares: what its admin has decided, joined with what its drivers have found.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    attempt::Attempt,
    habits::Habits,
    lending,
    outlook::{Outlook, Plan},
};
use crate::{
    ids::{Label, ShareName, SiteName, User, UserName, Users},
    message::Progress,
    outcome::brief,
    requirements::Provisions,
    resources::{CPUS, Quantities},
    share::{Environment, Health, Isolation, Share},
    time::Moment,
};

/// A queued job that has had CPUs to spare for this long waits for something else.
const STARTS_WITHIN: Duration = Duration::from_secs(30);

/// What the admin has decided for one batch system.
#[derive(Clone, Debug)]
pub struct ManagerPolicy {
    pub name: Label,
    pub kind: String,
    /// How long one batch submission goes on starting elements.
    pub pack_for: Duration,
    /// What it is asked for beyond the elements' own time, to copy files in and out.
    pub margin: Duration,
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
    /// Where the driver can list everybody's jobs.
    pub outlook: Option<Outlook>,
}

impl QueueCapacity {
    fn without_load(&self) -> impl PartialEq {
        (&self.name, self.is_default, &self.health, &self.environments, &self.gpu_model, self.max_seconds)
    }
}

impl Capacity {
    fn differs_only_in_load(&self, other: &Self) -> bool {
        let [mine, theirs] = [self, other].map(|all| all.queues.iter().map(QueueCapacity::without_load));
        (&self.health, &self.total, &self.machines) == (&other.health, &other.total, &other.machines)
            && mine.eq(theirs)
    }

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
    /// What the driver's last look included of gridmoot's, in each queue.
    pub seen: BTreeMap<Label, Seen>,
    pub plans: BTreeMap<Label, Plan>,
    /// Whether the batch system holds jobs for reasons that no plan knows of, such as memory.
    pub has_unplanned: bool,
    /// Set while there are queued jobs that the plan does not keep waiting.
    pub starts_due: Option<Moment>,
    pub habits: Habits,
}

#[derive(Default)]
pub(super) struct Seen {
    pub running: Quantities,
    /// Only in a queue with a plan, which allows for them.
    pub queued: Quantities,
}

impl Seen {
    fn part(&mut self, progress: Progress) -> &mut Quantities {
        if progress == Progress::Running { &mut self.running } else { &mut self.queued }
    }
}

impl Manager {
    pub fn new(policy: ManagerPolicy) -> Self {
        let capacity = Capacity::unknown(policy.name.clone());
        let (shares, lending, seen, plans, habits) = Default::default();
        Self {
            policy,
            capacity,
            shares,
            lending,
            seen,
            plans,
            habits,
            has_unplanned: false,
            starts_due: None,
        }
    }

    /// Returns whether more has changed than the load.
    pub fn update<'a>(
        &mut self,
        mut capacity: Capacity,
        attempts: impl Iterator<Item = &'a mut Attempt>,
        now: Moment,
    ) -> bool {
        // An outlook leaves out jobs that are held or at a limit. Ours among them must still count as taking room.
        let mut planned = BTreeMap::new();
        let mut expects_starts = false;
        self.plans.clear();
        let outlooks = capacity.queues.iter().filter_map(|queue| queue.outlook.as_ref());
        let limits =
            outlooks.flat_map(|outlook| &outlook.running).map(|load| load.time.unwrap_or(Duration::MAX));
        let mut longest_limit = limits.max().unwrap_or_default();
        for queue in &mut capacity.queues {
            if let (Some(outlook), Some(idle)) = (queue.outlook.take(), &mut queue.idle) {
                let plan = Plan::new(&outlook, idle.get(CPUS), now);
                expects_starts |= plan.free < idle.get(CPUS);
                idle.set(CPUS, plan.free);
                planned.insert(queue.name.clone(), outlook.queued.iter().map(|load| load.cpus).sum::<u64>());
                self.plans.insert(queue.name.clone(), plan);
            }
        }
        self.seen.clear();
        for attempt in attempts.filter(|attempt| attempt.hosted.assignment.share.manager == capacity.manager)
        {
            let ours = &attempt.hosted.assignment;
            let claim = |left: &mut u64| left.checked_sub(ours.grant.get(CPUS)).map(|rest| *left = rest);
            let progress = match (attempt.in_batch_system(), planned.get_mut(&ours.share.queue)) {
                (Some(Progress::Queued), Some(left)) => {
                    let is_planned = claim(left).is_some();
                    expects_starts |= !is_planned;
                    is_planned.then_some(Progress::Queued)
                }
                // Its CPUs are idle already, whoever has them next.
                (None, Some(_)) if attempt.is_sealing() => Some(Progress::Queued),
                (progress, _) => progress.filter(|progress| *progress == Progress::Running),
            };
            if let Some(progress) = progress {
                if !self.seen.contains_key(&ours.share.queue) {
                    self.seen.insert(ours.share.queue.clone(), Seen::default());
                }
                self.seen.get_mut(&ours.share.queue).expect("just made").part(progress).add(&ours.grant, 1);
            }
            if progress.is_some() {
                longest_limit =
                    longest_limit.max(ours.allocation_seconds.map_or(Duration::MAX, Duration::from_secs));
            }
            attempt.seen_as = progress;
        }
        self.starts_due = expects_starts.then(|| self.starts_due.unwrap_or(now + STARTS_WITHIN));
        self.has_unplanned = self.starts_due.is_some_and(|due| due <= now);
        if let Some(idle) = &capacity.idle {
            let ours = self.seen.values().map(|seen| seen.running.get(CPUS)).sum();
            self.habits.note(
                capacity.total.get(CPUS).saturating_sub(idle.get(CPUS)),
                ours,
                longest_limit,
                now,
            );
        }
        let changed = !self.capacity.differs_only_in_load(&capacity);
        self.capacity = capacity;
        changed
    }

    /// In a queue with a plan, what an attempt leaves is idle only once the driver has seen who gets it.
    pub fn forget(&mut self, attempt: &Attempt) {
        let ours = &attempt.hosted.assignment;
        if self.plans.contains_key(&ours.share.queue)
            && let (Some(progress), Some(seen)) = (attempt.seen_as, self.seen.get_mut(&ours.share.queue))
        {
            seen.part(progress).subtract(&ours.grant, 1);
        }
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

    /// The limit to ask of the batch system, which covers a whole attempt.
    pub fn allocation(&self, share: &Share, time_seconds: Option<u64>, is_pack: bool) -> Option<Duration> {
        let packing = if is_pack { self.pack_for(share, time_seconds) } else { Duration::ZERO };
        let seconds =
            time_seconds.or(share.max_seconds)?.saturating_add((packing + self.policy.margin).as_secs());
        Some(Duration::from_secs(seconds.min(share.max_seconds.unwrap_or(u64::MAX))))
    }

    /// Elements are packed only if the last to start still gets all its time.
    pub fn pack_for(&self, share: &Share, time_seconds: Option<u64>) -> Duration {
        match (time_seconds, share.max_seconds) {
            (Some(asked), Some(limit)) if asked + self.policy.pack_for.as_secs() > limit => Duration::ZERO,
            _ => self.policy.pack_for,
        }
    }
}
