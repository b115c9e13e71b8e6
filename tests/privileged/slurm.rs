//! Sites in front of real Slurm.

use gridmoot_testbed::{
    Bed, Site, await_that,
    cluster::Cluster,
    stories::{self, SECRET},
};

/// A site that only submits, and one in front of the cluster.
pub fn pair<'a>(bed: &'a Bed, slurm: &Cluster, settings: &str) -> (Site<'a>, Site<'a>) {
    let home = bed.site("home").slots(0).start();
    let away =
        slurm.behind(bed.site("away"), "slurm").manager_setting("poll = '200ms'").manager_setting(settings);
    let away = away.variable(SECRET.0, SECRET.1).variable("SLURM_MEM_PER_CPU", "999999").start();
    bed.await_mesh(&[&home, &away]);
    (home, away)
}

#[test]
fn a_workload_from_a_one_slot_site_uses_three_sites_and_comes_home_right() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 3);
    let (home, east) = (bed.site("home").slots(1).start(), bed.site("east").slots(2).start());
    let west = slurm.behind(bed.site("west"), "slurm").start();
    bed.await_mesh(&[&home, &east, &west]);

    let status = stories::compress_a_directory(&bed, &home, 40, 6);

    assert_eq!(status["sites"].as_object().unwrap().keys().collect::<Vec<_>>(), ["east", "home", "west"]);
    let submitted = slurm.shell("squeue --noheader --states=all --format=%k").ok();
    assert!(
        submitted.lines().count() >= 3 && submitted.lines().all(|owner| owner == "root@home"),
        "{submitted}"
    );
}

#[test]
fn a_guest_is_confined_and_its_text_stays_text() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let (home, away) = pair(&bed, &slurm, "");
    stories::assert_guest_is_confined(&home, &away);
    stories::assert_text_stays_text(&home);
    home.run("", "env | grep SLURM_MEM; exit 3")
        .exits(3)
        .stdout
        .is_empty()
        .then_some(())
        .expect("it inherits nothing");
}

#[test]
fn a_slurm_job_outlives_its_node() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let (home, away) = pair(&bed, &slurm, "");
    let job = home.submit("--array 1-4", &bed.hold_at("go"));
    bed.await_starts(2);
    away.restart();
    bed.open("go");
    home.wait(&job).ok();
    bed.assert_each_started_once(4);
}

#[test]
fn a_cancelled_job_leaves_slurm_and_one_that_an_admin_removes_has_failed() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let (home, _away) = pair(&bed, &slurm, "");
    let polite = format!("trap 'exit 0' TERM; {}", bed.hold_at("never"));
    let job = home.submit("", &polite);
    bed.await_starts(1);
    home.cli(&format!("cancel {job}")).ok();
    home.await_state(&job, "cancelled");
    await_that("an empty queue", || slurm.shell("squeue --noheader").ok().is_empty());

    let job = home.submit("", &polite);
    bed.await_starts(2);
    slurm.shell("scancel --user=root").ok();
    home.wait(&job).complains(&["stopped at its host"]);
}
