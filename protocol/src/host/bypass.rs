//! How much of a batch system's work goes straight to it, and not through gridmoot.

use crate::time::Moment;

/// Work this long ago counts for 1/e of work now.
const MEMORY_SECONDS: f64 = 3.0 * 24.0 * 3600.0;
/// The load of the moment counts as if it had lasted this long, which gives a new node an answer.
const PRESENT_SECONDS: f64 = 3600.0;

/// Each pair is others' work, and all work.
#[derive(Default)]
pub(super) struct Bypass {
    cpu_seconds: [f64; 2],
    cpus: [f64; 2],
    noted: Moment,
}

impl Bypass {
    pub fn note(&mut self, busy_cpus: u64, our_cpus: u64, now: Moment) {
        let elapsed = now.since(std::mem::replace(&mut self.noted, now)).as_secs_f64();
        let kept = (-elapsed / MEMORY_SECONDS).exp();
        self.cpu_seconds = [0, 1].map(|part| (self.cpu_seconds[part] + self.cpus[part] * elapsed) * kept);
        self.cpus = [busy_cpus.saturating_sub(our_cpus) as f64, busy_cpus as f64];
    }

    pub fn percent(&self) -> u8 {
        let [others, all] = [0, 1].map(|part| self.cpu_seconds[part] + self.cpus[part] * PRESENT_SECONDS);
        (100.0 * others / all.max(1.0)).round() as u8
    }
}
