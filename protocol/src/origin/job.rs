//! An unfinished job in memory, and what it owes its hosts.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Gate, JobRecord, Phase, Placed, Submitted,
    demand::{Parked, Parking},
    send,
};
use crate::{
    ids::{AttemptId, ShapeId, SiteId},
    index_set::IndexSet,
    message::{Award, Progress, REFRESH_AFTER, RESEND_AFTER, ToHost},
    outcome::{PACK_MAX, Report},
    placement::Prospect,
    record::Table,
    spec::Spec,
    step::{Effect, Landing, Step},
    time::{Moment, Now},
};

/// An attempt that was to start at once, and has sat this long in a queue, may move to a site with room.
pub const MOVE_AFTER: Duration = Duration::from_secs(10);
/// Roughly what starting an element costs, beside its own running time.
const ELEMENT_OVERHEAD: Duration = Duration::from_millis(1);

pub(super) struct Job {
    pub record: JobRecord,
    pub submitted: Submitted,
    pub shape: ShapeId,
    is_array: bool,
    /// Set if its owner allows a second start.
    pub lease: Option<Duration>,
    pub attempts: BTreeMap<u32, Attempt>,
    /// Since it could first be placed, in this run of the node.
    pub waiting_since: Option<Moment>,
}

pub(super) struct Attempt {
    pub placed: Placed,
    pub awarded: Moment,
    /// Set if it was sent to wait in a queue: what its host then said.
    pub queued_on: Option<Prospect>,
    /// When its phase last changed.
    pub since: Moment,
    /// When its host last spoke of it, or this site began to listen.
    pub heard: Moment,
    /// When to repeat what has had no answer. `None` while the node is landing its outputs.
    pub repeat_at: Option<Moment>,
    /// The report whose bundle is being collected. After a restart the host sends it again.
    pub collecting: Option<Report>,
    pub note: Option<String>,
}

impl Attempt {
    pub fn restored(placed: Placed, now: Now) -> Self {
        Self {
            placed,
            awarded: now.moment,
            queued_on: None,
            since: now.moment,
            heard: now.moment,
            repeat_at: Some(now.moment),
            collecting: None,
            note: None,
        }
    }

    pub fn save(&self, step: &mut Step) {
        step.batch.put(Table::Placed.key().attempt(self.placed.attempt), &self.placed);
    }

    pub fn enter(&mut self, phase: Phase, now: Now, step: &mut Step) {
        self.placed.phase = phase;
        self.since = now.moment;
        self.save(step);
    }

    pub fn is_at_host(&self) -> bool {
        !matches!(self.placed.phase, Phase::Landing(_))
    }
}

impl Job {
    pub fn new(record: JobRecord, submitted: Submitted, spec: &Spec, shape: ShapeId) -> Self {
        let lease = spec.lease_seconds.map(Duration::from_secs);
        Self {
            record,
            submitted,
            shape,
            is_array: spec.array.is_some(),
            lease,
            attempts: BTreeMap::new(),
            waiting_since: None,
        }
    }

    /// Whether nothing is left to run or to bring home.
    pub fn is_over(&self) -> bool {
        self.attempts.is_empty() && self.record.waiting.is_empty()
    }

    /// How many more attempts its throttle allows. Each runs one element at a time.
    pub fn lanes_allowed(&self) -> u64 {
        self.submitted.workflow.throttle.map_or(u64::MAX, |most| {
            let out = self.attempts.values().filter(|attempt| attempt.is_at_host()).count();
            u64::from(most.get()).saturating_sub(out as u64)
        })
    }

    /// How many elements its parents and its throttle would let start now.
    pub fn placeable(&self) -> u64 {
        let is_free = self.record.gate == Gate::Open && self.record.tracking.is_none();
        if is_free { self.record.waiting.len().min(self.lanes_allowed()) } else { 0 }
    }

    pub fn name_elements(&self, indices: &IndexSet) -> String {
        if self.is_array { format!("the elements {indices}") } else { "it".to_owned() }
    }

    /// How many elements to give one lane. Short ones go together, so that they share a batch
    /// submission and a sandbox; the packs shrink towards the end, so that all lanes finish together.
    pub fn pack_size(&self, pack_for: Duration, lanes_offered: u32) -> usize {
        let measured: u64 = self.record.ran_at.values().sum();
        if measured == 0 {
            return 1;
        }
        let each = self.record.wall.div_f64(measured as f64).saturating_add(ELEMENT_OVERHEAD);
        let by_time = (pack_for.div_duration_f64(each) / 2.0) as u64;
        let lanes = self.attempts.len() as u64 + u64::from(lanes_offered);
        let waiting = self.record.waiting.len();
        // A pack far shorter than the submission that carries it would finish no sooner.
        let worth_submitting = (by_time / 8).min(waiting.div_ceil(lanes_offered.into()));
        let by_share = waiting.div_ceil(2 * lanes).max(worth_submitting);
        by_time.min(by_share).clamp(1, PACK_MAX as u64) as usize
    }

