//! The clock, the network and the list of what is to happen.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::Duration,
};

use gridmoot_protocol::{
    codec,
    ids::{JobId, SiteId, User},
    message::Message,
    origin::{Destination, JobView, Submission, Submitted},
    record::{Records, Table},
    resources::{CPUS, Resources},
    spec::{Part, Permitted, Spec, Step},
    step::Event,
    workflow::Workflow,
};

use crate::{
    Faults,
    audit::{Audit, Totals},
    node::Node,
    tracked::Course,
    visitors::{FEDERATION, VISITOR},
};

#[derive(Clone, Copy, Debug)]
pub struct SitePlan {
    /// With none, it only submits.
    pub cpus: u64,
    pub lend_percent: u8,
    /// Whether its batch system has a queue and other users, as the embedded manager has not.
    pub queues: bool,
    /// Whether the driver of such a system can list everybody's jobs.
    pub lists_jobs: bool,
    /// With any, it runs guests under pool accounts.
    pub pool_accounts: usize,
}

#[derive(Clone, Debug)]
pub struct JobPlan {
    pub user: &'static str,
    pub elements: u32,
    pub cpus: u64,
    pub each_takes: Duration,
    pub time_seconds: Option<u64>,
    pub only_at: Vec<usize>,
    pub lease_seconds: Option<u64>,
    pub workflow: Workflow,
}

type Happening = Box<dyn FnOnce(&mut World)>;

/// Sites are numbered from 0.
pub struct World {
    pub trace: bool,
    pub faults: Faults,
    pub(crate) rng: fastrand::Rng,
    pub(crate) time: Duration,
    pub(crate) nodes: Vec<Node>,
    /// The directions in which nothing gets through.
    pub(crate) cut: BTreeSet<(usize, usize)>,
    pub(crate) audit: Audit,
    pub(crate) tracked: BTreeMap<JobId, Vec<Course>>,
    /// How often the visitor's logins have been revoked.
    pub(crate) revocations: u64,
    agenda: BTreeMap<(Duration, u64), Happening>,
    happenings: u64,
}

macro_rules! trace {
    ($world:expr, $($words:tt)*) => {
        if $world.trace {
            println!("{:9.3} {}", $world.time.as_secs_f64(), format_args!($($words)*));
        }
    };
}
pub(crate) use trace;

impl World {
    pub fn new(seed: u64, sites: &[SitePlan]) -> Self {
        let mut world = Self {
            trace: false,
            faults: Faults::default(),
            rng: fastrand::Rng::with_seed(seed),
            time: Duration::ZERO,
            nodes: sites.iter().enumerate().map(|(number, plan)| Node::new(number, *plan)).collect(),
            cut: BTreeSet::new(),
            audit: Audit::default(),
            tracked: BTreeMap::new(),
            revocations: 0,
            agenda: BTreeMap::new(),
            happenings: 0,
        };
        (0..sites.len()).for_each(|site| world.start(site));
        world
    }

