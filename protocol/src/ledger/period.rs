//! The periods that a ledger is kept in.

use std::{fmt, str::FromStr, time::SystemTime};

use jiff::{civil::Date, tz::Offset};
use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// A calendar month in UTC, counted from the year 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period(pub(super) u32);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not a period: write a month, such as 2027-01")]
pub struct BadPeriod(String);

impl Period {
    pub fn of(time: Timestamp) -> Self {
        let time = jiff::Timestamp::try_from(SystemTime::from(time)).unwrap_or(jiff::Timestamp::MAX);
        Self::containing(Offset::UTC.to_datetime(time).date())
    }

    fn containing(day: Date) -> Self {
        Self(u32::from(day.year().unsigned_abs()) * 12 + u32::from(day.month().unsigned_abs()) - 1)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}", self.0 / 12, self.0 % 12 + 1)
    }
}

impl FromStr for Period {
    type Err = BadPeriod;

    fn from_str(text: &str) -> Result<Self, BadPeriod> {
        let first_day = format!("{text}-01").parse().ok().filter(|_| text.len() == "2027-01".len());
        first_day.map(Self::containing).ok_or_else(|| BadPeriod(text.chars().take(80).collect()))
    }
}
