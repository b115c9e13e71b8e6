//! Jobs that their owners have handed to home's batch system themselves.
//!
//! The origin never places or starts one. It believes what the batch system says, and only of jobs
//! that the batch system gives to the same owner, since the job's number is the owner's mere word.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Element, Origin};
use crate::{
    ids::{AttemptId, JobId, Label, UserName},
    index_set::IndexSet,
    outcome::{ElementResult, Ending, Kill, Usage, brief},
    pattern::Piece,
    record::Table,
    spec::Spec,
    step::{Effect, Step},
    time::{Moment, Now, Timestamp},
};

const NO_RECORD: &str = "the batch system no longer lists it, and has no record of its end";

/// A job as its batch system knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchJob {
    pub manager: Label,
    pub number: u64,
    /// Set if Slurm has sent it to another cluster.
    pub cluster: Option<Label>,
    /// What its logs held before, where it appends to them.
    pub earlier_log_bytes: [u64; 2],
}

/// The part of a tracked job's record that says where its waiting elements stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracking {
    pub running: IndexSet,
    pub cancel: IndexSet,
    /// Kept only where the names of the logs depend on them.
    pub whereabouts: BTreeMap<u32, Whereabouts>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    /// The batch system's id for the one element.
    pub id: String,
    pub host: String,
}

/// One entry of a batch system's queue or history, under a tracked job's number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub user: String,
    /// `None` for a plain job, and for the entry that stands for the unstarted rest of an array.
    pub indices: Option<IndexSet>,
    pub seen: Seen,
    pub whereabouts: Option<Whereabouts>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    Queued { reason: Option<String> },
    Running,
    Ended { ending: Ending, wall: Duration },
}

/// One query's answer about one job.
#[derive(Clone, Debug)]
pub struct Look {
    /// Of two endings of one element, the later counts.
    pub sightings: Vec<Sighting>,
    /// How long an element may be in neither the queue nor the history.
    pub patience: Duration,
    /// Why the node could not take the cancelled elements out of the queue.
    pub cancel_refused: Option<String>,
}

/// What a driver needs to ask about a job.
#[derive(Clone, Debug)]
pub struct Tracked {
    pub job: JobId,
    pub owner: UserName,
    pub batch: BatchJob,
    pub is_array: bool,
    pub submitted: Timestamp,
    pub undecided: IndexSet,
    pub cancel: IndexSet,
}

/// What is remembered between two looks. A restart that loses it only delays an ending.
pub(super) struct Watch {
    owner: UserName,
    is_array: bool,
    submitted: Timestamp,
    keeps_whereabouts: bool,
    /// Elements that have been missing ever since this moment.
    missing: (IndexSet, Moment),
    /// Elements that a mishap had ended at the last look, and that the batch system may requeue.
    struck: IndexSet,
    unasked_array: UnaskedArray,
    pub note: Option<String>,
}

/// The elements of a plain job that the batch system has made an array, as a `-t` in `.sge_request` does.
/// One look need not show them all: the queue forgets the first, and the history is late with the last.
#[derive(Default)]
struct UnaskedArray {
    unended: IndexSet,
    failures: BTreeMap<u32, (Ending, Duration)>,
}

impl UnaskedArray {
    fn take_in<'a>(&mut self, sightings: impl Iterator<Item = &'a Sighting>) {
        let mut live = IndexSet::default();
        for (indices, seen) in sightings.filter_map(|it| Some((it.indices.as_ref()?, &it.seen))) {
            let Seen::Ended { ending, wall } = seen else {
                live.add(indices);
                continue;
            };
            self.unended.remove(indices);
            let Some(first) = indices.first() else { continue };
            if ending.is_success() {
                self.failures.remove(&first);
            } else {
                self.failures.insert(first, (ending.clone(), *wall));
            }
        }
        self.unended.add(&live);
    }
}

impl Watch {
    pub fn new(spec: &Spec) -> Self {
        let (is_array, streams) = (spec.array.is_some(), &spec.part().steps[0].streams);
        let mut pieces = streams.output.iter().chain(&streams.error).flat_map(|log| log.pieces());
        Self {
            owner: spec.owner.name.clone(),
            is_array,
            submitted: spec.submitted,
            keeps_whereabouts: pieces.any(|piece| matches!(piece, Piece::Host | Piece::ElementId)),
            missing: Default::default(),
            struck: IndexSet::default(),
            unasked_array: UnaskedArray::default(),
            note: None,
        }
    }

