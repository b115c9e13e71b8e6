//! An origin that was restored from an old copy asks its hosts what they ran, before it places any
//! element that they might have.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Hold, Origin, Phase, Placed, Submission, Submitted,
    job::{Attempt, Job},
    records::{AwardsMade, Unsettled},
    send,
};
use crate::{
    ids::{JobId, SiteId, SiteName},
    index_set::IndexSet,
    message::{Fate, Progress, RESEND_AFTER, Recalled, Recollection, ToHost},
    outcome::{ElementResult, Ending, PACK_MAX, Report},
    record::{Records, Table},
    spec::Spec,
    step::Step,
    time::{Moment, Now},
};

/// Past the attempts that a site that cannot report may have had.
const ATTEMPT_LEAP: u32 = 1 << 22;
/// Each takes a link, so a large federation is asked in turns.
const ASKED_AT_ONCE_MAX: usize = 32;
const NO_RECORD: &str = "this site was restored from a backup that has no record of it";

#[derive(Default)]
pub(super) struct Recovery {
    unsettled: Unsettled,
    /// The page that each host is being asked for, once past its first, and whether all were whole.
    pages: BTreeMap<SiteId, (u64, bool)>,
    /// The hosts that have told all that they know, and whether that is all there was.
    reported: BTreeMap<SiteId, bool>,
    recollections: BTreeMap<JobId, Vec<(SiteId, Recollection)>>,
    began: Moment,
    ask_at: Moment,
    asked_last: Option<SiteId>,
    /// Whether a job may have become ready to conclude.
    pub stirred: bool,
}

impl Recovery {
    pub fn new(unsettled: Unsettled, now: Now) -> Self {
        Self { unsettled, began: now.moment, stirred: true, ..Self::default() }
    }

    pub fn has_heard(&self, host: SiteId) -> bool {
        self.reported.contains_key(&host)
    }

    fn page(&self, host: SiteId) -> (u64, bool) {
        self.pages
            .get(&host)
            .copied()
            .unwrap_or((self.unsettled.awards.get(&host).copied().unwrap_or(1), true))
    }
}

impl Origin {
    pub(crate) fn recover(&mut self, generations: BTreeMap<SiteId, u64>, now: Now, step: &mut Step) {
        let mut unsettled = self.recovery.take().map(|recovery| recovery.unsettled);
        let first_unknown = self.awards_at_start.iter().map(|(host, count)| (*host, count + 1));
        let unsettled =
            unsettled.get_or_insert_with(|| Unsettled { awards: first_unknown.collect(), generations });
        let older = self.jobs.values_mut().filter(|job| job.record.number <= self.jobs_at_start);
        let mut held = Vec::new();
        // The batch system still knows where a tracked job stands.
        for job in older.filter(|job| job.record.tracking.is_none()) {
            if job.record.hold.is_none() {
                job.record.hold = Some(Hold::Recalling { adopted: false });
            }
            held.push(job.record.id);
            for Attempt { placed, .. } in job.attempts.values() {
                unsettled.awards.entry(placed.host).and_modify(|from| *from = placed.sequence.min(*from));
            }
        }
        held.into_iter().for_each(|job| self.reckon(job, now));
        step.batch.put(Table::Recovery.key(), unsettled);
        self.recovery = Some(Recovery::new(unsettled.clone(), now));
    }

    /// Until a host has reported, this site does not know which award numbers it has used there.
    pub(super) fn awaits_recall(&self, host: SiteId) -> bool {
        host != self.me && self.recovery.as_ref().is_some_and(|recovery| !recovery.has_heard(host))
    }

    /// Whether an attempt that is not on record here may yet turn out to be a real one.
    pub(crate) fn may_have_forgotten(&self, host: SiteId, job: JobId) -> bool {
        self.awaits_recall(host)
            || self.jobs.get(&job).is_some_and(|job| job.record.is_recalling())
            || self.recovery.as_ref().is_some_and(|recovery| recovery.recollections.contains_key(&job))
    }

