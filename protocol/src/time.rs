//! Time as the state machines are told it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A reading of this process's monotonic clock. It is never stored or sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Duration);

impl Moment {
    pub fn since(self, earlier: Moment) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl std::ops::Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0.saturating_add(duration))
    }
}

/// Microseconds of wall-clock time since 1970: for people to read, never for holds or ordering.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// A number below `bound`, far from that of any nearby time.
    pub fn scatter(self, bound: u32) -> u32 {
        let [a, b, c, d, ..] = *blake3::hash(&self.0.to_le_bytes()).as_bytes();
        u32::from_le_bytes([a, b, c, d]) % bound
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let micros = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Self(micros.try_into().unwrap_or(u64::MAX))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

impl std::ops::Add<Duration> for Timestamp {
    type Output = Timestamp;

    fn add(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub moment: Moment,
    pub wall: Timestamp,
}

/// Whole seconds as people say them: `1h 30m`.
pub fn describe_seconds(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

/// Rounded up to whole minutes.
pub fn describe_roughly(time: Duration) -> String {
    describe_seconds(time.as_secs().div_ceil(60).max(1).saturating_mul(60))
}
