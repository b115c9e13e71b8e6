//! Federations of real node processes, driven through the real command line.

pub mod accounts;
mod bed;
pub mod cluster;
pub mod crowd;
pub mod machine;
mod ran;
mod site;
pub mod stories;
pub mod volume;
mod witness;
pub mod workloads;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

pub use bed::{Bed, fresh_address, kill_processes_naming, processes_naming};
pub use ran::Ran;
pub use site::{Site, SitePlan};

/// Far longer than anything takes, so that only a hang reaches it on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `look` finds something, and returns it.
#[track_caller]
pub fn await_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn await_that(what: &str, mut holds: impl FnMut() -> bool) {
    await_some(what, || holds().then_some(()));
}

/// Bytes that do not compress, and are the same for the same seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
