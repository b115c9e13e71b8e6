//! What every driver must do, shown on each real batch system.

use std::{collections::BTreeSet, fs, path::PathBuf, thread::sleep, time::Duration};

use gridmoot_testbed::{
    Bed, Site, await_some, await_that,
    cluster::{Cluster, System},
    stories,
};
use serde_json::Value;

use crate::slurm::pair;

macro_rules! on_every_system {
    ($($story:ident),+ $(,)?) => {
        on_every_system!(@one slurm, Slurm, $($story),+);
        on_every_system!(@one htcondor, HtCondor, $($story),+);
        on_every_system!(@one gridengine, GridEngine, $($story),+);
        on_every_system!(@one script, Script, $($story),+);
    };
    (@one $name:ident, $system:ident, $($story:ident),+) => {
        mod $name {
            $(#[test]
            fn $story() {
                super::$story(super::System::$system);
            })+
        }
    };
}

on_every_system!(
    a_guest_is_confined_inherits_nothing_and_its_text_stays_text,
    machines_limits_and_drains_are_discovered,
    time_memory_account_and_priority_reach_the_scheduler,
    a_native_array_outlives_failed_queries_and_its_node,
    a_doubtful_submission_runs_once,
    a_submit_limit_means_wait,
    cancelled_shows_only_once_the_job_has_left,
    a_lagging_file_system_is_waited_for,
);

fn shares(viewer: &Site, site: &str) -> Vec<Value> {
    viewer.peer(site)["shares"].as_array().cloned().unwrap_or_default()
}

pub fn share_names(viewer: &Site, site: &str) -> Vec<String> {
    shares(viewer, site).iter().map(|share| share["name"].as_str().unwrap().to_owned()).collect()
}

fn a_guest_is_confined_inherits_nothing_and_its_text_stays_text(system: System) {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, system, "cluster", 2, "");
    let (home, away) = pair(&bed, &cluster, "");
    stories::assert_guest_is_confined(&home, &away);
    stories::assert_text_stays_text(&home);
    assert_eq!(home.run("", "env | grep SLURM_MEM; exit 3").exits(3).stdout, "");
}

fn machines_limits_and_drains_are_discovered(system: System) {
    let bed = Bed::default();
    // HTCondor has no queues, and so no time limit but the admin's.
    let settings = system.by_scheduler("", "queue = 'short'\nmax_time = '30m'", "");
    let cluster = Cluster::start(&bed, system, "cluster", 3, "");
    let (home, _away) = pair(&bed, &cluster, settings);
    let await_short = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        let name = format!("short@{}", system.kind());
        await_some(what, || {
            shares(&home, "away").into_iter().find(|share| share["name"] == name && holds(share))
        })
    };
    let short = await_short("three free CPUs", &|share| share["free"]["cpus"] == 3);
    assert_eq!((&short["total"]["cpus"], &short["total"]["memory"]), (&3.into(), &(3u64 << 30).into()));
    assert_eq!(short["max_time_seconds"], 1800);
    home.run("--queue short --time 31m", "true").complains(&["away", "allows 30m"]);

    cluster
        .shell(system.by_scheduler(
            "sbatch --output=/dev/null --mem=1G --wrap 'sleep 600'",
            "cd / && condor_submit executable=/bin/sleep arguments=600 -queue 1 </dev/null",
            "qsub -b y -q long -o /dev/null -j y sleep 600",
        ))
        .ok();
    await_short("a local user's job to be seen", &|share| share["free"]["cpus"] == 2);

    let [drain, resume] = system.by_scheduler(
        [
            "scontrol update nodename=cluster-node state=drain reason=test",
            "scontrol update nodename=cluster-node state=resume",
        ],
        [
            "echo 'START = false' >>local.conf; condor_reconfig -startd",
            "echo 'START = true' >>local.conf; condor_reconfig -startd",
        ],
        ["qmod -d '*'", "qmod -e '*'"],
    );
    cluster.shell(drain).ok();
    await_short("the drain to be seen", &|share| share["problem"].to_string().contains("drained"));
    let job = home.submit("", "true");
    assert_eq!(home.status(&job)["state"], "waiting");
    cluster.shell(resume).ok();
    home.wait(&job).ok();
}

