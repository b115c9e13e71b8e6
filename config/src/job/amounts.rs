//! Values as schedulers write them, where a bare number has a unit that the dialect fixes.

use std::{fmt::Display, str::FromStr};

use crate::units::{Count, Size};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

pub fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

pub fn count(text: &str) -> Result<u64, String> {
    parsed(text).map(|Count(count)| count)
}

pub fn positive(text: &str) -> Result<u64, String> {
    count(text)
        .ok()
        .filter(|count| *count > 0)
        .ok_or(format!("{text:?} is not a whole number from 1 to 1000000"))
}

/// A number from 0 up that may have a fraction, in units of `unit`, rounded up.
pub fn scaled(text: &str, unit: u64) -> Result<u64, String> {
    let amount = text.trim().parse::<f64>().map(|number| (number * unit as f64).ceil());
    let amount = amount.ok().filter(|amount| (0.0..=2f64.powi(60)).contains(amount));
    amount.map(|amount| amount as u64).ok_or(format!("{text:?} is not a number from 0 up"))
}

pub fn bytes(text: &str, bare_unit: u64) -> Result<u64, String> {
    let is_zero = || scaled(text.trim_end_matches(char::is_alphabetic), 1) == Ok(0);
    scaled(text, bare_unit).or_else(|_| if is_zero() { Ok(0) } else { parsed(text).map(|Size(bytes)| bytes) })
}

/// `[[[DAYS:]HOURS:]MINUTES:]SECONDS`, as in PBS and Grid Engine. An empty field is zero.
pub fn colon_seconds(text: &str) -> Result<u64, String> {
    let fields: Vec<&str> =
        text.rsplit(':').map(|field| if field.is_empty() { "0" } else { field }).collect();
    let parts = fields.iter().zip([1, 60, 3600, 86_400]).map(|(field, unit)| scaled(field, unit).ok());
    let seconds = parts.sum::<Option<u64>>().filter(|_| fields.len() <= 4 && !text.is_empty());
    seconds.ok_or(format!("{text:?} is not a length of time: write HOURS:MINUTES:SECONDS"))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "y" | "yes" | "t" | "true" | "1" => Ok(true),
        "n" | "no" | "f" | "false" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither yes nor no")),
    }
}

/// The items of a list with commas, leaving out empty ones.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
