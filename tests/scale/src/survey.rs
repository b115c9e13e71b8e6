//! What discovery costs in a federation of one size, and how well it finds.

use std::time::Duration;

use fastrand::Rng;
use gridmoot_discovery::note::Question;
use gridmoot_protocol::{
    origin::Wish,
    peering::{Form, Peering},
    placement::FAN_OUT_DEFAULT,
    spec::Needs,
};

use crate::{Federation, population};

/// The first sites only submit.
pub const ORIGINS: usize = 10;
/// The next each have something that no other has.
pub const UNIQUE: usize = 12;
const SEARCHES: usize = 500;
const JOBS_EACH: usize = 10;
const JOB_EVERY: Duration = Duration::from_secs(3);
const WATCHED_FOR: Duration = Duration::from_secs(30);
const LINKS_CLOSE_IN: Duration = Duration::from_secs(62);
/// Long enough for load to reach every super-peer.
const LOAD_SPREADS_IN: Duration = Duration::from_secs(7);

#[derive(Debug)]
pub struct Survey {
    pub super_peers: usize,
    /// In and out, while half the sites change their load. The most of any that is no super-peer.
    pub idle_bytes_a_second: u64,
    pub super_peer_bytes_a_second: u64,
    pub messages_a_job: f64,
    /// Of [`UNIQUE`].
    pub unique_found: usize,
    pub queries_for_unique: f64,
    /// With half of all sites busy, and with nineteen in twenty.
    pub quality: [Quality; 2],
}

#[derive(Debug)]
pub struct Quality {
    /// Of the searches for which some site had room, the part that found such a site.
    pub found_room: f64,
    pub queries: f64,
}

/// With the job that each unique site alone can run.
pub fn populate(sites: usize, aggregates: Form, seed: u64) -> (Federation, Vec<Needs>) {
    let mut rng = Rng::with_seed(seed);
    let mut clusters =
        Vec::from_iter((0..sites).map(|site| (site >= ORIGINS).then(|| population::any_cluster(&mut rng))));
    let unique = clusters.iter_mut().flatten().take(UNIQUE).enumerate();
    let jobs = unique.map(|(number, cluster)| population::make_unique(cluster, number)).collect();
    let mut federation = Federation::found(clusters, Peering { aggregates, ..Peering::default() }, rng);
    federation.run_for(Duration::from_secs(3));
    (federation, jobs)
}

pub fn hosts_for(needs: &Needs) -> Question {
    Question::Hosts(
        Wish { needs: needs.clone(), permitted: Default::default(), hosts: FAN_OUT_DEFAULT as u8 }.into(),
    )
}

pub fn survey(sites: usize, aggregates: Form, seed: u64) -> Survey {
    let (mut federation, unique_jobs) = populate(sites, aggregates, seed);
    let (idle_bytes_a_second, super_peer_bytes_a_second) = watch_traffic(&mut federation);
    let messages_a_job = run_jobs(&mut federation);
    let (unique_found, queries_for_unique) = find_unique(&mut federation, &unique_jobs);
    let quality = [0.5, 0.95].map(|busy| judge_searches(&mut federation, busy));
    let super_peers = federation.super_peers().len();
    Survey {
        super_peers,
        idle_bytes_a_second,
        super_peer_bytes_a_second,
        messages_a_job,
        unique_found,
        queries_for_unique,
        quality,
    }
}

/// The promises that these surveys break, if any.
pub fn faults(surveys: &[Survey]) -> impl Iterator<Item = &'static str> + use<> {
    let fewest = surveys.iter().map(|it| it.messages_a_job).fold(f64::MAX, f64::min);
    let any = |is_bad: &dyn Fn(&Survey) -> bool| surveys.iter().any(is_bad);
    let checks = [
        (any(&|it| it.unique_found < UNIQUE), "a resource that only one site has was not always found"),
        (any(&|it| it.messages_a_job > 1.5 * fewest), "messages per job vary by more than 1.5 times"),
        (any(&|it| it.idle_bytes_a_second >= 5000), "an idle site's traffic reaches 5 kB/s"),
    ];
    checks.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, fault)| fault)
}