fn time_memory_account_and_priority_reach_the_scheduler(system: System) {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, system, "cluster", 12, "");
    let (home, _away) = pair(&bed, &cluster, "queue = 'long'\naccount = 'fed'");
    // Each is a minute longer, for its files.
    let limits = system.by_scheduler(
        ["TimeLimit=00:02:00", "TimeLimit=01:31:00", "TimeLimit=2-01:01:00"],
        ["AllowedJobDuration = 89\n", "AllowedJobDuration = 5460\n", "AllowedJobDuration = 176460\n"],
        ["h_rt=89", "h_rt=5460", "h_rt=176460"],
    );
    let jobs = ["29s", "90m", "49h"]
        .map(|time| home.submit(&format!("--cpus 4 --memory 1.5GiB --time {time}"), &bed.hold_at("go")));
    bed.await_starts(3);

    let recorded =
        cluster.shell(system.by_scheduler("scontrol show job", "condor_q -long", "qstat -j '*'")).ok();
    let of_each = system.by_scheduler(
        ["NumCPUs=4", "MinMemoryNode=1.50G", "Account=fed", "Nice=1000000"],
        ["RequestCpus = 4", "RequestMemory = 1536", "AcctGroup = \"fed\"", "JobPrio = -20"],
        ["smp range: 4", "mem_free=384M", " fed\n", " -1023\n"],
    );
    let expected = limits.map(|limit| (limit, 1)).into_iter().chain(of_each.map(|term| (term, 3)));
    expected
        .for_each(|(text, times)| assert_eq!(recorded.matches(text).count(), times, "{text} in {recorded}"));
    bed.open("go");
    home.wait(&jobs.join(" ")).ok();
}

fn a_native_array_outlives_failed_queries_and_its_node(system: System) {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, system, "cluster", 6, "");
    cluster.wrap(system.submit_command(), r#"echo >>$notes/submissions; exec $real "$@""#);
    let (home, away) = pair(&bed, &cluster, "command_timeout = '5s'");
    await_that("free CPUs", || shares(&home, "away").iter().any(|share| share["free"]["cpus"] == 6));
    let job = home.submit("--array 1-6", &bed.hold_at("go"));
    bed.await_starts(6);
    let (names, submissions) = (cluster.job_names(), cluster.notes("submissions").len());
    assert_eq!((names.len(), BTreeSet::from_iter(&names).len()), (6, submissions));
    assert!(submissions < 6, "{names:?}");
    home.await_state(&job, "running");

    cluster.wrap(
        system.query_command(),
        r#"echo >>$notes/queries
           [ "$(wc -l <$notes/queries)" != 11 ] || { echo $$ >$notes/hung; exec sleep 600; }
           echo 'the controller does not answer' >&2; exit 1"#,
    );
    await_that("the hung query to be given up", || cluster.notes("queries").len() > 11);
    assert_eq!(home.await_word(&job, "stale")["state"], "running");
    await_that("its process to end", || !PathBuf::from("/proc").join(&cluster.notes("hung")[0]).exists());
    away.kill();
    cluster.unwrap_command(system.query_command());
    away.start();
    await_that("the jobs to be found again", || !home.status(&job).to_string().contains("stale"));

    bed.open("go");
    home.wait(&job).ok();
    bed.assert_each_started_once(6);
    assert_eq!(cluster.notes("submissions").len(), submissions);
}

