//! Sets of array indices, kept as ranges so that an array costs the same whatever its size.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

pub const INDEX_MAX: u32 = i32::MAX as u32;
/// The most separate ranges in an array as a user writes it.
pub const RANGES_MAX: usize = 10_000;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(u32, u32)>", into = "Vec<(u32, u32)>")]
pub struct IndexSet(RangeInclusiveSet<u32>);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadIndices {
    #[error("{0:?} is not an index or a range: write 7, 1-100, 1,3,5-9 or 0-99:2")]
    Syntax(String),
    #[error("the range {0}-{1} runs backwards")]
    Backwards(u32, u32),
    #[error("indices go up to {INDEX_MAX}")]
    TooHigh,
    #[error(
        "an array has at most {RANGES_MAX} separate ranges: use one range and scale the index in the job"
    )]
    TooScattered,
}

impl IndexSet {
    pub fn everything() -> Self {
        Self([0..=INDEX_MAX].into_iter().collect())
    }

    pub fn len(&self) -> u64 {
        self.ranges().map(|range| u64::from(range.end() - range.start()) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.contains(&index)
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| *range.start())
    }

    pub fn first_from(&self, index: u32) -> Option<u32> {
        let range = (index <= INDEX_MAX).then(|| self.0.overlapping(index..=INDEX_MAX).next())??;
        Some(index.max(*range.start()))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges().flatten()
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> + '_ {
        self.0.iter().cloned()
    }

    pub fn add(&mut self, other: &IndexSet) {
        self.0.extend(other.ranges());
    }

    pub fn remove(&mut self, other: &IndexSet) {
        other.ranges().for_each(|range| self.0.remove(range));
    }

    pub fn without(&self, other: &IndexSet) -> IndexSet {
        let mut rest = self.clone();
        rest.remove(other);
        rest
    }

    pub fn intersection(&self, other: &IndexSet) -> IndexSet {
        Self(self.0.intersection(&other.0).collect())
    }

    pub fn is_within(&self, other: &IndexSet) -> bool {
        self.ranges().all(|range| other.0.gaps(&range).next().is_none())
    }

    /// Removes and returns the `count` lowest indices.
    pub fn take(&mut self, count: usize) -> IndexSet {
        let taken = self.iter().take(count).collect();
        self.remove(&taken);
        taken
    }

    fn insert_checked(&mut self, first: u32, last: u32) -> Result<(), BadIndices> {
        if first > last {
            return Err(BadIndices::Backwards(first, last));
        }
        if last > INDEX_MAX {
            return Err(BadIndices::TooHigh);
        }
        self.0.insert(first..=last);
        Ok(())
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        Self(indices.into_iter().map(|index| index..=index).collect())
    }
}

impl FromStr for IndexSet {
    type Err = BadIndices;

    fn from_str(text: &str) -> Result<Self, BadIndices> {
        let mut set = Self::default();
        let mut ranges = 0;
        for item in text.split(',') {
            let syntax = || BadIndices::Syntax(item.trim().chars().take(40).collect());
            let number = |digits: &str| match digits.trim().parse::<u64>() {
                Ok(number) => u32::try_from(number).map_err(|_| BadIndices::TooHigh),
                Err(_) => Err(syntax()),
            };
            let (range, step) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, number(step)? as usize);
            if step == 0 {
                return Err(syntax());
            }
            let whole = step == 1 || first > last;
            ranges += if whole { 1 } else { (last - first) as usize / step + 1 };
            if ranges > RANGES_MAX {
                return Err(BadIndices::TooScattered);
            }
            if whole {
                set.insert_checked(first, last)?;
            } else {
                (first..=last).step_by(step).try_for_each(|i| set.insert_checked(i, i))?;
            }
        }
        Ok(set)
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.ranges().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            match range.into_inner() {
                (first, last) if first == last => write!(f, "{comma}{first}")?,
                (first, last) => write!(f, "{comma}{first}-{last}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl TryFrom<Vec<(u32, u32)>> for IndexSet {
    type Error = BadIndices;

    fn try_from(ranges: Vec<(u32, u32)>) -> Result<Self, BadIndices> {
        let mut set = Self::default();
        ranges.into_iter().try_for_each(|(first, last)| set.insert_checked(first, last))?;
        Ok(set)
    }
}

impl From<IndexSet> for Vec<(u32, u32)> {
    fn from(set: IndexSet) -> Self {
        set.ranges().map(RangeInclusive::into_inner).collect()
    }
}
