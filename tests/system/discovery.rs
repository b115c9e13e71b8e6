//! Super-peers and searches. A few sites stand for a large federation by not linking to all.

use gridmoot_testbed::{Bed, Ran, Site, SitePlan, await_some, await_that};

pub fn far_flung<'a>(bed: &'a Bed, name: &str, role: &str) -> SitePlan<'a> {
    bed.site(name)
        .setting("discovery.link_all_up_to = 0")
        .setting(&format!("discovery.super_peer = '{role}'"))
}

fn search(site: &Site, expression: &str) -> Ran {
    Ran::of(site.command("sites --json --where").arg(expression))
}

/// The names of the listed sites for which this field has this value.
fn having(sites: Ran, field: &str, value: impl Into<serde_json::Value>) -> Vec<String> {
    let (sites, value) = (sites.json(), value.into());
    let chosen = sites.as_array().unwrap().iter().filter(|site| site[field] == value);
    chosen.map(|site| site["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_site_links_only_to_its_super_peers_until_a_job_needs_another() {
    let bed = Bed::default();
    let hubs = ["hub1", "hub2"].map(|name| far_flung(&bed, name, "pinned").slots(0).start());
    let [home, small, large] = [("home", 0), ("small", 1), ("large", 6)]
        .map(|(name, slots)| far_flung(&bed, name, "willing").slots(slots).start());
    bed.await_mesh(&[&home, &small, &large, &hubs[0], &hubs[1]]);
    await_that("the hubs alone to serve", || {
        having(home.cli("sites --json"), "super_peer", true) == ["hub1", "hub2"]
    });
    assert_eq!(having(home.cli("sites --json"), "route", "when needed"), ["large", "small"]);

    assert_eq!(home.run("--cpus 4", "echo $GRIDMOOT_SITE").ok(), "large");
    assert_eq!(having(home.cli("sites --json"), "route", "when needed"), ["small"]);
    home.cli("submit --site small --cpus 2 -- true").complains(&["small has at most 1 CPU"]);
    assert_eq!(home.run("--site small", "echo $GRIDMOOT_SITE").ok(), "small");
    assert!(small.cli("glue large").ok().contains("<TotalLogicalCPUs>6<"));

    // Once the super-peers have settled, their silence about a job means that no site can run it.
    let refusal = await_some("a refusal", || {
        Some(home.cli("submit --dry-run --gpus 9 -- true")).filter(|ran| ran.code != Some(0))
    });
    refusal.complains(&["no site that the super-peers know of"]);
    large.kill();
    small.await_peer("large", "unreachable");
    let waiting = small.submit("--cpus 4", "echo $GRIDMOOT_SITE >where");
    small.await_reason(&waiting, "large", "out of reach");
    large.start();
    small.wait(&waiting).ok();
    assert_eq!(small.read("where"), "large\n");
}

#[test]
fn others_take_over_when_the_founder_and_every_super_peer_die() {
    let bed = Bed::default();
    let hubs = ["hub1", "hub2"].map(|name| far_flung(&bed, name, "pinned").slots(0).start());
    let home = far_flung(&bed, "home", "never").slots(0).start();
    let [busy, spare] = [("busy", 1), ("spare", 2)]
        .map(|(name, slots)| far_flung(&bed, name, "willing").slots(slots).start());
    bed.await_mesh(&[&home, &busy, &spare]);
    let running = home.submit("--site busy", &bed.hold_at("go"));
    bed.await_starts(1);

    hubs.iter().for_each(Site::kill);
    assert_eq!(home.run("--cpus 2", "echo $GRIDMOOT_SITE").ok(), "spare");
    await_that("new super-peers", || {
        having(home.cli("sites --json"), "super_peer", true) == ["busy", "spare"]
    });
    assert!(home.peer("hub1")["problem"].is_string());
    bed.open("go");
    home.wait(&running).ok();
    bed.assert_each_started_once(1);
}

#[test]
fn an_expression_finds_the_same_with_super_peers_as_without() {
    let bed = Bed::default();
    let near = bed.site("near").slots(0).start();
    let far = far_flung(&bed, "far", "never").slots(2).lend(0).start();
    let rare = far_flung(&bed, "rare", "willing").slots(8).manager_setting("features = ['avx512']").start();
    bed.await_mesh(&[&near, &far, &rare]);
    let cases: [(&str, &[&str]); 5] = [
        ("cpus >= 2", &["far", "rare"]),
        ("CPUs>2 && memory > 1 MB", &["rare"]),
        ("feature = AVX512 or site = near", &["near", "rare"]),
        ("not (lend > 0%) and kind = local", &["far"]),
        ("gpus > 0", &[]),
    ];
    for site in [&near, &far] {
        for (expression, expected) in cases {
            let found = search(site, expression).json();
            let names =
                Vec::from_iter(found.as_array().unwrap().iter().map(|site| site["name"].as_str().unwrap()));
            assert_eq!(names, expected, "{expression} at {}", site.name);
        }
    }
    search(&far, "memory > 64").complains(&["64 has no unit", "\n           ^"]);
    assert!(search(&far, "cores > 1").stderr.contains("cores is not one of the names"));
}
