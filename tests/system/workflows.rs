//! Dependencies, indexed inputs, throttles and tags.

use std::fs;

use gridmoot_testbed::{Bed, Ran, Site, await_that, noise};
use serde_json::json;

const INDEX: &str = "$GRIDMOOT_ARRAY_INDEX";

/// The size of each file that a host has been sent.
fn cached(host: &Site) -> Vec<u64> {
    let entries = walkdir::WalkDir::new(host.dir.join("spool/cache")).into_iter().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|found| found.is_file());
    files.map(|file| file.len()).collect()
}

#[test]
fn a_child_waits_through_a_crash_and_takes_its_parents_outputs_at_another_site() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(1).start(), bed.site("away").slots(1).start());
    bed.await_mesh(&[&home, &away]);
    home.write("own", "own\n");
    let make = format!("{}; mkdir out; echo 'echo made' >out/tool; chmod +x out/tool", bed.hold_at("go"));
    let parent = home.submit("--site home", &make);
    let options = format!("--site away --input own --input-from {} --key child", &parent[..8]);
    let script = format!("{}; out/tool | cat - own >result", bed.mark_start());
    let child = home.submit(&options, &script);
    bed.await_starts(1);
    home.restart();
    let status = home.status(&child);
    assert_eq!(status["state"], "waiting");
    assert_eq!(status["notes"], json!([format!("waits for job {parent} to succeed")]));
    bed.open("go");
    home.wait(&child).ok();
    assert_eq!(
        (home.read("result"), &home.status(&child)["site"]),
        ("made\nown\n".to_owned(), &json!("away"))
    );
    assert_eq!(home.submit(&options, &script), child);
    bed.assert_each_started_once(2);
}

#[test]
fn a_failure_ends_the_chain_below_it_and_starts_what_waited_for_that() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    let parent = home.submit("", &format!("{}; echo half >checkpoint; exit 3", bed.hold_at("go")));
    let child = home.submit(&format!("--after {parent}"), &bed.mark_start());
    let grandchild = home.submit(&format!("--after afterok:{child}"), &bed.mark_start());
    let rescue =
        home.submit(&format!("--after afternotok:{parent} --input checkpoint"), "cp checkpoint saved");
    home.write(
        "last.toml",
        format!("command = 'true'\nafter = 'afterany:{grandchild}:{rescue}'\ntags = 'last'"),
    );
    let last = home.cli("submit last.toml").ok();
    bed.open("go");
    home.cli("wait --tag last").ok();
    assert_eq!(home.read("saved"), "half\n");
    home.wait(&child).complains(&["cancelled", &format!("job {parent} to succeed, and that job failed")]);
    home.wait(&grandchild).complains(&[&format!("job {child} to succeed, and that job was cancelled")]);
    home.run(&format!("--after afternotok:{last}"), "true").exits(130).complains(&["that job succeeded"]);
    bed.assert_each_started_once(1);
}

#[test]
fn inputs_come_from_the_sites_own_copy_and_a_missing_or_ambiguous_one_is_named() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    let parent = home.submit("--array 1-3", &format!("echo {INDEX} | tee part.{INDEX} >clash"));
    home.wait(&parent).ok();
    fs::remove_dir_all(&home.work).and_then(|()| fs::create_dir(&home.work)).unwrap();
    let child = |options: &str| home.run(&format!("--after {parent} {options}"), "echo $(ls) $(cat *)");
    assert_eq!(child("--array 2-3 --input part.{index}").ok(), "part.2 2\npart.3 3");
    child("--array 3-4 --input part.{index}").exits(127).complains(&["its input part.4 is not among"]);
    child("--input clash").complains(&["clash differs between element 1", "element 2"]);
}

