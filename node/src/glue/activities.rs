//! Unfinished jobs.

use gridmoot_protocol::{
    ids::{JobId, ShareName, User},
    index_set::IndexSet,
    origin::JobState,
};

use super::{
    ids::Ids,
    model::{Class, Entity, Link, count, date_time},
};

/// A job, or a whole array.
pub struct Activity {
    pub job: JobId,
    pub name: String,
    pub owner: User,
    pub state: JobState,
    pub array: Option<IndexSet>,
    /// For one element, as is the time.
    pub cpus: u64,
    pub time_seconds: Option<u64>,
    pub submitted: jiff::Timestamp,
    /// Set if just one share of the site described holds it.
    pub share: Option<ShareName>,
}

impl Activity {
    pub(super) fn entity(&self, ids: &Ids) -> Entity {
        let standard_state = match self.state {
            JobState::Waiting | JobState::Staging | JobState::Queued => "bes:pending",
            JobState::Running | JobState::Returning => "bes:running",
            JobState::Succeeded => "bes:finished",
            JobState::Failed => "bes:failed",
            JobState::Cancelled => "bes:terminated",
        };
        // GLUE sums a job's wall time over its slots.
        let wall_time = self.time_seconds.map(|seconds| seconds.saturating_mul(self.cpus));
        let entity = Entity::new(Class::ComputingActivity, ids.activity(self.job))
            .named(&self.name)
            .extended_by(self.array.as_ref().map(|indices| ("ArraySize", indices.len())))
            .with_any("Type", self.array.is_none().then_some("single"))
            .with("IDFromEndpoint", format!("gridmoot:{}", self.job))
            .with("State", vec![standard_state.to_owned(), format!("gridmoot:{}", self.state)])
            .with("Owner", self.owner.to_string())
            .with_any("RequestedTotalWallTime", wall_time)
            .with("RequestedSlots", count(self.cpus))
            .with_any("Queue", self.share.as_ref().map(|share| share.queue.as_str()))
            .with("SubmissionTime", date_time(self.submitted))
            .linked(Link::Endpoint, ids.endpoint());
        match &self.share {
            Some(share) => entity.linked(Link::Share, ids.share(share)),
            None => entity,
        }
    }
}
