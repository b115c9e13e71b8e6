//! One site: its disk, and the process that steps its state machines and performs their effects.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use gridmoot_protocol::{
    continuity::restored_key,
    host::{Capacity, ManagerPolicy, QueueCapacity, SharePolicy},
    ids::JobId,
    ledger::Ledger,
    membership::Member,
    origin::Peer,
    placement::Placement,
    record::{Counter, Key},
    resources::{CPUS, Quantities, Resources},
    share::{Environment, Health, Isolation, Share},
    signed::SiteKey,
    site::{Site, TICK},
    step::{CollectError, Effect, Event, OriginEvent},
    time::{Moment, Now, Timestamp},
};

use crate::{
    SitePlan, World,
    batch::Cluster,
    visitors::{FEDERATION, Revocations, first_charter},
    world::trace,
};

pub(crate) type Disk = BTreeMap<Key, Vec<u8>>;

pub(crate) struct Node {
    pub plan: SitePlan,
    pub placement: Placement,
    pub key: SiteKey,
    pub member: Member,
    pub disk: Disk,
    pub disk_full: bool,
    backup: Option<Disk>,
    pub restores: u32,
    pub revocations: Revocations,
    pub process: Option<Process>,
    pub cluster: Cluster,
    /// Its last advert.
    advertised: Option<Vec<Share>>,
    /// What its wall clock showed when the simulation began, by its present setting.
    pub epoch: Duration,
}

pub(crate) struct Process {
    pub site: Site,
    boot: u64,
    started: Duration,
    /// How far its monotonic clock has jumped, as when its machine is suspended.
    pub jumped: Duration,
    commit_due: bool,
    pub to_acknowledge: Vec<JobId>,
}

impl Node {
    pub fn new(number: usize, plan: SitePlan) -> Self {
        let key = SiteKey::from_seed([number as u8; 32]);
        Self {
            plan,
            placement: Placement::default(),
            member: Member { id: key.id(), name: format!("site{number}").parse().expect("a name") },
            key,
            disk: Disk::new(),
            disk_full: false,
            backup: None,
            restores: 0,
            revocations: Revocations::default(),
            process: None,
            cluster: Cluster::default(),
            advertised: None,
            epoch: Duration::from_hours(500_000),
        }
    }

    fn policies(&self) -> Vec<ManagerPolicy> {
        let SitePlan { cpus, lend_percent, queues, pool_accounts, .. } = self.plan;
        let policy = ManagerPolicy {
            name: "batch".parse().expect("a name"),
            kind: "simulated".to_owned(),
            pack_for: Duration::from_secs(if queues { 20 } else { 1 }),
            margin: Duration::ZERO,
            spans_machines: false,
            shares: BTreeMap::new(),
            defaults: SharePolicy {
                lend_percent,
                isolation: if pool_accounts > 0 { Isolation::Account } else { Isolation::Sandbox },
                pool: (0..pool_accounts)
                    .map(|number| format!("pool{number}").parse().expect("a name"))
                    .collect(),
                ..SharePolicy::default()
            },
        };
        Vec::from_iter((cpus > 0).then_some(policy))
    }

    fn capacity(&self, now: Duration) -> Capacity {
        let cpus = |count| Quantities::from_iter([(CPUS, count)]);
        let idle = self.plan.queues.then(|| cpus(self.cluster.idle_cpus(self.plan.cpus)));
        let each = Resources { quantities: cpus(self.plan.cpus), ..Resources::default() };
        let queue = QueueCapacity {
            name: "default".parse().expect("a name"),
            is_default: true,
            health: Health::Open,
            environments: vec![Environment { machines: 1, each }],
            gpu_model: None,
            max_seconds: None,
            idle: idle.clone(),
            outlook: (self.plan.queues && self.plan.lists_jobs).then(|| self.cluster.outlook(now)),
        };
        let manager = "batch".parse().expect("a name");
        let machines = [([queue.name.clone()].into(), cpus(self.plan.cpus))].into();
        Capacity {
            manager,
            health: Health::Open,
            queues: vec![queue],
            total: cpus(self.plan.cpus),
            machines,
            idle,
        }
    }
}

