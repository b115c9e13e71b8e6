//! Keeps a job waiting until its parents have ended as it asks, and their outputs are its inputs.
//!
//! Only a job's [`Gate`] is stored. The rest follows again from its parents' records after a restart.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Gate, JobRecord, JobState, Origin, job::Attempt};
use crate::{
    ids::JobId,
    outcome::{Ending, brief},
    record::{Records, Table},
    signed::Signed,
    spec::Spec,
    step::{CollectError, Effect, Step},
    time::{Moment, Now},
    workflow::{Condition, Dependency, Workflow},
};

const INHERIT_AGAIN_AFTER: Duration = Duration::from_secs(5);
const PARENTS_NAMED_MAX: usize = 5;

#[derive(Default)]
pub(super) struct Gates {
    shut: BTreeMap<JobId, Shut>,
    /// The jobs behind a shut gate, by parent.
    children: BTreeMap<JobId, BTreeSet<JobId>>,
    to_judge: BTreeSet<JobId>,
    inherit_again: BTreeMap<JobId, Moment>,
}

struct Shut {
    parents: BTreeSet<JobId>,
    /// Those not yet known to be met.
    pending: Vec<Dependency>,
    /// Whether the node is taking its inputs from its parents' outputs.
    inheriting: bool,
    /// Why that did not work the last time.
    setback: Option<String>,
}

impl Gates {
    pub fn shut(&mut self, id: JobId, workflow: &Workflow) {
        let (parents, pending) = (workflow.parents(), workflow.after.iter().copied().collect());
        parents.iter().for_each(|parent| _ = self.children.entry(*parent).or_default().insert(id));
        self.shut.insert(id, Shut { parents, pending, inheriting: false, setback: None });
    }

    /// Has a job looked at again, if it is behind a gate.
    pub fn stir(&mut self, id: JobId) {
        if self.shut.contains_key(&id) {
            self.to_judge.insert(id);
        }
    }

    pub fn stir_children(&mut self, parent: JobId) {
        self.to_judge.extend(self.children.get(&parent).into_iter().flatten());
    }

    pub fn remove(&mut self, id: JobId) {
        for parent in self.shut.remove(&id).into_iter().flat_map(|shut| shut.parents) {
            let children = self.children.get_mut(&parent).expect("it was listed");
            children.remove(&id);
            if children.is_empty() {
                self.children.remove(&parent);
            }
        }
        self.inherit_again.remove(&id);
    }

    pub fn tick(&mut self, now: Moment) {
        self.to_judge.extend(self.inherit_again.extract_if(.., |_, at| *at <= now).map(|(id, _)| id));
    }

    pub fn notes(&self, id: JobId) -> Vec<String> {
        let Some(Shut { pending, setback, .. }) = self.shut.get(&id) else { return Vec::new() };
        let mut notes = Vec::from_iter(pending.iter().take(PARENTS_NAMED_MAX).map(|dependency| {
            format!("waits for job {} to {}", dependency.parent, aim(dependency.condition))
        }));
        match (pending.len(), setback) {
            (0, None) => notes.push("its inputs are being taken from its parents' outputs".to_owned()),
            (0, Some(reason)) => {
                notes.push(format!("its parents' outputs cannot be made its inputs yet: {reason}"))
            }
            (..=PARENTS_NAMED_MAX, _) => {}
            (all, _) => notes.push(format!("waits for {} more", all - PARENTS_NAMED_MAX)),
        }
        notes
    }
}

fn aim(condition: Condition) -> &'static str {
    match condition {
        Condition::Ok => "succeed",
        Condition::Any => "end",
        Condition::NotOk => "fail",
    }
}

enum Standing {
    Unfinished,
    Ended(JobState),
    Gone,
}

impl Origin {
    /// Opens or bars each gate that may have changed. A barred job ends, and so stirs its own
    /// children: a chain of any length is one loop, and one write.
    pub(crate) fn judge_gates<R: Records>(
        &mut self,
        records: &R,
        now: Now,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        for id in self.changed.iter().filter(|id| self.jobs[*id].is_over()) {
            self.gates.stir_children(*id);
        }
        while let Some(id) = self.gates.to_judge.pop_first() {
            if self.gates.shut.contains_key(&id) && self.may_be_judged(id) {
                self.judge(id, records, now, step)?;
            }
        }
        Ok(())
    }

    /// After a restore a job may turn out to have passed its gate, and hosts may yet hand elements
    /// back. It is stirred again when that is settled.
    fn may_be_judged(&self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        !self.is_held(&job.record) && !job.attempts.values().any(Attempt::is_at_host)
    }

