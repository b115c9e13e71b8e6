//! The promises, checked against what really happened. A broken one is a panic.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use gridmoot_protocol::{
    codec,
    host::{AuditRecord, Hosted},
    ids::{AttemptId, JobId},
    index_set::IndexSet,
    origin::{Element, Gate, JobRecord, Phase, Placed},
    record::{Batch, Key, Records, Table},
    resources::CPUS,
    step::{Assignment, Event},
};

use crate::{JobPlan, World, node::Disk};

/// How often each thing happened, to show that the seeds reach it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals(pub BTreeMap<&'static str, u64>);

impl Totals {
    pub(crate) fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub fn add(&mut self, other: &Totals) {
        other.0.iter().for_each(|(what, count)| *self.0.entry(what).or_default() += count);
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12} {what}"))
    }
}

#[derive(Default)]
pub(crate) struct Audit {
    pub jobs: BTreeMap<JobId, Job>,
    pub totals: Totals,
}

pub(crate) struct Job {
    pub origin: usize,
    /// Its place among all jobs.
    number: usize,
    pub plan: JobPlan,
    pub acknowledged: bool,
    pub finished: Option<JobRecord>,
    /// Whether it succeeded, each time that it ended. A restore can make it end again.
    pub endings: BTreeSet<bool>,
    /// By element.
    pub starts: Vec<Vec<Start>>,
    pub cancelled: IndexSet,
    pub abandoned: bool,
    pub may_repeat: bool,
}

pub(crate) struct Start {
    pub site: usize,
    attempt: AttemptId,
    succeeded: bool,
}

impl Audit {
    pub fn expect(&mut self, id: JobId, origin: usize, plan: JobPlan) {
        self.totals.count("jobs");
        let (starts, may_repeat) =
            ((0..plan.elements).map(|_| Vec::new()).collect(), plan.lease_seconds.is_some());
        let cancelled = IndexSet::default();
        self.jobs.insert(
            id,
            Job {
                origin,
                number: self.jobs.len(),
                plan,
                acknowledged: false,
                finished: None,
                endings: BTreeSet::new(),
                starts,
                cancelled,
                abandoned: false,
                may_repeat,
            },
        );
    }

    pub fn ended(&mut self, attempt: AttemptId, index: u32, succeeded: bool) {
        let starts = &mut self.jobs.get_mut(&attempt.job).expect("it started").starts[index as usize];
        starts
            .iter_mut()
            .filter(|start| start.attempt == attempt)
            .for_each(|start| start.succeeded |= succeeded);
    }

    /// What was acknowledged or recorded after the backup went with the disk.
    pub fn restored(&mut self, site: usize, disk: &Disk) {
        for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.origin == site) {
            job.acknowledged &= disk.contains_key(&Table::Specs.key().job(*id));
            job.finished = Records::get(disk, &Table::FinishedJobs.key().job(*id)).expect("it was encoded");
        }
    }
}

impl World {
    pub(crate) fn acknowledge(&mut self, id: JobId) {
        self.audit.jobs.get_mut(&id).expect("it was submitted").acknowledged = true;
        self.check_job(id);
    }

    /// Whether an origin may have stopped waiting for an attempt that is still alive. A restored one
    /// must have told the owner so.
    fn may_be_fenced(&self, job: &Job, record: &JobRecord) -> bool {
        let has_warned = record.remarks_made > 0
            || record.failed > 0
            || record.cancelled > 0 && self.has_restored_host(job);
        job.abandoned || job.may_repeat || self.is_touched_by_restore(job) && has_warned
    }

    fn has_restored_host(&self, job: &Job) -> bool {
        let is_permitted = |site: &usize| job.plan.only_at.is_empty() || job.plan.only_at.contains(site);
        (0..self.nodes.len()).filter(is_permitted).any(|site| self.nodes[site].restores > 0)
    }

    pub(crate) fn is_touched_by_restore(&self, job: &Job) -> bool {
        self.nodes[job.origin].restores > 0 || self.has_restored_host(job)
    }

