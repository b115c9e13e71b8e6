//! Sizes, times and counts as people write them, on the command line and in files.

use std::{str::FromStr, time::Duration};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadAmount {
    #[error("{0} has no unit, and batch systems disagree on the default: write {0}M or {0}G")]
    SizeWithoutUnit(String),
    #[error("{0:?} is not a size: write 512M, 4G or 1.5GiB")]
    Size(String),
    #[error("{0} has no unit, and batch systems disagree on the default: write {0}s, {0}m or {0}h")]
    TimeWithoutUnit(String),
    #[error("{0:?} is not a length of time: write 90s, 30m, 1h30m, 2d or 01:30:00")]
    Time(String),
    #[error("{0:?} is not a whole percentage from 0 to 100")]
    Percent(String),
    #[error("{0:?} is not a whole number from 0 to 1000000")]
    Count(String),
}

/// Bytes. As in every batch system, `G` and `GB` mean GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let text = text.trim();
        let bad = || BadAmount::Size(text.to_owned());
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let number: f64 = number.trim().parse().map_err(|_| bad())?;
        let power = match unit.to_lowercase().trim_end_matches('s') {
            "" if unit.is_empty() => return Err(BadAmount::SizeWithoutUnit(text.to_owned())),
            "b" | "byte" => 0,
            "k" | "kb" | "ki" | "kib" | "kilobyte" => 1,
            "m" | "mb" | "mi" | "mib" | "megabyte" => 2,
            "g" | "gb" | "gi" | "gib" | "gigabyte" => 3,
            "t" | "tb" | "ti" | "tib" | "terabyte" => 4,
            "p" | "pb" | "pi" | "pib" | "petabyte" => 5,
            _ => return Err(bad()),
        };
        let bytes = (number * 1024f64.powi(power)).ceil();
        if (1.0..=2f64.powi(60)).contains(&bytes) { Ok(Self(bytes as u64)) } else { Err(bad()) }
    }
}

/// A length of time above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    /// Rounded up, so that a limit is never shorter than asked and never zero.
    pub fn seconds(self) -> u64 {
        self.0.as_secs().saturating_add((self.0.subsec_nanos() > 0).into())
    }
}

impl FromStr for Span {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) {
            return Err(BadAmount::TimeWithoutUnit(text.to_owned()));
        }
        let duration = if text.contains([':', '-']) {
            clock_seconds(text).map(Duration::from_secs)
        } else {
            worded_duration(text)
        };
        duration
            .filter(|duration| !duration.is_zero())
            .map(Self)
            .ok_or_else(|| BadAmount::Time(text.to_owned()))
    }
}

/// Numbers with units, such as `1h 30m`.
fn worded_duration(text: &str) -> Option<Duration> {
    // humantime reads `1 30m` as 130 minutes, and panics on a sum of exactly 2^64 seconds.
    let mut numbers = text.split(char::is_alphabetic).map(str::trim).filter(|number| !number.is_empty());
    if text.len() > 64 || !numbers.all(|number| number.parse::<f64>().is_ok_and(|number| number < 1e10)) {
        return None;
    }
    // In lower case, because humantime takes `M` for months.
    humantime::parse_duration(&text.to_lowercase()).ok()
}

/// Slurm's forms: `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`.
pub fn clock_seconds(text: &str) -> Option<u64> {
    let number = |digits: &str| digits.trim().parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match (days, fields.as_slice()) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        _ => return None,
    };
    Some(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Percent(pub u8);

impl FromStr for Percent {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let number = text.trim().trim_end_matches('%').trim().parse().ok();
        number.filter(|percent| *percent <= 100).map(Self).ok_or_else(|| BadAmount::Percent(text.to_owned()))
    }
}

/// A number of CPUs, GPUs or slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub u64);

impl FromStr for Count {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let number = text.trim().parse().ok();
        number.filter(|count| *count <= 1_000_000).map(Self).ok_or_else(|| BadAmount::Count(text.to_owned()))
    }
}
