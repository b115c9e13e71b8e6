//! The systems that are timed.

use std::fs;

use gridmoot_testbed::{Bed, Ran, Site, cluster::Cluster};

pub const SLOTS: u32 = 8;

pub trait Contender {
    fn name(&self) -> &'static str;

    /// Runs `date` at the other site, and returns the seconds since 1970 that it printed.
    fn run_clock(&self) -> f64;

    /// Returns once every element has succeeded.
    fn run_array(&self, elements: u32);
}

/// With default settings: flushed, encrypted and sandboxed.
pub struct Gridmoot<'a> {
    home: Site<'a>,
    _away: Site<'a>,
}

impl<'a> Gridmoot<'a> {
    pub fn start(bed: &'a Bed) -> Self {
        let (home, _away) = bed.pair(SLOTS);
        Self { home, _away }
    }
}

impl Contender for Gridmoot<'_> {
    fn name(&self) -> &'static str {
        "gridmoot"
    }

    fn run_clock(&self) -> f64 {
        self.home.cli("run -- /bin/date +%s.%N").ok().parse().unwrap()
    }

    fn run_array(&self, elements: u32) {
        self.home.wait(&self.home.cli(&format!("submit --array 1-{elements} -- /bin/true")).ok()).ok();
    }
}

/// Two HTCondor pools, tuned for speed by `tests/clusters/htcondor-pool`.
pub struct Flocking {
    home: Cluster,
    _away: Cluster,
}

impl Flocking {
    pub fn start(bed: &Bed) -> Self {
        let _away = Cluster::htcondor(bed, "condor-away", SLOTS, None);
        Self { home: Cluster::htcondor(bed, "condor-home", 0, Some(&_away)), _away }
    }

    fn run(&self, job: &str, count: u32) {
        let work = self.home.dir.join("work");
        let _ = fs::remove_file(work.join("log"));
        // Without the empty list of outputs, flocked jobs are four times slower.
        let common = "transfer_executable = false\nshould_transfer_files = yes\ntransfer_output_files = \"\"\nlog = log";
        fs::write(work.join("job"), format!("{job}\n{common}\nqueue {count}\n")).unwrap();
        Ran::of(self.home.command("condor_submit").arg("job").current_dir(&work)).ok();
        Ran::of(self.home.command("condor_wait").arg("log").current_dir(&work)).ok();
        let succeeded = fs::read_to_string(work.join("log")).unwrap().matches("(return value 0)").count();
        assert_eq!(succeeded, count as usize);
    }
}

impl Contender for Flocking {
    fn name(&self) -> &'static str {
        "HTCondor flocking"
    }

    fn run_clock(&self) -> f64 {
        self.run("executable = /bin/date\narguments = +%s.%N\noutput = clock", 1);
        fs::read_to_string(self.home.dir.join("work/clock")).unwrap().trim().parse().unwrap()
    }

    fn run_array(&self, elements: u32) {
        self.run("executable = /bin/true", elements);
    }
}
