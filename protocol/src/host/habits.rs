//! How a batch system is really used: how long its jobs may run, and how much goes to it past gridmoot.

use std::time::Duration;

use crate::time::Moment;

/// What was seen this long ago counts for 1/e of what is seen now.
const MEMORY_SECONDS: f64 = 3.0 * 24.0 * 3600.0;
/// The load of the moment counts as if it had lasted this long, which gives a new node an answer.
const PRESENT_SECONDS: f64 = 3600.0;
const HORIZON_MIN: Duration = Duration::from_secs(60);
/// However long the limits, people will not wait many days.
pub const HORIZON_MAX: Duration = Duration::from_hours(18);

#[derive(Default)]
pub(super) struct Habits {
    /// Each pair is others' work, and all work.
    cpu_seconds: [f64; 2],
    cpus: [f64; 2],
    longest_limit: Duration,
    noted: Moment,
}

impl Habits {
    pub fn note(&mut self, busy_cpus: u64, our_cpus: u64, longest_limit: Duration, now: Moment) {
        let elapsed = now.since(std::mem::replace(&mut self.noted, now)).as_secs_f64();
        let kept = (-elapsed / MEMORY_SECONDS).exp();
        self.cpu_seconds = [0, 1].map(|part| (self.cpu_seconds[part] + self.cpus[part] * elapsed) * kept);
        self.cpus = [busy_cpus.saturating_sub(our_cpus) as f64, busy_cpus as f64];
        self.longest_limit = self.longest_limit.mul_f64(kept).max(longest_limit.min(2 * HORIZON_MAX));
    }

    pub fn bypass_percent(&self) -> u8 {
        let [others, all] = [0, 1].map(|part| self.cpu_seconds[part] + self.cpus[part] * PRESENT_SECONDS);
        (100.0 * others / all.max(1.0)).round() as u8
    }

    /// About how long it takes to empty. Ageing and patience are measured in this, so that they suit
    /// jobs of minutes as well as jobs of days.
    pub fn horizon(&self) -> Duration {
        self.longest_limit.clamp(HORIZON_MIN, HORIZON_MAX)
    }
}
