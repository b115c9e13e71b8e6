//! The directory in which one test's federation lives.

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{
    Site, SitePlan, await_that,
    witness::{Starts, Witness},
};

pub struct Bed {
    root: TempDir,
    witness: Witness,
    /// The directory of the site that invites the others.
    pub(crate) founder: Mutex<Option<PathBuf>>,
}

impl Default for Bed {
    fn default() -> Self {
        // Not /tmp, which is often in memory, and which a sandbox replaces with its own.
        let root = tempfile::Builder::new().prefix("gridmoot-test-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(root.path().join("shared")).unwrap();
        // Other accounts may not be able to reach the build directory.
        let built = std::env::current_exe().unwrap();
        let built = built.ancestors().skip(1).map(|dir| dir.join("gridmoot")).find(|path| path.is_file());
        let (built, program) = (built.expect("gridmoot is built"), root.path().join("gridmoot"));
        if fs::hard_link(&built, &program).is_err() {
            // In a process of its own: a copy that this one held open could not be executed.
            crate::Ran::of(std::process::Command::new("cp").arg(built).arg(program)).ok();
        }
        let witness = Witness::listen(&root.path().join("shared/starts"));
        Self { root, witness, founder: Mutex::default() }
    }
}

impl Bed {
    /// A site that lends all that it has. The first founds the federation.
    pub fn site(&self, name: &str) -> SitePlan<'_> {
        SitePlan::new(self, name)
    }

    /// A user's own machine. It has no site, and its commands need a login.
    pub fn laptop(&self, name: &str) -> Site<'_> {
        SitePlan::new(self, name).laptop()
    }

    /// Has this admin invite the sites that are made from now on.
    pub fn invite_through(&self, admin: &Site) {
        *self.founder.lock().unwrap() = Some(admin.dir.clone());
    }

    /// A site that only submits, and a host with this many slots.
    pub fn pair(&self, slots: u32) -> (Site<'_>, Site<'_>) {
        let (home, away) = (self.site("home").slots(0).start(), self.site("away").slots(slots).start());
        self.await_mesh(&[&home, &away]);
        (home, away)
    }

    pub fn await_mesh(&self, sites: &[&Site]) {
        for site in sites {
            let others = sites.iter().filter(|other| other.name != site.name);
            others.for_each(|other| site.await_peer(&other.name, "up"));
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// A shell command by which a job tells the test that it has started.
    pub fn mark_start(&self) -> String {
        let pipe = self.path("shared/starts");
        format!("echo $GRIDMOOT_JOB_ID $GRIDMOOT_ARRAY_INDEX $GRIDMOOT_SITE >{}", pipe.display())
    }

    /// A shell command that marks the start, and then waits until the test calls [`Self::open`].
    pub fn hold_at(&self, gate: &str) -> String {
        let gate = self.path("shared").join(gate);
        format!("{}; until [ -e {} ]; do sleep 0.05; done", self.mark_start(), gate.display())
    }

    pub fn open(&self, gate: &str) {
        fs::write(self.path("shared").join(gate), "").unwrap();
    }

    pub fn starts(&self) -> Starts {
        self.witness.starts()
    }

    /// The site of each start, in the order of jobs and indices.
    pub fn start_sites(&self) -> Vec<String> {
        self.starts().into_values().flatten().collect()
    }

    #[track_caller]
    pub fn await_starts(&self, count: usize) {
        await_that(&format!("{count} starts"), || self.start_sites().len() >= count);
    }

    #[track_caller]
    pub fn assert_each_started_once(&self, elements: usize) {
        let starts = self.starts();
        let repeated: Vec<_> = starts.iter().filter(|(_, sites)| sites.len() > 1).collect();
        assert!(repeated.is_empty(), "started more than once: {repeated:?}");
        assert_eq!(starts.len(), elements);
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        // Jobs outlive their nodes.
        kill_processes_naming(self.root.path());
    }
}

/// The processes that have this text in their command line.
pub fn processes_naming(text: &str) -> Vec<Pid> {
    let names = |pid: &i32| {
        let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&command).contains(text)
    };
    let pids = fs::read_dir("/proc").unwrap().flatten();
    pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(names)
        .map(Pid::from_raw)
        .collect()
}

pub fn kill_processes_naming(path: &Path) {
    await_that("processes to die", || {
        let found = processes_naming(path.to_str().unwrap());
        for pid in &found {
            let _ = kill(*pid, Signal::SIGKILL);
        }
        found.is_empty()
    });
}

/// An address that no other test uses, at a port below those that outgoing connections take.
pub fn fresh_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let (taken, [low, high, ..]) = (TAKEN.fetch_add(1, Ordering::Relaxed), std::process::id().to_le_bytes());
    (Ipv4Addr::new(127, high, low, 2 + (taken % 250) as u8), 17410 + (taken / 250) as u16).into()
}
