//! What an origin keeps on disk.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{BatchJob, JobState, Tracking};
use crate::{
    codec::{KIB, MIB},
    enveloped,
    files::Blob,
    ids::{AttemptId, JobId, ShareName, SiteId},
    index_set::IndexSet,
    message::Progress,
    outcome::{ElementResult, Ending, Span, brief},
    signed::Signed,
    spec::{Spec, TIME_SECONDS_MAX},
    time::Timestamp,
    workflow::Workflow,
};

/// The part of a job that never changes once a host has seen it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitted {
    pub spec: Signed<Spec>,
    /// It stays at the origin: no host learns the owner's paths.
    pub destination: Option<Destination>,
    pub workflow: Workflow,
    /// The inputs that it was submitted with. The spec's come to include those from its parents.
    pub own_inputs: Option<Blob>,
    /// Their size in all, for the time that they would take to travel.
    pub input_bytes: u64,
    /// Where those came from, if that is known, for the site's rules on what may leave.
    pub sources: Option<Vec<std::path::PathBuf>>,
    /// Set if its owner has handed it to home's batch system, so that it is tracked and never placed.
    pub batch: Option<BatchJob>,
}

enveloped!(Submitted, Submitted, version 1, max 34 * MIB);

/// Where a job's outputs belong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub directory: String,
    /// The account to write them as. `None` leaves the writing to the owner's own client.
    pub account: Option<u32>,
    pub umask: u32,
}

/// A job's tally. Its size follows the number of ranges, never the number of elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    /// Its place among this origin's jobs.
    pub number: u64,
    pub waiting: IndexSet,
    /// Why its waiting elements are not being placed.
    pub hold: Option<Hold>,
    pub gate: Gate,
    /// The elements whose cancel waits for the hosts to say where they are.
    pub cancelling: IndexSet,
    /// The number of its last attempt.
    pub attempts_made: u32,
    /// The elements that have been run again after a mishap once, twice, and so on.
    pub reruns: Vec<IndexSet>,
    /// The elements whose outputs are here, and have not been written where their owner wants them.
    pub unfetched: IndexSet,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// The lowest index that failed, and how.
    pub first_failure: Option<(u32, Ending)>,
    /// How many elements started at each site.
    pub ran_at: BTreeMap<SiteId, u64>,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    /// The time that the finished elements ran for, in all.
    pub wall: Duration,
    /// The first few things that the owner should know, and how many there were.
    pub remarks: Vec<String>,
    pub remarks_made: u64,
    /// Set for a tracked job, whose waiting elements are in home's batch system.
    pub tracking: Option<Tracking>,
}

enveloped!(JobRecord, JobRecord, version 1, max 64 * MIB);

/// After a restore, elements that seem to wait may have run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// Until its hosts have said what they ran. An adopted job was submitted after the backup.
    Recalling { adopted: bool },
    /// Until its owner decides, because this site cannot say whether it ran them.
    InDoubt(SiteId),
}

/// Whether a job's parents let it run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    Open,
    Shut,
    /// For good, and why.
    Barred(String),
}

const REMARKS_KEPT: usize = 10;
const RERUNS_MAX: usize = 3;

impl JobRecord {
    pub(super) fn new(id: JobId, number: u64, waiting: IndexSet, gate: Gate) -> Self {
        Self {
            id,
            number,
            waiting,
            hold: None,
            cancelling: IndexSet::default(),
            gate,
            attempts_made: 0,
            reruns: Vec::new(),
            unfetched: IndexSet::default(),
            succeeded: 0,
            failed: 0,
            cancelled: 0,
            first_failure: None,
            ran_at: BTreeMap::new(),
            started: None,
            finished: None,
            wall: Duration::ZERO,
            remarks: Vec::new(),
            remarks_made: 0,
            tracking: None,
        }
    }

    pub fn is_recalling(&self) -> bool {
        matches!(self.hold, Some(Hold::Recalling { .. }))
    }

    /// How it has ended, once no element is left.
    pub fn outcome(&self) -> JobState {
        match self {
            Self { failed: 1.., .. } => JobState::Failed,
            Self { cancelled: 1.., .. } => JobState::Cancelled,
            _ => JobState::Succeeded,
        }
    }

    pub(super) fn count(&mut self, host: SiteId, result: &ElementResult) {
        match &result.ending {
            Ending::Exited(0) => self.succeeded += 1,
            Ending::Cancelled => self.cancelled += 1,
            ending => {
                self.failed += 1;
                if self.first_failure.as_ref().is_none_or(|(first, _)| result.index < *first) {
                    self.first_failure = Some((result.index, ending.clone()));
                }
            }
        }
        *self.ran_at.entry(host).or_default() += 1;
        // A job under its own account can write this figure.
        self.wall = self.wall.saturating_add(result.usage.wall.min(Duration::from_secs(TIME_SECONDS_MAX)));
        if let Some(remark) = &result.remark {
            self.remark(remark.clone());
        }
    }

    /// Says whether an element has another try left, and uses it.
    pub(super) fn use_rerun(&mut self, index: u32) -> bool {
        self.reruns.resize(RERUNS_MAX, IndexSet::default());
        let unused = self.reruns.iter_mut().find(|used| !used.contains(index));
        unused.map(|used| used.add(&IndexSet::from_iter([index]))).is_some()
    }

    pub(super) fn remark(&mut self, remark: String) {
        self.remarks_made += 1;
        if self.remarks.len() < REMARKS_KEPT {
            self.remarks.push(brief(remark));
        }
    }
}

/// An attempt as its origin knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub attempt: AttemptId,
    pub host: SiteId,
    pub sequence: u64,
    pub host_generation: u64,
    /// 0 if a restore has lost it.
    pub awarded: Timestamp,
    pub share: ShareName,
    pub indices: IndexSet,
    pub phase: Phase,
    /// Set once the host is to start no more of it: the elements that are cancelled, if any.
    pub stop: Option<IndexSet>,
}

enveloped!(Placed, Placed, version 1, max 128 * KIB);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The host may or may not have heard.
    Awarded,
    Accepted(Progress),
    /// The host has reported, and its bundle is on the way.
    Returning,
    /// The results are at the origin. These archives have yet to reach the submit directory.
    Landing(Vec<Archive>),
}

/// One element's outputs in its attempt's bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    pub index: u32,
    pub span: Span,
    pub succeeded: bool,
}

/// The one outcome of an element that started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Element {
    pub attempt: AttemptId,
    pub host: SiteId,
    pub result: ElementResult,
}

enveloped!(Element, Element, version 1, max 8 * KIB);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwardsMade {
    pub host: SiteId,
    pub count: u64,
}

enveloped!(AwardsMade, AwardsMade, version 1, max KIB);

/// Where a restored origin's knowledge of each host ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsettled {
    /// The first award whose fate it does not know. For a host that is not listed it is 1.
    pub awards: BTreeMap<SiteId, u64>,
    /// The last generation that it had heard of. A host restored since may have lost its records too.
    pub generations: BTreeMap<SiteId, u64>,
}

enveloped!(Unsettled, Recovery, version 1, max 4 * MIB);
