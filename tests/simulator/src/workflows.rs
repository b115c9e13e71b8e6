//! Dependencies and throttles: what a seed draws, the node's part in them, and their audit.

use std::num::NonZeroU32;

use gridmoot_protocol::{
    files::Blob,
    ids::JobId,
    origin::Submitted,
    step::{Assignment, CollectError, Event, OriginEvent},
    workflow::{Condition, Dependency, Workflow},
};

use crate::{
    World,
    audit::Job,
    visitors::{FEDERATION, VISITOR},
};

impl World {
    pub(crate) fn any_workflow(&mut self, origin: usize, user: &str) -> Workflow {
        let throttle = NonZeroU32::new(self.rng.u32(..6).saturating_sub(2));
        let mut workflow = Workflow { throttle, ..Workflow::default() };
        for (&parent, job) in &self.audit.jobs {
            if job.origin == origin && job.plan.user == user && job.acknowledged && self.rng.bool() {
                let condition = Condition::ALL[self.rng.usize(..Condition::ALL.len())];
                workflow.after.insert(Dependency { parent, condition });
                workflow.inputs_from.extend(
                    (condition == Condition::Ok && user != VISITOR && self.rng.bool()).then_some(parent),
                );
            }
        }
        workflow
    }

    pub(crate) fn inherit(&mut self, site: usize, job: JobId, submitted: Submitted) {
        self.later(site, 1..=2000, move |world| {
            let mut spec = submitted.spec.peek().expect("it was encoded");
            spec.inputs = Some(Blob::of(b"inherited"));
            let outcome = if world.nodes[site].disk_full || world.chance(world.faults.batch) {
                Err(CollectError::Interrupted("it is full".to_owned()))
            } else if world.faults.failing_jobs && world.chance(0.1) {
                Err(CollectError::Damaged("an input is missing".to_owned()))
            } else {
                Ok(world.nodes[site].key.sign(*FEDERATION, &spec).expect("it is small"))
            };
            world.tell(site, Event::Origin(OriginEvent::Inherited { job, outcome }));
        });
    }

    pub(crate) fn check_parents(&mut self, assignment: &Assignment) {
        let attempt = assignment.attempt;
        let workflow = &self.audit.jobs[&attempt.job].plan.workflow;
        for Dependency { parent, condition } in &workflow.after {
            let endings = &self.audit.jobs[parent].endings;
            let met = match condition {
                Condition::Ok => endings.contains(&true),
                Condition::Any => !endings.is_empty(),
                Condition::NotOk => endings.contains(&false),
            };
            assert!(met, "a start before its time: {attempt} needs {condition:?} of {parent}");
            self.audit.totals.count("starts after a parent");
        }
        if !workflow.inputs_from.is_empty() {
            let inputs = assignment.spec.peek().expect("it was encoded").inputs;
            assert!(inputs.is_some(), "a start without its parents' outputs: {attempt}");
            self.audit.totals.count("starts with a parent's outputs");
        }
    }

    pub(crate) fn check_throttle(&mut self, assignment: &Assignment) {
        let (attempt, job) = (assignment.attempt, &self.audit.jobs[&assignment.attempt.job]);
        let may_be_fenced = job.abandoned || job.may_repeat || self.is_touched_by_restore(job);
        let Some(most) = job.plan.workflow.throttle.filter(|_| !may_be_fenced) else { return };
        let running = self.nodes.iter().flat_map(|node| node.cluster.running());
        let at_once =
            1 + running.filter(|other| other.attempt.job == attempt.job && other.attempt != attempt).count();
        assert!(at_once <= most.get() as usize, "the throttle is broken by {attempt}");
        if at_once == most.get() as usize && job.plan.elements > most.get() {
            self.audit.totals.count("starts that filled a throttle");
        }
    }

    /// Whether a parent has ended otherwise than the job asks, or its outputs may have fallen short.
    pub(crate) fn may_be_barred(&self, job: &Job) -> bool {
        let Workflow { after, inputs_from, .. } = &job.plan.workflow;
        let disappoints = |Dependency { parent, condition }: &Dependency| {
            self.audit.jobs[parent].endings.iter().any(|succeeded| !condition.is_met(*succeeded))
                // A restore may have lost the parent.
                || self.nodes[job.origin].restores > 0
        };
        !inputs_from.is_empty() || after.iter().any(disappoints)
    }
}
