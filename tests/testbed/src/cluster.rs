//! Real batch systems, started by the scripts in `tests/clusters`. They need root.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU16, Ordering},
};

use crate::{Bed, Ran, SitePlan};

pub struct Cluster {
    script: PathBuf,
    pub dir: PathBuf,
    pub port: u16,
    arguments: Vec<String>,
    /// What its commands need.
    environment: Vec<(String, String)>,
}

impl Cluster {
    pub fn slurm(bed: &Bed, name: &str, cpus: u32) -> Self {
        Self::up("slurm-cluster", bed.path(name), &[cpus.to_string()])
    }

    /// A pool with no slots only submits, and sends its jobs to `flock_to`.
    pub fn htcondor(bed: &Bed, name: &str, slots: u32, flock_to: Option<&Cluster>) -> Self {
        let ports = flock_to.map(|pool| pool.port.to_string());
        Self::up(
            "htcondor-pool",
            bed.path(name),
            &Vec::from_iter([slots.to_string()].into_iter().chain(ports)),
        )
    }

    fn up(script: &str, dir: PathBuf, options: &[String]) -> Self {
        static TAKEN: AtomicU16 = AtomicU16::new(0);
        let port =
            20_000 + (std::process::id() % 100) as u16 * 100 + TAKEN.fetch_add(2, Ordering::Relaxed) % 100;
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../clusters").join(script);
        let arguments = [port.to_string()].into_iter().chain(options.to_vec()).collect();
        let mut cluster = Self { script, dir, port, arguments, environment: Vec::new() };
        cluster.revive();
        let mut listing = Command::new("bash");
        listing.env_clear().env("PATH", "/usr/bin:/bin").args(["-c", r#"eval "$("$0" env "$1")"; env"#]);
        let listing = Ran::of(listing.arg(&cluster.script).arg(&cluster.dir)).ok();
        let variables = listing.lines().filter_map(|line| line.split_once('='));
        cluster.environment = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        cluster
    }

    /// Starts whichever of its daemons are not running.
    pub fn revive(&self) {
        let status = Command::new(&self.script).arg("up").arg(&self.dir).args(&self.arguments).status();
        assert!(status.unwrap().success(), "{} did not come up", self.dir.display());
    }

    /// One of the batch system's own commands.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.environment.clone()).current_dir(&self.dir);
        command
    }

    pub fn shell(&self, script: &str) -> Ran {
        Ran::of(self.command("sh").args(["-c", script]))
    }

    /// Puts a site in front of this cluster. Its node finds the commands of [`Self::wrap`] first.
    pub fn behind<'a>(&self, site: SitePlan<'a>, kind: &str) -> SitePlan<'a> {
        let set = |site: SitePlan<'a>, (name, value): &(String, String)| match name.as_str() {
            "PATH" => site.variable(name, format!("{}:{value}", self.dir.join("wrappers").display())),
            _ => site.variable(name, value),
        };
        self.environment.iter().fold(site.options(&format!("--manager {kind}")), set)
    }

    /// Stands a shell script in for a command, to inject a fault. It finds the command in `$real`,
    /// and a directory for its notes in `$notes`.
    pub fn wrap(&self, program: &str, script: &str) {
        let (real, notes) = (self.shell(&format!("command -v {program}")).ok(), self.dir.join("wrappers"));
        fs::create_dir_all(&notes).unwrap();
        fs::write(
            notes.join("source"),
            format!("#!/bin/sh\nreal={real} notes={}\n{script}\n", notes.display()),
        )
        .unwrap();
        fs::set_permissions(notes.join("source"), Permissions::from_mode(0o755)).unwrap();
        // Copied by another process, since a file that this one has had open may be busy to exec.
        self.shell(&format!("cd wrappers && cp source draft && mv draft {program}")).ok();
    }

    pub fn unwrap_command(&self, program: &str) {
        fs::remove_file(self.dir.join("wrappers").join(program)).unwrap();
    }

    /// The lines of a file that a stand-in has written in `$notes`.
    pub fn notes(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.dir.join("wrappers").join(name)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = Command::new(&self.script).arg("down").arg(&self.dir).status();
    }
}
