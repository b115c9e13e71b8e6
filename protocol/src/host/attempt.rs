//! One attempt at its host. It is handed to the batch system at most once: after any doubt the
//! host fences off what has not started and reports, and the origin makes a new attempt.

use serde::{Deserialize, Serialize};

use super::send;
use crate::{
    codec::MIB,
    enveloped,
    ids::SiteId,
    index_set::IndexSet,
    message::{Progress, REFRESH_AFTER, RESEND_AFTER, ToOrigin},
    outcome::{Ending, Kill, Report, brief},
    record::Table,
    step::{Assignment, BatchState, Effect, HostEvent, Step},
    time::{Moment, Now},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosted {
    pub assignment: Assignment,
    pub phase: HostedPhase,
    /// Set once no more of it may start: the elements that are cancelled, if any.
    pub stop: Option<IndexSet>,
}

enveloped!(Hosted, Hosted, version 1, max 8 * MIB);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostedPhase {
    Staging,
    /// Written before the batch system hears of it, so it may or may not be there.
    Handed,
    /// The batch system is done with it. Its verdict is kept, because it will soon forget.
    Sealing {
        kill: Option<Kill>,
        declined: Option<String>,
    },
    Ended(Report),
}

pub(super) struct Attempt {
    pub hosted: Hosted,
    progress: Progress,
    note: Option<String>,
    repeat_at: Moment,
}

impl Attempt {
    pub fn begin(hosted: Hosted, now: Now, step: &mut Step) -> Self {
        let mut attempt = Self::resume(hosted, step);
        attempt.save(step);
        attempt.tell_origin(now, step);
        attempt
    }

    /// Derives the effects that a record still owes.
    pub fn resume(hosted: Hosted, step: &mut Step) -> Self {
        let attempt = Self { hosted, progress: Progress::Staging, note: None, repeat_at: Moment::default() };
        let assignment = &attempt.hosted.assignment;
        match attempt.hosted.phase {
            HostedPhase::Staging => step.effects.push(Effect::Stage(Box::new(assignment.clone()))),
            HostedPhase::Handed => {
                step.effects.push(Effect::Watch {
                    attempt: assignment.attempt,
                    manager: assignment.share.manager.clone(),
                });
                attempt.order_stop(step);
            }
            HostedPhase::Sealing { .. } => attempt.order_seal(step),
            HostedPhase::Ended(_) => {}
        }
        attempt
    }

    pub fn is_from(&self, origin: SiteId) -> bool {
        self.hosted.assignment.origin == origin
    }

    pub fn holds_capacity(&self) -> bool {
        self.report().is_none()
    }

    pub fn is_running(&self) -> bool {
        self.hosted.phase == HostedPhase::Handed && self.progress == Progress::Running
    }

    pub fn report(&self) -> Option<&Report> {
        match &self.hosted.phase {
            HostedPhase::Ended(report) => Some(report),
            _ => None,
        }
    }

    pub fn handle(&mut self, event: HostEvent, now: Now, step: &mut Step) {
        match (&self.hosted.phase, event) {
            (HostedPhase::Staging, HostEvent::Staged(Ok(()))) => {
                self.enter(HostedPhase::Handed, step);
                step.effects.push(Effect::Submit(Box::new(self.hosted.assignment.clone())));
            }
            (HostedPhase::Staging, HostEvent::Staged(Err(reason))) => {
                self.end(Report::unstarted(Some(reason)), now, step);
            }
            (HostedPhase::Handed, HostEvent::Observed(state)) => match state {
                BatchState::Queued { reason } => self.advance(Progress::Queued, reason, now, step),
                BatchState::Running => self.advance(Progress::Running, None, now, step),
                BatchState::Gone => self.seal(None, None, step),
                BatchState::Killed(kill) => self.seal(Some(kill), None, step),
                BatchState::Declined(reason) => self.seal(None, Some(brief(reason)), step),
            },
            (HostedPhase::Handed, HostEvent::Unobserved(reason)) => {
                self.advance(self.progress, Some(format!("this state may be stale: {reason}")), now, step);
            }
            (HostedPhase::Sealing { kill, declined }, HostEvent::Sealed(report)) => {
                let report = self.judge(report, *kill, declined.clone());
                self.end(report, now, step);
            }
            // The answer to work that a stop has since overtaken.
            _ => {}
        }
    }

    pub fn stop(&mut self, cancel: &IndexSet, now: Now, step: &mut Step) {
        match self.hosted.phase {
            HostedPhase::Staging => self.end(Report::unstarted(None), now, step),
            HostedPhase::Handed => {
                let cancel = cancel.intersection(&self.hosted.assignment.indices);
                if self.hosted.stop.as_ref().is_none_or(|known| !cancel.is_within(known)) {
                    self.hosted.stop.get_or_insert_default().add(&cancel);
                    self.save(step);
                }
                self.order_stop(step);
            }
            HostedPhase::Sealing { .. } | HostedPhase::Ended(_) => {}
        }
    }

    pub fn repeat_due(&mut self, now: Now, step: &mut Step) {
        if self.repeat_at <= now.moment {
            self.tell_origin(now, step);
        }
    }

    pub fn tell_origin(&mut self, now: Now, step: &mut Step) {
        let Assignment { attempt, origin, .. } = self.hosted.assignment;
        let (message, again) = match self.report() {
            Some(report) => (ToOrigin::Report { attempt, report: report.clone() }, RESEND_AFTER),
            None => (
                ToOrigin::Accept { attempt, progress: self.progress, note: self.note.clone() },
                REFRESH_AFTER,
            ),
        };
        self.repeat_at = now.moment + again;
        send(step, origin, message);
    }

    /// Weighs the runner's record against the batch system's verdict. A kill is never a success.
    fn judge(&self, mut report: Report, kill: Option<Kill>, declined: Option<String>) -> Report {
        let last = report.results.len().saturating_sub(1);
        for (position, result) in report.results.iter_mut().enumerate() {
            // A batch system does not say which element ran out of memory, so none is trusted.
            let struck = kill.filter(|kill| position == last || *kill == Kill::OutOfMemory);
            let explained = matches!(
                result.ending,
                Ending::Cancelled | Ending::TimeLimit { .. } | Ending::OutOfMemory { .. }
            );
            if let Some(kill) = struck.filter(|_| !explained) {
                result.ending = Ending::Killed(kill);
            }
            let cancelled = self.hosted.stop.as_ref().is_some_and(|cancel| cancel.contains(result.index));
            if cancelled && matches!(result.ending, Ending::Killed(Kill::Removed) | Ending::Lost(_)) {
                result.ending = Ending::Cancelled;
            }
        }
        if report.results.is_empty() && self.hosted.stop.is_none() {
            let unexplained = || "the batch system dropped the job before its runner started".to_owned();
            report.fault = declined.or(report.fault).or_else(|| Some(unexplained()));
        }
        report
    }

    fn advance(&mut self, progress: Progress, note: Option<String>, now: Now, step: &mut Step) {
        let note = note.map(brief);
        if (progress, &note) != (self.progress, &self.note) {
            (self.progress, self.note) = (progress, note);
            self.tell_origin(now, step);
        }
    }

    fn seal(&mut self, kill: Option<Kill>, declined: Option<String>, step: &mut Step) {
        let objection = kill.is_some() || declined.is_some();
        self.hosted.phase = HostedPhase::Sealing { kill, declined };
        // With no objection there is nothing to remember: a restart finds it gone again.
        if objection {
            self.save(step);
        }
        self.order_seal(step);
    }

    fn end(&mut self, report: Report, now: Now, step: &mut Step) {
        self.enter(HostedPhase::Ended(report), step);
        self.tell_origin(now, step);
    }

    fn order_stop(&self, step: &mut Step) {
        let Assignment { attempt, share, indices, .. } = &self.hosted.assignment;
        if let Some(cancel) = self.hosted.stop.clone() {
            let all = cancel == *indices;
            step.effects.push(Effect::Stop {
                attempt: *attempt,
                manager: share.manager.clone(),
                cancel,
                all,
            });
        }
    }

    fn order_seal(&self, step: &mut Step) {
        let Assignment { attempt, share, indices, .. } = &self.hosted.assignment;
        step.effects.push(Effect::Seal {
            attempt: *attempt,
            manager: share.manager.clone(),
            indices: indices.clone(),
        });
    }

    fn enter(&mut self, phase: HostedPhase, step: &mut Step) {
        self.hosted.phase = phase;
        self.save(step);
    }

    fn save(&self, step: &mut Step) {
        step.batch.put(Table::Hosted.key().attempt(self.hosted.assignment.attempt), &self.hosted);
    }
}
