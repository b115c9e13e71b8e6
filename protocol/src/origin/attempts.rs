//! From a host's acceptance to the outputs in the submit directory.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Archive, Element, Origin, Phase, Placed,
    job::{Attempt, Job},
    send,
};
use crate::{
    ids::{AttemptId, JobId, SiteId},
    index_set::IndexSet,
    ledger::{Commission, Concluded},
    message::{Progress, ToHost},
    outcome::{Ending, Kill, Report, brief},
    record::Table,
    step::{CollectError, Effect, Step},
    time::Now,
};

const LAND_AGAIN_AFTER: Duration = Duration::from_secs(3);

impl Origin {
    fn attempt_mut(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        self.jobs.get_mut(&id.job)?.attempts.get_mut(&id.number)
    }

    /// The attempt, if it is still this host's to speak of. Any word of it renews its lease.
    fn attempt_at(&mut self, host: SiteId, id: AttemptId, now: Now) -> Option<&mut Attempt> {
        let attempt =
            self.attempt_mut(id).filter(|attempt| attempt.placed.host == host && attempt.is_at_host())?;
        attempt.heard = now.moment;
        Some(attempt)
    }

    pub(crate) fn awaits_outcome(&self, host: SiteId, id: AttemptId) -> bool {
        let attempt = self.jobs.get(&id.job).and_then(|job| job.attempts.get(&id.number));
        attempt.is_some_and(|attempt| attempt.placed.host == host && attempt.is_at_host())
    }

    /// Tells the ledger what to hold the attempt's receipt against.
    fn commission(&self, id: AttemptId, may_have_run: bool, now: Now, step: &mut Step) {
        let job = &self.jobs[&id.job];
        let Attempt { placed, awarded, .. } = &job.attempts[&id.number];
        if placed.host != self.me
            && let Ok(spec) = job.submitted.spec.peek()
        {
            let commission = Commission::new(spec, placed.awarded, now.moment.since(*awarded));
            step.concluded.insert((placed.host, id), Concluded { commission, may_have_run });
        }
    }

    /// Answers a host that speaks of an attempt that has ended or been fenced off.
    fn dismiss(&self, host: SiteId, id: AttemptId, answer: ToHost, step: &mut Step) {
        if !self.may_have_forgotten(host, id.job) {
            send(step, host, answer);
        }
    }

    pub(super) fn note_progress(
        &mut self,
        host: SiteId,
        id: AttemptId,
        progress: Progress,
        note: Option<String>,
        now: Now,
        step: &mut Step,
    ) {
        let Some(attempt) = self.attempt_at(host, id, now) else {
            return self.dismiss(
                host,
                id,
                ToHost::Stop { attempt: id, cancel: IndexSet::everything() },
                step,
            );
        };
        let advanced = match attempt.placed.phase {
            Phase::Awarded => true,
            Phase::Accepted(known) if known <= progress => known < progress,
            // Overtaken by later news.
            _ => return,
        };
        let note = note.map(brief);
        if advanced || attempt.note != note {
            step.effects.push(Effect::Changed(id.job));
        }
        attempt.note = note;
        let was_staging = matches!(attempt.placed.phase, Phase::Awarded | Phase::Accepted(Progress::Staging));
        let staged_in =
            (was_staging && progress > Progress::Staging).then(|| now.moment.since(attempt.awarded));
        if advanced {
            attempt.enter(Phase::Accepted(progress), now, step);
            self.park(id, now.moment);
        }
        let Job { record, submitted, .. } = self.jobs.get_mut(&id.job).expect("it has an attempt");
        if let Some(took) = staged_in {
            self.experience.note_transfer(host, submitted.input_bytes, took);
        }
        if progress == Progress::Running && record.started.is_none() {
            record.started = Some(now.wall);
            self.changed.insert(id.job);
        }
    }

    pub(super) fn take_report(
        &mut self,
        host: SiteId,
        id: AttemptId,
        mut report: Report,
        now: Now,
        step: &mut Step,
    ) {
        let Some(attempt) = self.attempt_at(host, id, now) else {
            return self.dismiss(host, id, ToHost::Release { attempt: id, answer: None }, step);
        };
        if attempt.collecting.is_some() {
            return;
        }
        // After a restore, a later attempt may turn out to have taken some elements over.
        report.results.retain(|result| attempt.placed.indices.contains(result.index));
        if !report.is_well_formed(&attempt.placed.indices) {
            let report = Report::lost(&attempt.placed.indices, "its host's report made no sense");
            return self.finish(id, report, now, step);
        }
        let Some(bundle) = report.bundle else {
            return self.finish(id, report, now, step);
        };
        attempt.collecting = Some(report);
        if attempt.placed.phase != Phase::Returning {
            attempt.note = None;
            attempt.enter(Phase::Returning, now, step);
        }
        self.park(id, now.moment);
        step.effects.extend([Effect::Changed(id.job), Effect::Collect { attempt: id, host, bundle }]);
    }

