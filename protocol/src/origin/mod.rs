//! The origin: it accepts jobs, finds hosts for them and answers for them until they are home.

mod asking;
mod attempts;
mod dealings;
mod delegation;
mod demand;
mod experience;
mod gates;
mod horizon;
mod job;
mod mandates;
mod placing;
mod reasons;
mod records;
mod recovery;
mod tracking;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use experience::BYTES_PER_SECOND_ASSUMED;
pub use horizon::Wish;
pub use job::MOVE_AFTER;
pub use reasons::{CAN_RUN_IT, SiteReason};
pub use records::{
    Archive, AwardsMade, Destination, Element, Gate, Hold, JobRecord, Phase, Placed, Submitted, Unsettled,
};
pub use tracking::{BatchJob, Look, Seen, Sighting, Tracked, Tracking, Whereabouts};
pub use view::{Counts, JobState, JobView};

use self::{
    delegation::Delegation, demand::Demand, experience::Experience, gates::Gates, job::Job,
    mandates::Mandates, recovery::Recovery, tracking::Watch,
};
use crate::{
    charter::Charter,
    codec::CodecError,
    controls::Controls,
    ids::{AttemptId, FederationId, JobId, SiteId, User},
    index_set::IndexSet,
    membership::Member,
    message::{Body, ToHost, ToOrigin},
    placement::Placement,
    record::{Counter, Key, Records, Table},
    share::{self, Share},
    signed::Signed,
    spec::Spec,
    step::{Effect, OriginEvent, Step},
    time::{Moment, Now},
};

/// A longer gap between ticks means that this site was the silent one.
const ABSENCE: Duration = Duration::from_secs(2);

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
    federation: FederationId,
    peers: BTreeMap<SiteId, Peer>,
    /// Those whose shares are known.
    described: BTreeSet<SiteId>,
    sees_all: bool,
    /// Former members. They stay among the peers, to be named in the jobs that they ran.
    expelled: BTreeSet<SiteId>,
    /// Past ones too.
    own_keys: Vec<SiteId>,
    controls: Controls,
    /// Unfinished jobs only.
    jobs: BTreeMap<JobId, Job>,
    jobs_by_owner: BTreeMap<User, usize>,
    /// The jobs that have attempts, so that a tick does not walk those that only wait.
    active: BTreeSet<JobId>,
    changed: BTreeSet<JobId>,
    /// The outputs that their owners have taken in this step, of jobs that may have finished.
    fetched: BTreeMap<JobId, IndexSet>,
    demand: Demand,
    placement: Placement,
    delegation: Delegation,
    experience: Experience,
    gates: Gates,
    mandates: Mandates,
    /// One for each tracked job.
    watches: BTreeMap<JobId, Watch>,
    awards_made: BTreeMap<SiteId, u64>,
    jobs_accepted: u64,
    /// What was in the store at this start. Those jobs wait until [`Self::resume`].
    awards_at_start: BTreeMap<SiteId, u64>,
    jobs_at_start: u64,
    resumed: bool,
    recovery: Option<Recovery>,
    last_tick: Moment,
}

fn jobs_accepted_key() -> Key {
    Table::Counters.key().bytes(b"jobs")
}

fn send(step: &mut Step, to: SiteId, message: ToHost) {
    step.outbox.push((to, Body::ToHost(message)));
}