    pub fn cancel(&mut self, indices: &IndexSet, now: Now, step: &mut Step) {
        let unplaced = self.record.waiting.intersection(indices);
        if let Some(tracking) = &mut self.record.tracking {
            tracking.cancel.add(&unplaced);
        } else if self.record.is_recalling() {
            self.record.cancelling.add(indices);
        } else {
            if self.record.hold.is_some() && !unplaced.is_empty() {
                let elements = self.name_elements(&unplaced);
                self.record.remark(format!(
                    "this site was restored from a backup; some site may have run {elements}"
                ));
            }
            self.record.waiting.remove(&unplaced);
            self.record.cancelled += unplaced.len();
        }
        let numbers: Vec<u32> = self.attempts.keys().copied().collect();
        for number in numbers {
            let attempt = &self.attempts[&number];
            let affected = attempt.placed.indices.intersection(indices);
            if attempt.is_at_host() && !affected.is_empty() {
                self.stop(number, &affected, now, step);
            }
        }
    }

    pub fn stop(&mut self, number: u32, cancel: &IndexSet, now: Now, step: &mut Step) {
        let attempt = self.attempts.get_mut(&number).expect("the caller found it");
        attempt.placed.stop.get_or_insert_default().add(cancel);
        attempt.save(step);
        self.press(number, now, step);
    }

    pub fn repeat_due(&mut self, now: Now, step: &mut Step) {
        self.press_where(|attempt| attempt.repeat_at.is_some_and(|at| at <= now.moment), now, step);
    }

    pub fn repeat_to(&mut self, host: SiteId, now: Now, step: &mut Step) {
        self.press_where(|attempt| attempt.is_at_host() && attempt.placed.host == host, now, step);
    }

    fn press_where(&mut self, due: impl Fn(&Attempt) -> bool, now: Now, step: &mut Step) {
        let due = self.attempts.iter().filter(|(_, attempt)| due(attempt));
        for number in due.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.press(number, now, step);
        }
    }

    /// Says or does whatever moves an attempt on from where its record stands.
    pub fn press(&mut self, number: u32, now: Now, step: &mut Step) {
        let attempt = self.attempts.get_mut(&number).expect("the caller found it");
        let placed = &attempt.placed;
        attempt.repeat_at = Some(now.moment + RESEND_AFTER);
        // A host that falls silent may have been restored, and have no record of the attempt.
        let silent = now.moment.since(attempt.heard) > 2 * REFRESH_AFTER;
        match &placed.phase {
            Phase::Accepted(_) | Phase::Returning if !silent => {}
            Phase::Awarded | Phase::Accepted(_) | Phase::Returning => {
                if silent {
                    attempt.repeat_at = Some(now.moment + REFRESH_AFTER);
                }
                let award = Award {
                    sequence: placed.sequence,
                    host_generation: placed.host_generation,
                    attempt: placed.attempt,
                    shape: self.shape,
                    share: placed.share.clone(),
                    indices: placed.indices.clone(),
                    spec: self.submitted.spec.clone(),
                };
                send(step, placed.host, ToHost::Award(award));
            }
            Phase::Landing(archives) => {
                attempt.repeat_at = None;
                step.effects.push(Effect::Land(Landing {
                    attempt: placed.attempt,
                    destination: self.submitted.destination.clone().expect("only jobs with one land"),
                    spec: self.submitted.spec.clone(),
                    archives: archives.clone(),
                }));
                return;
            }
        }
        if let Some(cancel) = placed.stop.as_ref().filter(|_| placed.phase != Phase::Returning) {
            send(step, placed.host, ToHost::Stop { attempt: placed.attempt, cancel: cancel.clone() });
        }
    }

    /// The attempts whose hosts have been silent for longer than the owner allows.
    pub fn lapsed(&self, now: Now) -> impl Iterator<Item = AttemptId> + '_ {
        let lapsed = self.attempts.values().filter(move |attempt| {
            attempt.is_at_host() && self.lease.is_some_and(|lease| now.moment.since(attempt.heard) > lease)
        });
        lapsed.map(|attempt| attempt.placed.attempt).filter(|_| !self.record.is_recalling())
    }

    /// `None` unless the attempt waits in its host's queue, or is on its way there.
    pub fn parked(&self, number: u32, may_move: bool, now: Moment) -> Option<Parked> {
        let Attempt { placed, queued_on, since, .. } = self.attempts.get(&number)?;
        let state = match (&placed.phase, &placed.stop) {
            (Phase::Accepted(Progress::Queued), Some(cancel)) if cancel.is_empty() => Parking::Leaving,
            (Phase::Accepted(Progress::Queued), None)
                if queued_on.is_some() || now.since(*since) >= MOVE_AFTER =>
            {
                if may_move {
                    Parking::Claimable
                } else {
                    Parking::Fixed
                }
            }
            (Phase::Awarded | Phase::Accepted(Progress::Staging), None) if queued_on.is_some() => {
                Parking::Fixed
            }
            _ => return None,
        };
        let (since, input_bytes) = (self.waiting_since.unwrap_or(*since), self.submitted.input_bytes);
        Some(Parked { host: placed.host, since, input_bytes, state })
    }
}
