//! Real accounts on a second login node, which has its own network and cannot see the site's directory.

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, MetadataExt, chown},
    path::PathBuf,
};

use gridmoot_testbed::{Bed, Ran, Site, machine::Machine};

// Accounts that every Debian has.
const DAEMON: u32 = 1;
const BIN: u32 = 2;
const SYS: u32 = 3;
const NOBODY: u32 = 65534;

/// A node that is not root on one machine, and its users on another.
struct Cluster<'a> {
    bed: &'a Bed,
    site: Site<'a>,
    spool: PathBuf,
    second: Machine,
    _first: Machine,
}

impl<'a> Cluster<'a> {
    fn start(bed: &'a Bed, manager_settings: &str) -> Self {
        let (first, second) = (Machine::boot(), Machine::boot());
        first.shell(0, &format!("ip link add wire type veth peer name wire netns {}", second.pid())).ok();
        for (machine, ip) in [(&first, "192.0.2.1"), (&second, "192.0.2.2")] {
            machine.shell(0, &format!("ip address add {ip}/24 dev wire; ip link set wire up")).ok();
        }
        let homes = [0, DAEMON, BIN, SYS, NOBODY].map(|account| (format!("user-{account}"), account));
        for (name, owner) in homes.into_iter().chain(["home", "spool"].map(|name| (name.to_owned(), DAEMON)))
        {
            fs::DirBuilder::new().mode(0o700).create(bed.path(&name)).unwrap();
            chown(bed.path(&name), Some(owner), Some(owner)).unwrap();
        }
        let spool = bed.path("spool");
        let site = bed.site("home").slots(2).options("--api 0.0.0.0:7411").manager_setting(manager_settings);
        let site = site.setting(&format!("spool = {spool:?}"));
        let site = site.within(first.launcher(DAEMON), "127.0.0.1:7410".parse().unwrap()).start();
        second.shell(0, &format!("mount -t tmpfs none {}", site.dir.display())).ok();
        Self { bed, site, spool, second, _first: first }
    }

    fn home_of(&self, account: u32) -> PathBuf {
        self.bed.path(&format!("user-{account}"))
    }

    /// Runs a script on the second login node, in the account's home.
    fn as_user(&self, account: u32, script: &str) -> Ran {
        let (home, spool, programs) = (self.home_of(account), &self.spool, self.bed.path(""));
        let profile = format!("export HOME={home:?} GRIDMOOT_DIR={spool:?} PATH={programs:?}:$PATH; cd");
        self.second.shell(account, &format!("{profile}; {script}"))
    }
}

#[test]
fn a_user_on_another_login_node_runs_a_job_with_no_set_up() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "");
    cluster
        .as_user(BIN, &format!("gridmoot --dir {:?} sites", cluster.site.dir))
        .complains(&["there is no site"]);
    let script = "echo 7 >data; gridmoot run --input data -- sh -c 'tee result <data'";
    assert_eq!(cluster.as_user(BIN, script).ok(), "7");
    assert_eq!(cluster.home_of(BIN).join("result").metadata().unwrap().uid(), BIN);
    let jobs = cluster.site.cli("jobs --all-users --json").json();
    assert_eq!(jobs[0]["owner"], "bin@home");
    assert_eq!(cluster.as_user(BIN, "stat -c %a .cache/gridmoot/tokens/*").ok(), "600");

    for private in ["", "attempts", "cache", "proofs"] {
        cluster.as_user(SYS, &format!("ls $GRIDMOOT_DIR/{private}")).complains(&["Permission denied"]);
    }
}

#[test]
fn nobody_on_another_login_node_is_an_admin_or_sees_the_jobs_of_others() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "");
    let job = cluster.as_user(BIN, &format!("gridmoot submit -- sh -c '{}'", bed.hold_at("go"))).ok();
    for account in [SYS, DAEMON, 0] {
        for command in ["status", "logs", "cancel", "fetch"] {
            cluster.as_user(account, &format!("gridmoot {command} {job}")).complains(&["you have no job"]);
        }
        cluster.as_user(account, "gridmoot jobs --all-users").complains(&["only root"]);
        assert!(!cluster.as_user(account, "gridmoot glue").ok().contains(&job));
    }
    assert!(cluster.as_user(BIN, "gridmoot glue").ok().contains(&job));
    assert!(cluster.site.cli("glue").ok().contains(&job), "an admin sees every job");
}

#[test]
fn a_user_cannot_take_over_the_proof_of_another() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "");
    cluster.as_user(BIN, "mkdir -m 400 $GRIDMOOT_DIR/proofs/pending").ok();
    for attempt in ["mv pending mine", "rmdir pending", "ln -d pending mine"] {
        cluster.as_user(SYS, &format!("cd $GRIDMOOT_DIR/proofs; {attempt}")).complains(&["not permitted"]);
    }
    // Nor can it be brought in from a directory in which others may rename things.
    cluster.as_user(BIN, "chmod 777 .; mkdir -m 400 unused").ok();
    let bring_in = format!("mv -T {:?}/unused $GRIDMOOT_DIR/proofs/mine", cluster.home_of(BIN));
    cluster.as_user(SYS, &bring_in).complains(&["Permission denied"]);
}

#[test]
fn an_account_that_names_no_one_person_gets_no_token() {
    let bed = Bed::default();
    let pool = "[[manager.share]]\nqueue = 'guests'\nisolation = 'account'\npool_accounts = ['sys']";
    let cluster = Cluster::start(&bed, pool);
    // Under root squash, this is whose files root makes.
    cluster.as_user(NOBODY, "gridmoot sites").complains(&["root squash", "GRIDMOOT_TOKEN"]);
    cluster.as_user(SYS, "gridmoot sites").complains(&["sys is a pool account"]);

    let accounts = bed.path("passwd");
    fs::write(&accounts, format!("root:x:0:0::/:/bin/sh\nstranger:x:{BIN}:{BIN}::/:/bin/sh\n")).unwrap();
    cluster.second.shell(0, &format!("mount --bind {accounts:?} /etc/passwd")).ok();
    cluster.as_user(BIN, "gridmoot sites").complains(&["you are stranger", "belong to bin"]);
}

#[test]
fn a_token_serves_an_account_of_another_name() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "");
    let token = cluster.as_user(BIN, "gridmoot token").ok();
    cluster.as_user(NOBODY, &format!("GRIDMOOT_TOKEN={token} gridmoot run -- touch result")).ok();
    assert_eq!(cluster.home_of(NOBODY).join("result").metadata().unwrap().uid(), NOBODY);
    assert_eq!(cluster.as_user(BIN, "gridmoot jobs --json").json()[0]["owner"], "bin@home");
}
