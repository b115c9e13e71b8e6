//! What goes into a site's state machines, and what comes out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    charter::Charter,
    continuity::Stamp,
    controls::Control,
    files::Blob,
    host::{Capacity, Hosted, ManagerPolicy},
    ids::{AttemptId, JobId, Label, ShapeId, ShareName, SiteId, UserName},
    index_set::IndexSet,
    ledger::Conclusions,
    membership::Member,
    message::{Body, Message},
    origin::{Archive, Destination, Look, Peer, Submitted, Wish},
    outcome::{Kill, Report},
    placement::Placement,
    record::Batch,
    resources::Quantities,
    signed::Signed,
    spec::Spec,
    time::Timestamp,
};

#[derive(Debug)]
pub enum Event {
    /// Time has passed. Due every [`crate::site::TICK`].
    Tick,
    /// The part of a tick that bears on placement, for a simulation that loses nothing and so skips ticks.
    Review,
    Received {
        from: Member,
        message: Message,
    },
    /// A new link to a site is up, and whatever was sent on the old one may be lost.
    Linked(SiteId),
    /// The directory's view of another member has changed.
    Peer(Peer),
    /// Whether the directory follows every member, or only those that a search has found.
    SeesAll(bool),
    /// A driver has looked at its batch system.
    Capacity(Capacity),
    /// Another site holds an advert of this one, with this stamp.
    Echoed(Stamp),
    /// Who belongs, and what has been decreed: at the start, and after each change.
    Charter(Arc<Charter>),
    /// A site is no longer a member. A later [`Self::Peer`] means that the decree has proved void.
    Gone(Member),
    /// The site file has been read again.
    Policies(Vec<ManagerPolicy>),
    Placement(Placement),
    Control(Control),
    /// Why there is no room on disk for new work, or that there is.
    Shortage(Option<String>),
    Origin(OriginEvent),
    Host(AttemptId, HostEvent),
}

#[derive(Debug)]
pub enum OriginEvent {
    Cancel {
        job: JobId,
        indices: IndexSet,
    },
    /// Stop waiting for these hosts, and for the doubt left by a restore. What they hold is
    /// cancelled or, with `rerun`, placed again.
    Abandon {
        job: JobId,
        hosts: BTreeSet<SiteId>,
        rerun: bool,
    },
    /// The owner has these elements' outputs, so the node need not write them.
    Fetched {
        job: JobId,
        indices: IndexSet,
    },
    Collected {
        attempt: AttemptId,
        outcome: Result<(), CollectError>,
    },
    /// With the job's spec signed anew, its inputs now including those from its parents.
    Inherited {
        job: JobId,
        outcome: Result<Signed<Spec>, CollectError>,
    },
    /// A new rule of the site covers the job. Its spec is signed anew, for no other site.
    KeepHome {
        job: JobId,
        spec: Signed<Spec>,
        rule: String,
    },
    /// What home's batch system says of a tracked job, or why it could not be asked.
    Sighted {
        job: JobId,
        look: Result<Look, String>,
    },
    /// With a note for each output that had to land beside its name.
    Landed {
        attempt: AttemptId,
        outcome: Result<Vec<String>, String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CollectError {
    /// Worth another try.
    #[error("{0}")]
    Interrupted(String),
    /// No other try will do better: the copy is gone, or is not what it should be.
    #[error("{0}")]
    Damaged(String),
}

#[derive(Debug)]
pub enum HostEvent {
    Staged(Result<Tally, String>),
    /// The batch system's own name for it.
    Named(String),
    Observed(BatchState),
    /// The batch system could not be asked. The attempt stays as it was.
    Unobserved(String),
    Sealed(Report),
    Cleaned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub files: u64,
    pub bytes: u64,
}

/// What a batch system says of an attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BatchState {
    Queued {
        reason: Option<String>,
    },
    Running,
    /// Finished, or no longer listed. Only the runner's own record says what ran.
    Gone,
    Killed(Kill),
    Declined(String),
}

/// Work for the node. It is released only once the write of its step is on disk.
#[derive(Debug)]
pub enum Effect {
    Send {
        to: SiteId,
        message: Message,
    },
    /// Search the federation for hosts. Answered by an [`Event::Peer`] for each that is found.
    Seek(ShapeId, Box<Wish>),
    /// Someone may be watching this job.
    Changed(JobId),
    /// Bring an attempt's bundle to the origin. Answered by [`OriginEvent::Collected`].
    Collect {
        attempt: AttemptId,
        host: SiteId,
        bundle: Blob,
    },
    /// Write outputs to the submit directory. Answered by [`OriginEvent::Landed`].
    Land(Landing),
    /// Add its parents' outputs to a job's inputs. Answered by [`OriginEvent::Inherited`].
    Inherit {
        job: JobId,
        submitted: Box<Submitted>,
    },
    /// Poll this manager for as long as it has tracked jobs. Answered by [`OriginEvent::Sighted`].
    Track(Label),
    /// Fetch the inputs and make the attempt's directory. Answered by [`HostEvent::Staged`].
    Stage(Arc<Assignment>),
    /// Hand the runner to the batch system, then watch it. Answered by [`HostEvent::Observed`].
    Submit(Arc<Assignment>),
    /// Look for a runner that was perhaps handed over before a restart.
    Watch(Arc<Assignment>),
    /// Tell the runner to stop, and compete for its claim.
    Stop {
        assignment: Arc<Assignment>,
        cancel: IndexSet,
    },
    /// Fence off what has not started and read what has. Answered by [`HostEvent::Sealed`].
    Seal(Arc<Assignment>),
    /// Remove the attempt's directory. Answered by [`HostEvent::Cleaned`].
    Clean(Arc<Assignment>),
    /// The site has found that its store is an old copy.
    Restored,
}

/// An attempt as its host runs it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub origin: SiteId,
    pub guest: bool,
    pub spec: Signed<Spec>,
    pub indices: IndexSet,
    pub share: ShareName,
    /// In all, over its tasks and machines.
    pub grant: Quantities,
    pub tasks: u32,
    pub machines: u32,
    /// The account to run it as, if not the node's own.
    pub account: Option<UserName>,
    /// For a pool account: when it became this owner's. Nothing of its earlier users may remain.
    pub tenancy: Option<Timestamp>,
    /// The limit for each element: the job's own, or else the share's.
    pub time_seconds: Option<u64>,
    /// The limit to ask of the batch system, which covers the whole attempt.
    pub allocation_seconds: Option<u64>,
    pub pack_for: Duration,
    pub confined: bool,
}

#[derive(Clone, Debug)]
pub struct Landing {
    pub attempt: AttemptId,
    pub destination: Destination,
    pub spec: Signed<Spec>,
    pub archives: Vec<Archive>,
}

/// One atomic write, and the effects that wait for it.
#[derive(Debug, Default)]
pub struct Step {
    pub batch: Batch,
    pub effects: Vec<Effect>,
    /// They become effects once the write that they follow has its generation.
    pub(crate) outbox: Vec<(SiteId, Body)>,
    /// Changes that a crash may undo, and that so need no flush of their own.
    pub(crate) unhurried: Batch,
    /// For the ledger: the guests' attempts that have ended here, and those that have ended elsewhere.
    pub(crate) ended: Vec<(Hosted, Report)>,
    pub(crate) concluded: Conclusions,
}
