//! From a batch system's listing to what is true of each attempt.

use std::collections::BTreeMap;

use gridmoot_protocol::{ids::AttemptId, outcome::Kill, step::BatchState};

use crate::drivers::{submission::Tag, watched::is_live};

/// One job, or one job of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub attempt: AttemptId,
    /// What it is cancelled by.
    pub id: String,
    pub state: BatchState,
    /// It has ended as `state` says, but would stay in the queue until it is removed.
    pub is_stuck: bool,
}

impl Listed {
    pub fn new(attempt: AttemptId, id: impl Into<String>, state: BatchState) -> Self {
        Self { attempt, id: id.into(), state, is_stuck: false }
    }
}

/// Holds the endings that are not yet final. If a restart loses one, the runner's record still stands.
#[derive(Default)]
pub struct Reader(BTreeMap<AttemptId, Pending>);

enum Pending {
    Removal(BatchState),
    /// A batch system may say this on its way to requeueing a job.
    Confirmation(BatchState),
}

#[derive(Default)]
pub struct Reading {
    pub states: BTreeMap<AttemptId, BatchState>,
    pub to_remove: Vec<String>,
}

impl Reader {
    /// `followed` gives each attempt, and whether it is cancelled.
    pub fn read(
        &mut self,
        followed: impl Iterator<Item = (AttemptId, bool)>,
        listing: Vec<Listed>,
    ) -> Reading {
        let mut by_attempt: BTreeMap<AttemptId, Vec<Listed>> = BTreeMap::new();
        listing.into_iter().for_each(|job| by_attempt.entry(job.attempt).or_default().push(job));
        let (mut before, mut reading) = (std::mem::take(&mut self.0), Reading::default());
        for (attempt, cancelled) in followed {
            let jobs = by_attempt.remove(&attempt).unwrap_or_default();
            let is_present = |job: &&Listed| job.is_stuck || is_live(&job.state);
            // A site's wrapper may have submitted it twice. It has ended only when all have.
            let job = jobs.iter().find(is_present).or(jobs.first());
            let (state, pending) = judge(job, before.remove(&attempt));
            if cancelled || matches!(pending, Some(Pending::Removal(_))) {
                reading.to_remove.extend(jobs.iter().filter(is_present).map(|job| job.id.clone()));
            }
            self.0.extend(pending.map(|pending| (attempt, pending)));
            reading.states.extend(state.map(|state| (attempt, state)));
        }
        reading
    }
}

fn judge(job: Option<&Listed>, pending: Option<Pending>) -> (Option<BatchState>, Option<Pending>) {
    let removing = |ending| {
        let reason = Some("it cannot go on, and is being taken out of the batch system".to_owned());
        (Some(BatchState::Queued { reason }), Some(Pending::Removal(ending)))
    };
    match (job, pending) {
        (Some(job), Some(Pending::Removal(ending))) if job.is_stuck || is_live(&job.state) => {
            removing(ending)
        }
        (_, Some(Pending::Removal(ending))) | (None, Some(Pending::Confirmation(ending))) => {
            (Some(ending), None)
        }
        (Some(job), _) if job.is_stuck => removing(job.state.clone()),
        (Some(job), None) if matches!(job.state, BatchState::Killed(Kill::NodeFailure | Kill::Preempted)) => {
            (Some(BatchState::Running), Some(Pending::Confirmation(job.state.clone())))
        }
        (job, _) => (job.map(|job| job.state.clone()), None),
    }
}

/// The attempts that a list of positions such as `1,5,7-11:2` stands for, each with its position.
/// A plain job is one attempt with no position, whatever the list says.
pub fn positions(tag: Tag, list: &str) -> Vec<(AttemptId, Option<u32>)> {
    if !tag.is_array() {
        return vec![(tag.first, None)];
    }
    let range = |item: &str| {
        let (span, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        Some((first..=last.min(tag.count)).step_by(step.parse().ok().filter(|step| *step > 0)?))
    };
    let listed = list.split(',').map(str::trim).filter_map(range).flatten();
    listed.filter_map(|position| Some((tag.attempt_at(Some(position))?, Some(position)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::attempt;

    /// What is made of one attempt at each query, and whether it is to be removed.
    fn readings(listings: &[Option<Listed>]) -> Vec<(Option<BatchState>, bool)> {
        let mut reader = Reader::default();
        let read = |listing: &Option<Listed>| {
            let mut reading = reader.read([(attempt(1), false)].into_iter(), Vec::from_iter(listing.clone()));
            (reading.states.remove(&attempt(1)), !reading.to_remove.is_empty())
        };
        listings.iter().map(read).collect()
    }

    fn listed(state: BatchState) -> Option<Listed> {
        Some(Listed::new(attempt(1), "812", state))
    }

    #[test]
    fn a_stuck_job_ends_only_once_it_has_left_the_queue() {
        let ending = BatchState::Killed(Kill::OutOfMemory);
        let stuck = listed(ending.clone()).map(|job| Listed { is_stuck: true, ..job });
        let seen = readings(&[stuck, listed(BatchState::Running), None]);
        assert!(seen[..2].iter().all(|(state, removed)| *removed && state.as_ref().is_some_and(is_live)));
        assert_eq!(seen[2], (Some(ending), false));
    }

    #[test]
    fn a_node_failure_counts_unless_the_job_comes_back() {
        let (failed, running) = (BatchState::Killed(Kill::NodeFailure), BatchState::Running);
        for (next, believed) in
            [(listed(running.clone()), &running), (listed(failed.clone()), &failed), (None, &failed)]
        {
            let seen = readings(&[listed(failed.clone()), next]);
            assert_eq!(seen, [(Some(running.clone()), false), (Some(believed.clone()), false)]);
        }
    }

    #[test]
    fn lists_of_positions_are_expanded_within_the_array() {
        let tag = Tag { first: attempt(11), count: 9 };
        let numbers = |list| Vec::from_iter(positions(tag, list).iter().map(|(attempt, _)| attempt.number));
        assert_eq!(numbers("1,3-7:2,9-4000000000"), [11, 13, 15, 17, 19]);
        assert!(numbers("N/A").is_empty());
    }
}
