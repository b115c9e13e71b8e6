//! The limit on what a relay carries, which its circuits take turns at.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::lock;

/// Unused time that may be made up for, since timers fire late.
const BURST: Duration = Duration::from_millis(50);

/// When all that has been let through will have been paid for. Turns are given in the order of
/// asking, which `governor` does not do, so a message waits for one piece of each transfer at most.
pub struct Cap(Mutex<Instant>);

impl Default for Cap {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl Cap {
    pub async fn take(&self, bytes: usize, bytes_a_second: u64) {
        let now = Instant::now();
        let turn = {
            let mut paid = lock(&self.0);
            *paid = (*paid).max(now - BURST) + Duration::from_secs_f64(bytes as f64 / bytes_a_second as f64);
            *paid
        };
        if turn > now {
            tokio::time::sleep_until(turn).await;
        }
    }
}