    pub(super) fn recall(&mut self, host: SiteId, step: &mut Step) {
        if let Some(recovery) = self.recovery.as_ref().filter(|_| self.awaits_recall(host)) {
            send(step, host, ToHost::Recall { from: recovery.page(host).0 });
        }
    }

    fn recall_next(&mut self, silent: &[SiteId], step: &mut Step) {
        let recovery = self.recovery.as_mut().expect("it is under way");
        let (asked, unasked) =
            silent.split_at(silent.partition_point(|host| Some(*host) <= recovery.asked_last));
        let turn = Vec::from_iter(unasked.iter().chain(asked).take(ASKED_AT_ONCE_MAX).copied());
        recovery.asked_last = turn.last().copied();
        turn.into_iter().for_each(|host| self.recall(host, step));
    }

    pub(super) fn take_recalled(&mut self, host: SiteId, page: Recalled, step: &mut Step) {
        let expected =
            |recovery: &&mut Recovery| !recovery.has_heard(host) && recovery.page(host).0 == page.from;
        let Some(recovery) = self.recovery.as_mut().filter(expected) else { return };
        for recollection in page.attempts {
            recovery.recollections.entry(recollection.attempt.job).or_default().push((host, recollection));
        }
        let last_heard = recovery.unsettled.generations.get(&host).copied().unwrap_or(0);
        let whole = recovery.page(host).1 && page.whole && page.restored_at <= last_heard;
        if let Some(next) = page.next.filter(|next| *next > page.from) {
            recovery.pages.insert(host, (next, whole));
            return self.recall(host, step);
        }
        recovery.reported.insert(host, whole);
        recovery.stirred = true;
        let count = self.awards_made.entry(host).or_default();
        *count = page.highest.min(u64::MAX / 2).max(*count);
        step.batch.put(Table::AwardsMade.key().site(host), &AwardsMade { host, count: *count });
        self.demand.ask_again(host);
    }

    /// Releases each held job whose hosts have all reported or whose lease has run out, and ends the recovery after the last.
    pub(crate) fn conclude_recalls<R: Records>(
        &mut self,
        records: &R,
        now: Now,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        let Some(recovery) = &mut self.recovery else { return Ok(()) };
        let (stirred, ask) = (std::mem::take(&mut recovery.stirred), recovery.ask_at <= now.moment);
        let waited = now.moment.since(recovery.began);
        if ask {
            recovery.ask_at = now.moment + RESEND_AFTER;
        }
        if !stirred && !ask {
            return Ok(());
        }
        let silent: Vec<SiteId> = self.members().filter(|host| self.awaits_recall(*host)).collect();
        if ask {
            self.recall_next(&silent, step);
        }
        self.adopt_unknown(records, now, step)?;
        let ready = self.jobs.values().filter(|job| {
            let lapsed = job.lease.is_some_and(|lease| waited > lease);
            job.record.is_recalling() && (lapsed || !silent.iter().any(|host| self.permits(job, *host)))
        });
        for id in Vec::from_iter(ready.map(|job| job.record.id)) {
            self.conclude(id, now, step);
        }
        if silent.is_empty() {
            self.recovery = None;
            step.batch.remove(Table::Recovery.key());
        }
        Ok(())
    }

    /// A member that may be running a job with this key, which this site has lost the record of.
    pub fn may_know_key(&self, spec: &Spec) -> Option<&SiteName> {
        let recovery =
            self.recovery.as_ref().filter(|_| spec.has_chosen_key() && spec.lease_seconds.is_none())?;
        let heard = recovery.recollections.get(&spec.id(self.me)).into_iter().flatten();
        let holding = heard.filter(|(_, said)| matches!(said.fate, Fate::Held { .. })).map(|(host, _)| *host);
        let mut silent = self.members().filter(|host| self.awaits_recall(*host)).chain(holding);
        silent.find(|host| spec.permitted.allows(*host)).map(|host| &self.peers[&host].member.name)
    }

