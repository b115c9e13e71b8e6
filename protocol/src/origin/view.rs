//! What an origin can tell an owner of where a job stands.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Hold, JobRecord, Origin, Phase, Placed, job::Job};
use crate::{
    ids::{AttemptId, JobId, SiteId},
    index_set::IndexSet,
    message::Progress,
    outcome::brief,
    signed::Signed,
    spec::Spec,
    time::describe_seconds,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Waiting,
    Staging,
    Queued,
    Running,
    Returning,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How many elements are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub waiting: u64,
    pub staging: u64,
    pub queued: u64,
    pub running: u64,
    pub returning: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

#[derive(Clone, Debug)]
pub struct JobView {
    pub record: JobRecord,
    pub attempts: Vec<Placed>,
    /// What holds up the attempts.
    pub notes: Vec<String>,
}

impl JobView {
    pub fn finished(record: JobRecord) -> Self {
        Self { record, attempts: Vec::new(), notes: Vec::new() }
    }

    /// The elements that have no outcome yet.
    pub fn undecided(&self) -> IndexSet {
        let mut indices = self.record.waiting.clone();
        let at_hosts = self.attempts.iter().filter(|placed| !matches!(placed.phase, Phase::Landing(_)));
        at_hosts.for_each(|placed| indices.add(&placed.indices));
        indices
    }

    pub fn counts(&self) -> Counts {
        let JobRecord { succeeded, failed, cancelled, .. } = self.record;
        let mut counts =
            Counts { waiting: self.record.waiting.len(), succeeded, failed, cancelled, ..Counts::default() };
        if let Some(tracking) = &self.record.tracking {
            counts.running = tracking.running.len();
            counts.queued = std::mem::take(&mut counts.waiting) - counts.running;
        }
        for placed in &self.attempts {
            let elements = placed.indices.len();
            match placed.phase {
                Phase::Awarded | Phase::Accepted(Progress::Staging) => counts.staging += elements,
                Phase::Accepted(Progress::Queued) => counts.queued += elements,
                // An attempt runs one element at a time.
                Phase::Accepted(Progress::Running) => {
                    counts.running += 1;
                    counts.queued += elements - 1;
                }
                Phase::Returning => counts.returning += elements,
                // Counted already, under their outcomes.
                Phase::Landing(_) => {}
            }
        }
        counts
    }

    pub fn state(&self) -> JobState {
        match self.counts() {
            Counts { running: 1.., .. } => JobState::Running,
            Counts { queued: 1.., .. } => JobState::Queued,
            Counts { staging: 1.., .. } => JobState::Staging,
            Counts { waiting: 1.., .. } => JobState::Waiting,
            _ if !self.attempts.is_empty() => JobState::Returning,
            _ => self.record.outcome(),
        }
    }
}

impl Origin {
    /// `None` for a job that has finished or was never here.
    pub fn view(&self, id: JobId) -> Option<JobView> {
        let job = self.jobs.get(&id)?;
        let attempts = job.attempts.values().map(|attempt| attempt.placed.clone()).collect();
        Some(JobView { record: job.record.clone(), attempts, notes: self.notes(job) })
    }

    fn notes(&self, job: &Job) -> Vec<String> {
        let mut notes = Vec::from_iter(self.hold_note(job));
        notes.extend(self.watches.get(&job.record.id).and_then(|watch| watch.note.clone()));
        if !job.record.waiting.is_empty() {
            notes.extend(self.gates.notes(job.record.id));
            let throttle = job.submitted.workflow.throttle.filter(|_| job.lanes_allowed() == 0);
            notes.extend(throttle.map(|most| format!("its throttle lets {most} run at once")));
        }
        for attempt in job.attempts.values() {
            let Some(peer) = self.peers.get(&attempt.placed.host) else { continue };
            let name = &peer.member.name;
            let cancelling = attempt.placed.stop.as_ref().is_some_and(|cancel| !cancel.is_empty());
            if !attempt.is_at_host() {
                notes.extend(attempt.note.clone());
            } else if !peer.reachable {
                let id = job.record.id;
                notes.push(match job.lease {
                    _ if self.expelled.contains(&peer.member.id) => {
                        format!("{name} is no longer a member, and will never report: see `gridmoot abandon {id}`")
                    }
                    Some(lease) => format!(
                        "{name} is out of reach; after {} of silence the job is placed again",
                        describe_seconds(lease.as_secs())
                    ),
                    None => format!(
                        "{name} is out of reach; it keeps the job and its results until it is back, unless you `gridmoot abandon {id}`"
                    ),
                });
            } else if cancelling {
                notes.push(format!("being cancelled at {name}"));
            } else if let Some(note) = &attempt.note {
                notes.push(format!("{name}: {note}"));
            }
        }
        notes.sort();
        notes.dedup();
        notes
    }

    fn hold_note(&self, job: &Job) -> Option<String> {
        let name = |site: &SiteId| {
            self.peers.get(site).map_or_else(|| site.to_string(), |peer| peer.member.name.to_string())
        };
        let cause = match job.record.hold.as_ref()? {
            Hold::Recalling { .. } => {
                let silent: Vec<String> =
                    self.members().filter(|site| self.awaits_recall(*site)).map(|site| name(&site)).collect();
                let what = if job.record.cancelling.is_empty() { "" } else { "and its cancel " };
                format!(
                    "{what}until its hosts say what they ran (still to report: {})",
                    brief(silent.join(", "))
                )
            }
            Hold::InDoubt(_) if job.record.waiting.is_empty() => return None,
            Hold::InDoubt(site) if *site == self.me => {
                "because it may have run here, or at a site that joined after the backup".to_owned()
            }
            Hold::InDoubt(site) => format!("because {} cannot say whether it ran it", name(site)),
        };
        let id = job.record.id;
        Some(format!(
            "this site was restored from a backup, and holds the job {cause}. \
             `gridmoot abandon --rerun {id}` runs what no host has claimed, and `gridmoot abandon {id}` gives it up"
        ))
    }

    /// The spec and the elements whose inputs a host may read, because it holds this attempt.
    pub fn spec_awarded_to(&self, host: SiteId, id: AttemptId) -> Option<(Signed<Spec>, IndexSet)> {
        let job = self.jobs.get(&id.job)?;
        let attempt = job.attempts.get(&id.number)?;
        (attempt.placed.host == host && attempt.is_at_host())
            .then(|| (job.submitted.spec.clone(), attempt.placed.indices.clone()))
    }
}
