//! The attempts that have been handed over, and what each query changes for them.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    ids::{AttemptId, UserName},
    step::{BatchState, HostEvent},
};

use super::{Sightings, SubmitError, submission::Terms};

#[derive(Default)]
pub struct Watched(BTreeMap<AttemptId, Watch>);

#[derive(Default)]
struct Watch {
    /// A query that lacks it means nothing until its submission has returned.
    is_submitting: bool,
    account: Option<UserName>,
    cancelled: bool,
    /// The last state that the host was told, or why there was none.
    told: Option<Result<BatchState, String>>,
    /// Set if its submission failed, or seemed to.
    doubt: Option<(SubmitError, Terms)>,
}

#[derive(Debug, Default)]
pub struct Changes {
    pub news: Vec<(AttemptId, HostEvent)>,
    /// Refused at a submit limit, and now known not to be in the batch system.
    pub refused: Vec<(AttemptId, Terms)>,
    /// How many have left the batch system.
    pub ended: u32,
}

pub fn is_live(state: &BatchState) -> bool {
    matches!(state, BatchState::Queued { .. } | BatchState::Running)
}

impl Watched {
    pub fn adopt(&mut self, attempt: AttemptId, account: Option<UserName>) {
        self.0.entry(attempt).or_default().account = account;
    }

    pub fn submitting(&mut self, attempt: AttemptId) {
        self.0.entry(attempt).or_default().is_submitting = true;
    }

    pub(super) fn submitted(
        &mut self,
        attempt: AttemptId,
        terms: &Terms,
        answer: &Result<BatchState, SubmitError>,
    ) {
        let watch = self.0.entry(attempt).or_default();
        (watch.is_submitting, watch.account) = (false, terms.account.clone());
        match answer {
            Ok(state) => watch.told = Some(Ok(state.clone())),
            Err(error) => watch.doubt = Some((error.clone(), terms.clone())),
        }
    }

    pub fn cancel(&mut self, attempt: AttemptId) {
        self.0.entry(attempt).and_modify(|watch| watch.cancelled = true);
    }

    /// Those to ask about, each with its account and whether it is cancelled.
    pub fn due(&self) -> impl Iterator<Item = (AttemptId, Option<&UserName>, bool)> {
        let returned = self.0.iter().filter(|(_, watch)| !watch.is_submitting);
        returned.map(|(attempt, watch)| (*attempt, watch.account.as_ref(), watch.cancelled))
    }

    /// A failed query ends nothing.
    pub fn take_answer(&mut self, asked: impl Iterator<Item = AttemptId>, states: &Sightings) -> Changes {
        let mut changes = Changes::default();
        for attempt in asked {
            let Some(watch) = self.0.get_mut(&attempt) else { continue };
            let seen = match states.get(&attempt).cloned().transpose() {
                Err(reason) => Err(reason),
                Ok(state) => match (state, watch.doubt.take()) {
                    (Some(state), _) => Ok(state),
                    (None, Some((error, terms))) if error.at_limit && !watch.cancelled => {
                        self.0.remove(&attempt);
                        changes.refused.push((attempt, terms));
                        continue;
                    }
                    (None, Some((error, _))) => Ok(BatchState::Declined(error.complaint)),
                    (None, None) => Ok(BatchState::Gone),
                },
            };
            if watch.told.replace(seen.clone()).as_ref() == Some(&seen) {
                continue;
            }
            if seen.as_ref().is_ok_and(|state| !is_live(state)) {
                self.0.remove(&attempt);
                changes.ended += 1;
            }
            changes.news.push((attempt, seen.map_or_else(HostEvent::Unobserved, HostEvent::Observed)));
        }
        changes
    }
}