    /// Returns those that have been missing for too long.
    fn miss(&mut self, missing: IndexSet, patience: Duration, now: Moment) -> IndexSet {
        let (earlier, since) = &self.missing;
        self.missing = match earlier.intersection(&missing) {
            still if still.is_empty() => (missing, now),
            still => (still, *since),
        };
        if now.since(self.missing.1) >= patience { self.missing.0.clone() } else { IndexSet::default() }
    }
}

impl Tracked {
    /// The elements that these say nothing of, and so must be looked for in the history.
    pub fn unsighted(&self, sightings: &[Sighting]) -> IndexSet {
        self.undecided.without(&self.seen_as(sightings, |_| true))
    }

    /// The cancelled elements that are still in the queue, and are really the owner's.
    pub fn to_remove(&self, sightings: &[Sighting]) -> IndexSet {
        self.cancel.intersection(&self.seen_as(sightings, |seen| !matches!(seen, Seen::Ended { .. })))
    }

    fn seen_as(&self, sightings: &[Sighting], wanted: impl Fn(&Seen) -> bool) -> IndexSet {
        let mut all = IndexSet::default();
        self.believed(sightings)
            .filter(|(_, it)| wanted(&it.seen))
            .for_each(|(indices, _)| all.add(&indices));
        all
    }

    fn owners<'a>(&self, sightings: &'a [Sighting]) -> impl Iterator<Item = &'a Sighting> {
        sightings.iter().filter(|sighting| sighting.user == self.owner.as_str())
    }

    /// The owner's entries, each with the undecided elements that it names.
    fn believed<'a>(&self, sightings: &'a [Sighting]) -> impl Iterator<Item = (IndexSet, &'a Sighting)> {
        self.owners(sightings).filter_map(|sighting| {
            let named = if self.is_array { sighting.indices.as_ref()? } else { &self.undecided };
            Some((named.intersection(&self.undecided), sighting))
        })
    }

    fn is_rest_cancelled(&self, sightings: &[Sighting]) -> bool {
        self.owners(sightings).any(|it| {
            it.indices.is_none() && matches!(it.seen, Seen::Ended { ending: Ending::Cancelled, .. })
        })
    }
}

impl Origin {
    pub fn tracked(&self) -> impl Iterator<Item = Tracked> {
        self.watches.keys().filter_map(|id| self.tracked_job(*id))
    }

    fn tracked_job(&self, id: JobId) -> Option<Tracked> {
        let (job, watch) = (self.jobs.get(&id)?, self.watches.get(&id)?);
        Some(Tracked {
            job: id,
            owner: watch.owner.clone(),
            batch: job.submitted.batch.clone()?,
            is_array: watch.is_array,
            submitted: watch.submitted,
            undecided: job.record.waiting.clone(),
            cancel: job.record.tracking.as_ref()?.cancel.clone(),
        })
    }

    /// A failed query ends nothing.
    pub(super) fn sighted(&mut self, id: JobId, look: Result<Look, String>, now: Now, step: &mut Step) {
        let Some(tracked) = self.tracked_job(id) else { return };
        let note = match look {
            Ok(look) => {
                self.note_running(&tracked, &look.sightings, now);
                self.note_endings(&tracked, &look, now, step);
                note(&tracked, &look)
            }
            Err(reason) => Some(format!("this state may be stale: {reason}")),
        };
        let (known, note) = (&mut self.watches.get_mut(&id).expect("it is tracked").note, note.map(brief));
        if *known != note {
            *known = note;
            step.effects.push(Effect::Changed(id));
        }
    }

    /// For a batch system that will never answer again.
    pub(super) fn give_up_tracking(&mut self, id: JobId, now: Now) {
        let record = &mut self.jobs.get_mut(&id).expect("it is tracked").record;
        record.cancelled += std::mem::take(&mut record.waiting).len();
        record.tracking.iter_mut().for_each(|tracking| tracking.running = IndexSet::default());
        record.remark("its owner stopped waiting; the batch system may have run it, or may yet".to_owned());
        self.reckon(id, now);
    }

    fn note_running(&mut self, tracked: &Tracked, sightings: &[Sighting], now: Now) {
        let record = &mut self.jobs.get_mut(&tracked.job).expect("it is tracked").record;
        let tracking = record.tracking.as_mut().expect("it is tracked");
        let before = (tracking.running.clone(), tracking.whereabouts.len());
        // One that has left the queue counts as running until its end is known.
        tracking.running.remove(&tracked.seen_as(sightings, |seen| matches!(seen, Seen::Queued { .. })));
        tracking.running.add(&tracked.seen_as(sightings, |seen| *seen == Seen::Running));
        if self.watches[&tracked.job].keeps_whereabouts {
            let started =
                tracked.believed(sightings).filter(|(_, it)| !matches!(it.seen, Seen::Queued { .. }));
            tracking
                .whereabouts
                .extend(started.filter_map(|(indices, it)| indices.first().zip(it.whereabouts.clone())));
        }
        if (&before.0, before.1) != (&tracking.running, tracking.whereabouts.len()) {
            record.started = record.started.or((!tracking.running.is_empty()).then_some(now.wall));
            self.changed.insert(tracked.job);
        }
    }

