//! `gridmoot simulate`, which needs no site.

use std::{collections::BTreeSet, fs, process::Command};

use gridmoot_testbed::{Bed, Ran, workloads};

/// Two jobs that each fill their site for an hour, and an idle site of that size.
const BUSY: &str =
    "; MaxProcs: 4\n7 100 -1 3600 4 -1 -1 4 3600 -1 1 1\n8 160 -1 3600 4 -1 -1 4 3600 -1 1 1\n";
const IDLE: &str = "; MaxProcs: 4\n";

fn bed_with(logs: &[(&str, &str)]) -> Bed {
    let bed = Bed::default();
    fs::create_dir(bed.path("logs")).unwrap();
    logs.iter().for_each(|(name, text)| fs::write(bed.path(&format!("logs/{name}.swf")), text).unwrap());
    bed
}

fn simulate(bed: &Bed, options: &str) -> Ran {
    let mut command = Command::new(bed.path("gridmoot"));
    Ran::of(
        command
            .env_clear()
            .current_dir(bed.path(""))
            .args(["simulate", "logs"])
            .args(options.split_whitespace()),
    )
}

fn read(bed: &Bed, name: &str) -> String {
    fs::read_to_string(bed.path(name)).unwrap()
}

#[test]
fn a_job_that_would_wait_runs_at_the_idle_site_and_the_report_says_who_gains() {
    let flawed = format!("{BUSY}9 200 -1 -1 1 -1 -1 1 60 -1 5 1\n10 200 -1 9 5 -1 -1 5 60 -1 1 1\n");
    let bed = bed_with(&[("busy", &flawed), ("idle", IDLE)]);
    let printed = simulate(&bed, "--schedule out.csv").ok();
    for phrase in [
        "29.5 -> 0.0 min",
        "gain: they wait 99% less",
        "busy: 1 with no run time, 1 with more CPUs than their site",
    ] {
        assert!(printed.contains(phrase), "{printed}");
    }
    assert_eq!(read(&bed, "out.csv"), "home,job,site,start\nbusy,7,busy,100\nbusy,8,idle,160\n");

    simulate(&bed, "--strategy isolated --schedule out.csv").ok();
    assert_eq!(read(&bed, "out.csv"), "home,job,site,start\nbusy,7,busy,100\nbusy,8,busy,3700\n");

    let report = simulate(&bed, "--json --staging 1m --delay 0 --poll 0.5s --broker idle").json();
    assert_eq!(report["all"]["alone"]["mean_wait_seconds"], 1770.0);
    assert_eq!(report["all"]["federated"]["mean_wait_seconds"], 30.0);
    assert_eq!(
        [&report["sites"][0]["borrowed_cpu_hours"], &report["sites"][1]["lent_cpu_hours"]],
        [4.0, 4.0]
    );
    assert_eq!(report["skipped"]["busy"]["larger_than_site"], 1);
}

#[test]
fn names_stay_text_in_the_schedule_and_the_chart() {
    let bed = bed_with(&[("=1+1", BUSY), ("<b>,&\u{1b}", IDLE)]);
    assert!(!simulate(&bed, "--schedule out.csv --chart out.svg").ok().contains('\u{1b}'));
    assert!(read(&bed, "out.csv").ends_with("'=1+1,8,\"<b>,&\u{1b}\",160\n"));
    let svg = read(&bed, "out.svg");
    let chart = roxmltree::Document::parse(&svg).unwrap();
    let words = BTreeSet::from_iter(chart.descendants().filter_map(|node| Some(node.text()?.trim())));
    assert!(words.contains("=1+1") && words.contains(r"<b>,&\u{1b}"), "{words:?}");
}

#[test]
fn rotations_are_averaged_and_direct_jobs_are_shown_apart() {
    // So light a load spreads the jobs over weeks.
    let [north, south] = [1, 2].map(|seed| workloads::generate(seed, 8, 40, 0.01));
    let bed = bed_with(&[("north", &north), ("south", &south)]);
    let wait = |options: &str| {
        let report = simulate(&bed, &format!("--json --bypass 50% {options}")).json();
        let jobs = |which: &str| report[which]["federated"]["jobs"].as_u64().unwrap();
        assert!(jobs("direct") > 20 && jobs("brokered") + jobs("direct") == 80);
        report["all"]["federated"]["mean_wait_seconds"].as_f64().unwrap()
    };
    assert!((wait("--rotations 2") - (wait("--rotate 1") + wait("--rotate 2")) / 2.0).abs() < 1e-6);
    assert!(simulate(&bed, "--bypass 50").ok().contains("DIRECT JOBS"));
}

#[test]
fn a_log_that_covers_little_of_the_time_is_warned_of() {
    let bed = bed_with(&[
        ("busy", BUSY),
        ("brief", "; MaxProcs: 4\n1 100 -1 9 1 -1 -1 1 60 -1 1 1\n"),
        ("idle", IDLE),
    ]);
    assert!(simulate(&bed, "").exits(0).stderr.ends_with("overstates the gain: brief\n"));
}

#[test]
fn nonsense_is_refused_with_its_limit() {
    let bed = bed_with(&[("busy", BUSY), ("idle", IDLE)]);
    for (options, phrase) in [
        ("--strategy fastest", "use late-binding"),
        ("--delay 2s", "from 0s to 500ms"),
        ("--poll 0", "from 10ms to 10m"),
        ("--staging 30", "write 30s"),
        ("--fan-out 0", "1..=64"),
        ("--bypass 101", "from 0 to 100"),
        ("--broker west", "there are busy, idle"),
        ("--rotations 0", "1..=1000"),
        ("--rotations 2 --schedule out.csv", "cannot be used with"),
        ("--chart out.png", "must end in .svg"),
        ("--schedule nowhere/out.csv", "cannot write nowhere/out.csv"),
    ] {
        simulate(&bed, options).complains(&[phrase]);
    }
    simulate(&bed_with(&[("idle", IDLE)]), "").complains(&["list no jobs"]);
    simulate(&bed_with(&[("cut", "; MaxProcs: 4\n1 2 3\n")]), "").complains(&["cut.swf, line 2"]);
}
