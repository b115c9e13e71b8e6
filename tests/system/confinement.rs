//! A job is not the node.

use gridmoot_testbed::{
    Bed,
    stories::{SECRET, assert_guest_is_confined},
};

#[test]
fn a_guest_cannot_reach_its_hosts_node() {
    let bed = Bed::default();
    let home = bed.site("home").slots(0).start();
    let away = bed.site("away").slots(1).variable(SECRET.0, SECRET.1).start();
    bed.await_mesh(&[&home, &away]);
    assert_guest_is_confined(&home, &away);
}

#[test]
fn exposing_a_directory_does_not_expose_the_site_within_it() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).create();
    home.edit_settings(|settings| settings.replace("/shared\"", "\""));
    home.start();
    let (log, key) = (bed.path("home.log"), home.dir.join("key"));
    home.run("", &format!("test -e {} && ! cat {}", log.display(), key.display())).ok();
}

#[test]
fn a_share_that_cannot_confine_takes_no_job_and_says_why() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).create();
    home.edit_settings(|settings| settings.replace("/shared\"", "/missing\""));
    home.start();
    home.cli("submit -- true").complains(&["cannot confine", "missing"]);
}

#[test]
fn a_trusted_share_runs_only_the_users_that_it_names() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(0).start(), bed.site("away").slots(1).create());
    let me = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
    let trusted = format!("isolation = 'trusted'\ntrusted_users = '{me}@away'");
    away.edit_settings(|settings| settings.replace("isolation = \"sandbox\"", &trusted));
    away.start();
    bed.await_mesh(&[&home, &away]);
    away.run("", &format!("test -d {}", away.work.display())).ok();
    home.cli("submit -- true").complains(&["away runs jobs unconfined"]);
}