    fn judge<R: Records>(
        &mut self,
        id: JobId,
        records: &R,
        now: Now,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        let mut pending = Vec::new();
        for dependency @ Dependency { parent, condition } in self.gates.shut[&id].pending.clone() {
            let fate = match self.standing(parent, &self.jobs[&id].record, records)? {
                Standing::Unfinished => {
                    pending.push(dependency);
                    continue;
                }
                Standing::Ended(state) if condition.is_met(state == JobState::Succeeded) => continue,
                Standing::Ended(JobState::Cancelled) => "was cancelled".to_owned(),
                Standing::Ended(state) => state.to_string(),
                Standing::Gone => "is no longer on record".to_owned(),
            };
            let record = &mut self.jobs.get_mut(&id).expect("it is behind a gate").record;
            record.cancelled += std::mem::take(&mut record.waiting).len();
            let cause = format!("it waited for job {parent} to {}, and that job {fate}", aim(condition));
            self.settle_gate(id, Gate::Barred(cause), now);
            return Ok(());
        }
        let (job, shut) = (&self.jobs[&id], self.gates.shut.get_mut(&id).expect("the caller found it"));
        if std::mem::replace(&mut shut.pending, pending).len() != shut.pending.len() {
            step.effects.push(Effect::Changed(id));
        }
        if !shut.pending.is_empty() || job.is_over() {
            return Ok(());
        }
        if job.submitted.workflow.donors().is_empty() {
            self.settle_gate(id, Gate::Open, now);
        } else if !std::mem::replace(&mut shut.inheriting, true) {
            step.effects.push(Effect::Inherit { job: id, submitted: job.submitted.clone().into() });
        }
        Ok(())
    }

    fn standing<R: Records>(
        &self,
        parent: JobId,
        child: &JobRecord,
        records: &R,
    ) -> Result<Standing, R::Error> {
        // A later job with the parent's key has its id, and could wait for this very child.
        let elder = |record: &JobRecord| record.number < child.number;
        Ok(match self.jobs.get(&parent) {
            Some(job) if !elder(&job.record) => Standing::Gone,
            Some(job) if job.is_over() => Standing::Ended(job.record.outcome()),
            Some(_) => Standing::Unfinished,
            None => records
                .get::<JobRecord>(&Table::FinishedJobs.key().job(parent))?
                .filter(elder)
                .map_or(Standing::Gone, |record| Standing::Ended(record.outcome())),
        })
    }

    /// The spec that lists the inherited inputs replaces the one that was submitted, which no host
    /// has seen.
    pub(super) fn inherited(
        &mut self,
        id: JobId,
        outcome: Result<Signed<Spec>, CollectError>,
        now: Now,
        step: &mut Step,
    ) {
        let Some(shut) = self.gates.shut.get_mut(&id).filter(|shut| shut.inheriting) else { return };
        shut.inheriting = false;
        if !self.may_be_judged(id) {
            return;
        }
        let job = self.jobs.get_mut(&id).expect("it is behind a gate");
        let permitted = |spec: &Signed<Spec>| spec.peek().ok().map(|spec| spec.permitted);
        match outcome {
            // The job has been kept at home meanwhile.
            Ok(spec) if permitted(&spec) != permitted(&job.submitted.spec) => self.gates.stir(id),
            Ok(spec) => {
                job.submitted.spec = spec;
                step.batch.put(Table::Specs.key().job(id), &job.submitted);
                self.settle_gate(id, Gate::Open, now);
            }
            Err(CollectError::Damaged(cause)) => {
                let (unrun, cause) = (std::mem::take(&mut job.record.waiting), brief(cause));
                job.record.failed += unrun.len();
                let failure = unrun.first().map(|index| (index, Ending::NotStarted(cause.clone())));
                job.record.first_failure = job.record.first_failure.take().or(failure);
                self.settle_gate(id, Gate::Barred(cause), now);
            }
            Err(CollectError::Interrupted(reason)) => {
                self.gates.shut.get_mut(&id).expect("it was found").setback = Some(brief(reason));
                self.gates.inherit_again.insert(id, now.moment + INHERIT_AGAIN_AFTER);
                step.effects.push(Effect::Changed(id));
            }
        }
    }

    fn settle_gate(&mut self, id: JobId, gate: Gate, now: Now) {
        self.jobs.get_mut(&id).expect("it is behind a gate").record.gate = gate;
        self.gates.remove(id);
        self.gates.stir_children(id);
        self.reckon(id, now);
    }

    /// A job that still waits for this one or for its outputs, and so keeps it from being removed.
    pub fn waiting_child_of(&self, parent: JobId) -> Option<JobId> {
        self.gates.children.get(&parent)?.first().copied()
    }

    pub fn awaited_parents(&self) -> BTreeSet<JobId> {
        self.gates.children.keys().copied().collect()
    }
}
