//! Power cuts and full disks, on a real file system.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use gridmoot_testbed::{Bed, Ran, await_that, volume::Volume};

#[test]
fn after_each_of_fifty_power_cuts_the_store_opens_with_every_acknowledged_job() {
    let bed = Bed::default();
    let volume = Volume::at(bed.path("home"), 256);
    let (home, away) = (bed.site("home").slots(1).start(), bed.site("away").slots(2).start());
    bed.await_mesh(&[&home, &away]);
    let (acknowledged, over) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let (mut rng, mut guests) = (fastrand::Rng::with_seed(2), Vec::new());

    thread::scope(|scope| {
        let user = scope.spawn(|| {
            for job in (0..).take_while(|_| !over.load(Ordering::Relaxed)) {
                home.write(&format!("{job}.in"), job.to_string());
                // sled keeps large records in files of their own, which it does not sync.
                let padding = "x".repeat(if job % 3 == 0 { 20_000 } else { 1 });
                let options = format!("submit --site away --input {job}.in --env PADDING={padding}");
                let ran = Ran::of(
                    &mut home.job_command(&options, &format!("{}; cp {job}.in {job}.out", bed.mark_start())),
                );
                if ran.code == Some(0) {
                    acknowledged.lock().unwrap().push((job, ran.ok()));
                }
            }
        });
        for cut in 0..50 {
            guests.push(away.submit("--site home", &bed.mark_start()));
            let before = acknowledged.lock().unwrap().len();
            await_that("more jobs", || {
                acknowledged.lock().unwrap().len() >= before + 2 || user.is_finished()
            });
            thread::sleep(Duration::from_millis(rng.u64(..150)));
            home.kill();
            let promised = acknowledged.lock().unwrap().clone();
            volume.cut_power();
            home.start();
            let listed = home.cli("jobs --json").json();
            let held =
                BTreeSet::from_iter(listed.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()));
            let lost = Vec::from_iter(promised.iter().filter(|(_, id)| !held.contains(id.as_str())));
            over.store(!lost.is_empty() || cut == 49, Ordering::Relaxed);
            assert!(lost.is_empty(), "cut {cut} lost {lost:?}");
        }
    });

    let acknowledged = acknowledged.into_inner().unwrap();
    home.wait(&Vec::from_iter(acknowledged.iter().map(|(_, id)| id.as_str())).join(" ")).ok();
    acknowledged.iter().for_each(|(job, _)| assert_eq!(home.read(&format!("{job}.out")), job.to_string()));
    // A guest that was running when the power went has failed, and says so.
    let guests: serde_json::Value =
        serde_json::from_str(&away.cli(&format!("wait --json {}", guests.join(" "))).stdout).unwrap();
    for guest in guests.as_array().unwrap().iter().filter(|guest| guest["state"] != "succeeded") {
        assert!(guest["reason"].as_str().unwrap().contains("may have run"), "{guest}");
    }
    assert!(bed.starts().values().all(|sites| sites.len() == 1));
}

#[test]
fn a_full_origin_refuses_new_jobs_still_cancels_and_leaves_results_at_their_host() {
    let bed = Bed::default();
    let volume = Volume::at(bed.path("home"), 128);
    let (home, _away) = bed.pair(1);
    let old = home.submit("", "echo done");
    home.wait(&old).ok();
    let running = home.submit("", &format!("{}; head -c 30M /dev/zero >large", bed.hold_at("go")));
    let waiting = home.submit("", "true");
    bed.await_starts(1);
    await_that("the reserve", || home.dir.join("reserve").exists());

    volume.fill();
    await_that("a refusal", || home.run("--dry-run", "true").stderr.contains("its disk is nearly full"));
    home.run("", "true").complains(&["takes no new jobs", "gridmoot remove"]);
    home.cli(&format!("cancel {waiting}")).ok();
    home.await_state(&waiting, "cancelled");
    home.cli(&format!("remove {old}")).ok();
    bed.open("go");
    home.await_word(&running, "safe at the host, but not here yet: the disk has no room");

    volume.free();
    home.wait(&running).ok();
    assert_eq!(home.work.join("large").metadata().unwrap().len(), 30 << 20);
    home.run("", "true").ok();
    bed.assert_each_started_once(1);
}

#[test]
fn a_store_that_runs_out_of_room_in_mid_write_loses_nothing() {
    let bed = Bed::default();
    let volume = Volume::at(bed.path("home"), 128);
    let (home, _away) = bed.pair(2);
    let script = format!("{} # {}", bed.mark_start(), "x".repeat(50_000));
    let mut acknowledged = Vec::new();
    for _ in 0..20 {
        await_that("room", || {
            home.dir.join("reserve").exists() && home.run("--dry-run", "true").code == Some(0)
        });
        thread::scope(|scope| {
            scope.spawn(|| volume.fill());
            let tries = std::iter::repeat_with(|| Ran::of(&mut home.job_command("submit", &script)));
            acknowledged.extend(tries.take_while(|ran| ran.code == Some(0)).map(Ran::ok));
        });
        volume.free();
        if home.log().contains("The node restarts") {
            break;
        }
    }
    assert!(home.log().contains("The node restarts") && home.is_alive());
    await_that("the node", || home.cli("sites").code == Some(0));
    home.wait(&acknowledged.join(" ")).ok();
    bed.assert_each_started_once(acknowledged.len());
}

#[test]
fn a_guest_that_fills_the_spool_is_stopped_and_a_full_host_takes_no_more() {
    let bed = Bed::default();
    let volume = Volume::at(bed.path("away"), 128);
    let (home, away) = bed.pair(1);
    let glutton = "while :; do head -c 1M /dev/zero >>/tmp/scratch; sleep 0.02; done";
    home.run("", glutton).exits(125).complains(&["wrote more than"]);
    // Clearing it up would make room again.
    away.await_empty_spool();

    volume.fill();
    await_that("its advert", || home.peer("away")["shares"][0]["problem"].is_string());
    let job = home.submit("", "true");
    home.await_word(&job, "nearly full");
    volume.free();
    home.wait(&job).ok();
}
