//! What a site keeps, and what goes first when it must keep less.

use std::time::Duration;

use crate::{origin::JobRecord, time::Timestamp};

/// A file that could be fetched or sent again.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub name: T,
    pub bytes: u64,
    pub last_used: Timestamp,
    /// Whether an unfinished job needs it.
    pub needed: bool,
}

/// The files to remove: those unused for `keep`, and then the least recently used down to `quota`.
pub fn evict<T>(mut files: Vec<Stored<T>>, keep: Duration, quota: u64, now: Timestamp) -> Vec<Stored<T>> {
    let mut total: u64 = files.iter().map(|file| file.bytes).sum();
    files.sort_by_key(|file| file.last_used);
    files.retain(|file| {
        let goes = !file.needed && (total > quota || file.last_used + keep <= now);
        total -= if goes { file.bytes } else { 0 };
        goes
    });
    files
}

/// Whether a job may go, with its logs. Outputs that have not reached their owner keep it for ever.
pub fn job_may_go(job: &JobRecord, keep: Duration, now: Timestamp) -> bool {
    job.unfetched.is_empty() && job.finished.is_some_and(|finished| finished + keep <= now)
}

/// The free space below which a file system is nearly full, unless the admin has said.
pub fn default_min_free(size: u64) -> u64 {
    (size / 20).clamp(16 << 20, 1 << 30)
}