    pub(crate) fn started(&mut self, site: usize, assignment: &Assignment, index: u32) {
        self.check_parents(assignment);
        self.check_throttle(assignment);
        let (attempt, node) = (assignment.attempt, &self.nodes[site]);
        let job = &self.audit.jobs[&attempt.job];
        let repeat = !job.starts[index as usize].is_empty();
        assert!(job.may_repeat || !repeat, "a second start: element {index} in {attempt}");
        assert!(
            job.plan.only_at.is_empty() || job.plan.only_at.contains(&site),
            "a site restriction is broken by {attempt}"
        );
        assert!(
            job.finished.as_ref().is_none_or(|record| self.may_be_fenced(job, record)),
            "a start after the end: {attempt}"
        );
        // A restored host does not know all that it is running.
        if node.restores == 0 {
            let cpus = |counts: fn(&Assignment) -> bool| {
                node.cluster
                    .running()
                    .filter(|other| counts(other))
                    .map(|other| other.grant.get(CPUS))
                    .sum::<u64>()
            };
            let lent = node.plan.cpus * u64::from(node.plan.lend_percent) / 100;
            assert!(
                cpus(|other| other.guest) <= lent,
                "the lending cap of site {site} is broken by {attempt}"
            );
            assert!(cpus(|_| true) <= node.plan.cpus, "site {site} is overfilled by {attempt}");
            let owner = |other: &Assignment| other.spec.peek().expect("it was encoded").owner;
            let mut sharing = node
                .cluster
                .running()
                .filter(|other| other.account.is_some() && other.account == assignment.account);
            assert!(
                sharing.all(|other| owner(other) == owner(assignment)),
                "two users share the account of {attempt}"
            );
        }
        self.audit.totals.count(if repeat {
            "second starts that the owner allowed"
        } else {
            "elements started"
        });
        let job = self.audit.jobs.get_mut(&attempt.job).expect("it was found");
        job.starts[index as usize].push(Start { site, attempt, succeeded: false });
    }

    /// Applies a site's write, and checks each job that it touched.
    pub(crate) fn write(&mut self, site: usize, batch: Batch) {
        let is_new = |key: &Key| key.0[0] == Table::Hosted as u8 && !self.nodes[site].disk.contains_key(key);
        let admitted = batch.0.iter().filter(|(key, _)| is_new(key)).filter_map(|(_, value)| value.clone());
        self.check_admissions(site, admitted.collect());
        let (mut touched, mut outcomes) = (Vec::new(), Vec::new());
        for (key, value) in batch.0 {
            self.check_ledger_write(site, &key, value.as_deref());
            let of_job = [Table::Specs, Table::LiveJobs, Table::FinishedJobs, Table::Placed, Table::Elements];
            let job = of_job.iter().any(|table| *table as u8 == key.0[0]);
            let mut job = job.then(|| JobId(key.0[1..11].try_into().expect("a job follows the table")));
            if let Some((job, value)) = job.take_if(|job| self.tracked.contains_key(job)).zip(value.as_ref())
            {
                self.check_tracked(job, &key, value);
            }
            touched.extend(job);
            if let Some(value) = value.as_ref().filter(|_| job.is_some() && key.0[0] == Table::Elements as u8)
            {
                let Element { attempt, host, result } = codec::decode(value).expect("it was encoded");
                assert!(
                    !self.nodes[site].disk.contains_key(&key),
                    "a second outcome: element {} in {attempt}",
                    result.index
                );
                let mut starts = self.audit.jobs[&attempt.job].starts[result.index as usize].iter();
                let is_true = !result.ending.is_success()
                    || starts.any(|start| start.attempt == attempt && start.succeeded);
                assert!(is_true, "a false success: element {} in {attempt}", result.index);
                outcomes.push((host, attempt));
            }
            match value {
                Some(value) => self.nodes[site].disk.insert(key, value),
                None => self.nodes[site].disk.remove(&key),
            };
        }
        outcomes.into_iter().for_each(|(host, attempt)| self.check_booked(site, host, attempt));
        touched.sort_unstable();
        touched.dedup();
        // Parents first, since a whole chain may end in one write.
        touched.sort_by_key(|job| self.audit.jobs[job].number);
        touched.into_iter().for_each(|job| self.check_job(job));
    }