impl World {
    pub(crate) fn now(&self, site: usize) -> Now {
        let node = &self.nodes[site];
        let moment = node
            .process
            .as_ref()
            .map_or(Duration::ZERO, |process| self.time - process.started + process.jumped);
        Now { moment: Moment(moment), wall: Timestamp(0) + (node.epoch + self.time) }
    }

    pub fn start(&mut self, site: usize) {
        if self.nodes[site].process.is_some() {
            return;
        }
        trace!(self, "{site} starts");
        let (boot, now, node) = (self.rng.u64(..), self.now(site), &mut self.nodes[site]);
        let (me, charter) = (node.member.clone(), first_charter().into());
        let ledger =
            Ledger::restore(me.clone(), node.key.clone(), charter, &node.disk).expect("the store opens");
        let machine = Site::restore(me, *FEDERATION, node.policies(), Some(ledger), boot, &node.disk, now);
        node.process = Some(Process {
            site: machine.expect("the store opens"),
            boot,
            started: self.time,
            jumped: Duration::ZERO,
            commit_due: false,
            to_acknowledge: Vec::new(),
        });
        self.tell(site, Event::Placement(self.nodes[site].placement.clone()));
        self.tell_charter(site);
        self.survey(site);
        self.tick(site, 0);
        for other in (0..self.nodes.len()).filter(|other| *other != site) {
            self.later(site, 0..=300, move |world| world.link(site, other));
        }
    }

    /// Whatever was not flushed is gone. Jobs run on.
    pub fn crash(&mut self, site: usize) {
        trace!(self, "{site} stops");
        self.nodes[site].process = None;
        self.nodes[site].cluster.watched.clear();
    }

    pub(crate) fn crash_and_restart(&mut self, site: usize) {
        self.crash(site);
        let longest = if self.rng.bool() { 200 } else { 15_000 };
        self.after(0..=longest, move |world| world.start(site));
    }

    pub fn back_up(&mut self, site: usize) {
        trace!(self, "{site} is backed up");
        self.nodes[site].backup = Some(self.nodes[site].disk.clone());
    }

    /// Leaves it stopped. Unannounced, it is as if its machine had been rolled back to a snapshot.
    pub fn restore(&mut self, site: usize, announced: bool, keep_spool: bool) {
        let Some(mut disk) = self.nodes[site].backup.clone() else { return };
        self.crash(site);
        trace!(self, "{site} is restored, keeping its spool: {keep_spool}");
        disk.extend(announced.then(|| (restored_key(), gridmoot_protocol::codec::encode(&Counter(1)))));
        let node = &mut self.nodes[site];
        (node.disk, node.restores) = (disk, node.restores + 1);
        if !keep_spool {
            node.cluster = Cluster::default();
        }
        self.audit.restored(site, &node.disk);
    }

    /// Work of the present process, which a crash cuts off.
    pub(crate) fn later(
        &mut self,
        site: usize,
        millis: RangeInclusive<u64>,
        work: impl FnOnce(&mut World) + 'static,
    ) {
        let boot = |world: &World| world.nodes[site].process.as_ref().map(|process| process.boot);
        let Some(began_in) = boot(self) else { return };
        self.after(millis, move |world| {
            if world.nodes[site].process.as_ref().is_some_and(|process| process.boot == began_in) {
                work(world);
            }
        });
    }

    pub fn tell(&mut self, site: usize, event: Event) {
        let (now, shown) = (
            self.now(site),
            self.trace && !matches!(event, Event::Tick | Event::Peer(_) | Event::Capacity(_)),
        );
        let Some(process) = &mut self.nodes[site].process else { return };
        if shown {
            trace!(self, "{site} hears {}", crate::audit::abridged(&event));
        }
        process.site.handle(event, now);
        self.commit_soon(site);
    }

    /// Whatever comes meanwhile shares the step.
    pub(crate) fn commit_soon(&mut self, site: usize) {
        if self.nodes[site]
            .process
            .as_mut()
            .is_some_and(|process| !std::mem::replace(&mut process.commit_due, true))
        {
            self.later(site, 0..=4, move |world| world.commit(site));
        }
    }

