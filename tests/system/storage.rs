//! Retention and quotas.

use std::{fs, path::Path};

use gridmoot_testbed::{Bed, Ran, Site, await_that, noise};

fn files_in(directory: &Path) -> usize {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { files_in(&entry.path()) } else { 1 }).sum()
}

fn is_gone(site: &Site, job: &str) -> bool {
    site.cli(&format!("status {job}")).stderr.contains("you have no job")
}

#[test]
fn what_is_old_goes_at_both_ends_and_what_is_needed_stays() {
    let bed = Bed::default();
    let brief = "storage = { keep_jobs = '2s', keep_inputs = '2s', keep_audit = '2s' }";
    let (home, away) =
        (bed.site("home").slots(0).setting(brief).start(), bed.site("away").slots(1).setting(brief).start());
    bed.await_mesh(&[&home, &away]);
    ["a", "b", "c"].iter().for_each(|name| home.write(name, name));
    let done = home.submit("--array 1-2 --input a", "cat a");
    let running = home.submit("--input b", &bed.hold_at("go"));
    let waiting = home.submit("--input c", "cp c copy");

    await_that("the first job to go", || is_gone(&home, &done) && files_in(&home.dir.join("files")) == 4);
    await_that("its input to go from the host", || files_in(&away.dir.join("spool/cache")) == 2);
    bed.open("go");
    await_that("the last job's output", || home.work.join("copy").exists());
    await_that("everything to go", || {
        let files = files_in(&home.dir.join("files")) + files_in(&away.dir.join("spool/cache"));
        files == 0
            && is_gone(&home, &running)
            && is_gone(&home, &waiting)
            && away.cli("audit --json").json() == serde_json::json!([])
    });
    assert_eq!(home.cli("jobs --json").ok(), "[]");
}

#[test]
fn outputs_that_are_not_home_outlast_retention_and_go_only_by_force() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).setting("storage.keep_jobs = '1s'").start();
    let strand = |name: &str| {
        let doomed = home.work.join(name);
        fs::create_dir(&doomed).unwrap();
        let script = format!("{}; echo 1 >out", bed.hold_at(name));
        let job = Ran::of(home.job_command("submit", &script).current_dir(&doomed)).ok();
        fs::remove_dir(doomed).unwrap();
        bed.open(name);
        home.await_word(&job, "the outputs are safe");
        assert!(home.cli(&format!("cancel {job}")).stderr.contains("not written until you"));
        job
    };
    let (fetched, forced) = (strand("first"), strand("second"));
    let later = home.submit("", "true");
    await_that("a later job to go", || is_gone(&home, &later));

    home.wait(&fetched).complains(&["are safe at the site"]);
    home.cli(&format!("remove {forced}")).complains(&["nobody has fetched", "--force"]);
    home.cli(&format!("remove --force {forced}")).ok();
    home.cli(&format!("fetch {fetched} --into .")).ok();
    assert_eq!(home.read("out"), "1\n");
    await_that("both to go", || is_gone(&home, &fetched) && files_in(&home.dir.join("files")) == 0);
}

#[test]
fn over_its_quota_a_site_drops_the_oldest_logs_and_then_refuses_new_jobs() {
    let bed = Bed::default();
    let home =
        bed.site("home").slots(1).setting("storage = { files_quota = '1M', min_keep_jobs = '1s' }").start();
    let jobs = [0, 1].map(|_| {
        let job = home.submit("", "head -c 600K /dev/zero");
        home.wait(&job).ok();
        job
    });
    await_that("the older to go", || home.cli("reload").code == Some(0) && is_gone(&home, &jobs[0]));
    assert!(!is_gone(&home, &jobs[1]));

    home.write("huge", noise(1, 2 << 20));
    home.run("--input huge", "true").complains(&["larger than the site's whole quota"]);
    home.cli("drain").ok();
    for seed in [2, 3] {
        home.write("data", noise(seed, 700 << 10));
        home.submit("--input data", "true");
    }
    await_that("a refusal", || home.run("--dry-run", "true").stderr.contains("over its quota"));
}

#[test]
fn a_host_limits_what_an_element_writes() {
    let bed = Bed::default();
    let limits =
        "storage = { max_log = '1K', max_outputs = '10K', max_job_disk = '1M', max_jobs_per_user = 1 }";
    let home = bed.site("home").slots(1).setting(limits).start();
    assert_eq!(home.run("", "head -c 5000 /dev/zero").complains(&["log was cut short"]).stdout.len(), 1024);
    home.run("", "head -c 20K /dev/zero >out").complains(&["out is past the 10.0 KiB"]);
    home.run("", "head -c 2M /dev/zero >/tmp/x; sleep 100").complains(&["wrote more than the 1.0 MiB"]);
    let job = home.submit("", &bed.hold_at("never"));
    home.run("", "true").complains(&["you have 1 unfinished jobs"]);
    home.cli(&format!("remove {job}")).complains(&["cancel it first"]);
}

#[test]
fn a_spool_that_others_could_write_or_that_another_site_has_is_refused() {
    let bed = Bed::default();
    let spool = format!("spool = {:?}", bed.path("open/spool"));
    let _first = bed.site("first").slots(1).setting(&spool).start();
    let second = bed.site("second").slots(1).setting(&spool).create();
    second.cli("node").complains(&["belongs to another site, first"]);
    fs::set_permissions(bed.path("open"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    second.cli("node").complains(&["another account owns", "/open or can write to it"]);
}
