//! The outputs here are written after the formats in the manual pages. No server printed them.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command, time::Duration};

use gridmoot_protocol::{
    origin::{BatchJob, Tracked},
    outcome::Kill,
    share::Health,
};

use super::*;
use crate::drivers::{
    inventory::amounts,
    submission::{Terms, samples::*},
};

/// Sixty characters, which every short form of qstat would cut.
const SERVER: &str = "pbs-server-of-the-northern-campus.research-computing.example";

fn options(count: u32, terms: Terms) -> String {
    Order::rendered(&submission(count, terms), request::qsub).arguments.join(" ")
}

#[test]
fn times_keep_their_meaning_and_memory_is_the_jobs_total() {
    for (seconds, walltime) in [(29, "00:00:29"), (90 * 60, "01:30:00"), (49 * 3600, "49:00:00")] {
        let written = options(1, Terms { seconds: Some(seconds), ..terms() });
        let expected = format!(
            "-r n -l select=1:ncpus=4:mpiprocs=1:mem=1536mb -l place=pack -l walltime={walltime} -A fed -p -1024"
        );
        assert!(written.contains(&expected), "{written}");
    }
}

#[test]
fn an_array_is_rerunnable_and_uneven_tasks_make_two_kinds_of_chunk() {
    let written = options(3, Terms { grant: amounts(10, 0, 2), tasks: 5, machines: 2, ..terms() });
    let expected =
        "-r y -J 1-3 -l select=1:ncpus=6:mpiprocs=3:ngpus=1+1:ncpus=4:mpiprocs=2:ngpus=1 -l place=scatter";
    assert!(written.contains(expected), "{written}");
}

#[test]
fn the_whole_id_is_taken_from_qsub() {
    assert_eq!(
        jobs::submitted(&format!("1.5 GiB each\n812[].{SERVER}\n")),
        Some(&*format!("812[].{SERVER}"))
    );
    assert_eq!(jobs::submitted("16 CPUs granted\n"), None);
}

#[test]
fn the_jobs_of_an_array_are_told_apart() {
    let job = |id: &str, rest: &str| {
        format!("Job Id: 9[{id}].pbs\n    Job_Name = gridmoot-{JOB}\n\t-7-10\n    job_state = {rest}\n\n")
    };
    let printed = [
        job("", "B"),
        job("1", "X\n    Exit_status = -27"),
        job("2", "X"),
        job("3", "E"),
        job("4", "H\n    comment = job held, too many failed attempts to run"),
    ];
    let held = BatchState::Declined("held in PBS: job held, too many failed attempts to run".into());
    let expected = [
        Listed::new(attempt(7), "9[1].pbs", BatchState::Killed(Kill::OutOfMemory)),
        Listed::new(attempt(9), "9[3].pbs", BatchState::Running),
        Listed { is_stuck: true, ..Listed::new(attempt(10), "9[4].pbs", held) },
    ];
    assert_eq!(jobs::listed(&printed.concat()), expected);
}

#[test]
fn queues_get_their_own_machines_limits_and_access() {
    let server = "Server: pbs\n    default_queue = entry\n    resources_max.walltime = 100:00:00\n";
    let queue = |name: &str, rest: &[&str]| {
        format!("Queue: {name}\n    {}\n    enabled = True\n    started = True\n\n", rest.join("\n    "))
    };
    let execution = "queue_type = Execution";
    let listed = [
        queue("entry", &["queue_type = Route", "route_destinations = small"]),
        queue("small", &[execution, "from_route_only = True", "resources_max.walltime = 02:00:00"]),
        queue("gpu", &[execution, "acl_user_enable = True", "acl_users = -eve,+grid@*"]),
        queue("staff", &[execution, "acl_group_enable = True", "acl_groups = staff"]),
        queue("stopped", &[execution, "started = False"]),
    ];
    let vnode = |name: &str, state: &str, rest: &str| {
        format!(
            "{name}\n     state = {state}\n     resources_available.mem = 8388608kb\n     \
             resources_available.ncpus = 8\n     resources_assigned.ncpus = 2\n     {rest}\n\n"
        )
    };
    let on_g1 = "queue = gpu\n     resources_available.host = g1\n     resources_available.ngpus = 1";
    let vnodes = [
        vnode("n1", "free", ""),
        vnode("n2", "offline", ""),
        vnode("g1[0]", "free", on_g1),
        vnode("g1[1]", "job-busy", on_g1),
    ];
    let account = queues::Account { user: "grid", groups: &["users".to_owned()] };
    let found = Inventory { queues: queues::read(server, &listed.concat(), &vnodes.concat(), &account) };
    let found = found.capacity("pbs".parse().unwrap());

    let [entry, gpu, stopped] = found.queues.as_slice() else { panic!("{found:?}") };
    assert_eq!(
        (entry.is_default, entry.max_seconds, &entry.idle),
        (true, Some(7200), &Some(amounts(6, 8 << 30, 0)))
    );
    assert_eq!((gpu.is_default, gpu.max_seconds), (false, Some(360_000)));
    assert_eq!(gpu.environments[0].each.quantities, amounts(16, 16 << 30, 2));
    assert_eq!(stopped.health, Health::Paused("the queue is stopped".into()));
}

