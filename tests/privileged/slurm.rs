//! Sites in front of real Slurm.

use std::fs;

use gridmoot_testbed::{
    Bed, Site, await_that,
    cluster::{Cluster, System},
    stories::{self, SECRET},
};

/// A site that only submits, and one in front of the cluster. That one's node is started as if
/// from within a Slurm job.
pub fn pair<'a>(bed: &'a Bed, cluster: &Cluster, settings: &str) -> (Site<'a>, Site<'a>) {
    let home = bed.site("home").slots(0).start();
    let away = bed.site("away").variable(SECRET.0, SECRET.1).variable("SLURM_MEM_PER_CPU", "999999");
    let away = cluster.host(away.variable("SBATCH_PARTITION", "none"), settings);
    bed.await_mesh(&[&home, &away]);
    (home, away)
}

#[test]
fn a_workload_from_a_one_slot_site_uses_three_sites_and_comes_home_right() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 3);
    let (home, east) = (bed.site("home").slots(1).start(), bed.site("east").slots(2).start());
    let west = slurm.behind(bed.site("west"), "slurm").start();
    bed.await_mesh(&[&home, &east, &west]);

    let status = stories::compress_a_directory(&bed, &home, 40, 6);

    assert_eq!(status["sites"].as_object().unwrap().keys().collect::<Vec<_>>(), ["east", "home", "west"]);
    let submitted = slurm.shell("squeue --noheader --states=all --format=%k").ok();
    assert!(
        submitted.lines().count() >= 3 && submitted.lines().all(|owner| owner == "root@home"),
        "{submitted}"
    );
}

#[test]
fn the_job_id_is_found_in_any_answer_and_later_commands_name_the_cluster() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    // Without a database the real commands refuse the option.
    let note_cluster = r#"for word; do shift; case $word in --clusters=*) echo "$word" >>"$notes/${real##*/}.named" ;;
                          *) set -- "$@" "$word" ;; esac; done; exec $real "$@""#;
    slurm.wrap("squeue", note_cluster);
    slurm.wrap("scancel", note_cluster);
    let (home, away) = pair(&bed, &slurm, "");
    let answers =
        ["$id", r"You asked for 16 CPUs\n$id", "Submitted batch job $id on cluster n2", "$id;north"];
    for (number, answer) in answers.into_iter().enumerate() {
        slurm.wrap("sbatch", &format!(r#"id=$($real "$@"); echo $id >>$notes/ids; printf "{answer}\n""#));
        home.run("", &bed.mark_start()).ok();
        assert!(away.log().contains(&format!("batch_id={}\n", slurm.notes("ids")[number])), "{answer}");
    }
    bed.assert_each_started_once(4);

    slurm.wrap("sbatch", r#"echo "$($real --hold "$@");north""#);
    let job = home.submit("", "true");
    home.await_word(&job, "JobHeld");
    home.cli(&format!("cancel {job}")).ok();
    home.await_state(&job, "cancelled");
    for (command, cluster) in [("squeue", "n2"), ("squeue", "north"), ("scancel", "north")] {
        assert!(slurm.notes(&format!("{command}.named")).contains(&format!("--clusters={cluster}")));
    }
}

#[test]
fn a_kill_by_slurm_is_never_a_success_and_the_logs_come_home() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let (home, _away) = pair(&bed, &slurm, "");
    for (state, cause) in [
        ("OUT_OF_MEMORY", "lack of memory"),
        ("TIMEOUT", "time limit"),
        ("CANCELLED by 1001", "stopped at its host"),
        ("NODE_FAIL", "machine failed"),
        ("PREEMPTED", "preempted"),
    ] {
        slurm.wrap("squeue", &format!(r#"$real "$@" | sed 's/|COMPLETED|/|{state}|/'"#));
        let ran = home.run("", &format!("{}; echo so far", bed.mark_start())).complains(&[cause]);
        assert_eq!(ran.stdout, "so far\n");
    }
    bed.assert_each_started_once(5);
}

#[test]
fn a_job_that_slurm_requeues_after_a_node_failure_succeeds_once() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let (home, _away) = pair(&bed, &slurm, "");
    // Slurm really starts a second copy of the runner, beside the first.
    slurm.wrap("sbatch", r#"cat >$notes/script; $real "$@" <$notes/script; $real "$@" <$notes/script"#);
    let job = home.submit("", &bed.hold_at("go"));
    home.await_state(&job, "running");
    bed.await_starts(1);
    slurm.wrap(
        "squeue",
        r#"case "$*" in *--priority*) exec $real "$@" ;; esac
           echo >>$notes/polls
           case $(wc -l <$notes/polls) in 1) state=NODE_FAIL ;; 2 | 3) state=PENDING ;; *) state=RUNNING ;; esac
           $real "$@" | sed "s/|RUNNING|/|$state|/; /|COMPLETED|/d""#,
    );
    await_that("the requeue to have been seen", || slurm.notes("polls").len() > 4);
    bed.open("go");
    home.wait(&job).ok();
    bed.assert_each_started_once(1);
}

