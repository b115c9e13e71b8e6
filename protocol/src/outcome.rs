//! How elements end, and what a host reports of an attempt.

use std::{fmt, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{
    files::Blob,
    index_set::IndexSet,
    time::{Timestamp, describe_seconds},
};

/// The most elements in one attempt.
pub const PACK_MAX: usize = 1024;
const TEXT_BYTES_MAX: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(u8),
    /// The command could not be executed.
    NotStarted(String),
    TimeLimit {
        seconds: u64,
    },
    OutOfMemory {
        limit: u64,
    },
    OutOfDisk {
        limit: u64,
    },
    /// The batch system ended the allocation.
    Killed(Kill),
    /// The command exited 0, but its outputs are not all there.
    Incomplete(String),
    Cancelled,
    /// It may have run, and the host has no record of its end.
    Lost(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kill {
    TimeLimit,
    OutOfMemory,
    NodeFailure,
    Preempted,
    /// Removed or signalled at the host.
    Removed,
}

impl Ending {
    pub fn is_success(&self) -> bool {
        *self == Self::Exited(0)
    }

    /// Whether the host is to blame, so that the same job might succeed at another try.
    pub fn is_mishap(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Killed(Kill::NodeFailure | Kill::Preempted))
    }

    /// The code that a shell would give, and 0 only for success.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Exited(code) => *code,
            Self::Signalled(signal) => signal.saturating_add(128),
            Self::NotStarted(_) => 127,
            Self::TimeLimit { .. } | Self::Killed(Kill::TimeLimit) => 124,
            Self::OutOfMemory { .. } | Self::Killed(Kill::OutOfMemory) => 137,
            Self::Cancelled => 130,
            Self::OutOfDisk { .. } | Self::Killed(_) | Self::Incomplete(_) | Self::Lost(_) => 125,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}"),
            Self::NotStarted(reason) => write!(f, "could not start: {reason}"),
            Self::TimeLimit { seconds } => {
                write!(
                    f,
                    "reached its time limit of {} (ask for more with --time)",
                    describe_seconds(*seconds)
                )
            }
            Self::OutOfMemory { limit } => {
                write!(f, "went over its memory limit of {} (ask for more with --memory)", ByteSize(*limit))
            }
            Self::OutOfDisk { limit } => {
                write!(f, "wrote more than the {} that its host had room for", ByteSize(*limit))
            }
            Self::Killed(kill) => f.write_str(match kill {
                Kill::TimeLimit => "was killed at the batch system's time limit (set --time)",
                Kill::OutOfMemory => {
                    "was killed by the batch system for lack of memory (ask for more with --memory)"
                }
                Kill::NodeFailure => "was killed when its machine failed",
                Kill::Preempted => "was preempted by the batch system",
                Kill::Removed => "was stopped at its host, by an admin or the batch system",
            }),
            Self::Incomplete(reason) => write!(f, "exited with code 0, but {reason}"),
            Self::Cancelled => f.write_str("was cancelled"),
            Self::Lost(reason) => write!(f, "may have run, but {reason}"),
        }
    }
}

/// A stretch of an attempt's bundle, the one file that holds its logs and outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogStream {
    Stdout,
    Stderr,
}

impl LogStream {
    pub const BOTH: [LogStream; 2] = [Self::Stdout, Self::Stderr];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub started: Timestamp,
    pub wall: Duration,
    pub cpu: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementResult {
    pub index: u32,
    pub ending: Ending,
    pub usage: Usage,
    /// Indexed by [`LogStream`].
    pub logs: [Span; 2],
    /// A tar archive, or nothing.
    pub outputs: Span,
    /// What the owner should know although it is no failure, such as a link that was left behind.
    pub remark: Option<String>,
}

impl ElementResult {
    /// A result with no logs and no outputs.
    pub fn bare(index: u32, ending: Ending) -> Self {
        Self {
            index,
            ending,
            usage: Usage::default(),
            logs: Default::default(),
            outputs: Span::default(),
            remark: None,
        }
    }
}

/// The end of an attempt. An element with no result here did not start and never will.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub results: Vec<ElementResult>,
    pub bundle: Option<Blob>,
    /// What went wrong at the host, if that is why elements did not start.
    pub fault: Option<String>,
}

impl Report {
    pub fn unstarted(fault: Option<String>) -> Self {
        Self { fault: fault.map(brief), ..Self::default() }
    }

    pub fn lost(indices: &IndexSet, reason: &str) -> Self {
        let results = indices.iter().map(|index| ElementResult::bare(index, Ending::Lost(brief(reason))));
        Self { results: results.collect(), ..Self::default() }
    }

    /// For a host that was restored, and so cannot say of any element that it did not start.
    pub(crate) fn with_rest_lost(mut self, awarded: &IndexSet) -> Self {
        let reason = "its host was restored from a backup, and has no record of it";
        self.results.extend(Self::lost(&awarded.without(&self.started()), reason).results);
        self.results.sort_by_key(|result| result.index);
        self
    }

    pub fn started(&self) -> IndexSet {
        self.results.iter().map(|result| result.index).collect()
    }

    /// Whether this can be the report of an attempt at `awarded`.
    pub fn is_well_formed(&self, awarded: &IndexSet) -> bool {
        let size = self.bundle.map_or(0, |bundle| bundle.size);
        let inside = |span: &Span| span.offset.checked_add(span.length).is_some_and(|end| end <= size);
        self.results.is_sorted_by(|a, b| a.index < b.index)
            && self.results.iter().all(|result| {
                awarded.contains(result.index)
                    && result.logs.iter().chain([&result.outputs]).all(inside)
                    && result.is_brief()
            })
    }
}

impl ElementResult {
    fn is_brief(&self) -> bool {
        let reason = match &self.ending {
            Ending::NotStarted(text) | Ending::Incomplete(text) | Ending::Lost(text) => Some(text),
            _ => None,
        };
        reason.into_iter().chain(&self.remark).all(|text| text.len() <= TEXT_BYTES_MAX)
    }
}

/// Cuts an explanation to the size that messages and records allow.
pub fn brief(text: impl Into<String>) -> String {
    let mut text = text.into();
    text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
    text
}
