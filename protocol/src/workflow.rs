//! How a job stands to its owner's other jobs, and how fast it may go. No host learns any of it.

use std::{collections::BTreeSet, fmt, num::NonZeroU32, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    files::RelativePath,
    ids::JobId,
    index_set::{BadIndices, IndexSet},
};

pub const PARENTS_MAX: usize = 1000;
pub const AWAITED_MAX: usize = 200;
pub const TAGS_MAX: usize = 16;
const TAG_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workflow {
    /// All must be met.
    pub after: BTreeSet<Dependency>,
    /// The parents whose every output is an input.
    pub inputs_from: BTreeSet<JobId>,
    /// Inputs that some parent is to make, or may make anew. They may hold `{index}`.
    pub awaited: BTreeSet<RelativePath>,
    /// The most elements that run at once.
    pub throttle: Option<NonZeroU32>,
    pub tags: BTreeSet<Tag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dependency {
    pub parent: JobId,
    pub condition: Condition,
}

/// How a parent must end. An array succeeds only if all its elements do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Condition {
    Ok,
    Any,
    NotOk,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadWorkflow {
    #[error("{0:?} is not a dependency: write ID, or afterok, afterany or afternotok and then :ID[:ID...]")]
    After(String),
    #[error("{0:?} is not a tag: use up to {TAG_BYTES_MAX} letters, digits and any of - _ . : = /")]
    Tag(String),
    #[error("{0:?} is not a throttle: write 1-100%5 to run at most 5 elements at once")]
    Throttle(String),
    #[error(transparent)]
    Indices(#[from] BadIndices),
    #[error("a job waits for at most {PARENTS_MAX} others: make them an array, and wait for that")]
    TooManyParents,
    #[error("a job names at most {AWAITED_MAX} inputs that do not exist yet: name their directory")]
    TooManyAwaited,
    #[error("a job has at most {TAGS_MAX} tags")]
    TooManyTags,
    #[error("the input {0} is to come from another job, and none is named: add --after")]
    NoParent(RelativePath),
    #[error("job {0} would have both to succeed and not to: --input-from implies afterok")]
    Contradiction(JobId),
}

impl Workflow {
    pub fn parents(&self) -> BTreeSet<JobId> {
        self.after.iter().map(|dependency| dependency.parent).collect()
    }

    /// The parents whose outputs must be looked through for inputs.
    pub fn donors(&self) -> BTreeSet<JobId> {
        if self.awaited.is_empty() { self.inputs_from.clone() } else { self.parents() }
    }

    pub fn validate(&self) -> Result<(), BadWorkflow> {
        let asks = |parent, condition| self.after.contains(&Dependency { parent, condition });
        let parents = self.parents();
        if parents.len() > PARENTS_MAX {
            return Err(BadWorkflow::TooManyParents);
        }
        if self.awaited.len() > AWAITED_MAX {
            return Err(BadWorkflow::TooManyAwaited);
        }
        if self.tags.len() > TAGS_MAX {
            return Err(BadWorkflow::TooManyTags);
        }
        if let Some(name) = self.awaited.first().filter(|_| parents.is_empty()) {
            return Err(BadWorkflow::NoParent(name.clone()));
        }
        let torn = parents.into_iter().find(|id| asks(*id, Condition::Ok) && asks(*id, Condition::NotOk));
        torn.map_or(Ok(()), |parent| Err(BadWorkflow::Contradiction(parent)))
    }
}

impl Condition {
    pub const ALL: [Self; 3] = [Self::Ok, Self::Any, Self::NotOk];

    pub fn is_met(self, parent_succeeded: bool) -> bool {
        match self {
            Self::Ok => parent_succeeded,
            Self::Any => true,
            Self::NotOk => !parent_succeeded,
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Ok => "afterok",
            Self::Any => "afterany",
            Self::NotOk => "afternotok",
        }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.condition.word(), self.parent)
    }
}

/// Dependencies as a user writes them: `ID`, `afterany:ID:ID`, or several of those with commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct After(pub Vec<(Condition, String)>);

impl FromStr for After {
    type Err = BadWorkflow;

    fn from_str(text: &str) -> Result<Self, BadWorkflow> {
        let mut wanted = Vec::new();
        for clause in text.to_ascii_lowercase().split(',').map(str::trim) {
            let bad = || BadWorkflow::After(excerpt(clause));
            let named = |word: &str| Condition::ALL.into_iter().find(|known| known.word() == word.trim());
            let (condition, prefixes) = match clause.split_once(':') {
                Some((word, prefixes)) => (named(word).ok_or_else(bad)?, prefixes),
                None if named(clause).is_some() => return Err(bad()),
                None => (Condition::Ok, clause),
            };
            for prefix in prefixes.split(':').map(str::trim) {
                if prefix.is_empty() || !prefix.bytes().all(|letter| letter.is_ascii_alphanumeric()) {
                    return Err(bad());
                }
                wanted.push((condition, prefix.to_owned()));
            }
        }
        Ok(Self(wanted))
    }
}

impl After {
    /// One `CONDITION:ID` for each parent.
    pub fn clauses(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(condition, prefix)| format!("{}:{prefix}", condition.word()))
    }
}

/// An array as a user writes it: `1-100`, or `1-100%5`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub indices: IndexSet,
    pub throttle: Option<NonZeroU32>,
}

impl FromStr for Array {
    type Err = BadWorkflow;

    fn from_str(text: &str) -> Result<Self, BadWorkflow> {
        let Some((indices, most)) = text.split_once('%') else {
            return Ok(Self { indices: text.parse()?, throttle: None });
        };
        let most = most.trim().parse().map_err(|_| BadWorkflow::Throttle(excerpt(&format!("%{most}"))))?;
        Ok(Self { indices: indices.parse()?, throttle: Some(most) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag(String);

impl FromStr for Tag {
    type Err = BadWorkflow;

    fn from_str(text: &str) -> Result<Self, BadWorkflow> {
        let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:=/".contains(letter));
        let fits = plain && (1..=TAG_BYTES_MAX).contains(&text.len());
        fits.then(|| Self(text.to_owned())).ok_or_else(|| BadWorkflow::Tag(excerpt(text)))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn excerpt(text: &str) -> String {
    text.chars().take(80).collect()
}
