//! The `[placement]` table: strategies, fan-out and brokers. What needs a queue is in the privileged tests.

use gridmoot_testbed::{Bed, Ran, Site, await_that};

const WHERE: &str = "echo $GRIDMOOT_SITE";

/// Replaces the site's `[placement]` while it runs.
fn place_by(site: &Site, settings: &str) -> Ran {
    site.edit_settings(|text| {
        format!("{}\n[placement]\n{settings}\n", text.split("\n[placement]\n").next().unwrap())
    });
    site.cli("reload")
}

/// A host that is slow to answer is passed over, so the best is not chosen every time.
fn await_choice(home: &Site, host: &str) {
    await_that(&format!("a job to run at {host}"), || home.run("", WHERE).ok() == host);
}

#[test]
fn an_isolated_site_keeps_its_jobs_until_a_reload_lets_them_go() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).manager_setting("[placement]\nstrategy = 'isolated'").start();
    let away = bed.site("away").slots(1).start();
    bed.await_mesh(&[&home, &away]);
    home.submit("", &bed.hold_at("never"));
    bed.await_starts(1);

    let job = home.submit("", "true");
    assert_eq!(home.await_reason(&job, "away", "is not asked under the strategy isolated")["fits"], false);
    assert_eq!(home.run("--site away", WHERE).ok(), "away");
    place_by(&home, "strategy = 'fastest'").complains(&["the old settings stay", "is not a strategy"]);
    assert_eq!(home.status(&job)["state"], "waiting");

    assert!(place_by(&home, "strategy = 'late-binding'").ok().contains("late-binding"));
    assert_eq!(home.await_state(&job, "succeeded")["site"], "away");
}

#[test]
fn each_strategy_has_its_own_choice_among_idle_sites() {
    let bed = Bed::default();
    let [home, small, large] =
        [("home", 2), ("small", 3), ("large", 32)].map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&[&home, &small, &large]);
    for strategy in ["late-binding", "earliest-start", "queued-at-3", "isolated"] {
        place_by(&home, &format!("strategy = '{strategy}'")).ok();
        assert_eq!(home.run("", WHERE).ok(), "home", "{strategy}");
    }
    place_by(&home, "strategy = 'best-rank'").ok();
    await_choice(&home, "large");

    place_by(&home, "").ok();
    home.cli("drain").ok();
    await_choice(&home, "small");
}

#[test]
fn a_job_stands_in_line_at_only_so_many_sites_and_starts_at_one() {
    let bed = Bed::default();
    let sites = ["home", "east", "west"].map(|name| bed.site(name).slots(1).start());
    bed.await_mesh(&sites.each_ref());
    for site in &sites {
        site.submit(&format!("--site {}", site.name), &bed.hold_at("go"));
    }
    bed.await_starts(3);
    let home = &sites[0];
    let job = home.submit("", &bed.mark_start());

    for (settings, asked) in
        [("strategy = 'queued-at-2'", 2), ("strategy = 'queued-at-3'", 3), ("fan_out = 1", 2), ("", 3)]
    {
        place_by(home, settings).ok();
        await_that(&format!("{asked} sites to be asked with {settings:?}"), || {
            let count = |phrase| home.cli(&format!("why {job}")).ok().matches(phrase).count();
            (count("has not offered room: "), count("is not asked")) == (asked, 3 - asked)
        });
    }
    bed.open("go");
    home.wait(&job).ok();
    bed.assert_each_started_once(4);
}

#[test]
fn a_broker_decides_by_its_own_strategy_and_jobs_run_without_it() {
    let bed = Bed::default();
    let hub = bed.site("hub").slots(0).manager_setting("[placement]\nstrategy = 'best-rank'").start();
    let home = bed.site("home").slots(2).manager_setting("[placement]\nbroker = 'hub'").start();
    let large = bed.site("large").slots(32).start();
    bed.await_mesh(&[&hub, &home, &large]);
    let placement = || home.cli("ban --json").json()["placement"].clone();
    await_choice(&home, "large");
    await_that("the broker to be shown", || placement()["decided_by"] == "hub");

    hub.freeze(true);
    assert_eq!(home.run("", WHERE).ok(), "home");
    hub.freeze(false);
    await_choice(&home, "large");

    hub.kill();
    assert_eq!(home.run("", WHERE).ok(), "home");
    home.await_peer("hub", "unreachable");
    assert!(placement()["problem"].as_str().unwrap().contains("the broker hub does not answer"));
    home.wait(&home.submit("--array 1-8", &bed.mark_start())).ok();
    bed.assert_each_started_once(8);
}

#[test]
fn a_broker_that_is_no_member_is_warned_of_and_holds_nothing_up() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).setting("placement.broker = 'hbu'").start();
    let warning = "the broker hbu is no member";
    assert!(home.log().contains(warning));
    assert!(home.cli("reload").exits(0).stderr.contains(warning));
    assert!(home.cli("doctor").ok().contains(warning));
    let checked = home.cli(&format!("check --json {}", home.dir.join("gridmoot.toml").display())).json();
    let expected = serde_json::json!({ "strategy": "late-binding", "fan_out": 8, "broker": "hbu", "reciprocity": false });
    assert_eq!(checked["placement"], expected);
}
