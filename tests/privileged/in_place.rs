//! Scripts that run in place: through their own batch system, and under accounts other than the node's.

use std::{
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::Command,
};

use gridmoot_testbed::{
    Bed, Ran, Site,
    accounts::Accounts,
    await_that,
    cluster::{Cluster, System},
};

// Accounts that every Debian has.
const DAEMON: u32 = 1;
const BIN: u32 = 2;
const SYS: u32 = 3;

/// A node without privilege in front of a batch system, and `bin`'s submit directory.
struct Home<'a> {
    site: Site<'a>,
    cluster: Cluster,
}

impl<'a> Home<'a> {
    fn start(bed: &'a Bed, system: System) -> Self {
        let cluster = Cluster::start(bed, system, "cell", 2, "");
        let mut plan = bed.site("home");
        if system == System::GridEngine {
            plan = plan.within(Self::entry(&cluster, DAEMON), gridmoot_testbed::fresh_address());
            std::fs::create_dir(bed.path("home")).unwrap();
            chown(bed.path("home"), Some(DAEMON), None).unwrap();
        } else {
            plan = plan.account(DAEMON);
        }
        let site = cluster.host(plan, "");
        chown(&site.work, Some(BIN), Some(BIN)).unwrap();
        Self { site, cluster }
    }

    /// Grid Engine's clients work only in its own network namespace.
    fn entry(cluster: &Cluster, user: u32) -> Vec<String> {
        let net =
            (cluster.system == System::GridEngine).then(|| format!("--net={}/netns", cluster.dir.display()));
        let ids = [format!("--setuid={user}"), format!("--setgid={user}")];
        ["nsenter".to_owned()].into_iter().chain(net).chain(ids).collect()
    }

    fn command(&self, user: u32, arguments: &str) -> Command {
        let (inner, entry) = (self.site.command(arguments), Self::entry(&self.cluster, user));
        let mut command = Command::new(&entry[0]);
        command.args(&entry[1..]).arg(inner.get_program()).args(inner.get_args()).env_clear();
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(&self.site.work);
        command
    }

    fn cli(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(BIN, arguments))
    }

    /// `slurm` and `grid_engine` are its directives in each dialect.
    fn write(&self, name: &str, slurm: &str, grid_engine: &str, body: &str) {
        let (slurm, grid_engine) = (format!("#SBATCH {slurm}"), format!("#$ {grid_engine}"));
        let header = self.cluster.system.by_scheduler(&slurm, &slurm, &grid_engine);
        self.site.write(name, format!("#!/bin/sh\n{header}\n{body}\n"));
    }
}

fn scripts_run_as_their_owner(system: System) {
    let bed = Bed::default();
    let home = Home::start(&bed, system);
    home.site.write("table", "rows\n");
    home.site.write("one.log", "earlier\n");
    chown(home.site.work.join("one.log"), Some(BIN), None).unwrap();
    home.write(
        "one.sh",
        "-o one.log -e one.err --exclusive",
        "-o one.log -e one.err -m n",
        "cat table; id -un; echo $1 $MODE >&2; exit 7",
    );
    let ran = home.cli("run --env MODE=a,b --time 5m one.sh -- first").exits(7);
    assert_eq!(ran.stdout, "rows\nbin\n");
    assert!(
        matches!(Vec::from_iter(ran.stderr.lines())[..], [said, "first a,b"] if said.contains("stays at home")),
        "{ran:?}"
    );
    assert_eq!(home.site.work.join("one.err").metadata().unwrap().uid(), BIN);

    let body =
        format!("{}\necho element $GRIDMOOT_ARRAY_INDEX\n[ $GRIDMOOT_ARRAY_INDEX != 6 ]", bed.hold_at("go"));
    home.write("array.sh", "-a 1-2 -o %j.log", "-t 1-2 -j y", &body);
    assert!(home.cli("submit --dry-run array.sh").ok().contains(system.submit_command()));
    let job = home.cli("submit --key once --array 2-8:2 array.sh").ok();
    assert_eq!(home.cli("submit --key once --array 2-8:2 array.sh").ok(), job);
    home.write("child.sh", "-J child", "-N child", "echo after");
    let child = home.cli(&format!("submit --after afterany:{job} child.sh")).ok();
    await_that("two to run", || home.site.status(&job)["elements"]["running"] == 2);
    assert_eq!(home.site.status(&child)["state"], "queued");
    home.cli(&format!("cancel --index 8 {job}")).ok();
    await_that("the cancel", || home.site.status(&job)["elements"]["cancelled"] == 1);

    home.site.kill();
    bed.open("go");
    await_that("an empty queue", || {
        home.cluster.shell(system.by_scheduler("squeue -h", "", "qstat -u '*'")).ok().is_empty()
    });
    home.site.start();
    assert_eq!(home.cli(&format!("logs -f {job}")).ok(), "element 2\nelement 4\nelement 6");
    home.cli(&format!("wait {job}")).complains(&["1 of 4 elements failed; element 6 exited with code 1"]);
    home.cli(&format!("wait {child}")).ok();
    bed.assert_each_started_once(3);

    home.write("long.sh", "-a 1-4", "-t 1-4", &bed.hold_at("never"));
    let job = home.cli("submit long.sh").ok();
    bed.await_starts(5);
    home.cli(&format!("cancel {job}")).ok();
    assert_eq!(home.site.await_state(&job, "cancelled")["elements"]["cancelled"], 4);

    home.write("wrong.sh", "-p nowhere", "-q nowhere", "true");
    home.cli("submit wrong.sh").complains(&["nowhere", "has refused the script"]);
    assert_eq!(home.cli("jobs --json").json().as_array().unwrap().len(), 4);
}