    pub fn run_for(&mut self, span: Duration) {
        let until = self.time + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= until) {
            let ((time, _), happening) = next.remove_entry();
            self.time = time;
            happening(self);
        }
        self.time = until;
    }

    pub(crate) fn after(
        &mut self,
        millis: RangeInclusive<u64>,
        happening: impl FnOnce(&mut World) + 'static,
    ) {
        self.happenings += 1;
        let time = self.time + Duration::from_millis(self.rng.u64(millis));
        self.agenda.insert((time, self.happenings), Box::new(happening));
    }

    pub(crate) fn chance(&mut self, odds: f64) -> bool {
        odds > 0.0 && self.rng.f64() < odds
    }

    /// As [`Self::chance`], and counts the fault.
    pub(crate) fn strikes(&mut self, odds: f64, fault: &'static str) -> bool {
        let struck = self.chance(odds);
        if struck {
            self.audit.totals.count(fault);
        }
        struck
    }

    pub(crate) fn number_of(&self, site: SiteId) -> usize {
        self.nodes.iter().position(|node| node.member.id == site).expect("it is a member")
    }

    pub(crate) fn can_talk(&self, a: usize, b: usize) -> bool {
        [(a, b), (b, a)].iter().all(|way| !self.cut.contains(way) && self.nodes[way.0].process.is_some())
    }

    pub(crate) fn send(&mut self, from: usize, to: usize, mut message: Message) {
        self.falsify(&mut message);
        if self.cut.contains(&(from, to)) || self.strikes(self.faults.loss, "messages dropped") {
            return;
        }
        let copies = if self.strikes(self.faults.repeats, "messages repeated") { 2 } else { 1 };
        for _ in 0..copies {
            let delay =
                if self.strikes(self.faults.delays, "messages delayed") { 0..=25_000 } else { 1..=20 };
            let bytes = codec::encode(&message);
            self.after(delay, move |world| {
                let (from, message) =
                    (world.nodes[from].member.clone(), codec::decode(&bytes).expect("it was encoded"));
                world.tell(to, Event::Received { from, message });
            });
        }
    }

    pub fn partition(&mut self, a: usize, b: usize, both_ways: bool) {
        trace!(self, "nothing gets from {a} to {b}{}", if both_ways { " or back" } else { "" });
        self.cut.insert((a, b));
        self.cut.extend(both_ways.then_some((b, a)));
    }

    pub fn mend(&mut self, a: usize, b: usize) {
        if self.cut.remove(&(a, b)) | self.cut.remove(&(b, a)) {
            self.link(a, b);
        }
    }

    /// As the command line does, it sends the same key again until it has an answer.
    pub fn submit(&mut self, origin: usize, plan: &JobPlan) -> JobId {
        let (spec, record) = self.describe_job(origin, plan, self.audit.jobs.len().to_string());
        let id = spec.id(self.nodes[origin].member.id);
        trace!(self, "{origin} is sent {id}: {plan:?}");
        self.audit.expect(id, origin, plan.clone());
        self.offer_job(origin, spec, record, self.nodes[origin].restores);
        id
    }

    pub(crate) fn describe_job(&mut self, origin: usize, plan: &JobPlan, key: String) -> (Spec, Submitted) {
        let only = plan.only_at.iter().map(|site| self.nodes[*site].member.id).collect();
        let node = &self.nodes[origin];
        let resources =
            Resources { quantities: [(CPUS, plan.cpus)].into_iter().collect(), ..Resources::default() };
        let steps = vec![Step { command: vec!["work".to_owned()], ..Step::default() }];
        let spec = Spec {
            owner: User { name: plan.user.parse().expect("a name"), site: node.member.name.clone() },
            key,
            name: String::new(),
            project: None,
            submitted: Default::default(),
            array: (plan.elements > 1).then(|| (0..plan.elements).collect()),
            parts: vec![Part {
                resources,
                layout: Default::default(),
                share: Default::default(),
                requirements: Default::default(),
                steps,
            }],
            time_seconds: plan.time_seconds,
            inputs: None,
            outputs: Vec::new(),
            permitted: Permitted { only, except: BTreeSet::new() },
            lease_seconds: plan.lease_seconds,
            hops: 0,
            mandate: None,
        };
        let spec = if plan.user == VISITOR { self.sign_as_visitor(origin, spec) } else { spec };
        let destination =
            Destination { directory: "/".to_owned(), account: self.rng.bool().then_some(0), umask: 0 };
        let record = Submitted {
            spec: node.key.sign(*FEDERATION, &spec).expect("it is small"),
            destination: Some(destination),
            workflow: plan.workflow.clone(),
            own_inputs: None,
            input_bytes: 0,
            sources: None,
            batch: None,
        };
        (spec, record)
    }

    fn offer_job(&mut self, origin: usize, spec: Spec, record: Submitted, restores: u32) {
        let (now, node) = (self.now(origin), &mut self.nodes[origin]);
        let id = spec.id(node.member.id);
        // After a restore the same key would make a second job, as its owner then intends.
        if self.audit.jobs[&id].acknowledged || node.restores != restores {
            return;
        }
        if let Some(process) = &mut node.process {
            if !node.disk.contains_key(&Table::Specs.key().job(id)) {
                process.site.submit(Submission { spec: spec.clone(), record: record.clone() }, now);
            }
            process.to_acknowledge.push(id);
            self.commit_soon(origin);
        }
        self.after(500..=1000, move |world| world.offer_job(origin, spec, record, restores));
    }

    /// `None` if its origin has no record of it, or is down and it is unfinished.
    pub fn view(&self, job: JobId) -> Option<JobView> {
        let node = &self.nodes[self.audit.jobs[&job].origin];
        let finished = || {
            node.disk
                .get(&Table::FinishedJobs.key().job(job))
                .map(|bytes| codec::decode(bytes).expect("it was encoded"))
        };
        node.process
            .as_ref()
            .and_then(|process| process.site.origin().view(job))
            .or_else(|| finished().map(JobView::finished))
    }

    /// The sites at which each of a job's elements has really started, in order.
    pub fn starts(&self, job: JobId) -> Vec<Vec<usize>> {
        self.audit.jobs[&job]
            .starts
            .iter()
            .map(|starts| starts.iter().map(|start| start.site).collect())
            .collect()
    }

    /// Of its first attempt.
    pub fn host_of(&self, job: JobId) -> usize {
        self.number_of(self.view(job).expect("it is on record").attempts[0].host)
    }

    pub fn totals(&self) -> Totals {
        self.audit.totals.clone()
    }

    pub(crate) fn all<T: codec::Enveloped>(&self, site: usize, table: Table) -> Vec<T> {
        self.nodes[site].disk.all(&table.key()).expect("it was encoded")
    }
}
