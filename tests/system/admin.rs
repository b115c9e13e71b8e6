//! An admin's orders on a running site.

use gridmoot_testbed::{Bed, await_that};
use serde_json::json;

#[test]
fn a_drained_site_finishes_what_runs_and_takes_no_more_until_it_resumes() {
    let bed = Bed::default();
    let (home, away) = bed.pair(2);
    let running = home.submit("", &bed.hold_at("go"));
    bed.await_starts(1);
    away.cli("drain nowhere").complains(&["no share nowhere", "default@local"]);
    away.cli("drain --reason maintenance").ok();
    away.restart();
    let waiting = home.submit("", &bed.mark_start());
    home.await_word(&waiting, "its admin has drained it (maintenance)");
    bed.open("go");
    home.wait(&running).ok();
    assert_eq!(bed.start_sites().len(), 1);
    assert_eq!(away.cli("resume --json").json()["drained"], json!([]));
    home.wait(&waiting).ok();
}

#[test]
fn shares_of_one_manager_have_their_own_policies_and_one_set_of_cpus() {
    let bed = Bed::default();
    let shares = "[[manager.share]]\nqueue = 'small'\nmax_cpus = 1\n\
                  [[manager.share]]\nqueue = 'wide'\nmax_time = '1h'\n\
                  [[manager.share]]\nqueue = 'ours'\nusers = ['away']";
    let (home, away) =
        (bed.site("home").slots(0).start(), bed.site("away").slots(2).manager_setting(shares).start());
    bed.await_mesh(&[&home, &away]);
    home.run("--queue small@local --cpus 2", "true").complains(&["allows 1 CPU for a job"]);
    home.run("--queue ours", "true").complains(&["is not open to"]);
    home.run("--queue large", "true").complains(&["has no queue large", "wide@local"]);
    away.run("--queue ours", "true").ok();

    let wide = home.submit("--cpus 2", &bed.hold_at("go"));
    bed.await_starts(1);
    let small = home.submit("--queue small", &bed.mark_start());
    await_that("no CPU to be free", || home.peer("away")["shares"][1]["free"]["cpus"] == 0);
    assert_eq!(home.status(&small)["state"], "waiting");
    away.cli("drain wide").ok();
    bed.open("go");
    home.wait(&format!("{wide} {small}")).ok();
    let used = away.cli("audit --json --user home").json();
    assert_eq!([&used[0]["share"], &used[1]["share"]], ["wide@local", "small@local"]);
}

#[test]
fn a_ban_stops_a_users_jobs_and_turns_the_next_away() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let running = home.submit("", &bed.hold_at("never"));
    bed.await_starts(1);
    let user = home.status(&running)["owner"].as_str().unwrap().to_owned();
    away.cli("ban someone@elsewhere").complains(&["no site named elsewhere"]);
    away.cli(&format!("ban {user}")).ok();
    home.wait(&running).complains(&["stopped at its host"]);
    let next = home.submit("", "true");
    home.await_word(&next, &format!("its admin has banned {user}"));
    away.run("", "true").ok();
    away.cli(&format!("unban {user}")).ok();
    home.wait(&next).ok();

    home.cli("ban away").ok();
    home.run("", "true").complains(&["away is banned by this site's admin"]);
    home.cli(&format!("ban {user}")).ok();
    home.run("", "true").complains(&["has banned"]);
}

#[test]
fn the_site_says_whose_jobs_and_which_files_may_leave() {
    let bed = Bed::default();
    let rule = format!("export.except_paths = [{:?}]", bed.path("home-work/data/patients"));
    let (home, away) = (
        bed.site("home").slots(1).setting(&rule).start(),
        bed.site("away").slots(2).setting("export.users = ['someone']").start(),
    );
    bed.await_mesh(&[&home, &away]);
    home.write("data/patients/list", "");
    home.write("public", "");
    std::os::unix::fs::symlink("data/patients/list", home.work.join("alias")).unwrap();
    for input in ["data/patients/list", "data", "alias"] {
        home.run(&format!("--site away --input {input}"), "true")
            .complains(&["data/patients may not leave this site"]);
    }
    home.run("--cpus 2 --input data", "true").complains(&["no site can ever run", "may not leave"]);
    assert_eq!(home.run("--input data", "echo $GRIDMOOT_SITE").ok(), "home");
    home.run("--site away --input public", "true").ok();
    away.run("--site home", "true").complains(&["jobs may not leave this site"]);
}

#[test]
fn both_sites_hold_a_hundred_records_with_equal_totals_across_restarts() {
    let bed = Bed::default();
    let (home, away) = bed.pair(4);
    home.write("data", "12345");
    let job = home.submit("--array 1-100 --input data", &format!("{}; sleep 0.1; echo", bed.mark_start()));
    for (round, site) in [&away, &home, &away].into_iter().enumerate() {
        bed.await_starts(25 * (round + 1));
        site.restart();
    }
    home.wait(&job).ok();
    let (elements, audit) =
        (home.cli(&format!("status --elements --json {job}")).json(), away.cli("audit --json").json());
    let sum = |list: &serde_json::Value, name: &str| {
        list.as_array().unwrap().iter().map(|entry| entry[name].as_f64().unwrap()).sum::<f64>()
    };
    assert_eq!(
        (elements.as_array().unwrap().len(), sum(&audit, "elements_run"), sum(&audit, "result_bytes")),
        (100, 100.0, 100.0)
    );
    assert!((sum(&elements, "wall_seconds") - sum(&audit, "wall_seconds")).abs() < 1e-6);
    let first = &audit[0];
    assert_eq!(
        [&first["user"], &first["job"], &first["input_files"], &first["input_bytes"]],
        [&home.status(&job)["owner"], &json!(job), &json!(1), &json!(5)]
    );
}