#[test]
fn a_workflow_run_again_takes_fresh_outputs_but_keeps_what_its_owner_changed_since() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    ["part.1", "part.2", "edited", "out/a", "data/named"].iter().for_each(|name| home.write(name, "stale\n"));
    let make = "mkdir out data; echo fresh | tee part.1 part.2 edited out/a out/b data/named data/secret";
    let parent = home.submit("", &format!("{}; {make}", bed.hold_at("go")));
    bed.await_starts(1);
    home.write("edited", "mine\n");
    let options = "--array 1-2 --input part.{index} --input edited --input out --input data/named";
    let child = home.submit(&format!("--after {parent} {options}"), "echo $(cat part.* edited out/* data/*)");
    bed.open("go");
    home.wait(&child).ok();
    assert_eq!(home.cli(&format!("logs {child} --index 2")).ok(), "fresh mine fresh fresh fresh");
}

#[test]
fn a_parent_stays_for_as_long_as_a_child_waits() {
    let bed = Bed::default();
    let home =
        bed.site("home").slots(2).setting("storage = { keep_jobs = '1s', keep_inputs = '1s' }").start();
    let slow = home.submit("", &bed.hold_at("last"));
    let parent = home.submit("", &format!("{}; echo kept >made", bed.hold_at("first")));
    home.submit(&format!("--after {slow} --input-from {parent}"), "cp made copy");
    let younger = home.submit(&format!("--after {parent}"), "true");
    bed.open("first");
    await_that("a younger job to go", || home.cli(&format!("status {younger}")).code != Some(0));
    home.cli(&format!("remove --force {parent}")).complains(&["still waits"]);
    bed.open("last");
    await_that("the parent to go", || home.cli(&format!("status {parent}")).code != Some(0));
    await_that("the child's output", || home.work.join("copy").exists());
    assert_eq!(home.read("copy"), "kept\n");
}

#[test]
fn what_cannot_work_is_refused_at_submission() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    let job = home.submit("", "true");
    home.write("in/1", "");
    for (options, complaint) in [
        ("--after zzzzzz", "you have no job"),
        ("--after aftercorr:abc", "afterok, afterany or afternotok"),
        (&format!("--input-from {job} --after afternotok:{job}"), "both to succeed and not to"),
        ("--array 1-2 --input in/{index}", "the input in/2 (element 2's in/{index}) does not exist"),
        ("--array 1-600000 --input in/{index}", "split the array"),
        (&format!("--after {job} --input out/*"), "is a pattern"),
        ("--array 1-9%0", "not a throttle"),
        ("--tag a;b", "not a tag"),
        ("--tag a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "at most 16 tags"),
    ] {
        Ran::of(&mut home.job_command(&format!("submit {options}"), "true")).complains(&[complaint]);
    }
}

#[test]
fn an_element_gets_its_own_inputs_and_a_host_only_those_of_its_elements() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    home.write("common", "");
    (1..=30).for_each(|index| home.write(&format!("run{index}/in"), vec![b'x'; 10_000 + index]));
    let script =
        format!("{}; touch out.0; echo $(find . -mindepth 1 | sort) >out.{INDEX}", bed.hold_at("go"));
    let job = home.submit("--array 1-30 --input common --input run{index}/in --output out.{index}", &script);
    bed.await_starts(1);
    let sent = Vec::from_iter(cached(&away).into_iter().filter(|size| *size > 10_000));
    assert_eq!(sent, [10_001]);
    bed.open("go");
    home.wait(&job).ok();
    for index in 1..=30 {
        let seen = home.read(&format!("out.{index}")).replace(&format!(" ./out.{index}"), "");
        assert_eq!(seen, format!("./common ./out.0 ./run{index} ./run{index}/in\n"));
    }
    assert!(!home.work.join("out.0").exists());
}

#[test]
fn a_throttle_holds_over_all_sites_and_through_a_restart() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(2).start(), bed.site("away").slots(3).start());
    bed.await_mesh(&[&home, &away]);
    home.write("job.toml", format!("command = '{}'\narray = '1-9%3'", bed.hold_at("go")));
    let job = home.cli("submit job.toml").ok();
    bed.await_starts(3);
    home.restart();
    bed.await_mesh(&[&home, &away]);
    // A younger job of the same shape is served only once the older wants no more.
    home.run("", "true").ok();
    assert_eq!(home.await_word(&job, "its throttle lets 3 run at once")["elements"]["waiting"], 6);
    assert_eq!(bed.start_sites().len(), 3);
    bed.open("go");
    home.wait(&job).ok();
    bed.assert_each_started_once(9);
}

