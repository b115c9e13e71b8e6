//! Where jobs go.

use gridmoot_testbed::{Bed, stories};

#[test]
fn one_array_spreads_over_every_site_with_room() {
    let bed = Bed::default();
    let [home, east, west] =
        [("home", 1), ("east", 2), ("west", 3)].map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&[&home, &east, &west]);
    let status = stories::compress_a_directory(&bed, &home, 24, 6);
    assert_eq!(status["sites"].as_object().unwrap().len(), 3);
    [home, east, west].iter().for_each(|site| site.await_empty_spool());
}

#[test]
fn a_job_stays_at_home_if_it_fits_and_overflows_if_not() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(1).start(), bed.site("away").slots(4).start());
    bed.await_mesh(&[&home, &away]);
    let first = home.submit("", &bed.hold_at("go"));
    assert_eq!(home.await_state(&first, "running")["site"], "home");
    assert_eq!(home.run("", "echo $GRIDMOOT_SITE").ok(), "away");
}

#[test]
fn a_restricted_job_waits_for_its_site_while_others_idle() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(4).start(), bed.site("away").slots(1).start());
    bed.await_mesh(&[&home, &away]);
    let jobs = ["--site away", "--exclude-site home"]
        .map(|only| home.submit(&format!("--array 1-3 {only}"), &bed.hold_at("go")));
    bed.await_starts(1);
    home.await_word(&jobs[1], "has not offered room");
    bed.open("go");
    home.wait(&jobs.join(" ")).ok();
    assert_eq!(bed.start_sites(), ["away"; 6]);
}

#[test]
fn guests_hold_no_more_than_is_lent_and_the_sites_own_users_get_the_rest() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(0).start(), bed.site("away").slots(4).lend(50).start());
    bed.await_mesh(&[&home, &away]);
    let guests = home.submit("--array 1-6", &bed.hold_at("go"));
    bed.await_starts(2);
    away.run("--cpus 2", "true").ok();
    assert_eq!(home.status(&guests)["elements"]["waiting"], 4);
    bed.open("go");
    home.wait(&guests).ok();
    bed.assert_each_started_once(6);
}

#[test]
fn a_job_goes_only_where_its_resources_are() {
    let bed = Bed::default();
    let home = bed.site("home").slots(2).start();
    let away = bed
        .site("away")
        .slots(2)
        .manager_setting("gpus = 2\nresources = { licence = 1, os = 'rocky' }")
        .start();
    bed.await_mesh(&[&home, &away]);
    home.write("job.toml", "command = 'echo $GRIDMOOT_SITE'\n[resources]\nlicence = 1\nos = 'Rocky'");
    assert_eq!(home.cli("run job.toml").ok(), "away");
    assert_eq!(home.run("--gpus 2", "echo $CUDA_VISIBLE_DEVICES").ok(), "0,1");
}

#[test]
fn jobs_wait_at_their_origin_until_a_host_is_back() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    away.kill();
    home.await_peer("away", "unreachable");
    let job = home.submit("", "true");
    home.await_word(&job, "is out of reach");
    away.start();
    home.wait(&job).ok();
}

#[test]
fn a_host_that_fails_jobs_quickly_is_left_alone() {
    let bed = Bed::default();
    let [home, good, bad] =
        [("home", 0), ("good", 1), ("bad", 1)].map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&[&home, &good, &bad]);
    home.submit("--site good", &bed.hold_at("go"));
    bed.await_starts(1);

    let job = home.submit("--array 1-50", "test $GRIDMOOT_SITE = good");
    home.await_reason(&job, "bad", "failed within seconds");
    bed.open("go");

    let failed = home.await_state(&job, "failed")["elements"]["failed"].as_u64().unwrap();
    assert!((5..=8).contains(&failed), "{failed}");
}

#[test]
fn a_job_with_a_large_input_waits_for_home_while_a_small_one_leaves() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).manager_setting("max_time = '30s'").start();
    let away = bed.site("away").slots(1).start();
    bed.await_mesh(&[&home, &away]);
    // At the speed that is assumed of a new link, it takes over half of the 30 s that home will promise.
    std::fs::File::create(home.work.join("large")).unwrap().set_len(800 << 20).unwrap();
    let turn = home.submit("--site away", &bed.hold_at("uploaded"));
    let job = home.submit(&format!("--input large --after {turn}"), "true");
    home.submit("--site home", &bed.hold_at("go"));
    bed.await_starts(2);

    bed.open("uploaded");
    home.await_reason(&job, "away", "before its files could get there and back");
    assert_eq!(home.run("--time 10s", "echo $GRIDMOOT_SITE").ok(), "away");
    bed.open("go");
    assert_eq!(home.await_state(&job, "succeeded")["site"], "home");
}
