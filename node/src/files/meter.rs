//! How far each job's transfers between sites have got.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicU64, Ordering},
};

use gridmoot_protocol::ids::JobId;

use crate::lock;

#[derive(Default)]
pub struct Meters(Mutex<Vec<(JobId, Weak<Meter>)>>);

/// It counts towards its job for as long as it lives.
pub struct Meter {
    moved: AtomicU64,
    total: u64,
}

impl Meter {
    pub fn add(&self, bytes: usize) {
        self.moved.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Meters {
    pub fn start(&self, job: JobId, total: u64) -> Arc<Meter> {
        let (meter, mut meters) = (Arc::new(Meter { moved: AtomicU64::new(0), total }), lock(&self.0));
        meters.retain(|(_, meter)| meter.strong_count() > 0);
        meters.push((job, Arc::downgrade(&meter)));
        meter
    }

    /// The bytes moved and the bytes in all, if a transfer is under way.
    pub fn read(&self, job: JobId) -> Option<(u64, u64)> {
        let meters = lock(&self.0);
        let live = meters.iter().filter(|(of, _)| *of == job).filter_map(|(_, meter)| meter.upgrade());
        live.map(|meter| (meter.moved.load(Ordering::Relaxed).min(meter.total), meter.total))
            .reduce(|a, b| (a.0 + b.0, a.1.saturating_add(b.1)))
    }
}
