//! Thousands of real jobs, while nodes are killed and the network is cut.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use gridmoot_testbed::{
    Bed, Ran, Site, await_some, await_that, machine::Network, stories::assert_statements_agree,
};

const SITES: usize = 5;
const JOBS: usize = 5000;
const KILLS: usize = 200;
const PARTITIONS: usize = 50;
const PARTITIONS_AT_ONCE: usize = 2;

/// Most are small, and some take long enough to move that a fault catches them on the way.
fn input(job: usize) -> String {
    format!("the input of job number {job}\n").repeat(if job.is_multiple_of(50) {
        40_000
    } else {
        1 + job % 20
    })
}

/// Returns the job's id, once its node has acknowledged it.
fn submit(bed: &Bed, sites: &[Site], job: usize) -> String {
    let origin = &sites[job % SITES];
    origin.write(&format!("in/{job}"), input(job));
    let away = if job.is_multiple_of(4) { String::new() } else { format!("--exclude-site {}", origin.name) };
    let script =
        format!("{}; mkdir out; sleep 0.0{}; tr a-z A-Z <in/{job} >out/{job}", bed.mark_start(), job % 10);
    await_some("the node to take the job", || {
        let ran =
            Ran::of(&mut origin.job_command(&format!("submit --key {job} --input in/{job} {away}"), &script));
        assert!(ran.code == Some(0) || ran.stderr.contains("the node of the site"), "{ran:?}");
        (ran.code == Some(0)).then(|| ran.ok())
    })
}

#[test]
fn five_thousand_jobs_outlast_two_hundred_kills_and_fifty_partitions() {
    let (bed, network) = (Bed::default(), Network::of(SITES));
    let sites = Vec::from_iter(
        (0..SITES).map(|number| network.put(number, bed.site(&format!("site{number}")).slots(3)).start()),
    );
    bed.await_mesh(&Vec::from_iter(&sites));
    let (submitted, mut rng) = (AtomicUsize::new(0), fastrand::Rng::with_seed(1));
    let faults_made = AtomicUsize::new(0);

    let ids: Vec<Vec<String>> = thread::scope(|scope| {
        let user = |first: usize| {
            let each = |job: usize| {
                // The users keep step with the faults, so that every fault has work to strike.
                await_that("the next fault", || {
                    job / (JOBS / KILLS) <= faults_made.load(Ordering::Relaxed) + 2
                });
                let id = submit(&bed, &sites, job);
                submitted.fetch_add(1, Ordering::Relaxed);
                id
            };
            (first..JOBS).step_by(SITES).map(each).collect()
        };
        let users = Vec::from_iter((0..SITES).map(|first| scope.spawn(move || user(first))));
        let mut cuts = VecDeque::new();
        for kill in 0..KILLS {
            await_that("more jobs", || submitted.load(Ordering::Relaxed) > kill * (JOBS / KILLS));
            thread::sleep(Duration::from_millis(rng.u64(..40)));
            sites[rng.usize(..SITES)].restart();
            if kill.is_multiple_of(KILLS / PARTITIONS) {
                if cuts.len() == PARTITIONS_AT_ONCE {
                    cuts.pop_front().into_iter().flatten().for_each(|to| network.mend(to));
                }
                let from = rng.usize(..SITES);
                let to = (from + rng.usize(1..SITES)) % SITES;
                network.cut(from, to);
                if rng.bool() {
                    network.cut(to, from);
                }
                cuts.push_back([from, to]);
            }
            faults_made.fetch_add(1, Ordering::Relaxed);
        }
        users.into_iter().map(|user| user.join().unwrap()).collect()
    });
    (0..SITES).for_each(|to| network.mend(to));

    for (site, ids) in sites.iter().zip(ids) {
        ids.chunks(100).for_each(|some| _ = site.wait(&some.join(" ")).ok());
        assert_eq!(site.cli("jobs --json").json().as_array().unwrap().len(), JOBS / SITES);
    }
    bed.assert_each_started_once(JOBS);
    for job in 0..JOBS {
        assert!(
            sites[job % SITES].read(&format!("out/{job}")) == input(job).to_uppercase(),
            "output {job} is wrong"
        );
    }
    sites.iter().for_each(Site::await_empty_spool);
    let hosted = sites.iter().flat_map(|site| site.cli("audit --json").json().as_array().unwrap().clone());
    assert_eq!(hosted.map(|entry| entry["elements_run"].as_u64().unwrap()).sum::<u64>(), JOBS as u64);

    let ran_abroad = |site: &Site| {
        let jobs = site.cli("jobs --json").json();
        jobs.as_array().unwrap().iter().filter(|job| job["site"] != site.name).count() as u64
    };
    assert_eq!(assert_statements_agree(&Vec::from_iter(&sites)), sites.iter().map(ran_abroad).sum::<u64>());
    sites.iter().for_each(|site| _ = site.cli("ledger verify").ok());
}