    pub(super) fn take_forgotten(&mut self, host: SiteId, id: AttemptId, now: Now, step: &mut Step) {
        if !self.may_have_forgotten(host, id.job)
            && let Some(attempt) = self.attempt_at(host, id, now)
        {
            let report = Report::lost(&attempt.placed.indices, "its host no longer has a record of it");
            self.finish(id, report, now, step);
        }
    }

    pub(super) fn collected(
        &mut self,
        id: AttemptId,
        outcome: Result<(), CollectError>,
        now: Now,
        step: &mut Step,
    ) {
        let Some(attempt) = self.attempt_mut(id) else { return };
        let Some(report) = attempt.collecting.take() else { return };
        match outcome {
            Ok(()) => {
                let (host, took) = (attempt.placed.host, now.moment.since(attempt.since));
                self.experience.note_transfer(host, report.bundle.map_or(0, |bundle| bundle.size), took);
                self.finish(id, report, now, step);
            }
            Err(CollectError::Damaged(reason)) => {
                let reason = format!("its logs and outputs were lost at the host: {reason}");
                self.finish(id, Report::lost(&report.started(), &reason), now, step);
            }
            // The host repeats its report until it is released, and that starts the next try.
            Err(CollectError::Interrupted(reason)) => {
                attempt.note =
                    Some(brief(format!("the results are safe at the host, but not here yet: {reason}")));
                step.effects.push(Effect::Changed(id.job));
            }
        }
    }

    /// Records the outcomes, puts unstarted elements back in line and releases the host.
    pub(super) fn finish(&mut self, id: AttemptId, mut report: Report, now: Now, step: &mut Step) {
        self.commission(id, !report.results.is_empty() || self.recovery.is_some(), now, step);
        let job = self.jobs.get_mut(&id.job).expect("it has an attempt");
        let attempt = job.attempts.get_mut(&id.number).expect("the caller found it");
        let (host, cancelled) = (attempt.placed.host, attempt.placed.stop.take().unwrap_or_default());
        send(step, host, ToHost::Release { attempt: id, answer: None });
        self.demand.park(job.shape, id, None);
        let (needs, took) = (&self.demand.shape(job.shape).needs, now.moment.since(attempt.awarded));
        self.experience.note_results(needs, host, &report.results, took, now.moment);

        let mut fault =
            report.fault.map(|fault| format!("handed the job back, and will be asked again: {fault}"));
        report.results.retain_mut(|result| {
            let wanted = !cancelled.contains(result.index);
            if wanted && result.ending == Ending::Cancelled {
                result.ending = Ending::Killed(Kill::Removed);
            }
            let again = job.lease.is_some()
                && wanted
                && result.ending.is_mishap()
                && job.record.use_rerun(result.index);
            if again {
                job.record.remark(format!("element {} was run again: it {}", result.index, result.ending));
                fault = Some(format!("will be asked again; there the job {}", result.ending));
            }
            !again
        });
        let unstarted =
            attempt.placed.indices.without(&report.results.iter().map(|result| result.index).collect());
        // After a restore, they may since have gone to another host.
        let again = unstarted.without(&cancelled.without(&job.record.cancelling));
        job.record.cancelled += unstarted.len() - again.len();
        job.record.waiting.add(&again);
        match fault {
            Some(fault) => self.demand.touch(job.shape).with(host).blame(brief(fault), now.moment),
            None if !report.results.is_empty() => self.demand.touch(job.shape).with(host).absolve(),
            None => {}
        }

        let with_outputs = report.results.iter().filter(|result| result.outputs.length > 0);
        let archives = Vec::from_iter(with_outputs.map(|result| Archive {
            index: result.index,
            span: result.outputs,
            succeeded: result.ending.is_success(),
        }));
        for result in report.results {
            job.record.started.get_or_insert(now.wall);
            job.record.count(host, &result);
            step.batch.put(
                Table::Elements.key().job(id.job).index(result.index),
                &Element { attempt: id, host, result },
            );
        }

        attempt.placed.indices = archives.iter().map(|archive| archive.index).collect();
        job.record.unfetched.add(&attempt.placed.indices);
        let node_lands = job.submitted.destination.as_ref().is_some_and(|to| to.account.is_some());
        if node_lands && !archives.is_empty() {
            attempt.note = None;
            attempt.enter(Phase::Landing(archives), now, step);
            job.press(id.number, now, step);
        } else {
            self.forget(id, step);
        }
        self.reckon(id.job, now);
    }