    fn check_job(&mut self, id: JobId) {
        let job = &self.audit.jobs[&id];
        let disk = &self.nodes[job.origin].disk;
        let read =
            |table: Table| Records::get::<JobRecord>(disk, &table.key().job(id)).expect("it was encoded");
        let (record, finished) = match (read(Table::LiveJobs), read(Table::FinishedJobs)) {
            (Some(record), None) => (record, false),
            (None, Some(record)) => (record, true),
            (Some(_), Some(_)) => panic!("job {id} is both finished and not"),
            (None, None) => return assert!(!job.acknowledged, "an acknowledged job is lost: {id}"),
        };
        let mut undecided = record.waiting.clone();
        let placed: Vec<Placed> = disk.all(&Table::Placed.key().job(id)).expect("it was encoded");
        for placed in placed.iter().filter(|placed| !matches!(placed.phase, Phase::Landing(_))) {
            assert!(
                undecided.intersection(&placed.indices).is_empty(),
                "an element of {id} is in two places"
            );
            undecided.add(&placed.indices);
        }
        let counted = undecided.len() + record.succeeded + record.failed + record.cancelled;
        assert_eq!(counted, u64::from(job.plan.elements), "an element of {id} is lost or counted twice");
        let barred = matches!(record.gate, Gate::Barred(_));
        assert!(!barred || self.may_be_barred(job), "job {id} is given up, and its parents gave no cause");
        assert!(
            job.abandoned || barred || record.cancelled <= job.cancelled.len(),
            "more of {id} is cancelled than was asked"
        );
        assert!(job.finished.as_ref().is_none_or(|known| *known == record), "a second outcome: job {id}");
        if finished {
            let alive = self
                .nodes
                .iter()
                .flat_map(|node| node.cluster.running())
                .any(|running| running.attempt.job == id);
            assert!(!alive || self.may_be_fenced(job, &record), "job {id} has ended, and is still running");
            if barred && job.finished.is_none() {
                self.audit.totals.count("children that could never run");
            }
            let job = self.audit.jobs.get_mut(&id).expect("it was found");
            job.endings.insert(record.succeeded == u64::from(job.plan.elements));
            job.finished = Some(record);
        }
    }

    /// Something that should be gone once all the work is done.
    pub(crate) fn leftover(&self) -> Option<String> {
        self.nodes.iter().enumerate().find_map(|(site, node)| {
            let holds = |table: &Table| node.disk.range(table.key().and_below()).next().is_some();
            let table = [Table::LiveJobs, Table::Placed, Table::Hosted, Table::Recovery, Table::Unanswered]
                .into_iter()
                .find(holds);
            let strays = node.restores == 0 && !node.cluster.spool.is_empty();
            let busy = strays
                || self.is_reconciling(site)
                || !node.cluster.queue.is_empty()
                || node.cluster.running().next().is_some();
            let job = self
                .audit
                .jobs
                .iter()
                .find(|(_, job)| job.origin == site && job.acknowledged && job.finished.is_none());
            let hosted = || {
                self.all::<Hosted>(site, Table::Hosted)
                    .first()
                    .map(|hosted| (hosted.assignment.attempt, hosted.phase.clone()))
            };
            (table.is_some() || busy || job.is_some()).then(|| {
                format!(
                    "site {site} has {table:?}, {:?} and {:?}",
                    job.map(|(id, _)| self.view(*id)),
                    hosted()
                )
            })
        })
    }

    /// Each element that ran is on record at both ends, unless a restore may have taken a record away.
    pub(crate) fn check_settled(&mut self) {
        let audited = (0..self.nodes.len()).flat_map(|site| self.all::<AuditRecord>(site, Table::Audit));
        let audited: BTreeMap<AttemptId, IndexSet> =
            audited.map(|record| (record.attempt, record.ran)).collect();
        for (id, job) in self.audit.jobs.iter().filter(|(_, job)| !self.is_touched_by_restore(job)) {
            for (index, starts) in job.starts.iter().enumerate() {
                let key = Table::Elements.key().job(*id).index(index as u32);
                let outcome =
                    Records::get::<Element>(&self.nodes[job.origin].disk, &key).expect("it was encoded");
                assert!(
                    starts.is_empty() || outcome.is_some() || job.abandoned || job.may_repeat,
                    "element {index} of {id} ran, and has no outcome"
                );
                assert!(
                    outcome.is_none() || !starts.is_empty(),
                    "element {index} of {id} has an outcome, and never ran"
                );
                let on_record =
                    |start: &Start| audited.get(&start.attempt).is_some_and(|ran| ran.contains(index as u32));
                assert!(starts.iter().all(on_record), "element {index} of {id} is on no audit record");
            }
        }
    }
}

/// An event for a trace, without the bytes of signed specs.
pub(crate) fn abridged(event: &Event) -> String {
    let text = match event {
        Event::Received { from, message } => format!("from {}: {:?}", from.name, message.body),
        other => format!("{other:?}"),
    };
    let mut pieces = text.split("Signed {");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + piece.split_once("Spec> }").map_or("", |(_, rest)| rest))
}