fn a_doubtful_submission_runs_once(system: System) {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, system, "cluster", 2, "");
    let (home, away) = pair(&bed, &cluster, "");
    let (accept, time_out) =
        (r#"$real "$@" >/dev/null"#, "echo 'Socket timed out on send/recv operation' >&2; exit 1");
    let faults = [
        (format!("{accept}; {time_out}"), 1),
        (format!("{accept}; echo Welcome!"), 1),
        (time_out.to_owned(), 2),
        (format!("{accept}; kill -KILL {}; exit", away.pid()), 1),
    ];
    for (number, (fault, submissions)) in faults.iter().enumerate() {
        let first_time =
            format!(r#"echo >>$notes/{number}; [ "$(wc -l <$notes/{number})" = 1 ] || exec $real "$@""#);
        cluster.wrap(system.submit_command(), &format!("{first_time}\n{fault}"));
        let job = home.submit("", &bed.hold_at(&number.to_string()));
        if fault.contains("KILL") {
            await_that("the node to die", || !away.is_alive());
            away.restart();
        }
        home.await_state(&job, "running");
        bed.open(&number.to_string());
        home.wait(&job).ok();
        assert_eq!(cluster.notes(&number.to_string()).len(), *submissions, "{fault}");
    }
    bed.assert_each_started_once(4);
}

fn a_submit_limit_means_wait(system: System) {
    let bed = Bed::default();
    let limit = system.by_scheduler(
        "",
        "MAX_JOBS_PER_OWNER = 10",
        "qconf -sconf | sed 's/^max_u_jobs.*/max_u_jobs 10/; s/^max_aj_tasks.*/max_aj_tasks 5/' >global; qconf -Mconf global",
    );
    let cluster = Cluster::start(&bed, system, "cluster", 14, limit);
    // Slurm counts a user's jobs only with a database behind it.
    let slurms_limit = r#"exec 9>$notes/lock; flock 9; count=$(echo "$*" | sed -n 's/.*--array=1-\([0-9]*\).*/\1/p')
        if [ $(($(squeue --noheader --array | wc -l) + ${count:-1})) -gt 10 ]; then
            echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1
        fi"#;
    let limit = system.by_scheduler(slurms_limit, "", "");
    cluster.wrap(system.submit_command(), &format!("echo >>$notes/tries\n{limit}\nexec $real \"$@\""));
    cluster.wrap(system.query_command(), r#"echo >>$notes/polls; exec $real "$@""#);
    let (home, away) = pair(&bed, &cluster, "");

    let jobs: Vec<String> = (0..14).map(|_| home.submit("", &bed.hold_at("go"))).collect();
    bed.await_starts(10);
    let is_held = |job: &&String| home.status(job).to_string().contains("submit limit");
    await_that("four to wait at the limit", || jobs.iter().filter(is_held).count() == 4);
    let (tries, polls) = (cluster.notes("tries").len(), cluster.notes("polls").len());
    await_that("more polls", || cluster.notes("polls").len() > polls + 16);
    assert!(cluster.notes("tries").len() <= tries + 8);
    bed.open("go");
    home.wait(&jobs.join(" ")).ok();

    home.wait(&home.submit("--array 1-14", &bed.mark_start())).ok();
    bed.assert_each_started_once(28);
    assert!(!away.log().contains("may have failed"));
}

fn cancelled_shows_only_once_the_job_has_left(system: System) {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, system, "cluster", 2, "");
    let (home, away) = pair(&bed, &cluster, "");
    let polite = format!("trap 'exit 0' TERM; {}", bed.hold_at("never"));
    let cancel = |job: &str, mend: &dyn Fn()| {
        home.cli(&format!("cancel {job}")).ok();
        assert_ne!(home.status(job)["state"], "cancelled");
        mend();
        home.await_state(job, "cancelled");
        assert_eq!(cluster.job_names(), [""; 0]);
    };

    let job = home.submit("--array 1-2", &polite);
    bed.await_starts(2);
    away.kill();
    cancel(&job, &|| away.start());

    let hold = system.by_scheduler("--hold", "-append hold=true", "-h");
    let blocked =
        format!(r#"echo >$notes/began; until [ -e $notes/go ]; do sleep 0.05; done; exec $real {hold} "$@""#);
    cluster.wrap(system.submit_command(), &blocked);
    let job = home.submit("", &polite);
    await_that("the submission to block", || !cluster.notes("began").is_empty());
    cancel(&job, &|| cluster.signal("go"));
    cluster.unwrap_command(system.submit_command());

    let job = home.submit("", &polite);
    bed.await_starts(3);
    cluster.shell(system.by_scheduler("scancel --user=root", "condor_rm -all", "qdel -u root")).ok();
    home.wait(&job).complains(&["stopped at its host"]);
    bed.assert_each_started_once(3);
}

fn a_lagging_file_system_is_waited_for(system: System) {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, system, "cluster", 2, "");
    let (home, away) = pair(&bed, &cluster, "");
    // Runs a job to its end unseen, and hides these of its files. Returns where each belongs.
    let run_and_hide = |gate: &str, names: &[&str]| {
        let job = home.submit("", &format!("{}; echo whole >{gate}", bed.hold_at(gate)));
        home.await_state(&job, "running");
        cluster.wrap(system.query_command(), "exit 1");
        home.await_word(&job, "stale");
        bed.open(gate);
        await_that("the job to leave the queue", || cluster.job_names().is_empty());
        let directory = away.dir.join(format!("spool/attempts/{job}-1"));
        let hidden: Vec<PathBuf> = names.iter().map(|name| directory.join(name)).collect();
        hidden.iter().for_each(|path| fs::rename(path, path.with_extension("late")).unwrap());
        cluster.unwrap_command(system.query_command());
        (job, hidden)
    };

    let (job, hidden) = run_and_hide("first", &["journal", "bundle"]);
    for path in hidden {
        // The lag itself.
        sleep(Duration::from_secs(2));
        assert_eq!(home.status(&job)["state"], "running");
        fs::rename(path.with_extension("late"), path).unwrap();
    }
    home.wait(&job).ok();
    assert_eq!(home.read("first"), "whole\n");

    away.edit_settings(|written| format!("{written}grace = '1s'\n"));
    away.restart();
    let (job, hidden) = run_and_hide("second", &["bundle"]);
    home.wait(&job).complains(&[hidden[0].to_str().unwrap()]);
}