#[test]
fn tags_select_jobs_to_list_wait_for_and_cancel() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(3);
    let kept = home.submit("--tag sweep --tag kept", &bed.hold_at("go"));
    let doomed = home.submit("--tag sweep --tag doomed", &bed.hold_at("never"));
    home.submit(&format!("--tag doomed --after afterany:{doomed}"), &bed.mark_start());
    bed.await_starts(2);
    assert_eq!(home.status(&kept)["tags"], json!(["kept", "sweep"]));
    let listed = |tags: &str| home.cli(&format!("jobs --json {tags}")).json().as_array().unwrap().len();
    assert_eq!(["--tag sweep", "--tag sweep --tag kept", "--tag other"].map(listed), [2, 1, 0]);
    home.cli("cancel --tag doomed").ok();
    bed.open("go");
    home.cli("wait --tag kept").ok();
    home.cli("wait --tag sweep").exits(1);
    home.cli("cancel --tag other").complains(&["none of your jobs is tagged other"]);
    bed.assert_each_started_once(2);
}

#[test]
fn no_element_sees_what_another_did_to_an_input_that_stays_in_place() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("d/in", "clean");
    let script = r#"echo $(stat -c '%a %h' d/in) $(stat -c %a d) $(cat d/in) $(find . | sort)
        case $((GRIDMOOT_ARRAY_INDEX % 8)) in
            0) touch -r d/in /tmp/t; printf dirty 1<>d/in; touch -r /tmp/t d/in;;
            1) chmod 600 d/in;;  2) chmod 700 d;;  3) touch d/left;;  4) rm d/in;;
            5) ln d/in link;;  6) mv d e; ln -s e d;;
        esac; touch done"#;
    let seen = home.run("--array 1-120 --input d --output done", script).ok();
    assert_eq!(Vec::from_iter(seen.lines()), ["644 1 755 clean . ./d ./d/in"; 120]);
}

#[test]
fn a_thousand_elements_share_one_reading_of_their_input_and_one_transfer_to_each_host() {
    const SIZE: u64 = 32 << 20;
    let bed = Bed::default();
    let home = bed.site("home").slots(0).start();
    let hosts = ["north", "south"].map(|name| bed.site(name).slots(2).start());
    bed.await_mesh(&[&home, &hosts[0], &hosts[1]]);
    home.write("big", noise(1, SIZE as usize));
    let bytes_read = |pid: u32| -> u64 {
        let counts = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
    };
    let before = bytes_read(home.pid());
    // A shell's own count includes that of the children that it has waited for.
    let submit = r#""$0" submit --array 1-1000 --input big -- stat -c '%i %z' big; grep rchar /proc/$$/io"#;
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", submit])
        .arg(bed.path("gridmoot"))
        .env("GRIDMOOT_DIR", &home.dir)
        .env("XDG_CACHE_HOME", bed.path("cache"));
    let printed = Ran::of(shell.current_dir(&home.work)).ok();
    let (job, client_read) = printed.split_once("\nrchar: ").unwrap();
    home.wait(job).ok();

    assert_eq!(client_read.parse::<u64>().unwrap() / SIZE, 2, "once to hash it, and once to upload it");
    assert_eq!(home.status(job)["sites"].as_object().unwrap().len(), 2);
    assert_eq!((bytes_read(home.pid()) - before) / SIZE, 2, "the origin reads it once for each host");
    for host in &hosts {
        assert_eq!(cached(host).iter().filter(|size| **size == SIZE).count(), 1);
    }
    let logs = home.cli(&format!("logs {job}")).ok();
    let copies = std::collections::BTreeSet::from_iter(logs.lines()).len();
    assert!(logs.lines().count() == 1000 && copies < 500, "{copies} copies were laid out");
    println!("{copies} copies were laid out");
}
