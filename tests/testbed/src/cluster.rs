//! Real batch systems, started by the scripts in `tests/clusters`. They need root.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU16, Ordering},
};

use crate::{Bed, Ran, Site, SitePlan};

/// The account that `htcondor-pool` runs its pool and its jobs as.
const DAEMON: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Slurm,
    HtCondor,
    GridEngine,
    /// Slurm, behind the script driver and `tests/clusters/slurm-script`.
    Script,
}

impl System {
    pub fn kind(self) -> &'static str {
        self.choose("slurm", "htcondor", "gridengine", "script")
    }

    pub fn submit_command(self) -> &'static str {
        self.by_scheduler("sbatch", "condor_submit", "qsub")
    }

    pub fn query_command(self) -> &'static str {
        self.by_scheduler("squeue", "condor_q", "qstat")
    }

    /// Whichever is meant for the scheduler that really runs the jobs.
    pub fn by_scheduler<T: Copy>(self, slurm: T, htcondor: T, grid_engine: T) -> T {
        self.choose(slurm, htcondor, grid_engine, slurm)
    }

    fn choose<T>(self, slurm: T, htcondor: T, grid_engine: T, script: T) -> T {
        match self {
            Self::Slurm => slurm,
            Self::HtCondor => htcondor,
            Self::GridEngine => grid_engine,
            Self::Script => script,
        }
    }
}

pub struct Cluster {
    pub system: System,
    script: PathBuf,
    pub dir: PathBuf,
    pub port: u16,
    arguments: Vec<String>,
    /// What its commands need.
    environment: Vec<(String, String)>,
}

impl Cluster {
    pub fn slurm(bed: &Bed, name: &str, cpus: u32) -> Self {
        Self::start(bed, System::Slurm, name, cpus, "")
    }

    /// With slurmdbd and a database of its own.
    pub fn slurm_with_accounting(bed: &Bed, name: &str, cpus: u32) -> Self {
        Self::start(bed, System::Slurm, name, cpus, "AccountingStorageType=accounting_storage/slurmdbd")
    }

    pub fn slurm_of_two_machines(bed: &Bed, name: &str, cpus_each: u32) -> Self {
        Self::up(System::Slurm, bed.path(name), &[cpus_each.to_string(), "2".to_owned()])
    }

    /// One machine with 1 GiB for each CPU. `settings` are lines for the configuration of Slurm or
    /// HTCondor, or a script of `qconf` commands.
    pub fn start(bed: &Bed, system: System, name: &str, cpus: u32, settings: &str) -> Self {
        let dir = bed.path(name);
        fs::create_dir_all(&dir).unwrap();
        let one_slot = "NUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = 100%\nSLOT_TYPE_1_PARTITIONABLE = true\n\
                        CLAIM_WORKLIFE = 0\nUPDATE_INTERVAL = 1";
        match system {
            System::Slurm | System::Script => {
                fs::write(dir.join("extra.conf"), format!("{settings}\n")).unwrap()
            }
            System::HtCondor => {
                fs::write(dir.join("local.conf"), format!("{one_slot}\n{settings}\n")).unwrap()
            }
            System::GridEngine => {}
        }
        let cluster = Self::up(system, dir, &[cpus.to_string()]);
        if system == System::GridEngine {
            cluster.shell(&format!("set -e\n{settings}")).ok();
        }
        cluster
    }

    /// A pool with no slots only submits, and sends its jobs to `flock_to`.
    pub fn htcondor(bed: &Bed, name: &str, slots: u32, flock_to: Option<&Cluster>) -> Self {
        let ports = flock_to.map(|pool| pool.port.to_string());
        Self::up(
            System::HtCondor,
            bed.path(name),
            &Vec::from_iter([slots.to_string()].into_iter().chain(ports)),
        )
    }

