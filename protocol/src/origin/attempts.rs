//! From a host's acceptance to the outputs in the submit directory.

use std::time::Duration;

use super::{Element, Origin, Phase, job::Attempt, send};
use crate::{
    ids::{AttemptId, JobId, SiteId},
    index_set::IndexSet,
    message::{Progress, ToHost},
    outcome::{ElementResult, Ending, Report, Span, brief},
    record::Table,
    step::{CollectError, Effect, Step},
    time::Now,
};

const LAND_AGAIN_AFTER: Duration = Duration::from_secs(3);

impl Origin {
    fn attempt_mut(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        self.jobs.get_mut(&id.job)?.attempts.get_mut(&id.number)
    }

    /// The attempt, if it is still this host's to speak of.
    fn attempt_at(&mut self, host: SiteId, id: AttemptId) -> Option<&mut Attempt> {
        self.attempt_mut(id).filter(|attempt| attempt.placed.host == host && attempt.is_at_host())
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
        let Some(attempt) = self.attempt_at(host, id) else { return };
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
        if advanced {
            attempt.enter(Phase::Accepted(progress), now, step);
        }
        let record = &mut self.jobs.get_mut(&id.job).expect("it has an attempt").record;
        if progress == Progress::Running && record.started.is_none() {
            record.started = Some(now.wall);
            self.changed.insert(id.job);
        }
    }

    pub(super) fn take_report(
        &mut self,
        host: SiteId,
        id: AttemptId,
        report: Report,
        now: Now,
        step: &mut Step,
    ) {
        let Some(attempt) = self.attempt_at(host, id) else {
            // It was recorded before, and the release was lost.
            return send(step, host, ToHost::Release { attempt: id });
        };
        if attempt.collecting.is_some() {
            return;
        }
        if !report.is_well_formed(&attempt.placed.indices) {
            let report = lost(attempt.placed.indices.iter(), "its host's report made no sense");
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
        step.effects.extend([Effect::Changed(id.job), Effect::Collect { attempt: id, host, bundle }]);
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
            Ok(()) => self.finish(id, report, now, step),
            Err(CollectError::Damaged(reason)) => {
                let reason = format!("its logs and outputs were lost at the host: {reason}");
                self.finish(id, lost(report.started().iter(), &reason), now, step);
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
    fn finish(&mut self, id: AttemptId, report: Report, now: Now, step: &mut Step) {
        let job = self.jobs.get_mut(&id.job).expect("it has an attempt");
        let attempt = job.attempts.get_mut(&id.number).expect("the caller found it");
        let host = attempt.placed.host;
        send(step, host, ToHost::Release { attempt: id });
        self.changed.insert(id.job);

        let started = report.started();
        let unstarted = attempt.placed.indices.without(&started);
        let again = unstarted.without(&attempt.placed.stop.take().unwrap_or_default());
        job.record.cancelled += unstarted.len() - again.len();
        job.record.waiting.add(&again);
        self.demand.add(job.shape, &job.record, again.len(), now.moment);
        match report.fault {
            Some(fault) => self.demand.touch(job.shape).blame(host, brief(fault), now.moment),
            None if !started.is_empty() => self.demand.touch(job.shape).absolve(host),
            None => {}
        }

        let with_outputs = report.results.iter().filter(|result| result.outputs.length > 0);
        let archives: Vec<(u32, Span)> = with_outputs.map(|result| (result.index, result.outputs)).collect();
        for result in report.results {
            job.record.started.get_or_insert(now.wall);
            job.record.count(host, &result);
            step.batch.put(
                Table::Elements.key().job(id.job).index(result.index),
                &Element { attempt: id, host, result },
            );
        }

        let node_lands = job.submitted.destination.as_ref().is_some_and(|to| to.account.is_some());
        if node_lands && !archives.is_empty() {
            attempt.placed.indices = archives.iter().map(|(index, _)| *index).collect();
            attempt.note = None;
            attempt.enter(Phase::Landing(archives), now, step);
            job.press(id.number, now, step);
        } else {
            self.forget(id, step);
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
                let record = &mut self.jobs.get_mut(&id.job).expect("it has an attempt").record;
                remarks.into_iter().for_each(|remark| record.remark(brief(remark)));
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

    fn forget(&mut self, id: AttemptId, step: &mut Step) {
        self.jobs.get_mut(&id.job).expect("it has an attempt").attempts.remove(&id.number);
        step.batch.remove(Table::Placed.key().attempt(id));
        self.changed.insert(id.job);
    }
}

fn lost(indices: impl Iterator<Item = u32>, reason: &str) -> Report {
    let results = indices.map(|index| ElementResult::bare(index, Ending::Lost(brief(reason))));
    Report { results: results.collect(), ..Report::default() }
}
