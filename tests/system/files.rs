//! Inputs out and outputs home.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use gridmoot_testbed::{Bed, noise};

fn files_below(directory: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.map(|entry| entry.path().strip_prefix(directory).unwrap().to_owned()).collect()
}

#[test]
fn named_inputs_arrive_as_they_are_and_nothing_else_does() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("tools/list it", "#!/bin/sh\nfind . -mindepth 1 | sort; cat tools/link");
    home.write("tools/deep/é.txt", "linked");
    home.write("private.txt", "stays");
    fs::create_dir(home.work.join("tools/empty")).unwrap();
    fs::set_permissions(home.work.join("tools/list it"), Permissions::from_mode(0o700)).unwrap();
    symlink("deep/é.txt", home.work.join("tools/link")).unwrap();
    let listed = home.run("--input tools", "'tools/list it'").ok();
    assert_eq!(
        listed,
        "./tools\n./tools/deep\n./tools/deep/é.txt\n./tools/empty\n./tools/link\n./tools/list it\nlinked"
    );
}

#[test]
fn a_link_out_of_the_inputs_does_not_carry_its_target_off() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("private.txt", "stays");
    home.write("data/file", "");
    symlink("../private.txt", home.work.join("data/link")).unwrap();
    home.run("--input data", "cat data/link").complains(&["data/link is a link", "--input"]);
}

#[test]
fn by_default_what_was_created_or_changed_comes_home() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("changed", "old");
    home.write("same", "same");
    let inode = home.work.join("same").metadata().unwrap().ino();
    let script = "echo new >changed; touch same .hidden; mkdir sub; echo 1 >sub/made; ln -s /etc/passwd link";
    let ran = home.run("--input changed --input same", script).exits(0);
    assert_eq!(files_below(&home.work), ["changed", "same", "sub/made"].map(PathBuf::from));
    assert_eq!(home.read("changed"), "new\n");
    assert_eq!(home.work.join("same").metadata().unwrap().ino(), inode);
    assert!(ran.stderr.contains("link is a link"), "{ran:?}");
}

#[test]
fn named_outputs_alone_come_home_and_a_missing_one_is_a_failure() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.run("--output *.csv --output logs", "mkdir logs; touch a.csv b.tmp logs/.x").ok();
    assert_eq!(files_below(&home.work), ["a.csv", "logs/.x"].map(PathBuf::from));
    home.run("--output result", "true").exits(125).complains(&["did not create the output result"]);
}

#[test]
fn a_failed_job_without_its_output_reports_its_own_failure() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    assert_eq!(home.run("--output result", "echo bad input >&2; exit 3").exits(3).stderr, "bad input\n");
}

#[test]
fn an_output_never_overwrites_newer_work_or_another_elements() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    let job = home.submit(
        "--array 1-2",
        &format!("{}; echo $GRIDMOOT_ARRAY_INDEX | tee notes >both", bed.hold_at("go")),
    );
    bed.await_starts(2);
    home.write("notes", "typed meanwhile");
    bed.open("go");
    assert!(home.wait(&job).exits(0).stderr.contains("notes was in use"));
    assert_eq!(home.read("notes"), "typed meanwhile");
    assert_eq!(home.read(&format!("notes.{job}.2")), "2\n");
    let other = if home.read("both") == "1\n" { 2 } else { 1 };
    assert_eq!(home.read(&format!("both.{job}.{other}")), format!("{other}\n"));
}

#[test]
fn an_output_does_not_follow_a_link_out_of_the_submit_directory() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    fs::create_dir(bed.path("outside")).unwrap();
    symlink(bed.path("outside"), home.work.join("sub")).unwrap();
    let job = home.submit("", "mkdir sub; echo 1 >sub/file");
    home.wait(&job).ok();
    assert_eq!(files_below(&bed.path("outside")).len(), 0);
    assert_eq!(home.read(&format!("sub.{job}/file")), "1\n");
}

#[test]
fn outputs_that_cannot_land_are_kept_and_land_later_without_a_rerun() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let below = home.work.join("below");
    fs::create_dir(&below).unwrap();
    let mut submit = home.job_command("submit", &format!("{}; echo kept >result", bed.hold_at("go")));
    let job = gridmoot_testbed::Ran::of(submit.current_dir(&below)).ok();
    fs::remove_dir(&below).unwrap();
    bed.open("go");
    assert_eq!(home.await_word(&job, "the outputs are safe")["state"], "returning");
    fs::create_dir(&below).unwrap();
    home.wait(&job).ok();
    assert_eq!(home.read("below/result"), "kept\n");
    home.cli(&format!("fetch {job} --into again")).ok();
    assert_eq!(home.read("again/result"), "kept\n");
    bed.assert_each_started_once(1);
}

#[test]
fn an_input_is_sent_once_and_no_job_can_change_the_cached_copy() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    home.write("big", noise(1, 20 << 20));
    let cached = || {
        let cache = away.dir.join("spool/cache");
        let files = files_below(&cache).into_iter().map(|name| cache.join(name).metadata().unwrap());
        files
            .filter(|file| file.len() == 20 << 20)
            .map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
            .collect::<Vec<_>>()
    };
    home.run("--input big --output done", "echo spoilt >big; touch done").ok();
    let before = cached();
    home.run("--input big", "cp big copy").ok();
    assert!(fs::read(home.work.join("copy")).unwrap() == noise(1, 20 << 20));
    assert_eq!((cached(), before.len()), (before, 1));
}

#[test]
fn many_small_files_go_out_and_come_back() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    (0..1500).for_each(|number| home.write(&format!("in/{}/{number}", number % 30), number.to_string()));
    home.run("--input in", "cp -r in out").ok();
    assert_eq!(files_below(&home.work.join("out")), files_below(&home.work.join("in")));
    assert_eq!(home.read("out/29/1499"), "1499");
}

#[test]
fn each_element_gets_a_fresh_directory() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("input", "clean");
    let script = "test $(cat input) = clean -a ! -e /tmp/left -a ! -e /dev/shm/left -a ! -e .left || exit 1
                  mkdir -p .left/deep; chmod 0 .left; touch /tmp/left /dev/shm/left done; echo dirty >input";
    home.run("--array 1-40 --input input --output done", script).ok();
}

#[test]
fn a_failed_job_replaces_no_file_and_no_job_replaces_a_read_only_one() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    ["good", "locked", "stale"].iter().for_each(|name| home.write(name, "old"));
    fs::set_permissions(home.work.join("locked"), std::os::unix::fs::PermissionsExt::from_mode(0o444))
        .unwrap();
    home.run("", "sort forgotten >good").complains(&["good is kept because the job did not succeed"]);
    home.run("", "printf new | tee locked stale").ok();
    assert_eq!(["good", "locked", "stale"].map(|name| home.read(name)), ["old", "old", "new"]);
}
