//! Hosts and origins that fall silent: leases, and `abandon`.

use std::time::{Duration, Instant};

use gridmoot_testbed::{Bed, Site, await_that};

/// A job that is running at `near`, while `far` is idle. It writes the name of its site.
fn running_at_near<'a>(bed: &'a Bed, options: &str) -> ([Site<'a>; 3], String) {
    let sites =
        [("home", 0), ("near", 1), ("far", 1)].map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&sites.each_ref());
    sites[2].cli("drain").ok();
    let job = sites[0]
        .submit(options, &format!("{}; echo $GRIDMOOT_SITE >result", bed.hold_at("go-$GRIDMOOT_SITE")));
    sites[0].await_state(&job, "running");
    bed.await_starts(1);
    sites[2].cli("resume").ok();
    (sites, job)
}

#[test]
fn a_rerunnable_job_is_placed_again_after_its_lease_and_the_old_result_is_fenced() {
    let bed = Bed::default();
    let ([home, near, _far], job) = running_at_near(&bed, "--rerunnable --lease 3s");
    near.freeze(true);
    bed.open("go-near");
    bed.await_starts(2);
    near.freeze(false);
    near.await_empty_spool();
    assert_eq!(home.status(&job)["state"], "running");

    bed.open("go-far");
    assert!(home.wait(&job).exits(0).stderr.contains("its lease ran out; near may have run it"));
    assert_eq!((home.read("result"), bed.start_sites()), ("far\n".into(), vec!["near".into(), "far".into()]));
}

#[test]
fn an_outage_at_the_origin_kills_no_work_and_starts_no_copy() {
    let bed = Bed::default();
    let ([home, _near, _far], job) = running_at_near(&bed, "--rerunnable --lease 5s");
    home.kill();
    let stopped = Instant::now();
    await_that("three leases to pass", || stopped.elapsed() > Duration::from_secs(15));
    home.start();
    home.await_peer("far", "up");
    home.run("--site far", "true").ok();
    bed.open("go-near");
    home.wait(&job).ok();
    assert_eq!((home.read("result"), bed.start_sites()), ("near\n".into(), vec!["near".into()]));
}

#[test]
fn an_abandoned_job_ends_at_once_and_is_killed_when_its_host_is_back() {
    let bed = Bed::default();
    let ([home, near, _far], job) = running_at_near(&bed, "");
    home.cli(&format!("abandon {job}")).complains(&["no host that is out of reach"]);
    near.kill();
    assert!(home.cli(&format!("abandon --site near {job}")).exits(0).stderr.contains("near may have run it"));
    assert_eq!(home.status(&job)["state"], "cancelled");
    home.cli(&format!("abandon {job}")).complains(&["has already cancelled"]);
    near.start();
    near.await_empty_spool();
    assert_eq!(bed.start_sites(), ["near"]);
}

#[test]
fn its_owner_can_have_an_abandoned_job_run_again() {
    let bed = Bed::default();
    let ([home, near, _far], job) = running_at_near(&bed, "");
    near.kill();
    bed.open("go-far");
    home.await_word(&job, "out of reach");
    home.cli(&format!("abandon --rerun {job}")).ok();
    home.wait(&job).ok();
    assert_eq!(home.read("result"), "far\n");
}

#[test]
fn a_rerunnable_job_whose_runner_dies_is_run_again() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let job = home.submit("--rerunnable", &bed.hold_at("go"));
    bed.await_starts(1);
    gridmoot_testbed::kill_processes_naming(&away.dir.join(format!("spool/attempts/{job}-1")));
    bed.await_starts(2);
    bed.open("go");
    assert!(home.wait(&job).exits(0).stderr.contains("was run again: it may have run"));
}

#[test]
fn a_key_that_is_used_again_does_not_inherit_the_result_that_a_host_kept() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let job = home.submit("--key k", &format!("{}; echo old", bed.hold_at("go")));
    bed.await_starts(1);
    away.kill();
    bed.open("go");
    home.cli(&format!("abandon --site away {job}")).ok();
    home.cli(&format!("remove {job}")).ok();
    assert_eq!(home.submit("--key k", "echo new; exit 7"), job);
    away.start();
    home.wait(&job).complains(&["exited with code 7"]);
    assert_eq!(home.cli(&format!("logs {job}")).ok(), "new");
}