    /// Gives up on an attempt without its host's word. Its number is never used again, so whatever
    /// the host later says of it is turned away. What is not cancelled waits again.
    pub(super) fn fence(&mut self, id: AttemptId, why: &str, now: Now, step: &mut Step) {
        self.commission(id, true, now, step);
        let job = self.jobs.get_mut(&id.job).expect("it has an attempt");
        let Placed { host, indices, stop, .. } = &job.attempts[&id.number].placed;
        let again = indices.without(stop.as_ref().unwrap_or(&IndexSet::default()));
        job.record.cancelled += indices.len() - again.len();
        job.record.waiting.add(&again);
        let name = self.peers.get(host).map_or_else(|| host.to_string(), |peer| peer.member.name.to_string());
        job.record.remark(format!("{why}; {name} may have run {}", job.name_elements(indices)));
        send(step, *host, ToHost::Stop { attempt: id, cancel: IndexSet::everything() });
        self.forget(id, step);
        self.reckon(id.job, now);
    }

    pub(super) fn abandon(
        &mut self,
        id: JobId,
        hosts: &BTreeSet<SiteId>,
        rerun: bool,
        now: Now,
        step: &mut Step,
    ) {
        // What the other hosts have said by now is not thrown away.
        if self.jobs.get(&id).is_some_and(|job| job.record.is_recalling()) {
            self.conclude(id, now, step);
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.record.tracking.is_some() {
            return self.give_up_tracking(id, now);
        }
        let mut abandoned = Vec::new();
        for attempt in job.attempts.values_mut().filter(|attempt| attempt.is_at_host()) {
            if hosts.contains(&attempt.placed.host) {
                abandoned.push(attempt.placed.attempt);
                if !rerun {
                    attempt.placed.stop = Some(attempt.placed.indices.clone());
                }
            }
        }
        self.waive_hold(id, rerun, now, step);
        for attempt in abandoned {
            self.fence(attempt, "its owner stopped waiting", now, step);
        }
    }

    pub(super) fn landed(
        &mut self,
        id: AttemptId,
        outcome: Result<Vec<String>, String>,
        now: Now,
        step: &mut Step,
    ) {
        let Some(attempt) = self.attempt_mut(id).filter(|attempt| !attempt.is_at_host()) else { return };
        match outcome {
            Ok(remarks) => {
                let landed = attempt.placed.indices.clone();
                let record = &mut self.jobs.get_mut(&id.job).expect("it has an attempt").record;
                record.unfetched.remove(&landed);
                remarks.into_iter().for_each(|remark| record.remark(remark));
                self.forget(id, step);
            }
            Err(reason) => {
                attempt.note = Some(format!(
                    "the outputs are safe at this site, but {}. Mend that, or run `gridmoot fetch {} --into DIR`",
                    brief(reason),
                    id.job
                ));
                attempt.repeat_at = Some(now.moment + LAND_AGAIN_AFTER);
                step.effects.push(Effect::Changed(id.job));
            }
        }
    }

    /// Gives up writing these elements' outputs. They can still be fetched.
    pub(super) fn forgo_landing(&mut self, job: JobId, indices: &IndexSet, step: &mut Step) {
        let attempts = self.jobs.get(&job).into_iter().flat_map(|job| job.attempts.values());
        let covered =
            attempts.filter(|attempt| !attempt.is_at_host() && attempt.placed.indices.is_within(indices));
        for id in covered.map(|attempt| attempt.placed.attempt).collect::<Vec<_>>() {
            self.forget(id, step);
        }
    }

    pub(super) fn forget(&mut self, id: AttemptId, step: &mut Step) {
        let job = self.jobs.get_mut(&id.job).expect("it has an attempt");
        job.attempts.remove(&id.number);
        self.demand.park(job.shape, id, None);
        step.batch.remove(Table::Placed.key().attempt(id));
        self.changed.insert(id.job);
    }
}
