//! Running, following and cancelling jobs across sites.

use std::io::{BufRead, BufReader};

use gridmoot_testbed::{Bed, Ran, await_that, processes_naming};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[test]
fn the_demo_overflows_to_both_other_sites_and_cleans_up() {
    let bed = Bed::default();
    let site = bed.site("unused").slots(0).create();
    let printed = Ran::of(site.command("demo").env("TMPDIR", &site.work)).ok();
    let jobs_at = |name: &str| {
        let row = printed.lines().rfind(|line| line.starts_with(name)).unwrap();
        row.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap()
    };
    assert!(jobs_at("east") > 0 && jobs_at("west") > 0, "{printed}");
    assert_eq!(jobs_at("home") + jobs_at("east") + jobs_at("west"), 24);
    assert_eq!(site.work.read_dir().unwrap().count(), 0);
}

#[test]
fn run_gives_the_remote_jobs_streams_and_exit_code() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let ran = home.run("--site away", "echo at $GRIDMOOT_SITE; echo oops >&2; exit 3").exits(3);
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("at away\n", "oops\n"));

    let jobs = home.cli("jobs --json").json();
    assert_eq!((&jobs[0]["state"], &jobs[0]["site"]), (&"failed".into(), &"away".into()));
    assert_eq!(jobs[0]["exit_code"], 3);
    let prefix = &jobs[0]["id"].as_str().unwrap()[..4];
    assert_eq!(home.status(&prefix.to_uppercase())["id"], jobs[0]["id"]);
    home.wait(prefix).complains(&["failed at away", "code 3"]);
}

#[test]
fn names_and_arguments_stay_text() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    gridmoot_testbed::stories::assert_text_stays_text(&home);
}

#[test]
fn only_named_variables_travel() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let mut run = home.job_command("run --env PASSED --env SET=2", "echo $PASSED $SET ${KEPT-absent}");
    assert_eq!(Ran::of(run.env("PASSED", "1").env("KEPT", "secret")).ok(), "1 2 absent");
}

#[test]
fn a_job_file_runs_and_options_override_it() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(4);
    home.write("in.txt", "words");
    let file = "command = 'cp in.txt $GRIDMOOT_ARRAY_INDEX.$GRIDMOOT_CPUS'\r\nCPUs = 1\r\narray = '4-5'\r\ninput = 'in.txt'";
    home.write("job.toml", file);
    assert_eq!(home.cli("check --json job.toml").json()["array_size"], 2);
    home.cli("run job.toml --cpus 2").ok();
    assert_eq!([home.read("4.2"), home.read("5.2")], ["words", "words"]);
}

#[test]
fn a_dry_run_says_where_the_job_fits_and_submits_nothing() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    assert!(home.cli("submit --dry-run -- true").ok().contains("away can run it"));
    assert_eq!(home.cli("jobs --json").ok(), "[]");
}

#[test]
fn a_repeated_key_gives_the_same_job() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let job = home.submit("--key once", &bed.mark_start());
    home.wait(&job).ok();
    assert_eq!(home.submit("--key once", &bed.mark_start()), job);
    assert_eq!(home.status(&job)["state"], "succeeded");
    bed.assert_each_started_once(1);
}

#[test]
fn logs_arrive_while_the_job_runs_elsewhere() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let job = home.submit("", &format!("echo early; {}; echo late", bed.hold_at("go")));
    let mut follower = Ran::begin(&mut home.command(&format!("logs -f {job}")));
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "early");
    assert_eq!(home.cli(&format!("logs {job}")).ok(), "early");
    bed.open("go");
    assert_eq!(lines.collect::<Vec<_>>(), ["late"]);
    Ran::finish(follower).ok();
}

#[test]
fn an_arrays_logs_come_whole_and_in_order() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(4);
    let expected: Vec<String> = (1..=300).map(|index| index.to_string()).collect();
    assert_eq!(home.run("--array 1-300", "echo $GRIDMOOT_ARRAY_INDEX").ok(), expected.join("\n"));
    assert_eq!(home.run("", "head -c 9000000 /dev/zero | tr '\\0' x").ok().len(), 9_000_000);
}

#[test]
fn cancel_kills_the_whole_process_tree_and_keeps_the_logs() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let hidden = format!("setsid sh -c 'trap \"\" TERM; {}' & wait", bed.hold_at("never"));
    let job = home.submit("--array 1-3", &format!("echo began; {hidden}"));
    bed.await_starts(1);
    home.cli(&format!("cancel {job}")).ok();
    assert_eq!(home.await_state(&job, "cancelled")["elements"]["cancelled"], 3);
    assert_eq!(processes_naming(bed.path("shared/never").to_str().unwrap()), []);
    assert_eq!(home.cli(&format!("logs {job}")).ok(), "began");
    bed.assert_each_started_once(1);
    away.await_empty_spool();
}

#[test]
fn cancelling_some_elements_leaves_the_others() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let job = home.submit("--array 1-4", &bed.hold_at("go"));
    bed.await_starts(1);
    home.cli(&format!("cancel {job} --index 1,3")).ok();
    bed.await_starts(2);
    bed.open("go");
    let elements = &home.await_state(&job, "cancelled")["elements"];
    assert_eq!((&elements["succeeded"], &elements["cancelled"]), (&2.into(), &2.into()));
}

#[test]
fn an_interrupted_run_cancels_its_job() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let mut run = Ran::begin(&mut home.job_command("run", &format!("echo began; {}", bed.hold_at("never"))));
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
    Ran::finish(run).exits(130);
    assert_eq!(home.cli("jobs --json").json()[0]["state"], "cancelled");
}

#[test]
fn limits_end_a_job_with_their_cause() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let polite = "echo so far >partial; trap 'exit 0' TERM; sleep 100 & wait";
    home.run("--time 1s", polite).exits(124).complains(&["time limit of 1s", "--time"]);
    assert_eq!(home.read("partial"), "so far\n");
    let greedy = "(head -c 200000000 /dev/zero; sleep 100) | tail";
    home.run("--memory 32M", greedy).exits(137).complains(&["memory limit of 32", "--memory"]);
    home.cli("run -- no-such-program").exits(127).complains(&["no-such-program was not found"]);
}

#[test]
fn what_a_job_leaves_running_dies_with_it() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.run("", &format!("setsid sh -c '{}' &", bed.hold_at("never"))).ok();
    await_that("the orphan to go", || {
        processes_naming(bed.path("shared/never").to_str().unwrap()).is_empty()
    });
}

#[test]
fn a_key_that_belongs_to_another_job_is_refused() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.write("data", "1");
    home.run("--key k --input data", "cat data").ok();
    home.run("--key k --input data", "exit 5").complains(&["differs from this one"]);
    home.write("data", "1");
    assert_eq!(home.run("--key k --input data", "cat data").ok(), "1");
    home.write("data", "2");
    home.run("--key k --input data", "cat data").complains(&["differs from this one"]);
}

#[test]
fn no_element_finds_anothers_shared_memory() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    assert_eq!(
        home.run("--array 1-20", "ipcmk -M 1000 >/dev/null; ipcs -m | grep -c ^0x").ok(),
        ["1"; 20].join("\n")
    );
}