impl Origin {
    pub(crate) fn restore<R: Records>(
        me: SiteId,
        federation: FederationId,
        records: &R,
        now: Now,
    ) -> Result<Self, R::Error> {
        let awards_made = records.all::<AwardsMade>(&Table::AwardsMade.key())?;
        let awards_made: BTreeMap<_, _> =
            awards_made.into_iter().map(|made| (made.host, made.count)).collect();
        let jobs_accepted = records.get::<Counter>(&jobs_accepted_key())?.unwrap_or_default().0;
        let mut origin = Self {
            me,
            federation,
            peers: BTreeMap::new(),
            described: BTreeSet::new(),
            sees_all: true,
            expelled: BTreeSet::new(),
            own_keys: vec![me],
            controls: Controls::default(),
            jobs: BTreeMap::new(),
            jobs_by_owner: BTreeMap::new(),
            active: BTreeSet::new(),
            changed: BTreeSet::new(),
            fetched: BTreeMap::new(),
            demand: Demand::default(),
            placement: Placement::default(),
            delegation: Delegation::default(),
            experience: Experience::default(),
            gates: Gates::default(),
            mandates: Mandates::default(),
            watches: BTreeMap::new(),
            awards_at_start: awards_made.clone(),
            awards_made,
            jobs_accepted,
            jobs_at_start: jobs_accepted,
            resumed: false,
            recovery: records.get(&Table::Recovery.key())?.map(|unsettled| Recovery::new(unsettled, now)),
            last_tick: now.moment,
        };
        for record in records.all::<JobRecord>(&Table::LiveJobs.key())? {
            let submitted: Submitted =
                records.get(&Table::Specs.key().job(record.id))?.ok_or_else(|| CodecError::Malformed {
                    kind: crate::codec::Kind::JobRecord,
                    detail: format!("job {} has no spec", record.id),
                })?;
            let spec = submitted.spec.peek()?;
            origin.admit(record, submitted, &spec);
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
        step.batch.put(Table::JobsByOwner.key().user(&spec.owner).number(number), &id);
        step.effects.extend(submitted.batch.as_ref().map(|batch| Effect::Track(batch.manager.clone())));
        let tracking = submitted.batch.as_ref().map(|_| Tracking::default());
        // A batch system makes its own jobs wait for their parents.
        let gate =
            if submitted.workflow.after.is_empty() || tracking.is_some() { Gate::Open } else { Gate::Shut };
        let record = JobRecord { tracking, ..JobRecord::new(id, number, spec.indices(), gate) };
        self.admit(JobRecord { attempts_made: spec.attempts_from(), ..record }, submitted, &spec);
        self.reckon(id, now);
        id
    }

    fn admit(&mut self, record: JobRecord, submitted: Submitted, spec: &Spec) {
        *self.jobs_by_owner.entry(spec.owner.clone()).or_default() += 1;
        if record.gate == Gate::Shut {
            self.gates.shut(record.id, &submitted.workflow);
        }
        self.mandates.admit(record.id, spec);
        self.watches.extend(record.tracking.as_ref().map(|_| (record.id, Watch::new(spec))));
        self.jobs.insert(record.id, Job::new(record, submitted, spec, self.demand.open(spec)));
    }

    /// Takes up the jobs from before this start.
    pub(crate) fn resume(&mut self, now: Now, step: &mut Step) {
        self.resumed = true;
        let managers = BTreeSet::from_iter(self.tracked().map(|job| job.batch.manager));
        step.effects.extend(managers.into_iter().map(Effect::Track));
        let is_free = |record: &JobRecord| record.hold.is_none() && !self.mandates.is_suspended(record.id);
        for job in self.jobs.values_mut().filter(|job| is_free(&job.record)) {
            let elements = job.placeable();
            self.demand.set(job, elements, now.moment);
            self.gates.stir(job.record.id);
        }
    }

    /// Follows every change to a job's waiting elements, its attempts, its hold or its gate.
    fn reckon(&mut self, id: JobId, now: Now) {
        let job = &self.jobs[&id];
        let elements = if self.is_held(&job.record) { 0 } else { job.placeable() };
        self.demand.set(self.jobs.get_mut(&id).expect("just found"), elements, now.moment);
        self.gates.stir(id);
        self.changed.insert(id);
    }

    fn is_held(&self, record: &JobRecord) -> bool {
        record.hold.is_some()
            || self.mandates.is_suspended(record.id)
            || (!self.resumed && record.number <= self.jobs_at_start)
    }

    pub(crate) fn receive(
        &mut self,
        host: SiteId,
        generation: u64,
        message: ToOrigin,
        now: Now,
        step: &mut Step,
    ) {
        match message {
            ToOrigin::Offer(offer) => self.take_offer(host, generation, offer, now, step),
            ToOrigin::Prospect { shape, prospect } => self.take_prospect(host, shape, prospect, now.moment),
            ToOrigin::Verdict(verdict) => self.take_verdict(host, verdict, now, step),
            ToOrigin::Refusal { shape, reason } => self.take_refusal(host, shape, reason, now),
            ToOrigin::Accept { attempt, progress, note } => {
                self.note_progress(host, attempt, progress, note, now, step)
            }
            ToOrigin::Report { attempt, report, .. } => self.take_report(host, attempt, report, now, step),
            ToOrigin::Forgotten { attempt } => self.take_forgotten(host, attempt, now, step),
            ToOrigin::Recalled(page) => self.take_recalled(host, page, step),
        }
    }

    pub(crate) fn handle(&mut self, event: OriginEvent, now: Now, step: &mut Step) {
        match event {
            OriginEvent::Cancel { job, indices } => self.cancel(job, indices, now, step),
            OriginEvent::Abandon { job, hosts, rerun } => self.abandon(job, &hosts, rerun, now, step),
            OriginEvent::Fetched { job, indices } => {
                self.forgo_landing(job, &indices, step);
                self.fetched.entry(job).or_default().add(&indices);
            }
            OriginEvent::Collected { attempt, outcome } => self.collected(attempt, outcome, now, step),
            OriginEvent::Inherited { job, outcome } => self.inherited(job, outcome, now, step),
            OriginEvent::KeepHome { job, spec, rule } => self.keep_home(job, spec, rule, now, step),
            OriginEvent::Sighted { job, look } => self.sighted(job, look, now, step),
            OriginEvent::Landed { attempt, outcome } => self.landed(attempt, outcome, now, step),
        }
    }

    pub(crate) fn tick(&mut self, now: Now, step: &mut Step) {
        let was_absent = now.moment.since(std::mem::replace(&mut self.last_tick, now.moment)) > ABSENCE;
        let mut lapsed = Vec::new();
        self.gates.tick(now.moment);
        for id in &self.active {
            let job = self.jobs.get_mut(id).expect("an active job is unfinished");
            if was_absent {
                job.attempts.values_mut().for_each(|attempt| attempt.heard = now.moment);
            }
            job.repeat_due(now, step);
            lapsed.extend(job.lapsed(now));
        }
        for attempt in lapsed {
            self.fence(attempt, "its lease ran out", now, step);
        }
        self.review(now);
    }

    /// Looks again at all that waits, here or in a queue.
    pub(crate) fn review(&mut self, now: Now) {
        let moves = self.strategy(now.moment).policy().moves_queued();
        for (id, job) in self.active.iter().map(|id| (*id, &self.jobs[id])) {
            for &number in job.attempts.keys() {
                self.demand.park(
                    job.shape,
                    AttemptId { job: id, number },
                    job.parked(number, moves, now.moment),
                );
            }
        }
        self.demand.review_due(!self.sees_all, now.moment);
    }

    pub(crate) fn linked(&mut self, host: SiteId, now: Now, step: &mut Step) {
        for id in &self.active {
            self.jobs.get_mut(id).expect("an active job is unfinished").repeat_to(host, now, step);
        }
        self.recall(host, step);
        self.demand.ask_again(host);
    }

    pub(crate) fn update_peer(&mut self, peer: Peer) {
        self.expelled.remove(&peer.member.id);
        // A change of load alone can wait for the next tick.
        let is_same = self.peers.get(&peer.member.id).is_some_and(|known| {
            let [old, new] = [known, &peer].map(|peer| peer.shares.as_deref());
            (&known.member, known.reachable) == (&peer.member, peer.reachable)
                && old.zip(new).is_some_and(|(old, new)| share::differ_only_in_load(old, new))
        });
        let is_or_was_described = self.described.remove(&peer.member.id) || peer.shares.is_some();
        self.described.extend(peer.shares.as_ref().map(|_| peer.member.id));
        self.peers.insert(peer.member.id, peer);
        if is_or_was_described && !is_same {
            self.demand.review_all();
        }
    }

    pub(crate) fn update_controls(&mut self, controls: Controls, now: Now, step: &mut Step) {
        let is_banned =
            |job: &&Job| self.demand.get(job.shape).is_some_and(|shape| controls.bans(&shape.needs.owner));
        for id in Vec::from_iter(self.jobs.values().filter(is_banned).map(|job| job.record.id)) {
            self.cancel(id, IndexSet::everything(), now, step);
        }
        self.controls = controls;
        self.demand.review_all();
    }

    pub(crate) fn update_charter(&mut self, charter: &Charter) {
        self.own_keys = charter.keys_of(self.me).collect();
        self.doubt_mandates();
    }

    pub(crate) fn expel(&mut self, member: Member) {
        let site = member.id;
        self.update_peer(Peer { member, shares: None, reachable: false });
        self.expelled.insert(site);
        self.recovery.iter_mut().for_each(|recovery| recovery.stirred = true);
    }

    /// Why no job goes to a site, whatever it offers.
    fn bar_on(&self, site: SiteId) -> Option<&'static str> {
        match self.peers.get(&site) {
            _ if self.expelled.contains(&site) => Some("is no longer a member"),
            Some(peer) if self.controls.bans_site(&peer.member.name) => {
                Some("is banned by this site's admin")
            }
            _ => None,
        }
    }

