//! Keeps one job from filling the spool's file system.

use std::{
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use gridmoot_protocol::outcome::Ending;
use nix::sys::statvfs::statvfs;
use walkdir::WalkDir;

use crate::{AttemptDirectory, Limits};

pub(crate) struct Scales<'a> {
    directory: &'a AttemptDirectory,
    limits: Limits,
    next_weighing: Duration,
}

impl<'a> Scales<'a> {
    pub fn new(directory: &'a AttemptDirectory, limits: Limits) -> Self {
        Self { directory, limits, next_weighing: Duration::ZERO }
    }

    /// Once the disk is all but full, a job that holds more than the margin is taken for the cause.
    pub fn overdraft(&mut self, elapsed: Duration) -> Option<Ending> {
        if elapsed < self.next_weighing {
            return None;
        }
        let began = Instant::now();
        let free = statvfs(&self.directory.0).ok().map(|disk| disk.blocks_available() * disk.fragment_size());
        let squeezed = free.is_some_and(|free| free < self.limits.min_free / 2);
        let weight = if squeezed || self.limits.disk_bytes.is_some() { self.weigh() } else { 0 };
        // A large tree or a slow file system is looked at seldom.
        self.next_weighing = elapsed + (began.elapsed() * 50).max(elapsed / 100).min(Duration::from_secs(60));
        match self.limits.disk_bytes.filter(|limit| weight > *limit) {
            Some(limit) => Some(Ending::OutOfDisk { limit }),
            None => {
                (squeezed && weight > self.limits.min_free).then_some(Ending::OutOfDisk { limit: weight })
            }
        }
    }

    fn weigh(&self) -> u64 {
        let entries = WalkDir::new(&self.directory.0).same_file_system(true).into_iter().flatten();
        entries.filter_map(|entry| entry.path().symlink_metadata().ok()).map(|file| file.blocks() * 512).sum()
    }
}