#[test]
fn slurm_scripts_run_in_place_as_their_owner() {
    scripts_run_as_their_owner(System::Slurm);
}

#[test]
fn grid_engine_scripts_run_in_place_as_their_owner() {
    scripts_run_as_their_owner(System::GridEngine);
}

#[test]
fn options_override_a_windows_script_and_a_signal_is_no_failure_to_start() {
    let bed = Bed::default();
    let home = Home::start(&bed, System::Slurm);
    let body =
        "echo $A $B $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_CPU $GRIDMOOT_SITE $OTHER\r\nkill -KILL $$\r\n";
    home.site.write(
        "job.sh",
        format!("#!/bin/sh\r\n#SBATCH --mem-per-cpu=100 --export=A=1\r\n#MOOT --cpus 2\r\n{body}"),
    );
    let ran = Ran::of(home.command(BIN, "run --env B=2 --memory 300M job.sh").env("OTHER", "x")).exits(137);
    assert_eq!(ran.stdout, "1 2 2 150 home\n");

    home.site.write("job.sh", "#!/bin/sh\n#SBATCH -J path\necho $PATH");
    assert_eq!(home.cli("run --env PATH=/nowhere job.sh").ok(), "/nowhere");
    Ran::of(home.command(BIN, "run job.sh").env("SBATCH_ARRAY_INX", "1-2")).complains(&["use --array"]);
}

#[test]
fn a_user_cannot_have_the_node_track_or_cancel_anothers_job() {
    let bed = Bed::default();
    let cluster = Cluster::slurm(&bed, "cell", 2);
    let home = Home { site: cluster.host(bed.site("home"), "grace = '1s'"), cluster };
    chown(&home.site.work, Some(BIN), Some(BIN)).unwrap();
    home.write("job.sh", "-o /dev/null", "", &bed.hold_at("go"));
    let theirs = Ran::of(&mut home.command(SYS, "submit job.sh")).ok();
    let number = home.site.await_state(&theirs, "running")["batch"]["job"]["number"].clone();

    home.site.cli(&format!("logs {theirs}")).complains(&["read with your rights"]);

    let claim = format!("[ $(id -un) = bin ] && echo {number}");
    home.cluster.wrap("sbatch", &claim);
    home.cluster.wrap("scontrol", "true");
    home.cli("submit job.sh").complains(&[&format!("sees no job {number} of yours")]);

    // Once the node has seen one job of a user's, it takes the next on trust, and still believes only Slurm.
    home.cluster.unwrap_command("sbatch");
    let own = home.cli("submit job.sh").ok();
    home.cluster.wrap("sbatch", &claim);
    let claimed = home.cli("submit job.sh").ok();
    home.site.cli(&format!("cancel {own} {claimed}")).ok();
    for job in [own, claimed] {
        home.site.await_state(&job, "cancelled");
    }
    bed.open("go");
    home.site.wait(&theirs).ok();
}

#[test]
fn a_job_that_the_node_never_recorded_never_starts_and_one_that_slurm_forgot_is_no_success() {
    let bed = Bed::default();
    let cluster = Cluster::slurm(&bed, "cell", 2);
    let home = cluster.host(bed.site("home"), "grace = '1s'");
    home.write("job.sh", format!("#!/bin/sh\n#SBATCH -J once\n{}", bed.mark_start()));
    cluster.wrap("sbatch", r#"$real "$@" >/dev/null; kill -KILL $PPID"#);
    assert_eq!(home.cli("submit --key once job.sh").code, None);
    cluster.unwrap_command("sbatch");
    home.cli("run --key once job.sh").ok();
    bed.assert_each_started_once(1);

    home.write("job.sh", "#!/bin/sh\n#SBATCH --wait\ntrue");
    cluster.wrap("squeue", "true");
    home.cli("run job.sh").complains(&["may have run", "no record of its end"]);
}

#[test]
fn local_starts_a_script_as_its_owner_or_says_why_not() {
    for node in [0, DAEMON] {
        let bed = Bed::default();
        let accounts = Accounts::make(&bed, 1);
        let user = nix::unistd::User::from_name(&accounts.names[0]).unwrap().unwrap();
        let home = bed.site("home").slots(1).manager_setting("gpus = 1").account(node).start();
        chown(&home.work, Some(user.uid.as_raw()), None).unwrap();
        home.write("job.sh", format!("#!/bin/sh\n#SBATCH -o log\nid -un; ls {}/store", home.dir.display()));
        let run = |uid: u32, gid: u32| Ran::of(home.command("run job.sh").uid(uid).gid(gid));

        let ran = run(user.uid.as_raw(), user.gid.as_raw()).exits(2);
        assert!(ran.stdout.starts_with(&user.name) && ran.stdout.contains("Permission denied"), "{ran:?}");
        assert_eq!(home.work.join("log").metadata().unwrap().uid(), user.uid.as_raw());
        let mut with_gpu = home.command("run --gpus 1 job.sh");
        Ran::of(with_gpu.uid(user.uid.as_raw()).gid(user.gid.as_raw()))
            .complains(&["its GPUs", "--anywhere"]);
        if node == DAEMON {
            run(BIN, BIN).complains(&["cannot act as bin", "sudoers", "--anywhere"]);
            run(0, 0).complains(&["the node is not root", "--anywhere"]);
        }
    }
}