    fn cancel(&mut self, id: JobId, indices: IndexSet, now: Now, step: &mut Step) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.cancel(&indices, now, step);
        for number in Vec::from_iter(job.attempts.keys().copied()) {
            self.park(AttemptId { job: id, number }, now.moment);
        }
        self.reckon(id, now);
        self.forgo_landing(id, &indices, step);
    }

    /// What is at a host already has left, and runs on.
    fn keep_home(&mut self, id: JobId, signed: Signed<Spec>, rule: String, now: Now, step: &mut Step) {
        let (Some(job), Ok(spec)) = (self.jobs.get_mut(&id), signed.peek()) else { return };
        self.demand.set(job, 0, now.moment);
        for number in job.attempts.keys() {
            self.demand.park(job.shape, AttemptId { job: id, number: *number }, None);
        }
        let wider = std::mem::replace(&mut job.shape, self.demand.open(&spec));
        self.demand.close(wider);
        job.submitted.spec = signed;
        step.batch.put(Table::Specs.key().job(id), &job.submitted);
        job.record.remark(format!("no more of it goes to other sites: {rule}"));
        if !spec.permitted.allows(self.me) {
            job.cancel(&job.record.waiting.clone(), now, step);
        }
        self.reckon(id, now);
    }

    /// Writes each job that this step touched, once. Finished jobs leave memory.
    pub(crate) fn record_changes<R: Records>(
        &mut self,
        records: &R,
        now: Now,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        for (id, indices) in std::mem::take(&mut self.fetched) {
            let key = Table::FinishedJobs.key().job(id);
            if let Some(job) = self.jobs.get_mut(&id) {
                job.record.unfetched.remove(&indices);
                self.changed.insert(id);
            } else if let Some(mut record) = records.get::<JobRecord>(&key)? {
                record.unfetched.remove(&indices);
                step.batch.put(key, &record);
            }
        }
        for id in std::mem::take(&mut self.changed) {
            let job = self.jobs.get_mut(&id).expect("a changed job is unfinished");
            step.effects.push(Effect::Changed(id));
            if job.attempts.is_empty() {
                self.active.remove(&id);
            }
            if !job.is_over() {
                step.batch.put(Table::LiveJobs.key().job(id), &job.record);
                continue;
            }
            (job.record.finished, job.record.hold) = (Some(now.wall), None);
            step.batch.remove(Table::LiveJobs.key().job(id));
            step.batch.put(Table::FinishedJobs.key().job(id), &job.record);
            let owner = &self.demand.get(job.shape).expect("a shape outlives its jobs").needs.owner;
            *self.jobs_by_owner.get_mut(owner).expect("it was counted") -= 1;
            self.demand.close(job.shape);
            self.jobs.remove(&id);
            self.watches.remove(&id);
            self.mandates.remove(id);
            self.gates.remove(id);
            self.gates.stir_children(id);
        }
        Ok(())
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = SiteId> {
        self.peers.keys().copied().filter(|site| !self.expelled.contains(site))
    }

    pub(crate) fn knows(&self, site: SiteId) -> bool {
        self.peers.contains_key(&site)
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
    }

    pub fn unfinished_jobs(&self) -> impl ExactSizeIterator<Item = &Submitted> {
        self.jobs.values().map(|job| &job.submitted)
    }

    pub fn unfinished_jobs_of(&self, owner: &User) -> usize {
        self.jobs_by_owner.get(owner).copied().unwrap_or(0)
    }
}
