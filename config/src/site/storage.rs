//! The `[storage]` table: how long a site keeps things, and how much room they may take.

use std::time::Duration;

use serde::Deserialize;

use super::value;
use crate::{
    source::Parsed,
    units::{Count, Size, Span},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    /// Finished jobs, with their logs and outputs.
    pub keep_jobs: Duration,
    /// Even over the quota.
    pub min_keep_jobs: Duration,
    /// Inputs that no unfinished job needs.
    pub keep_inputs: Duration,
    /// The record of each attempt hosted here.
    pub keep_audit: Duration,
    /// For the site's own users' inputs, logs and outputs.
    pub files_quota: Option<u64>,
    /// For the jobs and files that other sites' users leave here. By default, a tenth of the file
    /// system and at most 10 GiB.
    pub visitors_quota: Option<u64>,
    pub quota_per_visitor: u64,
    /// By default, a quarter of the spool's file system.
    pub cache_quota: Option<u64>,
    /// By default, a twentieth of each file system and at most 1 GiB.
    pub min_free: Option<u64>,
    /// For each element that runs here.
    pub max_log: u64,
    pub max_outputs: u64,
    pub max_job_disk: Option<u64>,
    /// Unfinished ones.
    pub max_jobs_per_user: u64,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenStorage {
    keep_jobs: Option<Parsed<Span>>,
    min_keep_jobs: Option<Parsed<Span>>,
    keep_inputs: Option<Parsed<Span>>,
    keep_audit: Option<Parsed<Span>>,
    files_quota: Option<Parsed<Size>>,
    visitors_quota: Option<Parsed<Size>>,
    quota_per_visitor: Option<Parsed<Size>>,
    cache_quota: Option<Parsed<Size>>,
    min_free: Option<Parsed<Size>>,
    max_log: Option<Parsed<Size>>,
    max_outputs: Option<Parsed<Size>>,
    max_job_disk: Option<Parsed<Size>>,
    max_jobs_per_user: Option<Parsed<Count>>,
}

impl From<WrittenStorage> for Storage {
    fn from(written: WrittenStorage) -> Self {
        let span =
            |written, days: u64| value(written).map_or(Duration::from_hours(24 * days), |Span(span)| span);
        let size = |written| value(written).map(|Size(bytes)| bytes);
        Self {
            keep_jobs: span(&written.keep_jobs, 90),
            min_keep_jobs: span(&written.min_keep_jobs, 1),
            keep_inputs: span(&written.keep_inputs, 7),
            keep_audit: span(&written.keep_audit, 400),
            files_quota: size(&written.files_quota),
            visitors_quota: size(&written.visitors_quota),
            quota_per_visitor: size(&written.quota_per_visitor).unwrap_or(2 << 30),
            cache_quota: size(&written.cache_quota),
            min_free: size(&written.min_free),
            max_log: size(&written.max_log).unwrap_or(4 << 30),
            max_outputs: size(&written.max_outputs).unwrap_or(1 << 40),
            max_job_disk: size(&written.max_job_disk),
            max_jobs_per_user: value(&written.max_jobs_per_user).map_or(250_000, |count| count.0),
        }
    }
}