    fn commit(&mut self, site: usize) {
        let (now, node) = (self.now(site), &mut self.nodes[site]);
        let process = node.process.as_mut().expect("it runs");
        process.commit_due = false;
        let step = process.site.commit(&node.disk, now).expect("the store can be read");
        let (answers, writes) = (std::mem::take(&mut process.to_acknowledge), !step.batch.0.is_empty());
        let (full, odds) = (node.disk_full, if writes { self.faults.crashes } else { 0.0 });
        if writes && full || self.strikes(odds, "crashes before a write") {
            return self.crash_and_restart(site);
        }
        self.write(site, step.batch);
        for effect in step.effects {
            if self.strikes(odds / 2.0, "crashes between a write and its effects") {
                return self.crash_and_restart(site);
            }
            self.perform(site, effect);
        }
        answers.into_iter().for_each(|job| self.acknowledge(job));
    }

    fn perform(&mut self, site: usize, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.send(site, self.number_of(to), message),
            Effect::Changed(_) => {}
            Effect::Seek(..) => unreachable!("these sites see all"),
            Effect::Restored => trace!(self, "{site} knows that it is restored"),
            Effect::Collect { attempt, host, .. } => self.later(site, 1..=300, move |world| {
                let host = world.number_of(host);
                let outcome = if !world.can_talk(site, host) || world.nodes[site].disk_full {
                    Err(CollectError::Interrupted("it was cut off".to_owned()))
                } else if world.nodes[host].cluster.has_results(attempt) {
                    Ok(())
                } else {
                    Err(CollectError::Damaged("the host has no such results".to_owned()))
                };
                world.tell(site, Event::Origin(OriginEvent::Collected { attempt, outcome }));
            }),
            Effect::Land(landing) => self.later(site, 1..=50, move |world| {
                let outcome =
                    if world.nodes[site].disk_full { Err("it is full".to_owned()) } else { Ok(Vec::new()) };
                world.tell(site, Event::Origin(OriginEvent::Landed { attempt: landing.attempt, outcome }));
            }),
            Effect::Inherit { job, submitted } => self.inherit(site, job, *submitted),
            Effect::Track(_) => self.track(site),
            Effect::Stage(assignment) => self.stage(site, assignment),
            Effect::Submit(assignment) => self.hand_over(site, assignment),
            Effect::Watch(assignment) => self.watch(site, assignment.attempt, None),
            Effect::Stop { assignment, cancel } => self.stop(site, assignment, cancel),
            Effect::Seal(assignment) => self.seal(site, assignment),
            Effect::Clean(assignment) => self.clean(site, assignment.attempt),
        }
    }

    fn tick(&mut self, site: usize, count: u64) {
        self.tell(site, Event::Tick);
        if count.is_multiple_of(2) {
            self.schedule_batch(site);
            self.poll(site);
        }
        if count % 4 == 1 {
            self.survey(site);
        }
        let millis = TICK.as_millis() as u64;
        self.later(site, millis..=millis + 10, move |world| world.tick(site, count + 1));
    }

    /// Looks at the batch system, advertises, and reads the others' adverts.
    fn survey(&mut self, site: usize) {
        if self.nodes[site].plan.cpus > 0 {
            self.tell(site, Event::Capacity(self.nodes[site].capacity(self.time)));
        }
        self.nodes[site].advertised = self.nodes[site].process.as_ref().map(|process| process.site.shares());
        (0..self.nodes.len()).filter(|other| *other != site).for_each(|other| self.describe(site, other));
    }

    fn describe(&mut self, site: usize, other: usize) {
        let Node { member, advertised, .. } = &self.nodes[other];
        let peer = Peer {
            member: member.clone(),
            shares: advertised.clone(),
            reachable: self.can_talk(site, other) && !self.faults.no_gossip,
        };
        self.tell(site, Event::Peer(peer));
    }

    pub(crate) fn link(&mut self, a: usize, b: usize) {
        if self.can_talk(a, b) {
            for (site, other) in [(a, b), (b, a)] {
                self.describe(site, other);
                self.tell(site, Event::Linked(self.nodes[other].member.id));
            }
        }
    }
}