    fn up(system: System, dir: PathBuf, options: &[String]) -> Self {
        static TAKEN: AtomicU16 = AtomicU16::new(0);
        let port =
            20_000 + (std::process::id() % 100) as u16 * 100 + TAKEN.fetch_add(2, Ordering::Relaxed) % 100;
        let script = script_path(system.by_scheduler("slurm-cluster", "htcondor-pool", "gridengine-cluster"));
        let arguments = [port.to_string()].into_iter().chain(options.to_vec()).collect();
        let mut cluster = Self { system, script, dir, port, arguments, environment: Vec::new() };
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

    /// Starts a site in front of this cluster, which polls it five times a second unless
    /// `settings` say otherwise.
    pub fn host<'a>(&self, site: SitePlan<'a>, settings: &str) -> Site<'a> {
        let mut site = self.behind(site, self.system.kind());
        if !settings.contains("poll =") {
            site = site.manager_setting("poll = '200ms'");
        }
        site = match self.system {
            System::HtCondor => site.account(DAEMON),
            System::Script => site.manager_setting("max_array = 1000"),
            System::Slurm | System::GridEngine => site,
        };
        let site = site.manager_setting(settings).create();
        if self.system == System::Script {
            let (conf, program) = (self.dir.join("slurm.conf"), script_path("slurm-script"));
            let text = format!("SLURM_CONF={} exec {} \"$@\"", conf.display(), program.display());
            self.write_program(&site.dir.join("batch-script"), &text);
        }
        site.start();
        site
    }

    /// A further `[[manager]]` for a site file.
    pub fn as_manager(&self, name: &str) -> String {
        let (kind, dir) = (self.system.kind(), self.dir.display());
        let place = match self.system {
            System::Slurm => format!("slurm_conf = '{dir}/slurm.conf'"),
            System::HtCondor => format!("commands = '{dir}/bin'\ncondor_config = '{dir}/condor_config'"),
            System::GridEngine => {
                format!("commands = '{dir}/clients'\nsge_root = '{dir}'\nsge_qmaster_port = {}", self.port)
            }
            System::Script => panic!("its program lies in its site's directory"),
        };
        let shared = self.dir.with_file_name("shared");
        format!(
            "[[manager]]\nkind = '{kind}'\nname = '{name}'\nlend = 100\npoll = '200ms'\nexpose = {shared:?}\n{place}"
        )
    }

    /// The name of each unfinished job. An array has it once for each of its jobs.
    pub fn job_names(&self) -> Vec<String> {
        let listing = self.system.by_scheduler(
            "squeue --noheader --array --format=%j",
            "condor_q -af JobBatchName",
            r"qstat -xml -g d | sed -n 's|.*<JB_name>\(.*\)</JB_name>|\1|p'",
        );
        self.shell(listing).ok().lines().map(str::to_owned).collect()
    }

    /// Stands a shell script in for a command, to inject a fault. It finds the command in `$real`,
    /// and a directory for its notes in `$notes`.
    pub fn wrap(&self, program: &str, script: &str) {
        let (real, notes) = (self.shell(&format!("command -v {program}")).ok(), self.dir.join("wrappers"));
        fs::create_dir_all(&notes).unwrap();
        // The node may run as another account.
        fs::set_permissions(&notes, Permissions::from_mode(0o777)).unwrap();
        self.write_program(&notes.join(program), &format!("real={real} notes={}\n{script}", notes.display()));
    }

    fn write_program(&self, path: &Path, script: &str) {
        fs::write(self.dir.join("source"), format!("#!/bin/sh\n{script}\n")).unwrap();
        // Copied by another process, since a file that this one has had open may be busy to exec.
        self.shell(&format!("install -m 755 source draft && mv draft {}", path.display())).ok();
    }

    /// Makes a file in `$notes`, for a stand-in to see.
    pub fn signal(&self, name: &str) {
        fs::write(self.dir.join("wrappers").join(name), "").unwrap();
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

fn script_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../clusters").join(name)
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = Command::new(&self.script).arg("down").arg(&self.dir).status();
    }
}
