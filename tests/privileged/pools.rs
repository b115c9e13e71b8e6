//! Account isolation: mapped and pool accounts, reached through sudo by a node that is not root.

use std::{fs, os::unix::process::CommandExt, process::Command};

use gridmoot_testbed::{
    Bed, Ran, Site, SitePlan,
    accounts::Accounts,
    await_that,
    cluster::{Cluster, System},
    fresh_address,
};

// Accounts that every Debian has.
const DAEMON: u32 = 1;
const BIN: u32 = 2;

fn pool(names: &[String]) -> String {
    format!("pool_accounts = {names:?}")
}

/// A site that only submits, and a host that is not root.
fn pair<'a>(bed: &'a Bed, host: impl FnOnce(SitePlan<'a>) -> Site<'a>) -> (Site<'a>, Site<'a>) {
    (bed.site("home").slots(0).start(), host(bed.site("away").account(DAEMON)))
}

fn with_accounts(bed: &Bed, home: &Site, away: &Site, settings: &str) {
    away.edit_settings(|text| text.replace("= \"sandbox\"", "= \"account\"") + settings + "\n");
    away.cli("reload").ok();
    bed.await_mesh(&[home, away]);
    await_that("its advert", || home.peer("away")["shares"][0]["isolation"] == "account");
}

#[test]
fn a_two_rank_mpi_guest_runs_on_two_slurm_machines_under_a_pool_account() {
    let bed = Bed::default();
    let (accounts, slurm) = (Accounts::make(&bed, 1), Cluster::slurm_of_two_machines(&bed, "cluster", 1));
    let (home, away) = pair(&bed, |site| slurm.host(site, ""));
    home.await_peer("away", "up");
    home.run("--nodes 2", "true").complains(&["runs a job on one machine"]);
    with_accounts(&bed, &home, &away, &pool(&accounts.names));
    home.write("ranks.c", include_str!("ranks.c"));
    Ran::of(Command::new("mpicc.mpich").args(["-o", "ranks", "ranks.c"]).current_dir(&home.work)).ok();

    let script = "id -un; srun printenv SLURMD_NODENAME | sort; srun --mpi=pmi2 ./ranks | tee result";
    let said =
        home.run("--nodes 2 --input ranks --env UCX_TLS=posix,self --env HWLOC_COMPONENTS=-gl", script).ok();

    assert_eq!(said, format!("{}\ncluster-node\ncluster-other\n2 ranks, sum 3", accounts.names[0]));
    assert_eq!(home.read("result"), "2 ranks, sum 3\n");
    let in_slurm = slurm.shell("squeue --noheader --states=all --format='%i %u %D'").ok();
    let entry = &away.cli("audit --json").json()[0];
    assert_eq!(
        in_slurm,
        format!("{} {} 2", entry["batch_id"].as_str().unwrap(), entry["account"].as_str().unwrap())
    );
    assert_eq!(entry["user"], "root@home");
    assert!(away.cli("doctor").ok().contains("start tasks with srun"));
}

/// Runs a job as `account`, reads its log across a restart, and cancels it.
fn run_and_cancel(bed: &Bed, cluster: &Cluster, [home, away]: [&Site; 2], account: &str) {
    let job = home.submit("", &format!("id -un; {}", bed.hold_at("never")));
    bed.await_starts(1);
    away.restart();
    await_that("its live log", || home.cli(&format!("logs {job}")).stdout.trim() == account);
    home.cli(&format!("cancel {job}")).ok();
    home.await_state(&job, "cancelled");
    await_that("an empty queue", || cluster.job_names().is_empty());
}

#[test]
fn slurm_runs_pool_accounts() {
    let bed = Bed::default();
    let (accounts, slurm) = (Accounts::make(&bed, 1), Cluster::slurm(&bed, "cluster", 2));
    let (home, away) = pair(&bed, |site| slurm.host(site, ""));
    with_accounts(&bed, &home, &away, &pool(&accounts.names));
    run_and_cancel(&bed, &slurm, [&home, &away], &accounts.names[0]);
    slurm
        .shell(&format!(
            "setpriv --reuid {0} --regid {0} --clear-groups sbatch --hold --wrap true",
            accounts.names[0]
        ))
        .ok();
    assert_eq!(away.run("--site away", "id -un").ok(), accounts.names[0]);
    await_that("the last user's job to go", || slurm.job_names().is_empty());
}