    fn permits(&self, job: &Job, host: SiteId) -> bool {
        self.demand.get(job.shape).is_some_and(|shape| shape.permitted.allows(host))
    }

    /// A job that was submitted after the backup is taken back on, so that its results are not lost.
    fn adopt_unknown<R: Records>(&mut self, records: &R, now: Now, step: &mut Step) -> Result<(), R::Error> {
        let all = std::mem::take(&mut self.recovery.as_mut().expect("it is under way").recollections);
        let mut kept = BTreeMap::new();
        for (id, heard) in all {
            let known = self.jobs.contains_key(&id)
                || records.get::<Submitted>(&Table::Specs.key().job(id))?.is_some();
            let signed = heard.iter().find_map(|(_, recollection)| match &recollection.fate {
                Fate::Held { spec, .. } => Some(spec),
                Fate::Released { .. } => None,
            });
            if let Some(signed) = signed.filter(|_| !known)
                && let Ok(spec) = signed.verify(self.federation)
                && self.own_keys.contains(&signed.signer())
                && spec.id(self.me) == id
            {
                let record = Submitted {
                    spec: signed.clone(),
                    destination: None,
                    workflow: Default::default(),
                    own_inputs: spec.inputs,
                    input_bytes: 0,
                    sources: None,
                    batch: None,
                };
                self.submit(Submission { spec, record }, now, step);
                let record = &mut self.jobs.get_mut(&id).expect("just submitted").record;
                record.hold = Some(Hold::Recalling { adopted: true });
                record.remark(format!("it was recovered from its hosts after a restore: get its outputs with `gridmoot fetch {id}`"));
                self.reckon(id, now);
            }
            // What is said of an unknown job is kept too, since a later host may show that it lives.
            if self.jobs.get(&id).map_or(!known, |job| job.record.is_recalling()) {
                kept.insert(id, heard);
            }
        }
        self.recovery.as_mut().expect("it is under way").recollections = kept;
        Ok(())
    }

