//! One attempt at its host. It is handed to the batch system at most once: after any doubt the
//! host fences off what has not started and reports, and the origin makes a new attempt.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{AuditRecord, Load, send};
use crate::{
    codec::MIB,
    enveloped,
    ids::{SiteName, User},
    index_set::IndexSet,
    message::{Progress, REFRESH_AFTER, RESEND_AFTER, ToOrigin},
    outcome::{Ending, Kill, Report, brief},
    record::Table,
    resources::CPUS,
    step::{Assignment, BatchState, Effect, HostEvent, Step, Tally},
    time::{Moment, Now, Timestamp},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosted {
    pub assignment: Arc<Assignment>,
    /// Of its award.
    pub sequence: u64,
    pub origin_name: SiteName,
    pub owner: User,
    pub lease_seconds: Option<u64>,
    pub accepted: Timestamp,
    pub phase: HostedPhase,
    /// Set once no more of it may start: the elements that are cancelled, if any.
    pub stop: Option<IndexSet>,
    /// Whether a restore may have lost the record of a start.
    pub doubted: bool,
    pub inputs: Tally,
    pub batch_id: Option<String>,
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
    /// The origin has the results, and only the directory is left.
    Released,
}

pub(super) struct Attempt {
    pub hosted: Hosted,
    progress: Progress,
    /// When its progress last changed.
    since: Moment,
    /// What it was counted as at its driver's last look.
    pub seen_as: Option<Progress>,
    note: Option<String>,
    repeat_at: Moment,
    /// Whether it was read from the store, and whether its work has been taken up since.
    restored: bool,
    resumed: bool,
}

impl Attempt {
    pub fn begin(mut hosted: Hosted, now: Now, step: &mut Step) -> Self {
        hosted.settle_in_place();
        let mut attempt = Self { restored: false, ..Self::restored(hosted) };
        attempt.save(step);
        attempt.resume(step);
        attempt.tell_origin(now, step);
        attempt
    }

    pub fn restored(hosted: Hosted) -> Self {
        let progress = Progress::Staging;
        Self {
            hosted,
            progress,
            since: Moment::default(),
            seen_as: None,
            note: None,
            repeat_at: Moment::default(),
            restored: true,
            resumed: false,
        }
    }

    /// Derives the effects that its record still owes.
    pub fn resume(&mut self, step: &mut Step) {
        if std::mem::replace(&mut self.resumed, true) {
            return;
        }
        let assignment = self.hosted.assignment.clone();
        match self.hosted.phase {
            HostedPhase::Staging => step.effects.push(Effect::Stage(assignment)),
            HostedPhase::Handed => {
                step.effects.push(Effect::Watch(assignment));
                self.order_stop(step);
            }
            HostedPhase::Sealing { .. } => step.effects.push(Effect::Seal(assignment)),
            HostedPhase::Ended(_) => {}
            HostedPhase::Released => step.effects.push(Effect::Clean(assignment)),
        }
    }

    /// The store is an old copy, so this may have gone further than its record says.
    pub fn doubt(&mut self, step: &mut Step) {
        if !self.restored || !self.holds_capacity() {
            return;
        }
        self.hosted.doubted = true;
        if self.hosted.phase == HostedPhase::Staging {
            (self.hosted.phase, self.resumed) = (HostedPhase::Handed, false);
            self.resume(step);
        }
        self.save(step);
    }

    pub fn holds_capacity(&self) -> bool {
        !matches!(self.hosted.phase, HostedPhase::Ended(_) | HostedPhase::Released)
    }

    pub fn is_running(&self) -> bool {
        self.in_batch_system() == Some(Progress::Running)
    }

    pub fn is_sealing(&self) -> bool {
        matches!(self.hosted.phase, HostedPhase::Sealing { .. })
    }

    pub fn in_batch_system(&self) -> Option<Progress> {
        (self.hosted.phase == HostedPhase::Handed && self.progress != Progress::Staging)
            .then_some(self.progress)
    }

    pub fn load(&self, now: Moment) -> Load {
        let assignment = &self.hosted.assignment;
        let used = if self.is_running() { now.since(self.since) } else { Duration::ZERO };
        let limit = assignment.allocation_seconds.map(Duration::from_secs);
        Load { cpus: assignment.grant.get(CPUS), time: limit.map(|limit| limit.saturating_sub(used)) }
    }

    pub fn handle(&mut self, event: HostEvent, now: Now, step: &mut Step) {
        match (&self.hosted.phase, event) {
            (HostedPhase::Staging, HostEvent::Staged(Ok(inputs))) => {
                self.hosted.inputs = inputs;
                self.enter(HostedPhase::Handed, step);
                step.effects.push(Effect::Submit(self.hosted.assignment.clone()));
            }
            (HostedPhase::Staging, HostEvent::Staged(Err(reason))) => {
                self.end(Report::unstarted(Some(reason)), now, step);
            }
            (HostedPhase::Handed, HostEvent::Named(batch_id)) => {
                self.hosted.batch_id = Some(brief(batch_id));
                step.unhurried.put(Table::Hosted.key().attempt(self.hosted.assignment.attempt), &self.hosted);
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
            HostedPhase::Sealing { .. } | HostedPhase::Ended(_) | HostedPhase::Released => {}
        }
    }

    pub fn release(&mut self, step: &mut Step) {
        let HostedPhase::Ended(report) = &self.hosted.phase else { return };
        let record = AuditRecord::of(&self.hosted, report);
        step.batch.put(AuditRecord::key(record.origin, record.sequence), &record);
        self.enter(HostedPhase::Released, step);
        self.resumed = false;
        self.resume(step);
    }

    pub fn repeat_due(&mut self, now: Now, step: &mut Step) {
        if self.repeat_at <= now.moment {
            self.tell_origin(now, step);
            // Leaving the order in the spool, or taking the job off the queue, can fail.
            if self.resumed && self.hosted.phase == HostedPhase::Handed {
                self.order_stop(step);
            }
        }
    }

    pub fn tell_origin(&mut self, now: Now, step: &mut Step) {
        let Assignment { attempt, origin, .. } = *self.hosted.assignment;
        let (message, again) = match &self.hosted.phase {
            HostedPhase::Released => return,
            HostedPhase::Ended(report) => {
                (ToOrigin::Report { attempt, report: report.clone(), receipt: None }, RESEND_AFTER)
            }
            _ => (
                ToOrigin::Accept { attempt, progress: self.progress, note: self.note.clone() },
                REFRESH_AFTER,
            ),
        };
        // Each word renews a lease, and it takes several lost in a row to end one.
        let renewal = self.hosted.lease_seconds.map_or(again, |lease| Duration::from_secs(lease) / 5);
        self.repeat_at = now.moment + again.min(renewal);
        send(step, origin, message);
    }

    /// Weighs the runner's record against the batch system's verdict. A kill is never a success.
    fn judge(&self, mut report: Report, kill: Option<Kill>, declined: Option<String>) -> Report {
        // Under account isolation the job itself can write that record.
        let awarded = &self.hosted.assignment.indices;
        if !report.is_well_formed(awarded) {
            report = Report::lost(awarded, "the runner's record of it made no sense");
        }
        report.fault = report.fault.map(brief);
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
        if self.hosted.doubted {
            return report.with_rest_lost(&self.hosted.assignment.indices);
        }
        if report.results.is_empty() && self.hosted.stop.is_none() {
            let unexplained = || "the batch system dropped the job before its runner started".to_owned();
            report.fault = declined.or(report.fault).or_else(|| Some(unexplained()));
        }
        report
    }

    fn advance(&mut self, progress: Progress, note: Option<String>, now: Now, step: &mut Step) {
        let note = note.map(brief);
        if progress != self.progress {
            self.since = now.moment;
        }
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
        step.effects.push(Effect::Seal(self.hosted.assignment.clone()));
    }

    fn end(&mut self, report: Report, now: Now, step: &mut Step) {
        if self.hosted.assignment.guest {
            step.ended.push((self.hosted.clone(), report.clone()));
        }
        self.enter(HostedPhase::Ended(report), step);
        self.tell_origin(now, step);
    }

    fn order_stop(&self, step: &mut Step) {
        let assignment = self.hosted.assignment.clone();
        step.effects.extend(self.hosted.stop.clone().map(|cancel| Effect::Stop { assignment, cancel }));
    }

    fn enter(&mut self, phase: HostedPhase, step: &mut Step) {
        self.hosted.phase = phase;
        self.save(step);
    }

    fn save(&self, step: &mut Step) {
        step.batch.put(Table::Hosted.key().attempt(self.hosted.assignment.attempt), &self.hosted);
    }
}