fn watch_traffic(federation: &mut Federation) -> (u64, u64) {
    let (before, seconds) = (federation.traffic.bytes.clone(), WATCHED_FOR.as_secs());
    for second in 0..seconds {
        for site in federation.sites().skip(second as usize).step_by(seconds as usize) {
            let is_busy = federation.rng.bool();
            federation.set_busy(site, is_busy);
        }
        federation.run_for(Duration::from_secs(1));
    }
    let serving = federation.super_peers();
    let most = |serves| {
        let sites = federation.sites().filter(|site| serving.contains(site) == serves);
        sites.map(|site| (federation.traffic.bytes[site] - before[site]) / seconds).max().unwrap_or(0)
    };
    (most(false), most(true))
}

pub fn has_room(federation: &Federation, site: usize, needs: &Needs) -> bool {
    let node = &federation.nodes[site];
    !node.is_busy && node.site.shares().iter().any(|share| share.fit(needs, true).is_ok())
}

/// One for which some site has room.
fn feasible_job(federation: &mut Federation) -> Needs {
    loop {
        let needs = population::any_job(&mut federation.rng);
        if federation.sites().any(|site| has_room(federation, site, &needs)) {
            return needs;
        }
    }
}

/// A super-peer's dealings with its fellows are not its jobs' doing, so none submits.
fn run_jobs(federation: &mut Federation) -> f64 {
    let (before, serving) = (federation.traffic.job_messages, federation.super_peers());
    let origins = Vec::from_iter((0..ORIGINS).filter(|site| !serving.contains(site)));
    for _ in 0..JOBS_EACH {
        for &origin in &origins {
            let needs = feasible_job(federation);
            federation.submit(origin, needs);
        }
        federation.run_for(JOB_EVERY);
    }
    federation.run_until(|it| {
        origins.iter().all(|origin| it.nodes[*origin].site.origin().unfinished_jobs().len() == 0)
    });
    federation.run_for(LINKS_CLOSE_IN);
    assert_eq!(federation.starts.len(), origins.len() * JOBS_EACH);
    (federation.traffic.job_messages - before) as f64 / federation.starts.len() as f64
}

/// How many are found from every origin, and the queries that a search takes.
pub fn find_unique(federation: &mut Federation, jobs: &[Needs]) -> (usize, f64) {
    let (before, origins) =
        (federation.traffic.queries, Vec::from_iter(federation.living().filter(|site| *site < ORIGINS)));
    let questions = jobs.iter().flat_map(|needs| origins.iter().map(|origin| (*origin, hosts_for(needs))));
    let found = federation.search(questions.collect());
    let sites = (ORIGINS..).map(|site| federation.id(site));
    let always = found
        .chunks(origins.len())
        .zip(sites)
        .filter(|(all, site)| all.iter().all(|it| it.findings.keys().eq([site])));
    (always.count(), (federation.traffic.queries - before) as f64 / found.len() as f64)
}

fn judge_searches(federation: &mut Federation, busy: f64) -> Quality {
    for site in federation.sites() {
        let is_busy = federation.rng.f64() < busy;
        federation.set_busy(site, is_busy);
    }
    federation.run_for(LOAD_SPREADS_IN);
    let (jobs, before) =
        (Vec::from_iter((0..SEARCHES).map(|_| feasible_job(federation))), federation.traffic.queries);
    let found = federation
        .search(jobs.iter().enumerate().map(|(number, it)| (number % ORIGINS, hosts_for(it))).collect());
    let with_room =
        found.iter().filter(|found| found.findings.values().any(|finding| finding.promise.room > 0));
    Quality {
        found_room: with_room.count() as f64 / SEARCHES as f64,
        queries: (federation.traffic.queries - before) as f64 / SEARCHES as f64,
    }
}
