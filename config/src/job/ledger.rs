//! The account of what becomes of each directive, so that none is ignored silently.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Directive {
    pub line: usize,
    pub text: String,
    pub fate: Fate,
    pub reason: String,
    /// What it sets, if something later may set that again.
    #[serde(skip)]
    pub(super) setting: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It means the same at every site.
    Kept,
    /// It is put in other terms, or a host puts its own in its place.
    Translated,
    /// It has no effect, and the job's result does not depend on it.
    Dropped,
    /// It is a requirement that only the system that the file was written for can meet.
    HomeOnly,
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kept => "kept",
            Self::Translated => "translated",
            Self::Dropped => "dropped",
            Self::HomeOnly => "home-only",
        })
    }
}

/// A fate with its reason.
#[derive(Clone, Debug)]
pub(super) struct Verdict(pub Fate, pub String);

/// The error says what is wrong with the directive's value.
pub(super) type Judged = Result<Verdict, String>;

pub(super) fn kept(reason: impl Into<String>) -> Verdict {
    Verdict(Fate::Kept, reason.into())
}

pub(super) fn translated(reason: impl Into<String>) -> Verdict {
    Verdict(Fate::Translated, reason.into())
}

pub(super) fn dropped(reason: impl Into<String>) -> Verdict {
    Verdict(Fate::Dropped, reason.into())
}

pub(super) fn home_only(reason: impl Into<String>) -> Verdict {
    Verdict(Fate::HomeOnly, reason.into())
}

impl Verdict {
    /// The verdict on a directive of two parts: the one that its owner most needs to hear.
    pub fn and(self, other: Self) -> Self {
        if other.0 as u8 > self.0 as u8 { other } else { self }
    }
}

/// Verdicts on what many dialects can say.
pub(super) mod common {
    use super::{Verdict, dropped, home_only, translated};

    pub fn account() -> Verdict {
        translated("applies only to a run in place; a host uses its own account and service level")
    }

    pub fn mail() -> Verdict {
        dropped("gridmoot sends no mail")
    }

    pub fn remark() -> Verdict {
        dropped("only a remark")
    }

    pub fn priority() -> Verdict {
        dropped("each site sets its own priorities")
    }

    pub fn tuning() -> Verdict {
        dropped("tunes placement or speed, which a host decides")
    }

    pub fn bookkeeping() -> Verdict {
        dropped("concerns only the scheduler's own commands and records")
    }

    pub fn whole_environment() -> Verdict {
        dropped("only variables that are named leave home: name them with --env")
    }

    pub fn whole_nodes() -> Verdict {
        home_only("asks for whole nodes, whose size differs between sites")
    }

    pub fn named_hosts() -> Verdict {
        home_only("names machines of one site")
    }

    pub fn start_time() -> Verdict {
        home_only("holds the job back, which only its own scheduler does")
    }

    pub fn directory() -> Verdict {
        home_only("names a working directory at home")
    }

    pub fn several_copies() -> Verdict {
        home_only("asks the site to start several copies of the program")
    }

    pub fn unknown() -> Verdict {
        home_only("has no equivalent in gridmoot, and may be a requirement")
    }
}