#[test]
fn one_setting_serves_a_site_that_insists_on_memory_per_cpu() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 4);
    slurm.wrap(
        "sbatch",
        r#"case "$*" in *--mem=*) echo 'sbatch: error: use --mem-per-cpu' >&2; exit 1 ;; esac; exec $real "$@""#,
    );
    let (home, away) = pair(&bed, &slurm, "qos = 'low'");
    let job = home.submit("--cpus 4 --memory 1536M", &bed.mark_start());
    home.await_word(&job, "use --mem-per-cpu");

    away.edit_settings(|written| format!("{written}memory_per_cpu = true\n"));
    away.restart();

    home.wait(&job).ok();
    bed.assert_each_started_once(1);
    assert!(slurm.shell("scontrol show job").ok().contains("MinMemoryCPU=384M"));
}

#[test]
fn an_sbatch_that_blocks_on_a_full_controller_means_wait() {
    let bed = Bed::default();
    let slurm = Cluster::start(&bed, System::Slurm, "cluster", 8, "MaxJobCount=4");
    slurm.shell("for job in 1 2 3; do sbatch --hold --output=/dev/null --wrap true; done").ok();
    let (home, _away) = pair(&bed, &slurm, "command_timeout = '1h'");
    let job = home.submit("", &bed.mark_start());
    home.await_word(&job, "submit limit");
    home.cli(&format!("cancel {job}")).ok();
    home.await_state(&job, "cancelled");
    assert_eq!(slurm.job_names(), ["wrap"; 3]);
}

#[test]
fn partitions_that_the_nodes_account_may_not_use_are_left_out() {
    let bed = Bed::default();
    let partitions = "PartitionName=short Nodes=ALL Default=YES\nPartitionName=staff Nodes=ALL AllowGroups=root\n\
                      PartitionName=ours Nodes=ALL AllowGroups=daemon\nPartitionName=hidden Nodes=ALL Hidden=YES";
    let slurm = Cluster::start(&bed, System::Slurm, "cluster", 2, partitions);
    let site = slurm.host(bed.site("north").account(1), "");
    await_that("the partitions", || {
        crate::conformance::share_names(&site, "north") == ["ours@slurm", "short@slurm"]
    });
    assert_eq!(site.run("--queue ours", "echo ran").ok(), "ran");
}

#[test]
fn a_job_whose_machine_is_lost_says_so() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 4);
    let (home, _away) = pair(&bed, &slurm, "grace = '2s'");
    let job = home.submit("--tasks 2 --cpus 4", &bed.hold_at("never"));
    bed.await_starts(1);
    assert!(slurm.shell("scontrol show job").ok().contains("NumTasks=2 CPUs/Task=2"));
    slurm.shell("scontrol update nodename=cluster-node state=down reason=test").ok();
    home.wait(&job).complains(&["machine failed"]);
}

const KILL_CONTROLLER: &str = "pid=$(cat slurmctld.pid); kill -KILL $pid
                               while grep -qs slurmctld /proc/$pid/cmdline; do sleep 0.01; done";

/// Returns once the controller has on disk all that it has done so far.
fn await_saved_state(slurm: &Cluster) {
    slurm.shell("sbatch --hold --job-name=latest-news --output=/dev/null --wrap true").ok();
    await_that("Slurm to save its state", || {
        let saved = fs::read(slurm.dir.join("state/job_state")).unwrap_or_default();
        String::from_utf8_lossy(&saved).contains("latest-news")
    });
}

#[test]
fn killing_the_controller_mid_run_loses_and_repeats_nothing() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 4);
    let (home, _away) = pair(&bed, &slurm, "command_timeout = '5s'");
    let array = home.submit("--array 1-40", &bed.hold_at("go"));
    bed.await_starts(4);
    await_saved_state(&slurm);

    // Four end while it is down, and it comes back believing that they run.
    slurm.shell(KILL_CONTROLLER).ok();
    bed.open("go");
    home.await_word(&array, "stale");
    slurm.revive();

    home.wait(&array).ok();
    bed.assert_each_started_once(40);
}

#[test]
fn of_the_jobs_that_a_controller_forgets_a_queued_one_runs_once_and_a_running_one_is_no_success() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 2);
    let (home, _away) = pair(&bed, &slurm, "command_timeout = '5s'\ngrace = '3s'");
    await_saved_state(&slurm);
    slurm.shell("cp state/job_state earlier").ok();
    let running = home.submit("", &bed.hold_at("never"));
    bed.await_starts(1);
    slurm.wrap("sbatch", r#"exec $real --hold "$@""#);
    let queued = home.submit("", &bed.mark_start());
    home.await_word(&queued, "JobHeld");
    slurm.unwrap_command("sbatch");

    // As if it had died before saving either. It kills the running one as an orphan.
    slurm.shell(&format!("{KILL_CONTROLLER}; cp --remove-destination earlier state/job_state")).ok();
    slurm.revive();

    home.wait(&queued).ok();
    assert_eq!(home.await_state(&running, "failed")["exit_code"], 125);
    bed.assert_each_started_once(2);
}

#[test]
fn where_slurm_gives_whole_machines_a_guest_counts_as_one() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 4);
    slurm.shell("scontrol update PartitionName=short OverSubscribe=EXCLUSIVE").ok();
    let (home, away) = pair(&bed, &slurm, "");
    home.run("--queue short", "true").ok();
    assert_eq!(away.cli("audit --json").json()[0]["cpus"], 4);
    away.edit_settings(|text| text.replace("lend = 100", "lend = 50"));
    away.cli("reload").ok();
    await_that("its advert", || {
        home.run("--dry-run --queue short", "true").stderr.contains("lends at most 2 CPUs")
    });
}
