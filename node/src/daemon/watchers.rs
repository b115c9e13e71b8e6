//! Wakes the requests that are waiting for a job to change.

use std::{collections::HashMap, sync::Mutex};

use gridmoot_protocol::ids::JobId;
use tokio::sync::watch;

use crate::lock;

#[derive(Default)]
pub struct Watchers(Mutex<HashMap<JobId, watch::Sender<()>>>);

impl Watchers {
    /// Subscribe before looking at the job, so that no change falls in between.
    pub fn subscribe(&self, job: JobId) -> watch::Receiver<()> {
        lock(&self.0).entry(job).or_default().subscribe()
    }

    pub fn wake(&self, job: JobId) {
        if let Some(watchers) = lock(&self.0).get(&job) {
            watchers.send_replace(());
        }
    }

    pub fn prune(&self) {
        lock(&self.0).retain(|_, watchers| !watchers.is_closed());
    }
}