/// The nodes are root, and in the cell's network namespace, which no other account could enter.
#[test]
fn grid_engine_runs_pool_accounts() {
    let bed = Bed::default();
    let (accounts, cell) =
        (Accounts::make(&bed, 1), Cluster::start(&bed, System::GridEngine, "cluster", 2, ""));
    let inside = |name| {
        bed.site(name)
            .within(vec!["nsenter".into(), format!("--net={}/netns", cell.dir.display())], fresh_address())
    };
    let (home, away) = (inside("home").slots(0).start(), cell.host(inside("away"), ""));
    with_accounts(&bed, &home, &away, &pool(&accounts.names));
    run_and_cancel(&bed, &cell, [&home, &away], &accounts.names[0]);
    cell.shell(&format!(
        "nsenter --net=netns setpriv --reuid {0} --regid {0} --clear-groups qsub -h -b y /bin/true",
        accounts.names[0]
    ))
    .ok();
    assert_eq!(away.run("--site away", "id -un").ok(), accounts.names[0]);
    assert_eq!(cell.shell("qstat -u '*' -s h").ok(), "");
}

/// The test's pool can run only the jobs of its own account.
#[test]
fn htcondor_runs_a_mapped_account() {
    let bed = Bed::default();
    let condor = Cluster::start(&bed, System::HtCondor, "cluster", 2, "");
    let (home, away) =
        (bed.site("home").slots(0).start(), condor.behind(bed.site("away"), "htcondor").start());
    with_accounts(&bed, &home, &away, "mapped_accounts = 'root@home = daemon'");
    run_and_cancel(&bed, &condor, [&home, &away], "daemon");
}

#[test]
fn a_pool_account_has_one_user_at_a_time_and_is_wiped_between_them() {
    let bed = Bed::default();
    let accounts = Accounts::make(&bed, 1);
    let (home, away) = pair(&bed, |site| site.slots(2).start());
    with_accounts(&bed, &home, &away, &pool(&accounts.names));
    let note = format!("/var/tmp/{}-note", accounts.names[0]);
    let first = home.submit("", &format!("echo secret >{note}; {}", bed.hold_at("go")));
    bed.await_starts(1);
    assert_eq!(home.run("", &format!("cat {note}")).ok(), "secret");

    let second =
        Ran::of(home.job_command("submit", &format!("id -un; test ! -e {note}")).current_dir("/").uid(BIN))
            .ok();
    home.await_word(&second, "has not offered room");
    home.run("", "true").ok();
    assert_eq!(home.status(&second)["state"], "waiting");
    bed.open("go");
    home.wait(&format!("{first} {second}")).ok();
    assert_eq!(home.cli(&format!("logs {second}")).ok(), accounts.names[0]);
}

#[test]
fn a_job_under_an_account_is_not_the_node() {
    let bed = Bed::default();
    let accounts = Accounts::make(&bed, 2);
    let (home, away) = pair(&bed, |site| site.slots(2).start());
    let mapped = format!("mapped_accounts = ['bin@home = {}']", accounts.names[1]);
    with_accounts(&bed, &home, &away, &format!("{}\n{mapped}", pool(&accounts.names[..1])));
    home.write("data", "private");
    let script = format!("id -un; {}", bed.hold_at("go"));
    let other = Ran::of(home.job_command("submit --input data", &script).uid(BIN)).ok();
    bed.await_starts(1);

    let (dir, program) = (away.dir.display(), bed.path("gridmoot"));
    for attempt in [
        format!("cat {dir}/key"),
        format!("ls {dir}/store"),
        format!("ls {dir}/spool/cache"),
        format!("ls {dir}/spool/accounts/{}", accounts.names[1]),
        format!("kill -0 {}", away.pid()),
        format!("{} --dir {dir} sites", program.display()),
    ] {
        assert_eq!(
            home.run("", &format!("{attempt} >/dev/null 2>&1 || echo refused")).ok(),
            "refused",
            "{attempt}"
        );
    }
    // The node would send these home, if it read them with its own rights.
    let planted =
        home.run("", &format!("ln -s {dir}/key ../0.err; ln -s {dir}/key ../bundle; echo log; sleep 1"));
    let key = String::from_utf8_lossy(&fs::read(away.dir.join("key")).unwrap()).into_owned();
    assert!(
        planted.code != Some(0) && !planted.stderr.contains(&key) && !planted.stdout.contains(&key),
        "{planted:?}"
    );

    bed.open("go");
    home.wait(&other).ok();
    assert_eq!(home.cli(&format!("logs {other}")).ok(), accounts.names[1]);
}

