//! Placement in front of real batch systems that others use too.

use gridmoot_testbed::{
    Bed, Site, await_that,
    cluster::{Cluster, System},
};

use crate::slurm::pair;

const BACKFILL: &str = "SchedulerType=sched/backfill\nSchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_min_interval=0";

/// Jobs that bypass gridmoot, of which the first starts.
fn occupy(slurm: &Cluster, jobs: &[&str]) {
    for options in jobs {
        slurm.shell(&format!("sbatch --output=/dev/null {options} --wrap 'sleep 1000'")).ok();
        await_that("a job to run", || !slurm.shell("squeue --noheader --states=running").ok().is_empty());
    }
}

fn submissions(slurm: &Cluster) -> usize {
    slurm.shell("squeue --noheader --states=all --format=%j").ok().matches("gridmoot-").count()
}

fn minutes_to_start(home: &Site, job: &str, host: &str) -> u64 {
    home.await_reason(job, host, "should start within")["start_within_seconds"].as_u64().unwrap().div_ceil(60)
}

#[test]
fn the_expected_start_comes_from_the_limits_of_other_users_jobs() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 4);
    // The first is in another partition of the same machine. The last two wait for more than room.
    let jobs =
        ["-p long -c4 -t 100", "-p short,long -c4 -t 20", "-c2 -t 10 --array 1-6", "-c4 -H", "-c4 -d 1"];
    occupy(&slurm, &jobs);
    await_that("the dependency to show", || slurm.shell("squeue").ok().contains("Dependency"));
    let (home, _away) = pair(&bed, &slurm, "");
    let minutes = minutes_to_start(&home, &home.submit("--time 5m", "true"), "away");
    assert!((148..=150).contains(&minutes), "{minutes}");
}

#[test]
fn grid_engine_tells_of_other_users_jobs_too() {
    let bed = Bed::default();
    let cell = Cluster::start(&bed, System::GridEngine, "cell", 2, "");
    let submit =
        |options| cell.shell(&format!("qsub -b y -o /dev/null -j y -pe smp 2 {options} sleep 1000")).ok();
    submit("-l h_rt=6000");
    await_that("a job to run", || !cell.shell("qstat -s r").ok().is_empty());
    submit("-l h_rt=600 -t 1-2");
    submit("-l h_rt=600 -h");
    await_that("the array's priority", || cell.shell("qstat").ok().matches(" 0.00000 ").count() == 1);
    let (home, _away) = pair(&bed, &cell, "");
    let minutes = minutes_to_start(&home, &home.submit("--time 5m", "true"), "away");
    assert!((118..=120).contains(&minutes), "{minutes}");
}

#[test]
fn a_short_job_backfills_and_a_long_one_leaves_the_room_to_a_wide_job() {
    let bed = Bed::default();
    let slurm = Cluster::start(&bed, System::Slurm, "cluster", 4, BACKFILL);
    occupy(&slurm, &["-c2 -t 20", "-c4 -t 20"]);
    let (home, away) = (slurm.host(bed.site("home"), ""), bed.site("away").slots(1).start());
    bed.await_mesh(&[&home, &away]);

    assert_eq!(home.run("--time 25m", "echo $GRIDMOOT_SITE").ok(), "away");
    assert_eq!(submissions(&slurm), 0);
    assert_eq!(home.run("--time 5m", "echo $GRIDMOOT_SITE").ok(), "home");
    assert!((38..=40).contains(&minutes_to_start(
        &home,
        &home.submit("--time 25m --site home", "true"),
        "home"
    )));
}

#[test]
fn a_job_queued_at_a_busy_slurm_moves_to_a_site_that_frees_up() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    occupy(&slurm, &["-c2 -t 20"]);
    let (home, away) = (bed.site("home").slots(1).start(), slurm.host(bed.site("away"), ""));
    bed.await_mesh(&[&home, &away]);
    home.submit("", &bed.hold_at("go"));
    bed.await_starts(1);
    let job = home.submit("", &bed.mark_start());
    home.await_reason(&job, "away", "in its batch system's queue");

    bed.open("go");

    assert_eq!(home.await_state(&job, "succeeded")["site"], "home");
    await_that("it to leave Slurm", || slurm.job_names() == ["wrap"]);
    bed.assert_each_started_once(2);
}

#[test]
fn room_is_not_offered_again_while_slurm_holds_back_the_jobs_that_took_it() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    slurm.wrap("sbatch", r#"exec $real --hold "$@""#);
    slurm.wrap("sinfo", r#"echo >>$notes/looks; exec $real "$@""#);
    let (home, _away) = pair(&bed, &slurm, "");
    home.await_word(&home.submit("--array 1-100", "true"), "JobHeld");
    let looks = slurm.notes("looks").len();
    await_that("more looks at its machines", || slurm.notes("looks").len() > looks + 4);
    assert_eq!(slurm.job_names().len(), 2);
}

#[test]
fn earliest_start_joins_the_queue_that_promises_most() {
    let bed = Bed::default();
    let (slow, quick) = (Cluster::slurm(&bed, "slow", 2), Cluster::slurm(&bed, "quick", 2));
    occupy(&slow, &["-c2 -t 10", "-c2 -t 20"]);
    occupy(&quick, &["-c2 -t 20"]);
    let home = slow.host(bed.site("home").setting("placement.strategy = 'earliest-start'"), "");
    let away = quick.host(bed.site("away"), "");
    bed.await_mesh(&[&home, &away]);

    let job = home.submit("", "true");
    assert_eq!(home.await_state(&job, "queued")["site"], "away");
    quick.shell("scancel --name=wrap").ok();
    home.wait(&job).ok();
    assert_eq!([&slow, &quick].map(submissions), [0, 1]);
}

#[test]
fn a_slurm_that_hides_other_users_jobs_gives_no_start_and_still_takes_jobs() {
    let bed = Bed::default();
    let private = Cluster::start(&bed, System::Slurm, "hidden", 2, "PrivateData=jobs");
    let failing = Cluster::slurm(&bed, "failing", 2);
    private.wrap("squeue", r#"echo "$*" >>$notes/queries; exec $real "$@""#);
    failing.wrap("squeue", r#"case "$*" in *--user*) exec $real "$@" ;; esac; echo refused >&2; exit 1"#);
    let _founder = bed.site("founder").slots(0).start();
    for (slurm, name) in [(&private, "north"), (&failing, "south")] {
        occupy(slurm, &["-c2 -t 20"]);
        let site = slurm.host(bed.site(name).account(1), "");
        let job = site.submit(&format!("--site {name}"), "true");
        assert!(site.await_reason(&job, name, "in its batch system's queue")["expected_start"].is_null());
        slurm.shell("scancel --name=wrap").ok();
        site.wait(&job).ok();
        assert!(!site.log().contains("taking no jobs"));
        assert_eq!(
            site.log().matches("does not show other users' jobs").count(),
            usize::from(name == "south")
        );
    }
    assert!(private.notes("queries").iter().all(|query| query.contains("--user")));
}