/// Commands that answer for a server on which job 1 runs, and job 2 runs until `ended` exists.
fn stand_ins(directory: &Path, history: bool) -> Commands {
    let record = |number: u32, rest: &str| {
        format!(
            "printf 'Job Id: {number}.{SERVER}\\n    Job_Name = gridmoot-{JOB}-{number}\\n    job_state = {rest}\\n\\n'"
        )
    };
    let past = match history {
        true => record(2, "F\\n    Exit_status = -29"),
        false => "echo 'qstat: PBS is not configured to maintain job history' >&2; exit 1".to_owned(),
    };
    let qstat = format!(
        r#"case "$*" in
           "-f -t 1.{SERVER} 2.{SERVER}") {}; [ -e {}/ended ] || {{ {}; exit; }}
               echo 'qstat: 2.{SERVER} Job has finished, use -x or -H to obtain historical job information' >&2; exit 35 ;;
           "-x -f -t 2.{SERVER}") {past} ;;
           *) exit 2 ;;
           esac"#,
        record(1, "R"),
        directory.display(),
        record(2, "R"),
    );
    install(directory, &[("qselect", format!("echo 1.{SERVER}; echo 2.{SERVER}")), ("qstat", qstat)])
}

fn install(directory: &Path, programs: &[(&str, String)]) -> Commands {
    for (name, body) in programs {
        let draft = directory.join("draft");
        fs::write(&draft, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        // Copied by another process, since a file that this one has had open may be busy to exec.
        assert!(Command::new("cp").arg(draft).arg(directory.join(name)).status().unwrap().success());
    }
    let patience = Duration::from_secs(120);
    let settings = site::Batch {
        system: site::System::Pbs,
        commands: Some(directory.to_owned()),
        locators: BTreeMap::new(),
        poll: patience,
        command_timeout: patience,
        grace: patience,
        max_array: 1,
    };
    Commands::new(site::ManagerKind::Pbs, &settings).unwrap()
}

#[tokio::test]
async fn a_finished_job_is_followed_by_its_whole_id_with_history_and_without() {
    for (history, ending) in [(true, BatchState::Killed(Kill::TimeLimit)), (false, BatchState::Gone)] {
        let directory = tempfile::tempdir().unwrap();
        let (pbs, commands, both) =
            (Pbs::default(), stand_ins(directory.path(), history), [attempt(1), attempt(2)]);
        assert_eq!(pbs.list(&commands, &both).await.unwrap().len(), 2);

        fs::write(directory.path().join("ended"), "").unwrap();

        let running = Listed::new(attempt(1), format!("1.{SERVER}"), BatchState::Running);
        assert_eq!(pbs.list(&commands, &both).await.unwrap(), [running]);
        assert_eq!(pbs.history(&commands, &[attempt(2)]).await.unwrap(), [(attempt(2), ending)].into());
    }
}

#[tokio::test]
async fn a_tracked_jobs_variables_cannot_pass_for_another_jobs_record() {
    let job = |number| Tracked {
        job: attempt(1).job,
        owner: "eve".parse().unwrap(),
        batch: BatchJob { manager: "pbs".parse().unwrap(), number, cluster: None, earlier_log_bytes: [0; 2] },
        is_array: false,
        submitted: std::time::SystemTime::now().into(),
        undecided: "0".parse().unwrap(),
        cancel: Default::default(),
    };
    // Job 2 is another user's, and job 3 has left the queue.
    for forged in ["2.pbs", "2[7].pbs", "3.pbs"] {
        let qstat = format!(
            r#"record() {{ printf 'Job Id: %s\n    Job_Owner = %s@login\n    job_state = R\n' "$1" "$2"; }}
               for id; do case $id in
               1) record 1.pbs eve; echo '    Variable_List = A='; record '{forged}' eve ;;
               2) record 2.pbs ada ;;
               3) echo 'qstat: Unknown Job Id 3.pbs' >&2; code=153 ;;
               esac; done; exit ${{code-0}}"#
        );
        let directory = tempfile::tempdir().unwrap();
        let commands = install(directory.path(), &[("qstat", qstat)]);
        let entries = tracked::queue(&commands, &[1, 2, 3].map(job)).await.unwrap();
        let mut owners = Vec::from_iter(entries.iter().map(|(number, it)| (*number, it.user.as_str())));
        owners.sort();
        assert_eq!(owners, [(1, "eve"), (2, "ada")], "{forged}");
    }
}