#[test]
fn managers_come_and_go_and_settings_change_under_running_jobs() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let shares = || home.peer("away")["shares"].as_array().unwrap().len();
    let running = home.submit("--memory 64M", &bed.hold_at("go"));
    bed.await_starts(1);

    away.cli("manager add local name=spare slots=2 lend=100").ok();
    await_that("two shares", || shares() == 2);
    home.run("--queue @spare --cpus 2", "true").ok();
    let settings = std::fs::read_to_string(away.dir.join("gridmoot.toml")).unwrap();
    assert!(
        settings.contains("# The percentage of its CPUs") && settings.ends_with("lend = 100\n"),
        "{settings}"
    );
    away.cli("manager add local name=other slot=2").complains(&["unknown setting `slot`"]);
    away.cli("manager remove local").complains(&["still runs job", "drain @local"]);
    assert_eq!(std::fs::read_to_string(away.dir.join("gridmoot.toml")).unwrap(), settings);
    away.cli("manager remove spare").ok();
    await_that("one share", || shares() == 1);

    away.edit_settings(|text| text.replace("slots = 1", "slots = 3"));
    away.cli("reload").ok();
    await_that("more CPUs", || home.peer("away")["shares"][0]["total"]["cpus"] == 3);
    away.edit_settings(|text| format!("transports = 'tcp'\n{}", text.replace("lend = 100", "lend = 0")));
    away.cli("reload").complains(&["the old settings stay", "`transports` has changed"]);
    home.run("--cpus 2", "true").ok();
    bed.open("go");
    home.wait(&running).ok();
}

#[test]
fn the_doctor_probes_each_share_and_leaves_no_job_behind() {
    let bed = Bed::default();
    let shares = "[[manager.share]]\nqueue = 'open'\n[[manager.share]]\nqueue = 'shut'";
    let home = bed.site("home").slots(2).manager_setting(shares).start();
    let found = home.cli("doctor --json").json()["shares"][0].clone();
    assert_eq!(
        [&found["share"], &found["works"], &found["can"]],
        [&json!("open@local"), &json!(true), &json!([])]
    );
    assert_eq!(found["cannot"].as_array().unwrap().len(), 7);
    home.cli("drain shut").ok();
    let said = home.cli("doctor").exits(1).stdout;
    assert!(said.contains("works: an input went in") && said.contains("gridmoot resume"), "{said}");
    assert_eq!(home.cli("jobs --json").ok(), "[]");
}

#[test]
fn a_ban_of_the_sites_own_user_ends_their_jobs_at_other_sites() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let jobs = [0, 1].map(|_| home.submit("", &bed.hold_at("never")));
    bed.await_starts(1);
    home.cli(&format!("ban {}", home.status(&jobs[0])["owner"].as_str().unwrap())).ok();
    jobs.iter().for_each(|job| _ = home.await_state(job, "cancelled"));
    bed.assert_each_started_once(1);
}

#[test]
fn a_site_that_restarts_before_its_death_is_noticed_is_still_heard() {
    let bed = Bed::default();
    let quic = |name| bed.site(name).slots(1).setting("transports = 'quic'").start();
    let (home, away) = (quic("home"), quic("away"));
    bed.await_mesh(&[&home, &away]);
    for round in 0..3 {
        let linked = std::time::Instant::now();
        await_that("the connection to age", || linked.elapsed().as_millis() > 1200);
        away.restart();
        home.run("--site away", "true").ok();
        away.cli(&format!("drain --reason round{round}")).ok();
        await_that("its advert", || home.peer("away").to_string().contains(&format!("round{round}")));
        away.cli("resume").ok();
    }
}

#[test]
fn a_new_rule_on_what_may_leave_covers_the_jobs_that_wait() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(1).start(), bed.site("away").slots(2).start());
    [&home, &away].iter().for_each(|site| _ = site.cli("drain").ok());
    bed.await_mesh(&[&home, &away]);
    home.write("secret", "");
    let [free, bound, public] = ["--input secret", "--input secret --site away", "--site away"]
        .map(|options| home.submit(options, &bed.mark_start()));
    home.edit_settings(|text| format!("export.except_paths = [{:?}]\n{text}", home.work.join("secret")));
    home.cli("reload").ok();
    away.cli("resume").ok();
    home.wait(&public).ok();
    assert!(home.wait(&bound).exits(1).stderr.contains("may not leave this site"));
    home.cli("resume").ok();
    home.wait(&free).ok();
    assert_eq!([&public, &free].map(|job| home.status(job)["site"].clone()), ["away", "home"]);
    bed.assert_each_started_once(2);
}

#[test]
fn a_share_that_guests_cannot_use_lends_them_nothing_more() {
    let bed = Bed::default();
    let shares = "[[manager.share]]\nqueue = 'short'\n[[manager.share]]\nqueue = 'long'\n\
                  [[manager.share]]\nqueue = 'debug'\nlend = 100\nusers = ['away']";
    let home = bed.site("home").slots(0).start();
    let away = bed.site("away").slots(4).lend(50).manager_setting(shares).start();
    bed.await_mesh(&[&home, &away]);
    let job = home.submit("--array 1-4", &bed.hold_at("go"));
    bed.await_starts(2);
    away.run("--site away --cpus 2", "true").ok();
    assert_eq!(home.status(&job)["elements"]["waiting"], 2);
}
