//! Gives a job the modules and data sets that it names.

use std::{collections::BTreeMap, path::PathBuf};

use gridmoot_protocol::requirements::Requirements;
use serde::{Deserialize, Serialize};

use crate::commands;

/// All that varies comes as arguments, so no name is ever read as a command. `BASH_ENV` brings
/// `module` back where a plain `sh` in between has dropped the exported function.
const PRELUDE: &str = r#"
gridmoot_init=$1 gridmoot_path=$2 gridmoot_loads=$5
printf %s "$4" >"$3" || exit
export MODULERCFILE=$3 MODULEPATH=$gridmoot_path
shift 5
gridmoot_command=("$@")
set --
. "$gridmoot_init" >&2
export -f module || exit
export BASH_ENV=$MODULESHOME/init/bash
[[ -f $BASH_ENV ]] || BASH_ENV=$gridmoot_init
for gridmoot_module in $gridmoot_loads; do
    module load "$gridmoot_module" >&2 || { echo "gridmoot: cannot load the module $gridmoot_module" >&2; exit 1; }
done
exec -- "${gridmoot_command[@]}"
"#;
const BASH: &str = "/bin/bash";
const STAND_IN: &str = include_str!("software/module");

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Software {
    /// At a host that has a module system, for a job that names software or that inherits none in place.
    pub modules: Option<Modules>,
    /// The path of each data set, under the name of its variable.
    pub data: BTreeMap<String, String>,
    /// What the host has lost since it accepted the job, which then must not start.
    pub lost: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Modules {
    /// The script that defines `module` for bash.
    pub init: PathBuf,
    pub path: Vec<PathBuf>,
    /// The host's own module for each name that the job may use.
    pub aliases: BTreeMap<String, String>,
    /// Loaded before the command.
    pub loads: Vec<String>,
}

impl Software {
    /// Gives `module` to a script that gets no module system, and returns the files for that.
    pub(crate) fn stand_ins(
        &self,
        named: &Requirements,
        scratch: &str,
        env: &mut BTreeMap<String, String>,
    ) -> Vec<(String, Vec<u8>)> {
        if self.modules.is_some() {
            return Vec::new();
        }
        env.insert("GRIDMOOT_SOFTWARE".to_owned(), Vec::from_iter(named.all_software().cloned()).join(" "));
        commands::supply(&[("module", STAND_IN), ("ml", STAND_IN)], scratch, env)
    }

    /// What defines `module` in a shell that inherits no function. It has no line end, so that the
    /// script's lines keep their numbers.
    pub(crate) fn preface(&self, interpreter: &[String]) -> String {
        if self.modules.is_none() || interpreter.first().is_some_and(|program| is_plain_sh(program)) {
            return String::new();
        }
        // It may follow `env` and its options.
        let words = interpreter.iter().flat_map(|word| word.split_whitespace());
        let preface = words.filter_map(|word| word.rsplit('/').next()).find_map(|shell| match shell {
            "csh" | "tcsh" => Some(r#"source "$MODULESHOME/init/csh" || exit 1; "#.to_owned()),
            "zsh" | "ksh" => Some(format!(r#". "$MODULESHOME/init/{shell}" || exit; "#)),
            "sh" | "dash" => Some(r#". "$MODULESHOME/init/sh" || exit; "#.to_owned()),
            _ => None,
        });
        preface.unwrap_or_default()
    }

    /// `command`, in a shell that has the module system and has loaded what the job needs.
    pub(crate) fn around(&self, command: &[String], scratch: &str) -> Vec<String> {
        let Some(Modules { init, path, aliases, loads }) = &self.modules else { return command.to_vec() };
        // Both module systems read this form, so an alias holds however the job comes by `module`.
        let aliases = aliases.iter().map(|(alias, module)| format!("module-alias {alias} {module}\n"));
        let mut words = [BASH, "-c", PRELUDE, "gridmoot"].map(str::to_owned).to_vec();
        words.extend([
            init.display().to_string(),
            Vec::from_iter(path.iter().map(|directory| directory.display().to_string())).join(":"),
            format!("{scratch}/.gridmoot-modulerc"),
            format!("#%Module\n{}", String::from_iter(aliases)),
            loads.join(" "),
        ]);
        match command {
            // Where `sh` is bash it inherits `module`, and scripts rely on that.
            [shell, rest @ ..] if is_plain_sh(shell) => {
                words.extend([BASH, "--posix"].map(str::to_owned));
                words.extend_from_slice(rest);
            }
            _ => words.extend_from_slice(command),
        }
        words
    }
}

fn is_plain_sh(program: &str) -> bool {
    ["sh", "/bin/sh", "/usr/bin/sh"].contains(&program)
}
