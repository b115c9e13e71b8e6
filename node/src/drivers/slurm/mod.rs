//! Slurm, through its own commands.
//!
//! Jobs are found and cancelled by name, because Slurm reuses ids after a crash of its controller.

mod output;
mod request;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::{FutureExt, future::BoxFuture};
use gridmoot_config::site;
use gridmoot_protocol::{
    ids::{AttemptId, Label},
    step::{Assignment, BatchState},
};
use gridmoot_runner::AttemptDirectory;

use self::request::Launcher;
use super::{Driver, Traits, command::Commands, inventory::Inventory};
use crate::{
    files::{durable, places::Places},
    lock,
};

pub(super) struct Slurm {
    manager: site::Manager,
    settings: site::Slurm,
    commands: Commands,
    launcher: Launcher,
    /// Where `sbatch` said that it sent an attempt, when it named a cluster.
    clusters: Mutex<BTreeMap<AttemptId, Label>>,
}

impl Slurm {
    pub fn start(manager: &site::Manager, settings: &site::Slurm, places: &Places) -> anyhow::Result<Self> {
        ensure!(
            !places.spool.to_string_lossy().contains(['%', '\\']),
            "Slurm would read the % or \\ in {} as a pattern: set another `spool`",
            places.spool.display()
        );
        let conf = settings.conf.iter().map(|path| ("SLURM_CONF".into(), path.into()));
        let bin = places.spool.join("bin");
        Ok(Self {
            manager: manager.clone(),
            settings: settings.clone(),
            commands: Commands::new(&["SLURM_CONF", "SLURM_CONF_SERVER"], conf, settings.command_timeout),
            launcher: install_launcher(&bin)
                .with_context(|| format!("cannot put the runner in {}", bin.display()))?,
            clusters: Mutex::default(),
        })
    }

    fn cluster_option(&self, attempt: AttemptId) -> Option<String> {
        lock(&self.clusters).get(&attempt).map(|cluster| format!("--clusters={cluster}"))
    }
}

fn own_jobs() -> String {
    format!("--user={}", nix::unistd::geteuid())
}

/// Copies this program to where compute nodes see it. Each build has its own name, since a queued
/// job must get the runner that understands its plan.
fn install_launcher(bin: &Path) -> std::io::Result<Launcher> {
    durable::create_private_dir(bin)?;
    let program = fs::metadata("/proc/self/exe")?;
    let runner: PathBuf =
        bin.join(format!("gridmoot-{}-{}-{}", crate::VERSION, program.len(), program.mtime()));
    if !runner.exists() {
        durable::write(&runner, &fs::read("/proc/self/exe")?, 0o700)?;
    }
    let launcher = Launcher { runner, script: bin.join("launch"), environment: bin.join("environment") };
    durable::write(&launcher.script, b"#!/bin/sh\nexec \"$@\"\n", 0o700)?;
    durable::write(&launcher.environment, b"PATH=/usr/bin:/bin\0", 0o600)?;
    Ok(launcher)
}

impl Driver for Slurm {
    fn traits(&self) -> Traits {
        Traits {
            pack_for: Duration::from_secs(20),
            grace: self.settings.grace,
            shared: true,
            spans_machines: true,
            gpu_locks: Vec::new(),
        }
    }

    fn inventory(&self) -> BoxFuture<'_, anyhow::Result<Inventory>> {
        async {
            let format = format!("--Format={}", output::NODE_FORMAT);
            let listing =
                self.commands.run("sinfo", ["--local", "--all", "--noheader", "--Node", &format]).await?;
            output::inventory(&listing)
        }
        .boxed()
    }

    fn submit<'a>(
        &'a self,
        assignment: &'a Assignment,
        directory: &'a AttemptDirectory,
    ) -> BoxFuture<'a, anyhow::Result<BatchState>> {
        async move {
            let printed = self
                .commands
                .run(
                    "sbatch",
                    request::arguments(
                        &self.settings,
                        self.manager.share(&assignment.share.queue),
                        &self.launcher,
                        assignment,
                        directory,
                    ),
                )
                .await?;
            let (id, cluster) = output::submitted(&printed)
                .with_context(|| format!("sbatch printed no job id: {printed:?}"))?;
            tracing::info!(attempt = %assignment.attempt, slurm_job = id, "handed to Slurm");
            lock(&self.clusters).extend(cluster.map(|cluster| (assignment.attempt, cluster)));
            Ok(BatchState::Queued { reason: None })
        }
        .boxed()
    }

    fn states<'a>(
        &'a self,
        attempts: &'a [AttemptId],
    ) -> BoxFuture<'a, anyhow::Result<BTreeMap<AttemptId, BatchState>>> {
        async move {
            let clusters: BTreeSet<Option<String>> =
                attempts.iter().map(|attempt| self.cluster_option(*attempt)).collect();
            let mut states = BTreeMap::new();
            for cluster in clusters {
                // `--all` includes hidden partitions.
                let options = [
                    "--noheader",
                    "--all",
                    "--states=all",
                    &format!("--format={}", output::JOB_FORMAT),
                    &own_jobs(),
                ]
                .map(str::to_owned);
                states.extend(output::jobs(
                    &self.commands.run("squeue", options.into_iter().chain(cluster)).await?,
                ));
            }
            let live = |attempt: &AttemptId| {
                matches!(states.get(attempt), Some(BatchState::Queued { .. } | BatchState::Running))
            };
            attempts
                .iter()
                .filter(|attempt| !live(attempt))
                .for_each(|attempt| drop(lock(&self.clusters).remove(attempt)));
            Ok(states)
        }
        .boxed()
    }

    fn cancel<'a>(&'a self, attempts: &'a [AttemptId]) -> BoxFuture<'a, anyhow::Result<()>> {
        async move {
            for &attempt in attempts {
                let options =
                    ["--quiet".to_owned(), own_jobs(), format!("--name={}", request::job_name(attempt))];
                self.commands.run("scancel", options.into_iter().chain(self.cluster_option(attempt))).await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn pause(&self) -> BoxFuture<'_, ()> {
        tokio::time::sleep(self.settings.poll).boxed()
    }
}
