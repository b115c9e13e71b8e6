//! Nodes and users under different accounts.

use std::{
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::Command,
};

use gridmoot_testbed::{
    Bed, Ran, Site,
    stories::{SECRET, assert_guest_is_confined},
};

// Accounts that every Debian has.
const DAEMON: u32 = 1;
const BIN: u32 = 2;
const SYS: u32 = 3;

fn as_user(mut command: Command, user: u32) -> Ran {
    Ran::of(command.uid(user).gid(user))
}

fn give_submit_directory(site: &Site, user: u32) {
    chown(&site.work, Some(user), Some(user)).unwrap();
}

#[test]
fn a_guest_is_confined_whether_the_node_is_root_or_not() {
    for account in [0, DAEMON] {
        let bed = Bed::default();
        let home = bed.site("home").slots(0).start();
        let away = bed.site("away").slots(1).account(account).variable(SECRET.0, SECRET.1).start();
        bed.await_mesh(&[&home, &away]);
        assert_guest_is_confined(&home, &away);
    }
}

#[test]
fn outputs_belong_to_their_user_whether_the_node_is_root_or_not() {
    for account in [0, DAEMON] {
        let bed = Bed::default();
        let home = bed.site("home").slots(1).account(account).start();
        give_submit_directory(&home, BIN);
        as_user(home.job_command("run", "mkdir sub; echo 1 >sub/result; chmod 0 sub"), BIN).ok();
        assert_eq!(home.work.join("sub/result").metadata().unwrap().uid(), BIN);
        home.await_empty_spool();
    }
}

#[test]
fn a_root_node_writes_nothing_that_the_user_could_not() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    let job = as_user(home.job_command("submit", "echo 1 >result"), BIN).ok();
    home.await_word(&job, "Permission denied");
    assert!(!home.work.join("result").exists());
}

#[test]
fn a_user_sees_and_cancels_only_their_own_jobs() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).account(DAEMON).start();
    let job = as_user(home.job_command("submit", &bed.hold_at("go")), BIN).ok();
    for command in ["status", "logs", "cancel", "fetch"] {
        as_user(home.command(&format!("{command} {job}")), SYS).complains(&["you have no job"]);
    }
    assert_eq!(as_user(home.command("jobs --json"), SYS).ok(), "[]");
    as_user(home.command("jobs --all-users"), SYS).complains(&["only root"]);
    as_user(home.command("invite"), SYS).complains(&["account that owns the site"]);
    assert_eq!(home.await_state(&job, "running")["owner"], "bin@home");
}

#[test]
fn a_user_cannot_send_a_file_that_only_the_node_can_read() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    as_user(home.job_command("run --input ../home/key", "cat key"), BIN)
        .complains(&["cannot read the input"]);
}

#[test]
fn a_workflow_needs_no_access_to_its_directory_and_keeps_to_its_owners_jobs() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).account(DAEMON).start();
    give_submit_directory(&home, BIN);
    std::fs::set_permissions(&home.work, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let submit = |options: &str, script: &str| {
        as_user(home.job_command(&format!("submit --tag mine {options}"), script), BIN).ok()
    };
    let parent = submit("", "echo 1 >made");
    let child = submit(&format!("--after {parent} --input made"), "cp made copy");
    as_user(home.command(&format!("wait {child}")), BIN).ok();
    assert_eq!((home.read("copy"), home.work.join("made").exists()), ("1\n".to_owned(), false));

    // The node's own account is an admin.
    for user in [SYS, DAEMON] {
        let elsewhere = |mut command: Command| {
            command.current_dir("/");
            as_user(command, user)
        };
        elsewhere(home.job_command(&format!("submit --input-from {parent}"), "cat made"))
            .complains(&["you have no job"]);
        elsewhere(home.command("cancel --tag mine")).complains(&["none of your jobs"]);
    }
}
