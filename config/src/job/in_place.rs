//! What matters of a script only when it runs in place.

use super::{Directive, Fate, JobFile, ledger::common, script};
use crate::source::{FileError, Source};

/// The directives that have no meaning for a job that travels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AtHome {
    /// Where it starts, if its directives say. It may be relative to the submit directory.
    pub directory: Option<String>,
    /// It asks to be held until its owner releases it.
    pub held: bool,
    /// Whether it inherits all its submitter's variables, if its directives say.
    pub inherits_all: Option<bool>,
    /// Whether the scheduler chooses the name of the output log, and of the error log.
    pub default_logs: [bool; 2],
    /// Grid Engine's parallel environment.
    pub parallel_environment: Option<String>,
}

impl JobFile {
    /// Whether it is a script that stays at home, among its owner's files.
    pub fn runs_in_place(&self) -> bool {
        self.is_tied_to_its_directory() || self.script.is_some() && self.home_only().next().is_some()
    }

    /// A script as its own scheduler reads it, to which `#MOOT` lines are comments.
    pub fn parse_as_scheduler(source: &Source) -> Result<Self, FileError> {
        let is_ours = |line: &&str| line.trim_start().to_uppercase().starts_with(script::MOOT);
        let lines = source.text().lines().map(|line| if is_ours(&line) { "#" } else { line });
        Self::parse(&Source::from_bytes(source.file_name(), Vec::from_iter(lines).join("\n").as_bytes())?)
    }
}

impl Directive {
    /// Whether a start that passed over this home-only directive could come too early.
    pub fn delays_the_start(&self) -> bool {
        self.reason == common::start_time().1 || self.waits_for_jobs()
    }

    pub fn waits_for_jobs(&self) -> bool {
        self.fate == Fate::HomeOnly && self.reason.contains("waits")
    }

    /// Whether it has no effect in place, unless its own scheduler reads it.
    pub fn is_lost_in_place(&self) -> bool {
        let holds = [common::directory(), common::whole_environment()].iter().any(|it| it.1 == self.reason);
        matches!(self.fate, Fate::Dropped | Fate::HomeOnly) && !holds
    }
}
