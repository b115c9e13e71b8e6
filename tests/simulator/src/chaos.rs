//! What a seed draws: the federation, its users' doings and its faults. And then the healing.

use std::time::Duration;

use gridmoot_protocol::{
    controls::Control,
    ids::{JobId, Users},
    index_set::IndexSet,
    ledger::Receipt,
    placement::{Placement, Strategy},
    step::{Event, OriginEvent},
};

use crate::{JobPlan, SitePlan, World, visitors::VISITOR, world::trace};

const CHAOS_MILLIS: u64 = 45_000;
const SETTLE_WITHIN: Duration = Duration::from_secs(1800);
const USERS: [&str; 2] = ["ada", "bo"];

/// The odds of each fault, at each chance for it. By default there are none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub loss: f64,
    pub repeats: f64,
    pub delays: f64,
    pub crashes: f64,
    pub batch: f64,
    pub failing_jobs: bool,
    /// Every advert lapses.
    pub no_gossip: bool,
    /// How the receipts in reports are altered, and the site whose key signs them again.
    pub false_receipts: Option<(Lie, usize)>,
}

type Lie = fn(&mut Receipt);
type Mishap = (&'static str, fn(&mut World, usize));

const MISHAPS: [Mishap; 15] = [
    ("partitions", |world, site| {
        let (other, both_ways) = (world.any_site(), world.rng.bool());
        if other != site {
            world.partition(site, other, both_ways);
            world.after(100..=30_000, move |world| world.mend(site, other));
        }
    }),
    ("crashes at rest", |world, site| world.crash_and_restart(site)),
    ("clock jumps", |world, site| {
        let (jump, epoch) =
            (Duration::from_secs(world.rng.u64(..200)), Duration::from_hours(world.rng.u64(..900_000)));
        world.nodes[site].epoch = epoch;
        world.nodes[site].process.iter_mut().for_each(|process| process.jumped += jump);
    }),
    ("full disks", |world, site| {
        world.tell(site, Event::Shortage(Some("its disk is nearly full".to_owned())));
        world.nodes[site].disk_full = world.rng.bool();
        world.after(100..=10_000, move |world| world.free_disk(site));
    }),
    ("rushes of other users", |world, site| {
        world.nodes[site].cluster.busy = world.rng.u64(..=world.nodes[site].plan.cpus);
    }),
    ("drains", |world, site| {
        world.tell(site, Event::Control(Control::Drain { shares: Default::default(), reason: None }));
        world.after(100..=15_000, move |world| {
            world.tell(site, Event::Control(Control::Resume(Default::default())))
        });
    }),
    ("bans", |world, site| {
        let (other, name) = (world.any_site(), world.rng.choice(USERS).filter(|_| world.rng.bool()));
        if other != site {
            let users = Users {
                site: world.nodes[other].member.name.clone(),
                name: name.and_then(|name| name.parse().ok()),
            };
            world.tell(site, Event::Control(Control::Ban(users)));
        }
    }),
    ("cancellations", |world, _| {
        let Some(job) = world.any_job() else { return };
        let indices = (0..world.audit.jobs[&job].plan.elements).filter(|_| world.rng.u8(..4) > 0).collect();
        world.cancel(job, indices);
    }),
    ("abandonments", |world, host| {
        let rerun = world.rng.bool();
        world.any_job().into_iter().for_each(|job| world.abandon(job, &[host], rerun));
    }),
    ("changes of strategy or broker", |world, site| {
        let (strategy, broker) = (world.any_strategy(), world.any_site());
        let broker = world.rng.bool().then_some(broker);
        world.place_by(site, strategy, broker);
    }),
    ("revocations of a visitor", |world, _| world.revoke_visitor()),
    ("scripts that run in place", World::submit_in_place),
    ("closings of a period", World::close_present_period),
    ("tries at a refund", World::refund_something),
    ("restores from a backup", |world, site| {
        world.back_up(site);
        for _ in 0..world.rng.u8(1..=2) {
            world.after(0..=20_000, move |world| {
                let keep_spool = world.rng.bool();
                world.restore(site, true, keep_spool);
                world.after(0..=3000, move |world| world.start(site));
            });
        }
    }),
];

impl World {
    /// Each seed leaves out some kinds of fault, so that the others are not drowned.
    pub fn random(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut site = |number| SitePlan {
            cpus: if number > 0 && rng.u8(..4) == 0 { 0 } else { rng.u64(2..=6) },
            lend_percent: if number == 0 { 100 } else { [0, 50, 100, 100][rng.usize(..4)] },
            queues: rng.bool(),
            lists_jobs: rng.bool(),
            pool_accounts: rng.usize(..6).saturating_sub(3),
        };
        let sites: Vec<SitePlan> = (0..2 + seed % 3).map(&mut site).collect();
        let mut odds = |most: f64| if rng.bool() { rng.f64() * most } else { 0.0 };
        let faults = Faults {
            loss: odds(0.3),
            repeats: odds(0.3),
            delays: odds(0.2),
            crashes: odds(0.05),
            batch: odds(0.2),
            failing_jobs: true,
            ..Faults::default()
        };
        let mut world = Self::new(rng.u64(..), &sites);
        world.faults = faults;
        for _ in 0..rng.u8(3..=10) {
            world.after(0..=CHAOS_MILLIS * 2 / 3, World::submit_any);
        }
        for (name, mishap) in MISHAPS {
            for _ in 0..rng.u8(..6).saturating_sub(2) {
                world.after(0..=CHAOS_MILLIS, move |world| {
                    let site = world.any_site();
                    trace!(world, "{name} at {site}");
                    world.audit.totals.count(name);
                    mishap(world, site);
                });
            }
        }
        world
    }

    fn any_site(&mut self) -> usize {
        self.rng.usize(..self.nodes.len())
    }

    fn any_strategy(&mut self) -> Strategy {
        use Strategy::*;
        [LateBinding, Isolated, EarliestStart, BestRank, QueuedAt(2)][self.rng.usize(..5)]
    }

    /// As an edit of the site file and a reload.
    pub fn place_by(&mut self, site: usize, strategy: Strategy, broker: Option<usize>) {
        let broker = broker.map(|broker| self.nodes[broker].member.name.clone());
        self.set_placement(site, Placement { strategy, broker, ..Placement::default() });
    }

    pub fn set_placement(&mut self, site: usize, placement: Placement) {
        self.nodes[site].placement = placement.clone();
        self.tell(site, Event::Placement(placement));
    }

    fn any_job(&mut self) -> Option<JobId> {
        let unfinished = self.audit.jobs.iter().filter(|(_, job)| job.finished.is_none());
        self.rng.choice(Vec::from_iter(unfinished.map(|(id, _)| *id)))
    }

    /// A job that at least one site can run.
    fn submit_any(&mut self) {
        let (origin, cpus) = (self.any_site(), self.rng.u64(1..=2));
        let user = if self.rng.u8(..5) == 0 { VISITOR } else { USERS[self.rng.usize(..USERS.len())] };
        let mut only_at: Vec<usize> = (0..self.nodes.len()).filter(|_| self.rng.bool()).collect();
        let can_run = |site: &usize| {
            let plan = self.nodes[*site].plan;
            plan.cpus * if *site == origin && user != VISITOR { 100 } else { u64::from(plan.lend_percent) }
                / 100
                >= cpus
        };
        if !only_at.iter().any(can_run) {
            only_at.clear();
        }
        let plan = JobPlan {
            user,
            workflow: self.any_workflow(origin, user),
            elements: [1, 1, 3, 12][self.rng.usize(..4)],
            cpus,
            each_takes: Duration::from_millis([5, 300, 4000][self.rng.usize(..3)]),
            only_at,
            time_seconds: self.rng.bool().then(|| self.rng.u64(6..=90)),
            lease_seconds: (self.rng.u8(..4) == 0).then(|| self.rng.u64(3..=15)),
        };
        self.submit(origin, &plan);
    }

    pub fn cancel(&mut self, job: JobId, indices: IndexSet) {
        let record = self.audit.jobs.get_mut(&job).expect("it was submitted");
        record.cancelled.add(&indices);
        let origin = record.origin;
        self.tell(origin, Event::Origin(OriginEvent::Cancel { job, indices }));
    }

    pub fn abandon(&mut self, job: JobId, hosts: &[usize], rerun: bool) {
        let record = self.audit.jobs.get_mut(&job).expect("it was submitted");
        record.abandoned = true;
        record.may_repeat |= rerun;
        let (origin, hosts) = (record.origin, hosts.iter().map(|host| self.nodes[*host].member.id).collect());
        self.tell(origin, Event::Origin(OriginEvent::Abandon { job, hosts, rerun }));
    }

    /// Has a batch system's other users take this many CPUs.
    pub fn occupy(&mut self, site: usize, cpus: u64) {
        self.nodes[site].cluster.busy = cpus;
    }

    fn free_disk(&mut self, site: usize) {
        self.nodes[site].disk_full = false;
        self.tell(site, Event::Shortage(None));
    }

    /// Ends every fault, and checks that all the work finishes and leaves nothing behind.
    pub fn heal_and_settle(&mut self) {
        trace!(self, "healing");
        self.faults = Faults::default();
        let began = self.time;
        // Late messages and restores that are already on their way take this long.
        while self.time < began + Duration::from_secs(26) || self.leftover().is_some() {
            assert!(
                self.time < began + SETTLE_WITHIN,
                "it never settles: {}",
                self.leftover().unwrap_or_default()
            );
            (0..self.nodes.len()).for_each(|site| self.heal(site));
            let held = |job: &&JobId| {
                self.view(**job).is_some_and(|view| {
                    matches!(view.record.hold, Some(gridmoot_protocol::origin::Hold::InDoubt(_)))
                        && !view.record.waiting.is_empty()
                })
            };
            for job in Vec::from_iter(self.audit.jobs.keys().filter(held).copied()) {
                self.audit.totals.count("jobs left to their owner after a restore");
                let rerun = self.rng.bool();
                self.abandon(job, &[], rerun);
            }
            self.run_for(Duration::from_secs(2));
        }
        self.check_settled();
        self.check_ledgers();
    }

    fn heal(&mut self, site: usize) {
        self.nodes[site].cluster.busy = 0;
        self.start(site);
        self.free_disk(site);
        // Under it, a job that does not fit its home would rightly wait for ever.
        if self.nodes[site].placement.strategy == Strategy::Isolated {
            self.place_by(site, Strategy::default(), None);
        }
        (0..site).for_each(|other| self.mend(site, other));
        let controls = self.nodes[site].process.as_ref().expect("it has started").site.controls().clone();
        let undo = controls
            .banned
            .into_iter()
            .map(Control::Unban)
            .chain(controls.drained.into_keys().map(Control::Resume));
        undo.for_each(|control| self.tell(site, Event::Control(control)));
    }
}
