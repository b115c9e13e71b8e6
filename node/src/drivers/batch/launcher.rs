//! The runner where compute nodes see it, and the batch script that starts it.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use gridmoot_runner::AttemptDirectory;

use crate::{drivers::submission::Submission, files::durable};

pub struct Launcher {
    pub runner: PathBuf,
}

impl Launcher {
    pub fn install(spool: &Path) -> anyhow::Result<Self> {
        let is_text = spool.to_str().is_some_and(|path| !path.contains(char::is_control));
        ensure!(is_text, "a batch script cannot name {spool:?}: set another `spool`");
        let bin = spool.join("bin");
        let runner =
            copy_own_program(&bin).with_context(|| format!("cannot put the runner in {}", bin.display()))?;
        Ok(Self { runner })
    }

    /// `position` names the variable in which the batch system numbers an array's jobs from 1.
    pub fn script(&self, submission: &Submission, position: &str) -> String {
        let choose = |directory: &AttemptDirectory| {
            format!("set -- {} {}", quoted(&directory.0), quoted(&directory.runner_log()))
        };
        let choice = match submission.directories.as_slice() {
            [only] => choose(only),
            several => {
                let case = |(directory, number)| format!("{number}) {} ;;\n", choose(directory));
                let cases: String = several.iter().zip(1..).map(case).collect();
                format!("case ${position} in\n{cases}*) exit 1 ;;\nesac")
            }
        };
        format!("#!/bin/sh\n{choice}\nexec {} runner \"$1\" >>\"$2\" 2>&1\n", quoted(&self.runner))
    }
}

/// Each build has its own name, since a queued job must get the runner that understands its plan.
fn copy_own_program(bin: &Path) -> io::Result<PathBuf> {
    durable::create_private_dir(bin)?;
    // Other accounts run it too, and can reach it only once the spool is opened to them.
    fs::set_permissions(bin, std::os::unix::fs::PermissionsExt::from_mode(0o711))?;
    let program = fs::metadata("/proc/self/exe")?;
    let runner = bin.join(format!("gridmoot-{}-{}-{}", crate::VERSION, program.len(), program.mtime()));
    if !runner.exists() {
        durable::write(&runner, &fs::read("/proc/self/exe")?, 0o755)?;
    }
    Ok(runner)
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::drivers::submission::samples::{submission, terms};

    #[test]
    fn each_position_starts_the_runner_in_its_own_directory_whatever_its_name() {
        let spool = tempfile::Builder::new().prefix("it's $(odd) %j ").tempdir().unwrap();
        let directories: Vec<_> = ["a", "b"].map(|name| AttemptDirectory(spool.path().join(name))).into();
        directories.iter().for_each(|directory| fs::create_dir(&directory.0).unwrap());
        let array = Submission { directories: directories.clone(), ..submission(2, terms()) };
        let script = Launcher { runner: "/bin/echo".into() }.script(&array, "PLACE");

        assert!(Command::new("sh").args(["-c", &script]).env("PLACE", "2").status().unwrap().success());

        let said = fs::read_to_string(directories[1].runner_log()).unwrap();
        assert_eq!(said, format!("runner {}\n", directories[1].0.display()));
        assert!(!directories[0].runner_log().exists());
    }
}
