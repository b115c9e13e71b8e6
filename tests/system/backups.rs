//! Backups of a running site, and what it does when it finds itself restored.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use gridmoot_testbed::{Bed, Ran, Site, await_that};

fn back_up(site: &Site) {
    site.cli("backup site.tar").ok();
}

pub fn lose_and_restore(site: &Site) {
    site.kill();
    fs::remove_dir_all(&site.dir).unwrap();
    site.cli("restore site.tar").ok();
    site.start();
}

#[test]
fn a_restored_site_has_its_history_and_runs_what_was_waiting() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let done = home.submit("", "echo log; echo 1 >out");
    home.wait(&done).ok();
    away.cli("drain").ok();
    home.write("data", "input");
    let waiting = home.submit("--input data --site away", "cat data");
    back_up(&home);
    assert_eq!(home.work.join("site.tar").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    away.kill();
    lose_and_restore(&home);
    home.await_word(&waiting, "still to report: away");
    away.start();
    away.cli("resume").ok();
    home.wait(&waiting).ok();
    assert_eq!([&done, &waiting].map(|job| home.cli(&format!("logs {job}")).ok()), ["log", "input"]);
    home.cli(&format!("fetch {done} --into again")).ok();
    assert_eq!(home.read("again/out"), "1\n");
}

#[test]
fn what_ran_after_the_backup_does_not_run_again_and_what_still_runs_comes_home() {
    let bed = Bed::default();
    let (home, away) = bed.pair(2);
    away.cli("drain").ok();
    let finished = home.submit("--array 1-3", &bed.mark_start());
    back_up(&home);
    away.cli("resume").ok();
    home.wait(&finished).ok();
    let unknown = home.submit("", &format!("{}; echo saved >result", bed.hold_at("go")));
    bed.await_starts(4);

    lose_and_restore(&home);
    home.wait(&finished).complains(&["exited with code 0, but this site was restored"]);
    bed.open("go");
    home.wait(&unknown).ok();
    home.cli(&format!("fetch {unknown}")).ok();
    assert_eq!(home.read("result"), "saved\n");
    bed.assert_each_started_once(4);
}

#[test]
fn a_site_that_is_rolled_back_unannounced_is_told_so_by_a_peer_that_hosted_nothing() {
    let bed = Bed::default();
    let (home, witness) = (bed.site("home").slots(1).start(), bed.site("witness").slots(0).start());
    bed.await_mesh(&[&home, &witness]);
    home.cli("drain").ok();
    let job = home.submit("", &bed.mark_start());
    home.kill();
    Ran::of(Command::new("cp").arg("-a").arg(&home.dir).arg(bed.path("snapshot"))).ok();
    home.start();
    home.cli("resume").ok();
    home.wait(&job).ok();
    await_that("the advert", || witness.peer("home")["shares"][0]["problem"].is_null());

    home.kill();
    fs::remove_dir_all(&home.dir).unwrap();
    fs::rename(bed.path("snapshot"), &home.dir).unwrap();
    home.start();
    home.cli("resume").ok();
    home.await_word(&job, "it may have run here");
    home.run("", "true").ok();
    assert_eq!(bed.start_sites().len(), 1);
    await_that("its new advert", || witness.peer("home")["state"] == "up");

    home.cli(&format!("abandon --rerun {job}")).ok();
    home.wait(&job).ok();
    assert_eq!(bed.start_sites().len(), 2);
}

#[test]
fn a_restored_host_does_not_run_again_what_it_has_forgotten() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    back_up(&away);
    let job = home.submit("", &bed.hold_at("never"));
    bed.await_starts(1);
    away.kill();
    gridmoot_testbed::kill_processes_naming(&away.dir.join("spool/attempts"));
    lose_and_restore(&away);
    home.wait(&job).complains(&["may have run"]);
    home.run("", "true").ok();
    bed.assert_each_started_once(1);
}

#[test]
fn a_stopped_site_can_be_backed_up_and_a_damaged_backup_is_refused() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    let job = home.submit("", "echo kept");
    home.wait(&job).ok();
    home.kill();
    back_up(&home);
    home.cli("restore site.tar").complains(&["holds a site"]);

    let whole = fs::read(home.work.join("site.tar")).unwrap();
    let mut flipped = whole.clone();
    flipped[600] ^= 1;
    for damaged in [&whole[..whole.len() / 2], &flipped, b"text"] {
        home.write("damaged.tar", damaged);
        home.cli("--dir elsewhere restore damaged.tar").complains(&["is not a whole backup"]);
        assert!(!home.work.join("elsewhere").exists());
    }
    lose_and_restore(&home);
    assert_eq!(home.cli(&format!("logs {job}")).ok(), "kept");
}

#[test]
fn a_site_that_joined_after_the_backup_is_not_forgotten_into_a_second_start() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    away.kill();
    let job = home.submit("", &bed.mark_start());
    let invitation = home.cli("invite").ok();
    back_up(&home);
    let late = bed.site("late").slots(1).start();
    home.wait(&job).ok();
    late.kill();

    lose_and_restore(&home);
    away.start();
    home.await_word(&job, "at a site that joined after the backup");
    home.cli(&format!("--dir other init --site other --join {invitation}")).complains(&["restored"]);
    assert!(home.cli(&format!("cancel {job}")).exits(0).stderr.contains("may have run it"));
    bed.assert_each_started_once(1);
}

#[test]
fn after_a_restore_a_cancel_and_a_repeated_key_wait_for_the_silent_host() {
    let bed = Bed::default();
    let (home, away) = bed.pair(2);
    away.cli("drain").ok();
    let old = home.submit("--site away", &bed.hold_at("never"));
    back_up(&home);
    away.cli("resume").ok();
    let keyed = home.submit("--key k", &bed.hold_at("go"));
    bed.await_starts(2);
    away.kill();

    lose_and_restore(&home);
    home.cli(&format!("cancel {old}"));
    home.await_word(&old, "and its cancel until");
    home.run("--key k", &bed.hold_at("go")).complains(&["away has not yet said"]);
    away.start();
    await_that("the cancel", || home.status(&old)["state"] == "cancelled");
    assert_eq!(home.submit("--key k", &bed.hold_at("go")), keyed);
    bed.open("go");
    home.wait(&keyed).ok();
    away.await_empty_spool();
    bed.assert_each_started_once(2);
}

#[test]
fn a_backup_follows_a_link_and_replaces_nothing_but_a_file() {
    let bed = Bed::default();
    let home = bed.site("home").slots(0).start();
    home.write("real.tar", "old");
    std::os::unix::fs::symlink("real.tar", home.work.join("site.tar")).unwrap();
    back_up(&home);
    assert!(
        home.work.join("site.tar").is_symlink() && home.work.join("real.tar").metadata().unwrap().len() > 3
    );
    nix::unistd::mkfifo(&home.work.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    home.cli("backup pipe").complains(&["not a regular file"]);
}
