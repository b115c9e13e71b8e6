//! What is handed to a batch system at once: one attempt, or consecutive ones as a native array.

use std::{fmt, str::FromStr};

use gridmoot_protocol::{
    ids::{AttemptId, Label, User, UserName},
    resources::{CPUS, Quantities},
    share::per_machine,
    spec::Spec,
    step::Assignment,
};
use gridmoot_runner::AttemptDirectory;

pub const TAG_PREFIX: &str = "gridmoot-";

#[derive(Debug)]
pub struct Submission {
    pub tag: Tag,
    pub terms: Terms,
    /// One for each attempt, in order.
    pub directories: Vec<AttemptDirectory>,
}

/// All that a batch system is told of an attempt. Only the constraints are a user's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub queue: Label,
    pub owner: Option<User>,
    pub guest: bool,
    /// The account to run it as, if not the node's own.
    pub account: Option<UserName>,
    pub grant: Quantities,
    pub tasks: u32,
    pub machines: u32,
    pub seconds: Option<u64>,
    /// Those of the site's own user that its site file does not translate. A guest has none.
    pub constraints: Vec<String>,
}

/// A submission's name in the batch system: `gridmoot-JOB-ATTEMPT`, or `gridmoot-JOB-FIRST-LAST`
/// for an array, whose positions count from 1. It alone says which attempts a listing is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub first: AttemptId,
    pub count: u32,
}

impl Terms {
    pub fn of(assignment: &Assignment, spec: Option<&Spec>) -> Self {
        let own = spec.filter(|_| !assignment.guest);
        Self {
            queue: assignment.share.queue.clone(),
            owner: spec.map(|spec| spec.owner.clone()),
            guest: assignment.guest,
            account: assignment.account.clone(),
            grant: assignment.grant.clone(),
            tasks: assignment.tasks,
            machines: assignment.machines,
            seconds: assignment.allocation_seconds,
            constraints: own
                .map(|spec| spec.part().requirements.home_constraints.clone())
                .unwrap_or_default(),
        }
    }

    pub fn on_each_machine(&self) -> Quantities {
        per_machine(&self.grant, self.tasks, self.machines)
    }

    pub fn cpus_per_task(&self) -> u64 {
        (self.grant.get(CPUS) / u64::from(self.tasks.max(1))).max(1)
    }

    /// The owner, without the characters that a batch system would take for an escape or a macro.
    pub fn plain_owner(&self) -> Option<String> {
        self.owner.as_ref().map(|owner| owner.to_string().replace(['\\', '$'], "_"))
    }
}

/// Rounded up.
pub fn mebibytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

impl Tag {
    pub fn is_array(&self) -> bool {
        self.count > 1
    }

    pub fn attempts(self) -> impl Iterator<Item = AttemptId> {
        (0..self.count).map(move |offset| AttemptId { number: self.first.number + offset, ..self.first })
    }

    /// A plain job has no position. Nor has the record of an array as a whole, which is no attempt.
    pub fn attempt_at(&self, position: Option<u32>) -> Option<AttemptId> {
        let offset = if self.is_array() { position?.checked_sub(1)? } else { 0 };
        (offset < self.count).then(|| AttemptId { number: self.first.number + offset, ..self.first })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TAG_PREFIX}{}", self.first)?;
        if self.is_array() { write!(f, "-{}", self.first.number + (self.count - 1)) } else { Ok(()) }
    }
}

impl FromStr for Tag {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parsed = || {
            let name = text.trim().strip_prefix(TAG_PREFIX)?;
            if let Ok(first) = name.parse() {
                return Some(Self { first, count: 1 });
            }
            let (first, last) = name.rsplit_once('-')?;
            let first: AttemptId = first.parse().ok()?;
            Some(Self { first, count: last.parse::<u32>().ok()?.checked_sub(first.number)?.checked_add(1)? })
        };
        parsed().ok_or(())
    }
}

#[cfg(test)]
pub mod samples {
    use gridmoot_protocol::{ids::JobId, resources::MEMORY};

    use super::*;

    /// As it is written in a tag.
    pub const JOB: &str = "0000000000000000";

    pub fn attempt(number: u32) -> AttemptId {
        AttemptId { job: JobId([0; 10]), number }
    }

    /// A guest's 1.5 GiB over 4 CPUs.
    pub fn terms() -> Terms {
        Terms {
            queue: "short".parse().unwrap(),
            owner: "ada@north".parse().ok(),
            guest: true,
            account: None,
            grant: Quantities::from_iter([(CPUS, 4), (MEMORY, 3 << 29)]),
            tasks: 1,
            machines: 1,
            seconds: Some(29),
            constraints: Vec::new(),
        }
    }

    pub fn submission(count: u32, terms: Terms) -> Submission {
        let tag = Tag { first: attempt(7), count };
        let directory = |attempt: AttemptId| AttemptDirectory(format!("/spool/{}", attempt.number).into());
        Submission { tag, terms, directories: tag.attempts().map(directory).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::{samples::*, *};

    #[test]
    fn a_tag_alone_gives_the_attempt_at_each_position() {
        let tag: Tag = format!("gridmoot-{JOB}-7-9").parse().unwrap();
        assert_eq!(tag.to_string(), format!("gridmoot-{JOB}-7-9"));
        let found = [None, Some(0), Some(1), Some(3), Some(4)].map(|position| tag.attempt_at(position));
        assert_eq!(found, [None, None, Some(attempt(7)), Some(attempt(9)), None]);
        let lone: Tag = format!("gridmoot-{JOB}-7").parse().unwrap();
        assert_eq!(lone.attempt_at(None), Some(attempt(7)));
    }

    #[test]
    fn other_names_are_no_tags() {
        for name in [
            "gridmoot-x-1",
            "analysis",
            &format!("gridmoot-{JOB}-9-7"),
            &format!("gridmoot-{JOB}-0-4294967295"),
        ] {
            assert_eq!(name.parse::<Tag>(), Err(()), "{name}");
        }
    }
}