#[test]
fn accounts_that_are_missing_unfit_or_out_of_reach_are_named() {
    let bed = Bed::default();
    let accounts = Accounts::make(&bed, 1);
    let (home, away) = pair(&bed, |site| site.slots(1).start());
    with_accounts(&bed, &home, &away, "");
    let job = home.submit("", "true");
    home.await_word(&job, "it has no account for root@home");
    home.cli(&format!("cancel {job}")).ok();
    assert!(away.cli("doctor").exits(1).stdout.contains("add `pool_accounts`"));

    let plain = fs::read_to_string(away.dir.join("gridmoot.toml")).unwrap();
    for (account, complaint) in
        [("nosuch", "has no account nosuch"), ("root", "could read the site's key"), ("daemon", "could read")]
    {
        away.edit_settings(|_| format!("{plain}pool_accounts = '{account}'\n"));
        away.cli("reload").complains(&["the old settings stay", complaint]);
    }
    away.edit_settings(|_| format!("{plain}{}\n", pool(&accounts.names)));
    away.cli("reload").ok();
    let keepsake = bed.path("person/thesis");
    let give_home = format!(
        "mkdir person; touch person/thesis; chown -R {0} person; /usr/sbin/usermod --home $PWD/person {0}",
        accounts.names[0]
    );
    Ran::of(Command::new("sh").args(["-ec", &give_home]).current_dir(bed.path(""))).ok();
    assert!(away.cli("doctor").exits(1).stdout.contains("has a home") && keepsake.exists());

    accounts.withdraw_rule();
    assert!(away.cli("doctor").exits(1).stdout.contains("the sudoers rule"));
}

/// A FUSE mount that one account makes is closed even to root, and caches what it has looked up.
#[test]
fn the_spool_may_lie_on_a_file_system_that_gives_root_no_rights() {
    struct Mounted(std::path::PathBuf);
    impl Drop for Mounted {
        fn drop(&mut self) {
            Ran::of(Command::new("umount").arg("--lazy").arg(&self.0));
        }
    }
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let mount = "mkdir export network; chown daemon export network; \
                 setpriv --reuid 1 --regid 1 --clear-groups --inh-caps +sys_admin,+dac_override --ambient-caps +sys_admin,+dac_override \
                 bindfs --no-allow-other -o negative_timeout=1 export network </dev/null >/dev/null 2>&1";
    Ran::of(Command::new("sh").args(["-ec", mount]).current_dir(bed.path(""))).ok();
    let mounted = Mounted(bed.path("network"));
    assert_eq!(fs::read_dir(&mounted.0).unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);

    let home = bed.site("home").slots(0).start();
    let away = slurm.host(
        bed.site("away").account(DAEMON).setting(&format!("spool = {:?}", mounted.0.join("spool"))),
        "",
    );
    bed.await_mesh(&[&home, &away]);
    gridmoot_testbed::stories::compress_a_directory(&bed, &home, 6, 2);
}

#[test]
fn the_last_users_batch_job_is_dead_before_the_next_users_job_and_at_a_ban() {
    let bed = Bed::default();
    let (accounts, slurm) = (Accounts::make(&bed, 1), Cluster::slurm(&bed, "cluster", 3));
    let (home, away) = pair(&bed, |site| slurm.host(site, ""));
    with_accounts(&bed, &home, &away, &pool(&accounts.names));
    let stubborn =
        format!("sbatch -J left --mem 9 -o /dev/null --wrap 'trap \"\" TERM; {}'", bed.hold_at("never"));
    home.run("", &format!("{stubborn}; echo note >../../../note")).ok();
    bed.await_starts(1);
    assert_eq!(away.run("--site away", "squeue -h -n left; cat ../../../note 2>/dev/null; true").ok(), "");

    home.run("", &stubborn).ok();
    bed.await_starts(2);
    away.cli("ban home").ok();
    await_that("an empty queue", || slurm.job_names().is_empty());
}

#[test]
fn a_job_that_spoils_its_directory_fails_and_frees_its_account() {
    let bed = Bed::default();
    let accounts = Accounts::make(&bed, 1);
    let (home, away) = pair(&bed, |site| site.slots(1).start());
    with_accounts(&bed, &home, &away, &pool(&accounts.names));
    for script in ["chmod 0 ../journal", "rm ../journal; mkfifo ../journal"] {
        home.run("", script).complains(&["spoilt the host's record"]);
    }
    assert_eq!(away.run("--site away", "id -un").ok(), accounts.names[0]);
}
