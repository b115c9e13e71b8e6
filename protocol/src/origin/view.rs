//! What an origin can tell an owner: where a job stands, and why it waits.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Hold, JobRecord, Origin, Peer, Phase, Placed, job::Job};
use crate::{
    ids::{AttemptId, JobId, SiteId, SiteName},
    index_set::IndexSet,
    message::Progress,
    outcome::brief,
    share::{Health, Share},
    signed::Signed,
    spec::{Needs, Permitted, Spec},
    time::describe_seconds,
};

/// The prospect of a site that is open to a new job.
pub const CAN_RUN_IT: &str = "can run it";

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

/// Why a site is not running a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteReason {
    pub site: SiteName,
    pub reason: String,
    /// Whether waiting can help.
    pub hopeful: bool,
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

    /// Each permitted site's reason for not running a job's waiting elements.
    pub fn why_waiting(&self, id: JobId) -> Vec<SiteReason> {
        let waiting = self.jobs.get(&id).filter(|job| job.placeable() > 0 && job.record.hold.is_none());
        let Some(shape) = waiting.and_then(|job| self.demand.get(job.shape)) else { return Vec::new() };
        self.reasons(&shape.needs, &shape.permitted, |host| match shape.fault_at(host) {
            Some(fault) => fault.to_owned(),
            None => "has not offered room yet".to_owned(),
        })
    }

    /// Each site's prospects for a new job: an error if none could run it even when up and idle.
    pub fn check_feasible(&self, spec: &Spec) -> Result<Vec<SiteReason>, Vec<SiteReason>> {
        let reasons = self.reasons(&spec.needs(), &spec.permitted, |_| CAN_RUN_IT.to_owned());
        if reasons.iter().any(|reason| reason.hopeful) { Ok(reasons) } else { Err(reasons) }
    }

    fn reasons(
        &self,
        needs: &Needs,
        permitted: &Permitted,
        if_able: impl Fn(SiteId) -> String,
    ) -> Vec<SiteReason> {
        let permitted = self.peers.values().filter(|peer| permitted.allows(peer.member.id));
        let reason = |peer: &Peer| {
            let (hopeful, reason) = match self.obstacle(peer, needs) {
                Err(misfit) => (false, misfit),
                Ok(obstacle) => (true, obstacle.unwrap_or_else(|| if_able(peer.member.id))),
            };
            SiteReason { site: peer.member.name.clone(), reason, hopeful }
        };
        let mut reasons: Vec<SiteReason> = permitted.map(reason).collect();
        reasons.sort_by(|a, b| a.site.cmp(&b.site));
        reasons
    }

    /// What keeps a job from a site for now, or as an error, for good.
    fn obstacle(&self, peer: &Peer, needs: &Needs) -> Result<Option<String>, String> {
        if let Some(bar) = self.bar_on(peer.member.id) {
            return Err(bar.to_owned());
        }
        let Some(shares) = &peer.shares else {
            return Ok(Some("has joined, but its node has not been heard from".to_owned()));
        };
        let chosen: Vec<&Share> = shares.iter().filter(|share| needs.share.allows(&share.name)).collect();
        let (mut misfits, mut obstacle) = (Vec::new(), None);
        for share in &chosen {
            match (share.may_fit(needs, peer.member.id != self.me), &share.health) {
                (Err(misfit), _) => misfits.push((&share.name, misfit.to_string())),
                (Ok(()), _) if !peer.reachable => return Ok(Some("is out of reach".to_owned())),
                (Ok(()), Health::Stale(reason)) => {
                    obstacle = Some(format!("cannot reach its batch system: {reason}"))
                }
                (Ok(()), Health::Paused(reason)) => {
                    obstacle = Some(format!("takes no jobs just now: {reason}"))
                }
                (Ok(()), _) => return Ok(None),
            }
        }
        let list = |items: Vec<String>| items.join("; ");
        match misfits.as_slice() {
            _ if obstacle.is_some() => Ok(obstacle),
            [] if shares.is_empty() => Err("only submits, and runs no jobs".to_owned()),
            [] => Err(format!(
                "has no queue {} (it has {})",
                needs.share,
                list(shares.iter().map(|share| share.name.to_string()).collect())
            )),
            [(_, first), rest @ ..] if rest.iter().all(|(_, misfit)| misfit == first) => Err(first.clone()),
            _ => Err(list(misfits.iter().map(|(share, misfit)| format!("in {share} {misfit}")).collect())),
        }
    }

    /// The spec and the elements whose inputs a host may read, because it holds this attempt.
    pub fn spec_awarded_to(&self, host: SiteId, id: AttemptId) -> Option<(Signed<Spec>, IndexSet)> {
        let job = self.jobs.get(&id.job)?;
        let attempt = job.attempts.get(&id.number)?;
        (attempt.placed.host == host && attempt.is_at_host())
            .then(|| (job.submitted.spec.clone(), attempt.placed.indices.clone()))
    }
}
