//! Many real nodes on one machine: they meet, idle, place jobs, and lose the founder and every super-peer.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{Bed, Site, await_that};

/// Of the sites that are no super-peer, so many submit.
const ORIGINS: usize = 5;

pub struct Crowd<'a> {
    bed: &'a Bed,
    pub sites: Vec<Site<'a>>,
}

impl<'a> Crowd<'a> {
    /// With default settings. Each site has one slot and software of its own.
    pub fn start(bed: &'a Bed, size: usize) -> Self {
        let plan = |number| {
            bed.site(&format!("site{number}"))
                .slots(1)
                .manager_setting(&format!("software = ['only{number}']"))
        };
        let sites = Vec::from_iter(
            [plan(0).start()].into_iter().chain((1..size).map(|number| plan(number).create())),
        );
        sites[1..].iter().for_each(Site::start);
        Self { bed, sites }
    }

    fn listed(site: &Site, is_wanted: impl Fn(&serde_json::Value) -> bool) -> Vec<usize> {
        let sites = site.cli("sites --json").json();
        let names = sites
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| is_wanted(it))
            .map(|it| it["name"].as_str().unwrap());
        names.map(|name| name["site".len()..].parse().unwrap()).collect()
    }

    /// Until each site has listed every other as up.
    pub fn await_acquaintance(&self) {
        for site in &self.sites {
            let knows_all =
                || Self::listed(site, |other| other["state"] == "up").len() == self.sites.len() - 1;
            await_that(&format!("{} to find all the others", site.name), knows_all);
        }
    }

    pub fn super_peers(&self) -> Vec<usize> {
        let says_so = |number: &usize| {
            Self::listed(&self.sites[*number], |it| it["state"] == "home" && it["super_peer"] == true)
                == [*number]
        };
        (0..self.sites.len()).filter(says_so).collect()
    }

    /// Each node's resident memory, in bytes.
    pub fn memory(&self) -> Vec<u64> {
        let resident = |site: &Site| {
            let status = fs::read_to_string(format!("/proc/{}/status", site.pid())).unwrap();
            let kibibytes =
                status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
            kibibytes.unwrap().parse::<u64>().unwrap() << 10
        };
        self.sites.iter().map(resident).collect()
    }

    /// A job that only `host` can run, which its origin must search for.
    fn send(&self, origin: usize, host: usize, script: &str) -> (usize, String) {
        (origin, self.sites[origin].submit(&format!("--needs only{host}"), script))
    }

    /// Kills the founder and the super-peers while jobs run from, at and beside them. Returns how long
    /// it then takes for jobs to start at sites that their origins had never dealt with.
    pub fn lose_the_centre(&self) -> Duration {
        let serving = self.super_peers();
        let (centre, others): (Vec<usize>, Vec<usize>) =
            (0..self.sites.len()).partition(|it| *it == 0 || serving.contains(it));
        let (origins, mut hosts) = (&others[..ORIGINS], others[ORIGINS..].iter().copied());
        let mut pairs = Vec::from_iter(origins.iter().map(|origin| (*origin, hosts.next().unwrap())));
        pairs.extend([(origins[0], serving[0]), (serving[1], hosts.next().unwrap())]);
        let mut jobs = Vec::from_iter(
            pairs.iter().map(|(origin, host)| self.send(*origin, *host, &self.bed.hold_at("go"))),
        );
        self.bed.await_starts(jobs.len());

        centre.iter().for_each(|site| self.sites[*site].kill());
        let killed = Instant::now();
        jobs.extend(
            origins.iter().map(|origin| self.send(*origin, hosts.next().unwrap(), &self.bed.mark_start())),
        );
        self.bed.await_starts(jobs.len());
        let resumed_after = killed.elapsed();

        self.bed.open("go");
        centre.iter().for_each(|site| self.sites[*site].start());
        jobs.iter().for_each(|(origin, job)| drop(self.sites[*origin].wait(job).ok()));
        self.bed.assert_each_started_once(jobs.len());
        resumed_after
    }
}
