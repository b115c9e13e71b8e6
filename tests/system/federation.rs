//! Admins, expelling, leaving, new keys and names given twice.

use std::{
    fs,
    time::{Duration, Instant},
};

use gridmoot_testbed::{Bed, Site, await_that};
use serde_json::json;

use crate::{discovery::far_flung, membership::join};

fn await_admins(site: &Site, admins: &[&str]) {
    await_that("the admins to be known", || site.cli("admin --json").json()["admins"] == json!(admins));
}

#[track_caller]
fn await_told(site: &Site, words: &str) {
    await_that(&format!("{} to be told that it {words}", site.name), || {
        site.cli("sites").stdout.contains(words) && site.log().contains(words)
    });
}

#[test]
fn an_expulsion_reaches_every_member_through_super_peers_and_ends_live_work() {
    let bed = Bed::default();
    let hubs = ["hub1", "hub2"].map(|name| far_flung(&bed, name, "pinned").slots(0).start());
    let [admin, rogue, host, down] =
        ["admin", "rogue", "host", "down"].map(|name| far_flung(&bed, name, "never").slots(1).start());
    bed.await_mesh(&[&admin, &rogue, &host, &down]);
    host.cli("expel rogue").complains(&["only an admin", "ask hub1", "gridmoot ban rogue"]);
    hubs[0].cli("admin appoint admin").ok();
    await_admins(&admin, &["admin", "hub1"]);
    rogue.submit("--site host", &bed.hold_at("never"));
    bed.await_starts(1);
    assert!(host.peer("rogue")["transport"].is_string() && admin.peer("host")["transport"].is_null());
    down.kill();

    let began = Instant::now();
    admin.cli("expel rogue").ok();
    for site in [&host, &hubs[0], &hubs[1]] {
        site.await_peer("rogue", "expelled");
        await_that("the link to close", || site.peer("rogue")["transport"].is_null());
    }
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
    eprintln!("refused everywhere after {:?}", began.elapsed());
    host.await_empty_spool();
    await_told(&rogue, "has been expelled");

    admin.kill();
    down.start();
    down.await_peer("rogue", "expelled");
    rogue.restart();
    rogue.run("--site down", "true").complains(&["has been expelled", "cannot run here"]);
    let at_home = rogue.run("", "echo $GRIDMOOT_SITE");
    assert!(at_home.stderr.contains("has been expelled"));
    assert_eq!(at_home.ok(), "rogue");
    host.run("--site rogue", "true").complains(&["is no longer a member"]);
    host.run("--site down", "true").ok();
}

#[test]
fn an_expulsion_cuts_off_a_transfer() {
    let bed = Bed::default();
    let (host, rogue) = (bed.site("host").slots(1).start(), bed.site("rogue").slots(0).start());
    bed.await_mesh(&[&host, &rogue]);
    fs::File::create(rogue.work.join("in")).unwrap().set_len(256 << 20).unwrap();
    let job = rogue.submit("--input in", &bed.mark_start());
    rogue.await_state(&job, "staging");
    host.cli("expel rogue").ok();
    await_told(&rogue, "has been expelled");
    host.await_empty_spool();
    bed.assert_each_started_once(0);
}

#[test]
fn a_second_admin_carries_on_and_the_founder_can_be_put_out() {
    let bed = Bed::default();
    let [founder, second, down] = ["founder", "second", "down"].map(|name| bed.site(name).slots(1).start());
    bed.await_mesh(&[&founder, &second, &down]);
    second.cli("invite").complains(&["only an admin", "ask founder"]);
    for order in ["leave", "expel founder", "admin dismiss founder"] {
        founder.cli(order).complains(&["cannot remove itself", "gridmoot admin appoint"]);
    }
    down.kill();
    let stale = founder.cli("invite").ok();
    founder.cli("admin appoint second").ok();
    await_admins(&second, &["founder", "second"]);
    second.cli("admin dismiss founder").ok();
    await_admins(&founder, &["second"]);
    join(&bed, &founder, "late", &stale).complains(&["not an admin"]);
    founder.cli("expel down").complains(&["ask second"]);
    founder.kill();

    bed.invite_through(&second);
    second.cli("expel founder").ok();
    let newcomer = bed.site("newcomer").slots(0).create();
    second.kill();
    // All that down learns of the new admin, it learns from a stranger at its door.
    down.start();
    newcomer.start();
    assert_eq!(newcomer.run("--site down", "echo $GRIDMOOT_SITE").ok(), "down");
    down.await_peer("founder", "expelled");
    founder.start();
    await_told(&founder, "has been expelled");
}

#[test]
fn a_site_leaves_once_its_jobs_are_done_and_says_who_has_heard() {
    let bed = Bed::default();
    let [founder, early, unheard] =
        ["founder", "early", "unheard"].map(|name| bed.site(name).slots(1).start());
    bed.await_mesh(&[&founder, &early, &unheard]);
    let job = founder.submit("--site early", &bed.hold_at("go"));
    bed.await_starts(1);
    early.cli("leave").complains(&["1 attempts of other sites", "gridmoot drain", "--force"]);
    bed.open("go");
    founder.wait(&job).ok();
    await_that("a departure", || early.cli("leave").stdout.contains("heard, and will tell the others"));
    unheard.await_peer("early", "left");
    await_told(&early, "has left the federation");
    assert_eq!(early.run("", "echo $GRIDMOOT_SITE").ok(), "early");
    assert!(early.cli("token").ok().len() > 100);
    join(&bed, &founder, "early", &founder.cli("invite").ok())
        .complains(&["no longer a member", "stays taken"]);

    founder.kill();
    assert!(unheard.cli("leave").ok().contains("no member has heard yet"));
    unheard.restart();
    founder.start();
    founder.await_peer("unheard", "left");
    assert!(unheard.cli("leave").ok().contains("founder heard"));
}

