//! The jobs of all the logs, in the order of their submission.

use std::time::Duration;

use crate::swf::Log;

const WEEK_SECONDS: u64 = 7 * 24 * 3600;

#[derive(Clone, Debug)]
pub struct Workload {
    /// Each site's name and CPUs. Sites are numbered in this order.
    pub sites: Vec<(String, u64)>,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub home: usize,
    /// In its log.
    pub number: i64,
    pub user: i64,
    pub submit: Duration,
    pub run: Duration,
    pub limit: Duration,
    pub cpus: u64,
    /// It goes straight to its home's batch system.
    pub bypasses: bool,
}

/// SplitMix64, so that a choice depends on nothing but its subject.
fn scatter(subject: u64) -> u64 {
    let rounds = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
    let start = subject.wrapping_add(0x9e37_79b9_7f4a_7c15);
    rounds.into_iter().fold(start, |bits, (shift, factor)| (bits ^ (bits >> shift)).wrapping_mul(factor))
}

impl Workload {
    /// Any rotation but 0 shifts each log cyclically by some whole weeks, which keeps its days and
    /// weekends and changes which peaks meet.
    pub fn new(logs: &[Log], bypass_percent: u8, rotation: u32) -> Self {
        let submitted = || logs.iter().flat_map(|log| &log.entries).map(|entry| entry.submit);
        let (first, last) = (submitted().min().unwrap_or(0), submitted().max().unwrap_or(0));
        let weeks = (last - first) / WEEK_SECONDS + 1;
        let cycle = weeks * WEEK_SECONDS;
        // Logs that begin in midweek must not gain an idle week, which others would borrow.
        let week_start = first - first % WEEK_SECONDS;
        let origin = if last < week_start + cycle { week_start } else { first };
        let mut jobs = Vec::new();
        for (home, log) in logs.iter().enumerate() {
            let shift =
                if rotation == 0 { 0 } else { scatter(u64::from(rotation) * 100 + home as u64) % weeks };
            let shifted = |second| origin + (second - origin + shift * WEEK_SECONDS) % cycle;
            jobs.extend(log.entries.iter().map(|entry| Job {
                home,
                number: entry.number,
                user: entry.user,
                submit: Duration::from_secs(shifted(entry.submit)),
                run: Duration::from_secs(entry.run),
                limit: Duration::from_secs(entry.limit),
                cpus: entry.cpus,
                bypasses: scatter((home as u64) << 32 | entry.number as u64) % 100 < bypass_percent.into(),
            }));
        }
        jobs.sort_by_key(|job| job.submit);
        Self { sites: logs.iter().map(|log| (log.name.clone(), log.cpus)).collect(), jobs }
    }
}