    fn note_endings(&mut self, tracked: &Tracked, look: &Look, now: Now, step: &mut Step) {
        let (id, sightings) = (tracked.job, &look.sightings);
        let job = self.jobs.get_mut(&id).expect("it is tracked");
        let watch = self.watches.get_mut(&id).expect("it is tracked");
        let live = tracked.seen_as(sightings, |seen| !matches!(seen, Seen::Ended { .. }));
        let mut ended = BTreeMap::new();
        for (indices, sighting) in tracked.believed(sightings) {
            if let Seen::Ended { ending, wall } = &sighting.seen {
                ended.extend(indices.without(&live).iter().map(|index| (index, (ending.clone(), *wall))));
            }
        }
        let mut missing = tracked.unsighted(sightings);
        if !tracked.is_array {
            let array = &mut watch.unasked_array;
            array.take_in(tracked.owners(sightings));
            if let Some(failure) = array.failures.values().next() {
                ended.values_mut().for_each(|ending| ending.clone_from(failure));
            } else if !array.unended.is_empty() {
                missing.add(&std::mem::take(&mut ended).into_keys().collect());
            }
        }
        let struck = ended.iter().filter(|(_, (ending, _))| ending.is_mishap() && job.lease.is_some());
        let struck: IndexSet = struck.map(|(index, _)| *index).collect();
        let unconfirmed = struck.without(&std::mem::replace(&mut watch.struck, struck.clone()));
        ended.retain(|index, _| !unconfirmed.contains(*index));

        // Batch systems keep no record of an element that is cancelled while it waits.
        let removed = if tracked.is_rest_cancelled(sightings) { &missing } else { &tracked.cancel };
        let removed = missing.intersection(removed);
        let lost = watch.miss(missing.without(&removed), look.patience, now.moment);
        ended.extend(removed.iter().map(|index| (index, (Ending::Cancelled, Duration::ZERO))));
        ended.extend(lost.iter().map(|index| (index, (Ending::Lost(NO_RECORD.to_owned()), Duration::ZERO))));
        if ended.is_empty() {
            return;
        }

        let decided: IndexSet = ended.keys().copied().collect();
        let tracking = job.record.tracking.as_mut().expect("it is tracked");
        let ran = tracking.running.clone();
        tracking.running.remove(&decided);
        job.record.waiting.remove(&decided);
        for (index, (mut ending, wall)) in ended {
            if tracked.cancel.contains(index) && ending == Ending::Killed(Kill::Removed) {
                ending = Ending::Cancelled;
            }
            if ending == Ending::Cancelled && wall.is_zero() && !ran.contains(index) {
                job.record.cancelled += 1;
                continue;
            }
            let usage = Usage { wall, ..Usage::default() };
            let result = ElementResult { usage, ..ElementResult::bare(index, ending) };
            job.record.started.get_or_insert(now.wall);
            job.record.count(self.me, &result);
            let element = Element { attempt: AttemptId { job: id, number: 1 }, host: self.me, result };
            step.batch.put(Table::Elements.key().job(id).index(index), &element);
        }
        self.reckon(id, now);
    }
}

fn note(tracked: &Tracked, look: &Look) -> Option<String> {
    if let Some(refusal) = &look.cancel_refused {
        return Some(format!(
            "it is to be cancelled, which its owner does with `gridmoot cancel {}`. The node may not: {refusal}",
            tracked.job
        ));
    }
    tracked.believed(&look.sightings).find_map(|(_, sighting)| match &sighting.seen {
        Seen::Queued { reason } => reason.clone(),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tracked_plain_job_that_is_an_array_keeps_its_failures_and_awaits_every_element() {
        let sighting = |indices: &str, seen| Sighting {
            user: "ada".to_owned(),
            indices: indices.parse().ok(),
            seen,
            whereabouts: None,
        };
        let exited = |code| Seen::Ended { ending: Ending::Exited(code), wall: Duration::ZERO };
        let mut array = UnaskedArray::default();
        array.take_in([sighting("1", exited(7)), sighting("2-3", Seen::Running)].iter());
        // The second was requeued, and then succeeded.
        array.take_in([sighting("2", exited(1)), sighting("2", exited(0))].iter());
        assert_eq!(array.failures, [(1, (Ending::Exited(7), Duration::ZERO))].into());
        assert_eq!(array.unended.to_string(), "3");
    }
}
