//! Each mistake gets a message that names its cause and the way out.

use gridmoot_testbed::{Bed, Ran};

#[test]
fn a_job_that_fits_nowhere_gets_each_sites_reason() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    let mean = bed.site("mean").slots(8).lend(0).start();
    let brief = bed.site("brief").slots(8).manager_setting("max_time = '1h'").start();
    bed.await_mesh(&[&home, &mean, &brief]);
    home.cli("submit --cpus 4 --time 2h -- true").complains(&[
        "home has at most 1 CPU on a machine and the job needs 4 CPUs",
        "mean lends nothing",
        "brief allows 1h and the job asks for 2h",
        "Ask for less",
    ]);
    home.cli("submit --exclude-site breif -- true").complains(&["no site named breif", "brief, home, mean"]);
    assert_eq!(home.cli("jobs --json").ok(), "[]");
}

#[test]
fn mistakes_in_a_submission_are_named() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.cli("submit --input data.csv -- true")
        .complains(&["the input data.csv does not exist", "check its name"]);
    home.cli("submit --memory 4 -- true").complains(&["4 has no unit", "4G"]);
    home.cli("submit --output ../up -- true").complains(&["leaves the job's directory"]);
    home.cli("submit hostname").complains(&["no job file hostname", "-- hostname"]);
    home.cli("status zzzz").complains(&["no job \"zzzz\"", "gridmoot jobs"]);
    assert_eq!(home.cli("jobs --json").ok(), "[]");
}

#[test]
fn a_bad_site_file_is_reported_with_its_line() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).create();
    home.edit_settings(|settings| settings.replace("lend = 100", "lend = 150"));
    home.cli("node").complains(&["gridmoot.toml:", "lend = 150", "from 0 to 100"]);
    home.edit_settings(|settings| settings.replace("lend = 150", "lent = 50"));
    home.cli("check ../home/gridmoot.toml").complains(&["unknown setting `lent`", "`lend`"]);
}

#[test]
fn a_stopped_or_missing_node_says_how_to_start_one() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.cli("node").complains(&["already running"]);
    home.kill();
    home.cli("submit -- true").complains(&["is not running", "node`"]);
    home.cli("run -- true").exits(125);
    Ran::of(home.command("jobs").env("GRIDMOOT_DIR", bed.path("nowhere")))
        .complains(&["no site in", "gridmoot init"]);
}

#[test]
fn a_port_that_is_taken_is_not_shared() {
    let bed = Bed::default();
    let (home, away) = bed.pair(0);
    away.kill();
    away.edit_settings(|settings| settings.replace(&away.address.to_string(), &home.address.to_string()));
    away.cli("node").complains(&["cannot listen on", "change `listen`"]);
}
