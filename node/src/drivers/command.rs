//! Runs a batch system's commands, with a clean environment and a time limit.

use std::{ffi::OsString, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use tokio::process::Command;

pub struct Commands {
    /// Variables such as `SBATCH_*` and `SQUEUE_*` would change what a command means.
    environment: Vec<(OsString, OsString)>,
    timeout: Duration,
}

impl Commands {
    /// `kept` names the node's variables that the commands need, and `set` overrides them.
    pub fn new(
        kept: &[&str],
        set: impl IntoIterator<Item = (OsString, OsString)>,
        timeout: Duration,
    ) -> Self {
        let kept = ["PATH", "LD_LIBRARY_PATH"].iter().chain(kept);
        let inherited = kept.filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        Self { environment: inherited.chain(set).collect(), timeout }
    }

    /// Returns what the command printed, if it succeeded.
    pub async fn run(
        &self,
        program: &str,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> anyhow::Result<String> {
        let mut command = Command::new(program);
        command.args(arguments.into_iter().map(Into::into)).env_clear().envs(self.environment.clone());
        command.current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        let Ok(output) = tokio::time::timeout(self.timeout, command.output()).await else {
            bail!("{program} did not answer within {}", humantime::format_duration(self.timeout));
        };
        let output = output.with_context(|| format!("cannot run {program}; is it on the node's PATH?"))?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            bail!(
                "{program} failed ({}): {}",
                output.status,
                complaint.split_whitespace().collect::<Vec<_>>().join(" ")
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
