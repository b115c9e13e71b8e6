//! What is particular to Grid Engine.

use gridmoot_testbed::{
    Bed, await_that,
    cluster::{Cluster, System},
};

use crate::{conformance::share_names, slurm::pair};

#[test]
fn a_job_in_the_error_state_is_deleted_before_it_is_placed_again() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, System::GridEngine, "cell", 2, "");
    cluster.wrap(
        "qsub",
        r#"echo >>$notes/submissions; qstat | grep Eqw >>$notes/left; exec $real "$@" -wd /nowhere"#,
    );
    cluster.wrap("qdel", r#"echo >>$notes/deletions; [ -e $notes/obey ] && exec $real "$@""#);
    let (home, _away) = pair(&bed, &cluster, "");
    let job = home.submit("", &bed.mark_start());
    await_that("several deletions to fail", || cluster.notes("deletions").len() > 3);
    assert_eq!(cluster.notes("submissions").len(), 1);

    cluster.signal("obey");
    home.await_word(&job, "can't chdir to /nowhere");
    cluster.unwrap_command("qsub");

    home.wait(&job).ok();
    bed.assert_each_started_once(1);
    assert_eq!(cluster.notes("left"), [""; 0]);
}

#[test]
fn the_time_limit_is_read_from_accounting_which_is_asked_about_no_other_job() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, System::GridEngine, "cell", 2, "");
    cluster.wrap("qacct", r#"echo >>$notes/asked; exec $real "$@""#);
    cluster.wrap("qsub", r#"exec $real "$@" -l h_rt=8"#);
    let (home, _away) = pair(&bed, &cluster, "");
    home.run("", "exit 3").exits(3);
    assert_eq!(cluster.notes("asked").len(), 0);

    let ran = home.run("", "echo so far; sleep 600").complains(&["batch system's time limit"]);
    assert_eq!(ran.stdout, "so far\n");
}

#[test]
fn gpus_are_found_and_asked_for_and_a_closed_queue_is_left_out() {
    let bed = Bed::default();
    let settings = "(qconf -sc; echo 'gpu gpu INT <= YES JOB 0 0') >complexes; qconf -Mc complexes
                    qconf -aattr exechost complex_values gpu=2 localhost
                    qconf -au daemon staff; qconf -mattr queue user_lists staff long";
    let cluster = Cluster::start(&bed, System::GridEngine, "cell", 4, settings);
    let (home, _away) = pair(&bed, &cluster, "");
    await_that("the open queue", || share_names(&home, "away") == ["short@gridengine"]);
    assert_eq!(home.peer("away")["shares"][0]["total"]["gpus"], 2);

    let job = home.submit("--cpus 2 --gpus 1", &bed.hold_at("go"));
    bed.await_starts(1);
    assert!(cluster.shell("qstat -F gpu").ok().contains("gpu=1"));
    bed.open("go");
    home.wait(&job).ok();
}
