//! `why`.

use gridmoot_testbed::{Bed, Site};
use serde_json::Value;

fn first_line(site: &Site, job: &str) -> String {
    site.cli(&format!("why {job}")).ok().lines().next().unwrap().to_owned()
}

#[test]
fn each_site_has_its_reason_and_a_start_if_it_can_tell() {
    let bed = Bed::default();
    let sites = [("home", 2), ("open-ended", 2), ("narrow", 1), ("shunned", 2)]
        .map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&sites.each_ref());
    let home = &sites[0];
    home.submit("--site home --cpus 2 --time 2h", &bed.hold_at("go"));
    home.submit("--site open-ended --cpus 2", &bed.hold_at("go"));
    bed.await_starts(2);
    let job = home.submit("--cpus 2 --exclude-site shunned", "true");

    let at_home =
        home.await_reason(&job, "home", "0 of its 2 CPUs free, and the job needs 2; it should start");
    assert!((7000..7400).contains(&at_home["start_within_seconds"].as_u64().unwrap()), "{at_home}");
    let start: jiff::Timestamp = at_home["expected_start"].as_str().unwrap().parse().unwrap();
    assert!((7000..7400).contains(&jiff::Timestamp::now().duration_until(start).as_secs()));
    for (site, phrase, fits) in [
        ("open-ended", "0 of its 2 CPUs free", true),
        ("narrow", "CPU", false),
        ("shunned", "not among", false),
    ] {
        let verdict = home.await_reason(&job, site, phrase);
        assert_eq!((&verdict["fits"], &verdict["expected_start"]), (&fits.into(), &Value::Null));
    }
    assert!(home.status(&job)["waiting_for"][0]["expected_start"].is_string());
    assert_eq!(first_line(home, &job[..10]), format!("Job {job} waits for a site with room"));
    home.cli("why zzzz").complains(&["you have no job"]);
}

#[test]
fn the_first_line_follows_a_job_from_its_parents_to_its_end() {
    let bed = Bed::default();
    let home = bed.site("home").slots(4).start();
    let parent = home.submit("--array 1-3%1", &bed.hold_at("go"));
    let child = home.submit(&format!("--after {parent}"), &format!("{}; exit 3", bed.hold_at("end")));
    home.await_state(&parent, "running");
    assert!(first_line(&home, &parent).ends_with("1 running, 2 waiting: its throttle lets 1 run at once"));
    assert!(first_line(&home, &child).contains(&parent));

    bed.open("go");
    home.await_reason(&child, "home", "is running");
    assert_eq!(first_line(&home, &child), format!("Job {child} is running at home"));
    bed.open("end");
    home.await_state(&child, "failed");
    assert_eq!(home.cli(&format!("why {parent}")).ok(), format!("Job {parent} succeeded at home"));
    let ended = first_line(&home, &child);
    assert!(ended.contains("failed at home: it exited") && ended.ends_with('3'), "{ended}");
}
