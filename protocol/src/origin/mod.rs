//! The origin: it accepts jobs, finds hosts for them and answers for them until they are home.

mod attempts;
mod demand;
mod job;
mod placing;
mod records;
mod view;

use std::collections::{BTreeMap, BTreeSet};

pub use records::{Destination, Element, JobRecord, Phase, Placed, Submitted};
pub use view::{Counts, JobState, JobView, SiteReason};

use self::{demand::Demand, job::Job, records::AwardsMade};
use crate::{
    codec::CodecError,
    ids::{JobId, SiteId},
    index_set::IndexSet,
    membership::Member,
    message::{Message, ToHost, ToOrigin},
    record::{Counter, Key, Records, Table},
    share::Share,
    spec::Spec,
    step::{Effect, OriginEvent, Step},
    time::Now,
};

/// Another member, or home, as the directory knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub member: Member,
    /// From its last advert, however old. `None` until it has sent one.
    pub shares: Option<Vec<Share>>,
    pub reachable: bool,
}

/// A validated spec, with the record that holds its signed form.
pub struct Submission {
    pub spec: Spec,
    pub record: Submitted,
}

pub struct Origin {
    me: SiteId,
    peers: BTreeMap<SiteId, Peer>,
    /// Unfinished jobs only.
    jobs: BTreeMap<JobId, Job>,
    /// The jobs that have attempts, so that a tick does not walk those that only wait.
    active: BTreeSet<JobId>,
    changed: BTreeSet<JobId>,
    demand: Demand,
    awards_made: BTreeMap<SiteId, u64>,
    jobs_accepted: u64,
}

fn jobs_accepted_key() -> Key {
    Table::Counters.key().bytes(b"jobs")
}

fn send(step: &mut Step, to: SiteId, message: ToHost) {
    step.effects.push(Effect::Send { to, message: Message::ToHost(message) });
}

impl Origin {
    pub(crate) fn restore<R: Records>(me: SiteId, records: &R, now: Now) -> Result<Self, R::Error> {
        let awards_made = records.all::<AwardsMade>(&Table::AwardsMade.key())?;
        let mut origin = Self {
            me,
            peers: BTreeMap::new(),
            jobs: BTreeMap::new(),
            active: BTreeSet::new(),
            changed: BTreeSet::new(),
            demand: Demand::default(),
            awards_made: awards_made.into_iter().map(|made| (made.host, made.count)).collect(),
            jobs_accepted: records.get::<Counter>(&jobs_accepted_key())?.unwrap_or_default().0,
        };
        for record in records.all::<JobRecord>(&Table::LiveJobs.key())? {
            let submitted: Submitted =
                records.get(&Table::Specs.key().job(record.id))?.ok_or_else(|| CodecError::Malformed {
                    kind: crate::codec::Kind::JobRecord,
                    detail: format!("job {} has no spec", record.id),
                })?;
            let spec = submitted.spec.peek()?;
            origin.admit(record, submitted, &spec, now);
        }
        for placed in records.all::<Placed>(&Table::Placed.key())? {
            if let Some(job) = origin.jobs.get_mut(&placed.attempt.job) {
                origin.active.insert(job.record.id);
                job.attempts.insert(placed.attempt.number, job::Attempt::restored(placed, now));
            }
        }
        Ok(origin)
    }

    /// A repeat of an unfinished job changes nothing. The caller looks for finished ones.
    pub(crate) fn submit(&mut self, submission: Submission, now: Now, step: &mut Step) -> JobId {
        let Submission { spec, record: submitted } = submission;
        let id = spec.id(self.me);
        if self.jobs.contains_key(&id) {
            return id;
        }
        self.jobs_accepted += 1;
        let number = self.jobs_accepted;
        step.batch.put(jobs_accepted_key(), &Counter(number));
        step.batch.put(Table::Specs.key().job(id), &submitted);
        step.batch.put(Table::JobOrder.key().number(number), &id);
        step.batch.put(Table::JobsByOwner.key().user(&spec.owner.name).number(number), &id);
        self.admit(JobRecord::new(id, number, spec.indices()), submitted, &spec, now);
        self.changed.insert(id);
        id
    }

    fn admit(&mut self, record: JobRecord, submitted: Submitted, spec: &Spec, now: Now) {
        let shape = self.demand.open(spec);
        self.demand.add(shape, &record, record.waiting.len(), now.moment);
        self.jobs.insert(record.id, Job::new(record, submitted, spec.submitted, shape));
    }

    pub(crate) fn receive(&mut self, host: SiteId, message: ToOrigin, now: Now, step: &mut Step) {
        match message {
            ToOrigin::Offer(offer) => self.take_offer(host, offer, now, step),
            ToOrigin::Accept { attempt, progress, note } => {
                self.note_progress(host, attempt, progress, note, now, step)
            }
            ToOrigin::Report { attempt, report } => self.take_report(host, attempt, report, now, step),
        }
    }

    pub(crate) fn handle(&mut self, event: OriginEvent, now: Now, step: &mut Step) {
        match event {
            OriginEvent::Cancel { job, indices } => self.cancel(job, indices, now, step),
            OriginEvent::Fetched { job, indices } => self.forgo_landing(job, &indices, step),
            OriginEvent::Collected { attempt, outcome } => self.collected(attempt, outcome, now, step),
            OriginEvent::Landed { attempt, outcome } => self.landed(attempt, outcome, now, step),
        }
    }

    pub(crate) fn tick(&mut self, now: Now, step: &mut Step) {
        self.demand.forget_queued();
        for id in &self.active {
            let job = self.jobs.get_mut(id).expect("an active job is unfinished");
            job.repeat_due(now, step);
            for (attempt, host) in job.long_queued(now) {
                self.demand.note_queued(job.shape, attempt, host);
            }
        }
        self.demand.review_all();
    }

    pub(crate) fn linked(&mut self, host: SiteId, now: Now, step: &mut Step) {
        for id in &self.active {
            self.jobs.get_mut(id).expect("an active job is unfinished").repeat_to(host, now, step);
        }
        self.demand.ask_again(host);
    }

    pub(crate) fn update_peer(&mut self, peer: Peer) {
        if self.peers.get(&peer.member.id) != Some(&peer) {
            self.peers.insert(peer.member.id, peer);
            self.demand.review_all();
        }
    }

    fn cancel(&mut self, id: JobId, indices: IndexSet, now: Now, step: &mut Step) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let unplaced = job.cancel(&indices, now, step);
        self.demand.remove(job.shape, &job.record, unplaced);
        self.changed.insert(id);
        self.forgo_landing(id, &indices, step);
    }

    /// Writes each job that this step touched, once. Finished jobs leave memory.
    pub(crate) fn record_changes(&mut self, now: Now, step: &mut Step) {
        for id in std::mem::take(&mut self.changed) {
            let job = self.jobs.get_mut(&id).expect("a changed job is unfinished");
            step.effects.push(Effect::Changed(id));
            if job.attempts.is_empty() {
                self.active.remove(&id);
            }
            if !job.attempts.is_empty() || !job.record.waiting.is_empty() {
                step.batch.put(Table::LiveJobs.key().job(id), &job.record);
                continue;
            }
            job.record.finished = Some(now.wall);
            step.batch.remove(Table::LiveJobs.key().job(id));
            step.batch.put(Table::FinishedJobs.key().job(id), &job.record);
            self.demand.close(job.shape);
            self.jobs.remove(&id);
        }
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
    }

    pub fn unfinished_jobs(&self) -> usize {
        self.jobs.len()
    }
}