#[test]
fn a_new_key_keeps_the_site_its_jobs_and_its_office_and_the_old_one_is_refused() {
    let bed = Bed::default();
    let [home, away, down] = ["home", "away", "down"].map(|name| bed.site(name).slots(1).start());
    bed.await_mesh(&[&home, &away, &down]);
    let (id, backup) = (away.peer("home")["id"].clone(), bed.path("old.tar"));
    home.cli(&format!("backup {}", backup.display())).ok();
    let jobs = [(&home, "away"), (&home, "away"), (&away, "home")]
        .map(|(origin, host)| (origin, origin.submit(&format!("--site {host}"), &bed.hold_at("go"))));
    bed.await_starts(2);
    let invitation = home.cli("invite").ok();
    down.kill();

    home.cli("rotate-key").ok();
    join(&bed, &home, "late", &invitation).complains(&["cannot reach the inviting site"]);
    bed.await_mesh(&[&home, &away]);
    away.cli("rotate-key").ok();
    bed.open("go");
    jobs.iter().for_each(|(origin, job)| _ = origin.wait(job).ok());
    bed.assert_each_started_once(3);
    down.start();
    let newcomer = bed.site("newcomer").slots(0).start();
    bed.await_mesh(&[&home, &away, &down, &newcomer]);
    assert_eq!(down.peer("home")["id"], id);

    home.kill();
    down.await_peer("home", "unreachable");
    let key = fs::read(home.dir.join("key")).unwrap();
    fs::remove_dir_all(&home.dir).unwrap();
    home.cli(&format!("restore {}", backup.display())).ok();
    home.start();
    await_told(&home, "has a key that has since been replaced");
    assert_eq!(down.peer("home")["state"], "unreachable");
    home.kill();
    fs::write(home.dir.join("key"), key).unwrap();
    home.start();
    assert_eq!(home.run("--site down", "echo $GRIDMOOT_SITE").ok(), "down");
}

/// A crash after the key file is written leaves the new key beside a store that knows nothing of it.
#[test]
fn a_rotation_that_only_the_key_file_knows_of_is_completed() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let backup = bed.path("before.tar");
    away.kill();
    home.cli(&format!("backup {}", backup.display())).ok();
    home.await_peer("away", "unreachable");
    home.cli("rotate-key").complains(&["no member is linked", "--force"]);
    home.cli("rotate-key --force").ok();
    home.kill();
    let key = fs::read(home.dir.join("key")).unwrap();
    fs::remove_dir_all(&home.dir).unwrap();
    home.cli(&format!("restore {}", backup.display())).ok();
    fs::write(home.dir.join("key"), key).unwrap();
    away.start();
    home.start();
    assert_eq!(home.run("", "echo $GRIDMOOT_SITE").ok(), "away");
}

#[test]
fn a_name_given_twice_is_shut_out_until_an_admin_chooses() {
    let bed = Bed::default();
    let [founder, second] = ["founder", "second"].map(|name| bed.site(name).slots(0).start());
    founder.cli("admin appoint second").ok();
    await_admins(&second, &["founder", "second"]);
    second.kill();
    let twin = bed.site("twin").slots(2).start();
    let jobs = [&founder, &twin].map(|origin| (origin, origin.submit("", &bed.hold_at("go"))));
    bed.await_starts(2);
    [&founder, &twin].into_iter().for_each(Site::kill);
    second.start();
    bed.invite_through(&second);
    let newcomer = bed.site("newcomer").called("twin").slots(1).start();
    second.await_peer("twin", "up");
    let id = second.peer("twin")["id"].as_str().unwrap().to_owned();

    [&founder, &twin].into_iter().for_each(Site::start);
    for site in [&founder, &second] {
        await_that("both to be disputed", || site.cli("sites").stdout.matches("disputed").count() == 2);
    }
    [&twin, &newcomer].into_iter().for_each(|site| await_told(site, "`gridmoot expel ID` for the newcomer"));
    founder.cli("expel twin").complains(&["several sites are called twin", &id]);
    founder.cli(&format!("expel {}", &id[..12])).ok();
    twin.await_peer("founder", "up");
    // The jobs of the site that keeps the name are not taken for the newcomer's, then or at a later start.
    twin.restart();
    twin.await_peer("founder", "up");
    bed.open("go");
    jobs.iter().for_each(|(origin, job)| _ = origin.wait(job).ok());
    second.run("--site twin", "true").ok();
    await_told(&newcomer, "has been expelled");
    bed.assert_each_started_once(2);
}

#[test]
fn a_departure_is_witnessed_where_members_take_turns() {
    let bed = Bed::default();
    let sites = Vec::from_iter((0..11).map(|number| bed.site(&format!("site{number}")).slots(0).start()));
    bed.await_mesh(&Vec::from_iter(&sites));
    await_that("a witness", || sites[10].cli("leave").stdout.contains("heard, and will tell the others"));
}
