//! The languages of job files, and how a file shows which it is in.

use std::fmt;

use serde::Serialize;

use super::{description, script};
use crate::source::Source;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Native,
    /// A script with no directives, or only `#MOOT` lines.
    Script,
    Slurm,
    Pbs,
    GridEngine,
    HtCondor,
    Jsdl,
    Rsl,
    Gt4,
    Xrsl,
}

impl Dialect {
    /// The contents decide. The file's name only settles what they leave open.
    pub fn of(source: &Source) -> Self {
        let first_line = source.text().trim_start().lines().next().unwrap_or_default();
        if first_line.starts_with("#!") && !first_line.contains("condor_submit") {
            return script::dialect(source).unwrap_or(Self::Script);
        }
        let extension = source.extension();
        if extension == "toml" || source.has_any_key(&["command"]).unwrap_or(false) {
            return Self::Native;
        }
        let by_name = match extension.as_str() {
            "sh" | "bash" | "slurm" | "sbatch" | "pbs" | "sge" => Self::Script,
            _ => Self::Native,
        };
        script::dialect(source).or_else(|| description::dialect(source)).unwrap_or(by_name)
    }

    pub fn is_script(self) -> bool {
        matches!(self, Self::Script | Self::Slurm | Self::Pbs | Self::GridEngine)
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "gridmoot job file",
            Self::Script => "script",
            Self::Slurm => "Slurm script",
            Self::Pbs => "PBS script",
            Self::GridEngine => "Grid Engine script",
            Self::HtCondor => "HTCondor submit file",
            Self::Jsdl => "JSDL document",
            Self::Rsl => "Globus RSL description",
            Self::Gt4 => "Globus GT4 description",
            Self::Xrsl => "ARC xRSL description",
        })
    }
}
