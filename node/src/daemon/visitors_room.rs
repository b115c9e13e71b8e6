//! The room that other sites' users take in `files/` and the store. It is apart from that of the site's own.
//!
//! The janitor counts what they hold. Between its counts, whatever is about to be written is claimed first.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use bytesize::ByteSize;
use gridmoot_protocol::{codec, ids::User, origin::Submitted};

use super::{Node, disk::Space};
use crate::lock;

/// Stands for a job's other records and its memory, and so bounds the number of jobs.
const JOB_BYTES: u64 = 64 << 10;
const FILE_BYTES_MIN: u64 = 4 << 10;
const ALL_BYTES_DEFAULT: u64 = 10 << 30;
/// Results may go this far past a quota, so that a job whose inputs fill it can still end.
const RESULTS_FACTOR: u64 = 2;

pub type Holdings = BTreeMap<User, u64>;

#[derive(Default)]
pub struct VisitorsRoom(Arc<Mutex<Tally>>);

#[derive(Default)]
struct Tally {
    counted: Holdings,
    /// What the count under way will see.
    being_counted: Holdings,
    written: Holdings,
    being_written: Holdings,
}

/// Held while the bytes are being written.
pub struct Claim {
    tally: Arc<Mutex<Tally>>,
    user: User,
    bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(String);

impl VisitorsRoom {
    pub fn begin_count(&self) {
        let mut tally = lock(&self.0);
        for (user, bytes) in std::mem::take(&mut tally.written) {
            *tally.being_counted.entry(user).or_default() += bytes;
        }
    }

    pub fn end_count(&self, counted: Holdings) {
        let mut tally = lock(&self.0);
        (tally.counted, tally.being_counted) = (counted, Holdings::new());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut tally = lock(&self.tally);
        tally.being_written.entry(self.user.clone()).and_modify(|bytes| *bytes -= self.bytes);
        tally.being_written.retain(|_, bytes| *bytes > 0);
        *tally.written.entry(self.user.clone()).or_default() += self.bytes;
    }
}

pub fn taken_by(files: impl IntoIterator<Item = u64>) -> u64 {
    files.into_iter().map(|size| size.max(FILE_BYTES_MIN)).fold(0, u64::saturating_add)
}

pub fn taken_by_job(job: &Submitted) -> u64 {
    JOB_BYTES + codec::try_encode(job).map_or(0, |record| record.len() as u64)
}

/// Whether there is room now. Like the claims, it asks nothing of one of the site's own users.
pub fn check(node: &Node, user: &User, bytes: u64) -> Result<(), NoRoom> {
    if node.is_home_of(user) { Ok(()) } else { judge(node, user, bytes, 1, |_| ()) }
}

pub fn claim(node: &Node, user: &User, bytes: u64) -> Result<Option<Claim>, NoRoom> {
    claim_within(node, user, || bytes, 1)
}

pub fn claim_for_job(node: &Node, user: &User, job: &Submitted) -> Result<Option<Claim>, NoRoom> {
    claim_within(node, user, || taken_by_job(job), 1)
}

pub fn claim_for_results(node: &Node, user: &User, bytes: u64) -> Result<Option<Claim>, NoRoom> {
    claim_within(node, user, || taken_by([bytes]), RESULTS_FACTOR)
}

fn claim_within(
    node: &Node,
    user: &User,
    bytes: impl FnOnce() -> u64,
    factor: u64,
) -> Result<Option<Claim>, NoRoom> {
    if node.is_home_of(user) {
        return Ok(None);
    }
    let bytes = bytes();
    judge(node, user, bytes, factor, |tally| *tally.being_written.entry(user.clone()).or_default() += bytes)?;
    Ok(Some(Claim { tally: node.janitor.visitors.0.clone(), user: user.clone(), bytes }))
}

fn judge(
    node: &Node,
    user: &User,
    bytes: u64,
    factor: u64,
    take: impl FnOnce(&mut Tally),
) -> Result<(), NoRoom> {
    let (settings, site) = (node.settings(), &node.identity.me.name);
    let space = Space::at(&node.places.files, settings.storage.min_free).ok();
    let tenth = space.map(|space| space.size / 10).filter(|tenth| *tenth > 0);
    let for_all = settings.storage.visitors_quota.or(tenth.map(|tenth| tenth.min(ALL_BYTES_DEFAULT)));
    let (for_all, for_each) = (for_all.unwrap_or(ALL_BYTES_DEFAULT), settings.storage.quota_per_visitor);
    let mut tally = lock(&node.janitor.visitors.0);
    let all = [&tally.counted, &tally.being_counted, &tally.written, &tally.being_written];
    let theirs: u64 = all.iter().filter_map(|holdings| holdings.get(user)).sum();
    let everyone_s: u64 = all.iter().flat_map(|holdings| holdings.values()).sum();
    let is_over = |held: u64, quota: u64| held.saturating_add(bytes) > quota.saturating_mul(factor);
    let coming = tally.being_written.values().fold(bytes, |sum, bytes| sum.saturating_add(*bytes));
    let reason = if is_over(theirs, for_each) {
        format!(
            "{site} keeps at most {} for a visitor, and you have {}",
            ByteSize(for_each),
            ByteSize(theirs)
        )
    } else if is_over(everyone_s, for_all) {
        format!("{site} keeps at most {} for all its visitors together", ByteSize(for_all))
    } else if space.is_some_and(|space| !space.can_spare(coming)) {
        format!("{site} needs what is left of its disk for its own users")
    } else {
        take(&mut tally);
        return Ok(());
    };
    // A claim counts in full even if its transfer failed.
    node.janitor.wake();
    Err(NoRoom(format!(
        "{reason}, so there is no room for {} more. Fetch and `gridmoot remove` finished jobs, or submit at your own site",
        ByteSize(bytes)
    )))
}