    /// Rebuilds a job from what its hosts remember. Each element belongs to the last attempt that
    /// ran it or holds it.
    pub(super) fn conclude(&mut self, id: JobId, now: Now, step: &mut Step) {
        let doubter = self.doubter(&self.jobs[&id]);
        let heard = self.recovery.as_mut().and_then(|recovery| recovery.recollections.remove(&id));
        let job = self.jobs.get_mut(&id).expect("it is held");
        let at_hosts = || job.attempts.iter().filter(|(_, attempt)| attempt.is_at_host());
        let (mut unclaimed, mut cancelled) = (job.record.waiting.clone(), IndexSet::default());
        for (_, Attempt { placed, .. }) in at_hosts() {
            unclaimed.add(&placed.indices);
            placed.stop.iter().for_each(|stop| cancelled.add(&stop.without(&job.record.cancelling)));
        }
        let mut open: BTreeSet<u32> = at_hosts().map(|(number, _)| *number).collect();
        let (mut reports, known_up_to) = (BTreeMap::new(), job.record.attempts_made);
        for (host, Recollection { sequence, attempt, share, fate }) in heard.unwrap_or_default() {
            let (Fate::Held { indices, .. } | Fate::Released { ran: indices, .. }) = fate.clone();
            if indices.len() > PACK_MAX as u64 {
                continue;
            }
            if attempt.number > known_up_to && open.insert(attempt.number) {
                let phase = Phase::Accepted(Progress::Staging);
                let placed = Placed {
                    attempt,
                    host,
                    sequence,
                    host_generation: 0,
                    awarded: Default::default(),
                    share,
                    indices,
                    phase,
                    stop: None,
                };
                job.attempts.insert(attempt.number, Attempt::restored(placed, now));
                job.record.attempts_made = job.record.attempts_made.max(attempt.number);
            }
            if let Fate::Released { ran, succeeded } = fate
                && open.contains(&attempt.number)
                && job.attempts[&attempt.number].placed.host == host
            {
                reports.insert(attempt.number, (ran, succeeded));
            }
        }
        let mut ended = Vec::new();
        for number in open.into_iter().rev() {
            let attempt = job.attempts.get_mut(&number).expect("it is open");
            let (placed, report) = (&mut attempt.placed, reports.remove(&number));
            placed.indices = report.as_ref().map_or(&placed.indices, |(ran, _)| ran).intersection(&unclaimed);
            placed.stop = placed.stop.take().map(|stop| stop.intersection(&placed.indices));
            unclaimed.remove(&placed.indices);
            if report.is_some() || placed.indices.is_empty() {
                let (_, succeeded) = report.unwrap_or_default();
                ended.push((placed.attempt, report_of(&placed.indices, &succeeded)));
            }
            attempt.collecting = None;
            attempt.save(step);
        }
        // The scatter keeps two restores of one backup apart.
        let leap = ATTEMPT_LEAP + now.wall.scatter(ATTEMPT_LEAP);
        job.record.attempts_made = job.record.attempts_made.saturating_add(leap).min(u32::MAX / 4 * 3);
        job.record.cancelled += unclaimed.intersection(&cancelled).len();
        job.record.waiting = unclaimed.without(&cancelled);
        match std::mem::replace(&mut job.record.hold, doubter.map(Hold::InDoubt)) {
            // Its inputs went with the disk.
            Some(Hold::Recalling { adopted: true }) => {
                let lost = std::mem::take(&mut job.record.waiting);
                job.record.failed += lost.len();
                job.record.first_failure =
                    lost.first().map(|index| (index, Ending::Lost(NO_RECORD.to_owned())));
            }
            _ if job.record.waiting.is_empty() && job.attempts.is_empty() => job.record.hold = None,
            _ => {}
        }
        self.active.insert(id);
        for (attempt, report) in ended {
            self.finish(attempt, report, now, step);
        }
        let job = self.jobs.get_mut(&id).expect("it was held");
        let cancelling = std::mem::take(&mut job.record.cancelling);
        job.cancel(&cancelling, now, step);
        self.reckon(id, now);
    }

    /// A site that may have run some of a job and cannot say. Home's own records went with the
    /// rest, and so did its knowledge of the sites that joined after the backup.
    fn doubter(&self, job: &Job) -> Option<SiteId> {
        let reported = &self.recovery.as_ref()?.reported;
        let goes_anywhere = self.demand.get(job.shape).is_some_and(|shape| shape.permitted.only.is_empty());
        if goes_anywhere && job.lease.is_none() {
            return Some(self.me);
        }
        let unsure = |site: &SiteId| match reported.get(site) {
            None if *site == self.me => self.peers[site].shares.iter().any(|shares| !shares.is_empty()),
            whole => whole != Some(&true),
        };
        self.peers.keys().copied().filter(unsure).find(|site| job.lease.is_none() && self.permits(job, *site))
    }

    /// The owner has decided for a held job: its waiting elements are run or are given up.
    pub(super) fn waive_hold(&mut self, id: JobId, rerun: bool, now: Now, step: &mut Step) {
        let job = self.jobs.get_mut(&id).expect("the caller found it");
        if job.record.hold.is_none() {
            return;
        }
        if rerun {
            job.record.hold = None;
            self.recovery.iter_mut().for_each(|recovery| recovery.stirred = true);
        } else {
            job.cancel(&job.record.waiting.clone(), now, step);
        }
        self.reckon(id, now);
    }
}

/// The outcomes of elements whose results came home to the store that was lost.
fn report_of(ran: &IndexSet, succeeded: &IndexSet) -> Report {
    let ending = |index| {
        match succeeded.contains(index) {
        true => Ending::Incomplete(
            "this site was restored from a backup that lacks its results; its outputs may be in the submit directory".to_owned(),
        ),
        false => Ending::Lost(NO_RECORD.to_owned()),
    }
    };
    Report {
        results: ran.iter().map(|index| ElementResult::bare(index, ending(index))).collect(),
        ..Report::default()
    }
}
