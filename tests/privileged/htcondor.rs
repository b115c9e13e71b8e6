//! What is particular to HTCondor.

use gridmoot_testbed::{
    Bed,
    cluster::{Cluster, System},
};

use crate::slurm::pair;

#[test]
fn a_job_that_is_held_and_released_says_why_and_runs_once_as_a_nice_user() {
    let bed = Bed::default();
    let pool = Cluster::start(&bed, System::HtCondor, "pool", 2, "");
    pool.wrap("condor_submit", r#"sed 's/^queue$/requirements = Released =?= true\nqueue/' | $real "$@""#);
    let (home, _away) = pair(&bed, &pool, "");
    let job = home.submit("", &bed.mark_start());
    home.await_state(&job, "queued");
    pool.shell("condor_hold -all -reason 'the disks are being moved'").ok();

    assert_eq!(home.await_word(&job, "the disks are being moved")["state"], "queued");
    assert_eq!(pool.shell("condor_q -af AcctGroup").ok(), "nice-user");

    pool.shell("condor_qedit -constraint true Released true && condor_release -all").ok();
    home.wait(&job).ok();
    bed.assert_each_started_once(1);
}

#[test]
fn a_job_that_loses_its_slot_ends_with_the_cause_and_is_removed() {
    let bed = Bed::default();
    let pool = Cluster::start(&bed, System::HtCondor, "pool", 2, "PERIODIC_EXPR_INTERVAL = 1");
    let (home, _away) = pair(&bed, &pool, "");
    let ends = |number: usize, options: &str, strike: &str, cause: &str| {
        let job = home.submit(options, &format!("echo so far; trap 'exit 0' TERM; {}", bed.hold_at("never")));
        bed.await_starts(number);
        home.await_state(&job, "running");
        pool.shell(strike).ok();
        home.wait(&job).complains(&[cause]);
        assert_eq!(home.cli(&format!("logs {job}")).ok(), "so far");
        assert_eq!(pool.job_names(), [""; 0]);
    };

    ends(1, "", "condor_vacate_job -all", "preempted");

    // A real hold for memory needs cgroups, which the pool leaves alone.
    pool.wrap("condor_q", r#"$real "$@" | sed 's/"HoldReasonCode": 1,/"HoldReasonCode": 34,/'"#);
    ends(2, "", "condor_hold -all", "lack of memory");

    pool.wrap("condor_submit", r#"sed 's/^allowed_job_duration.*/allowed_job_duration = 10/' | $real "$@""#);
    ends(3, "--time 1h", "true", "batch system's time limit");
    bed.assert_each_started_once(3);
}
